"""Compiling a kernel on first use, and loading it from the cache after that.

The cache holds machine code, named by a digest of every kernel source file, of the compiler and of the CPU.
numba's own cache would miss a change in an inlined module, and costs most of a second to import and open.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import logging
import struct
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

from readers import monitor
from readers.address_space import COMPILING_BYTES, LLVM_BYTES, NUMBA_BYTES, spare_bytes
from readers.errors import ConvertError
from readers.tensors.dtypes import DType
from readers.text import shorten
from writers import kernel_store
from writers.kernels.compiler.cpu import ENTRY, machine, name_and_features


class Recipe(NamedTuple):
    """`maker(dtype, weighted)` gives the kernel. Its name is `[folder.]module.function`, so numba need not load."""

    maker: str
    title: str
    dtype: DType = DType.F32
    weighted: bool = False


class NoKernelError(ConvertError):
    """A kernel is neither in the cache nor can be compiled."""


_log = logging.getLogger("ckpt_convert")
_lock = threading.Lock()
_loaded: dict[Recipe, Any] = {}
_failed: dict[Recipe, str] = {}  # so that each chunk does not try again
_owners: list[Any] = []  # the code lives only as long as these
# As `build` describes. ctypes releases the GIL around each call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
_INTEGER, _NULL = struct.Struct("q"), bytes(8)


def _eight_bytes(field: Any) -> bytes:
    """In the order of how common each kind is: this runs a dozen times for every chunk, and holds the GIL."""
    if field is None:
        return _NULL
    if isinstance(field, int):
        return _INTEGER.pack(field)
    if isinstance(field, float):
        return struct.pack("d", field)
    if isinstance(field, memoryview) or (field.flags.carray and field.size):
        return _INTEGER.pack(ctypes.addressof(ctypes.c_char.from_buffer(field)))
    return _INTEGER.pack(field.ctypes.data if field.ndim else field)


def run(recipe: Recipe, arguments: tuple[Any, ...]) -> bool:
    """`arguments` are of the class that the kernel takes."""
    result, exception = ctypes.c_int32(), ctypes.c_void_p()
    if load(recipe)(ctypes.byref(result), ctypes.byref(exception), b"".join(map(_eight_bytes, arguments))):
        raise RuntimeError(f"the {recipe.title} kernel raised an exception")
    return bool(result.value)


def load(recipe: Recipe) -> Any:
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
        _loaded[recipe] = _SIGNATURE(_address(recipe))
    except MemoryError:
        _failed[recipe] = "there is too little memory; close other programs, or raise the limit (`ulimit -v`)"
    except Exception as error:  # a compiler that is switched off, missing or mismatched fails in any way it likes
        _log.debug("building the %s kernel failed", recipe.title, exc_info=True)
        cause = shorten(str(error).strip().partition("\n")[0] or type(error).__name__)
        _failed[recipe] = f"{cause}; unset any NUMBA_ variable, or reinstall numba and llvmlite"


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


def _name(recipe: Recipe) -> str:
    return f"{recipe.maker}-{recipe.dtype}{'-weighted' * recipe.weighted}-{_fingerprint()}.kernel"


def is_missing(recipe: Recipe) -> bool:
    """Whether its first use would compile it. Where none can be built, that use says why."""
    with contextlib.suppress(Exception), _lock:
        _require_llvm()
        return recipe not in _loaded and kernel_store.read(_name(recipe)) is None
    return False


def _require_llvm() -> None:
    _require_room(0 if "llvmlite.binding" in sys.modules else LLVM_BYTES)


def _require_room(nbytes: int) -> None:
    """LLVM ends the process when it runs out."""
    if spare_bytes() < nbytes:
        raise MemoryError


def _compiled(recipe: Recipe) -> bytes:
    _require_room(COMPILING_BYTES + (0 if "numba" in sys.modules else NUMBA_BYTES))
    from writers.kernels.compiler.build import build, require_compiler

    require_compiler()
    monitor.pulse()
    if all(other.title != recipe.title for other in _loaded):  # several kernels may make one type
        _log.info("compiling the %s kernel for this CPU", recipe.title, extra={"is_passing": True})
    return build(recipe.maker, recipe.dtype, recipe.weighted)


def _address(recipe: Recipe) -> int:
    _require_llvm()
    from llvmlite import binding as llvm

    name = _name(recipe)
    if (code := kernel_store.read(name)) is None:
        with monitor.compiling():
            code = _compiled(recipe)
        try:
            kernel_store.save(name, code)
        except OSError as error:
            _log.info(
                "a kernel cannot be cached (%s), so every run compiles it; set NUMBA_CACHE_DIR to a folder", error
            )
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _owners.append(engine)
    return int(engine.get_function_address(ENTRY))
