"""Compiling a kernel on first use, and loading it from the cache after that.

The cache holds machine code, named by a digest of every kernel source file, of the compiler and of the CPU.
numba's own cache would miss a change in an inlined module, and costs most of a second to import and open.
"""

import ctypes
import functools
import hashlib
import importlib.util
import logging
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from readers.errors import ConvertError
from readers.tensors.dtypes import DType
from readers.text import shorten
from writers import kernel_store
from writers.address_space import COMPILING_BYTES, LLVM_BYTES, NUMBA_BYTES, spare_bytes
from writers.kernels.compiler.cpu import ENTRY, machine, name_and_features


class Native(Protocol):
    def __call__(self, source: int, out: int, importance: int, count: int, form: int = 0) -> int: ...


class Recipe(NamedTuple):
    """What `build` is given."""

    maker: str
    source: DType
    target: DType
    weighted: bool
    widens: bool = False  # it reads 16-bit floats too, as `form` says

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
# As `build` describes. ctypes releases the GIL around each call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 2)


def kernel(recipe: Recipe) -> Native:
    if found := _loaded.get(recipe):
        return found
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

    def call(source: int, out: int, importance: int, count: int, form: int = 0) -> int:
        result, exception = ctypes.c_int32(), ctypes.c_void_p()
        if function(ctypes.byref(result), ctypes.byref(exception), source, out, importance, count, form):
            raise RuntimeError(f"the {recipe.title} kernel raised an exception")
        return result.value

    _loaded[recipe] = call


def _numba_version() -> bytes:
    """From its own file. Importing numba, or even `importlib.metadata`, costs more than loading a kernel."""
    found = importlib.util.find_spec("numba")
    if found is None or found.origin is None:
        raise ImportError("numba is not installed")
    return Path(found.origin).with_name("_version.py").read_bytes()


@functools.cache
def _fingerprint() -> str:
    import llvmlite.binding

    compiler = _numba_version(), llvmlite.__version__
    digest = hashlib.sha256(repr((compiler, llvmlite.binding.get_process_triple(), name_and_features())).encode())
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
        from writers.kernels.compiler.build import build, require_compiler

        require_compiler()
        if all(other.title != recipe.title for other in _loaded):  # several kernels may make one type
            _log.info("compiling the %s kernel for this CPU", recipe.title)
        code = build(*recipe)
        try:
            kernel_store.save(name, code)
        except OSError as error:
            _log.info("it cannot be cached (%s), so every run compiles it; set NUMBA_CACHE_DIR to a folder", error)
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _owners.append(engine)
    return int(engine.get_function_address(ENTRY))
