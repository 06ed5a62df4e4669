"""The CPU that kernels are compiled for. This module loads neither numba nor, until it is asked, LLVM."""

import contextlib
import functools
import os
from typing import Any

ENTRY = "kernel"  # the one symbol of a kernel's object file


@functools.cache
def name_and_features() -> tuple[str, str]:
    """This machine's, unless numba's variables name another."""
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


def machine() -> Any:
    from llvmlite import binding as llvm

    name, features = name_and_features()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "pic" if target.name.startswith("ppc") else "default"
    return target.create_target_machine(name, features, opt=3, reloc=reloc, codemodel="jitdefault", jit=True)
