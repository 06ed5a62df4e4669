"""Compiling a kernel on first use, and loading it from the cache after that.

The cache holds machine code, named by a digest of every kernel source file, of the compiler and of the CPU.
numba's own cache would miss a change in an inlined module, and costs most of a second to import and open.
"""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from readers.errors import ConvertError
from readers.tensors.dtypes import DType
from readers.text import shorten
from writers import kernel_store
from writers.address_space import COMPILING_BYTES, LLVM_BYTES, NUMBA_BYTES, spare_bytes

Native = Callable[[int, int, int, int], int]


class Recipe(NamedTuple):
    """What `build` is given."""

    maker: str
    source: DType
    target: DType
    weighted: bool

    @property
    def title(self) -> str:
        return f"{self.source} to {self.target}" + (" weighted" if self.weighted else "")


class NoKernelError(ConvertError):
    """A kernel is neither in the cache nor can be compiled."""


_log = logging.getLogger("ckpt_convert")
_lock = threading.Lock()
_loaded: dict[Recipe, Native] = {}
_failed: dict[Recipe, str] = {}  # so that each chunk does not try again
_owners: list[Any] = []  # the code lives only as long as these
# As `build.Built` describes. ctypes releases the GIL around each call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5, ctypes.c_int64)
_ENTRY = "kernel"


def kernel(recipe: Recipe) -> Native:
    if recipe not in _loaded:
        with _lock:
            if recipe not in _loaded and recipe not in _failed:
                _load(recipe)
        if recipe in _failed:
            raise NoKernelError(f"the {recipe.title} kernel cannot be built: {_failed[recipe]}")
    return _loaded[recipe]


def _load(recipe: Recipe) -> None:
    try:
        function = _SIGNATURE(_address(recipe))
    except MemoryError:
        _failed[recipe] = "there is too little memory; close other programs, or raise the limit (`ulimit -v`)"
        return
    except Exception as error:  # a compiler that is switched off, missing or mismatched fails in any way it likes
        _log.debug("building the %s kernel failed", recipe.title, exc_info=True)
        cause = shorten(str(error).strip().partition("\n")[0] or type(error).__name__)
        _failed[recipe] = f"{cause}; unset any NUMBA_ variable, or reinstall numba and llvmlite"
        return

    def call(source: int, out: int, importance: int, count: int) -> int:
        result, exception = ctypes.c_int32(), ctypes.c_void_p()
        if function(ctypes.byref(result), ctypes.byref(exception), source, out, importance, count):
            raise RuntimeError(f"the {recipe.title} kernel raised an exception")
        return result.value

    _loaded[recipe] = call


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
    import importlib.metadata

    import llvmlite.binding

    compiler = importlib.metadata.version("numba"), llvmlite.__version__, os.environ.get("NUMBA_OPT")
    digest = hashlib.sha256(repr((compiler, llvmlite.binding.get_process_triple(), _cpu())).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _require_room(nbytes: int) -> None:
    """LLVM ends the process when it runs out."""
    if spare_bytes() < nbytes:
        raise MemoryError


def _address(recipe: Recipe) -> int:
    _require_room(0 if "llvmlite.binding" in sys.modules else LLVM_BYTES)
    from llvmlite import binding as llvm

    name = f"{recipe.title.replace(' ', '-')}-{recipe.maker}-{_fingerprint()}.kernel"
    if (code := kernel_store.read(name)) is None:
        _require_room(COMPILING_BYTES + (0 if "numba" in sys.modules else NUMBA_BYTES))
        from writers.kernels.build import build, require_compiler

        require_compiler()
        _log.info("compiling the %s kernel for this CPU", recipe.title)
        built = build(*recipe)
        module = llvm.parse_assembly(built.library.get_llvm_str())
        if any(f.is_declaration and not f.name.startswith("llvm.") for f in module.functions):
            _log.info("it calls into numba, so it cannot be cached, and every run compiles it")
            _owners.append(built)
            return int(built.library.get_pointer_to_function(built.name))
        module.get_function(built.name).name = _ENTRY
        code = _machine().emit_object(module)
        try:
            kernel_store.save(name, code)
        except OSError as error:
            _log.info("it cannot be cached (%s), so every run compiles it; set NUMBA_CACHE_DIR to a folder", error)
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _owners.append(engine)
    return int(engine.get_function_address(_ENTRY))
