"""Compiling a kernel on first use, and loading it from the cache after that.

The cache holds machine code, named by a digest of every kernel source file and of the CPU. numba's
own cache would miss a change in an inlined module, and costs most of a second to import and open.
"""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from readers.tensors.dtypes import DType

Native = Callable[[int, int, int, int], int]


class Recipe(NamedTuple):
    """What `build` is given."""

    maker: str
    source: DType
    target: DType
    weighted: bool


_log = logging.getLogger("ckpt_convert")
_lock = threading.Lock()
_loaded: dict[Recipe, Native] = {}
_owners: list[Any] = []  # the code lives only as long as these
# ctypes releases the GIL around each call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_ENTRY = "kernel"


def kernel(recipe: Recipe) -> Native:
    if recipe not in _loaded:
        with _lock:
            if recipe not in _loaded:
                _loaded[recipe] = _SIGNATURE(_address(recipe))
    return _loaded[recipe]


@functools.cache
def _cpu() -> tuple[str, str]:
    """The name and features that numba compiles for."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = ""
        if name is None:
            with contextlib.suppress(RuntimeError):  # LLVM cannot tell on every system
                features = llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features


def _machine() -> Any:
    from llvmlite import binding as llvm

    name, features = _cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "pic" if target.name.startswith("ppc") else "default"
    return target.create_target_machine(name, features, opt=3, reloc=reloc, codemodel="jitdefault", jit=True)


@functools.cache
def _fingerprint() -> str:
    import llvmlite.binding

    digest = hashlib.sha256(repr((llvmlite.__version__, llvmlite.binding.get_process_triple(), _cpu())).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _cache_folders() -> Iterator[Path]:
    """Never the install itself, which may be read-only."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME"):
        yield Path(chosen, "ckpt-convert")
    elif (home := os.path.expanduser("~")) != "~":
        place = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
        yield Path(home, place, "ckpt-convert")
    with contextlib.suppress(OSError):
        yield Path(tempfile.gettempdir(), f"ckpt-convert-{os.getuid() if hasattr(os, 'getuid') else 'cache'}")


def _is_private(folder: Path) -> bool:
    """What is cached gets run, so nobody else may be able to put it there."""
    status = folder.lstat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not folder.stat().st_mode & 0o022)


def _cached(name: str) -> bytes | None:
    for folder in _cache_folders():
        with contextlib.suppress(OSError):
            data = (folder / name).read_bytes()
            if _is_private(folder) and hashlib.sha256(data[32:]).digest() == data[:32]:
                return data[32:]
    return None


def _save(name: str, code: bytes) -> None:
    for folder in _cache_folders():
        partial = folder / f"{name}.{os.getpid()}"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(folder):
                partial.write_bytes(hashlib.sha256(code).digest() + code)
                partial.replace(folder / name)  # two processes may race here, with the same bytes
                return
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()


def _address(recipe: Recipe) -> int:
    from llvmlite import binding as llvm

    title = f"{recipe.source} to {recipe.target}" + (" weighted" if recipe.weighted else "")
    name = f"{title.replace(' ', '-')}-{recipe.maker}-{_fingerprint()}.kernel"
    if (code := _cached(name)) is None:
        _log.info("compiling the %s kernel for this CPU (only once)", title)
        from writers.kernels.build import build

        compiled = build(*recipe)
        module = llvm.parse_assembly(compiled.inspect_llvm())
        if any(f.is_declaration and not f.name.startswith("llvm.") for f in module.functions):
            _owners.append(compiled)  # it calls into numba's runtime, so it cannot be loaded alone
            return int(compiled.address)
        module.get_function(compiled.native_name).name = _ENTRY
        code = _machine().emit_object(module)
        _save(name, code)
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _owners.append(engine)
    return int(engine.get_function_address(_ENTRY))
