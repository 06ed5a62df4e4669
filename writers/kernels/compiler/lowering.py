"""As little of numba as the kernels need.

`numba.njit` optimizes each helper and makes machine code of it, again inside every caller, and first loads
all that it knows of numpy. Here a helper only becomes LLVM's text, and a kernel is optimized once, as a whole.
The price is that a kernel cannot call what numba implements by compiling, such as `int`, `min` and `max`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from llvmlite import binding as llvm
from numba import types
from numba.core import cgutils, codegen, compiler, cpu, typed_passes, typing, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.typing import templates
from numba.extending import lower_builtin

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,  # for a tuple's items by number
    typed_passes.NopythonTypeInference,
    typed_passes.NativeLowering,
)

_texts: dict[str, str] = {}  # each function's LLVM module, by the function's symbol


class _Typing(typing.Context):  # type: ignore[misc]
    def load_additional_registries(self) -> None:
        """Python's numbers, tuples and ranges are known without any."""

    def install_registry(self, registry: Any) -> None:
        """Without the overloaded methods of arrays, lists and text: any one of them loads all of numba."""
        loader = self._registries.setdefault(registry, templates.RegistryLoader(registry))
        for template in loader.new_registrations("attributes"):
            if not issubclass(template, templates._OverloadAttributeTemplate):
                self.insert_attributes(template(self))
        super().install_registry(registry)


class _Target(cpu.CPUContext):  # type: ignore[misc]
    def load_additional_registries(self) -> None:
        from numba.cpython import builtins, iterators, numbers, rangeobj, tupleobj  # noqa: F401

    def post_lowering(self, module: Any, library: Any) -> None:
        """This would link numba's allocator. A kernel stands alone, so that it can be loaded without numba."""


class _Text(codegen.JITCodeLibrary):  # type: ignore[misc]
    text = ""

    def add_ir_module(self, module: Any) -> None:
        self.text = cgutils.normalize_ir_text(str(module))


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = PassManager("kernel")
        for step in _PASSES:
            passes.add_pass(step)
        passes.finalize()
        return [passes]


class _Lowered(NamedTuple):
    descriptor: Any
    signature: Any


@functools.cache
def _target() -> Any:
    return _Target(_Typing())


@functools.cache
def _lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> _Lowered:
    flags = compiler.Flags()
    flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    target = _target()
    library = _Text(target.codegen(), function.__name__)
    pipeline = _Pipeline(target.typing_context, target, library, arguments, None, flags, {})
    state = pipeline.state
    pipeline.compile_extra(function)
    descriptor = state.cr.fndesc
    _texts[descriptor.mangled_name] = library.text
    return _Lowered(descriptor, descriptor.restype(*arguments))


def inline(function: _Function) -> _Function:
    """Compile into the caller, where constant arguments fold away."""

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return _lower(function, tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.call_internal(builder, _lower(function, signature.args).descriptor, signature, values)

    templates.infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def whole_module(function: Callable[..., Any], arguments: tuple[Any, ...], name: str) -> Any:
    """The function as `name`, in one module with all that it calls."""
    with global_compiler_lock:
        symbol = _lower(function, arguments).descriptor.mangled_name
    module = llvm.parse_assembly(_texts[symbol])
    while missing := [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]:
        for callee in missing:
            module.link_in(llvm.parse_assembly(_texts[callee]))
    for found in (*module.functions, *module.global_variables):
        if not found.is_declaration and found.name != symbol:
            found.linkage = "internal"
    module.get_function(symbol).name = name
    return module
