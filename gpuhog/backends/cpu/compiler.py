"""Numba's compiler, changed so that LLVM sees each kernel once.

Numba optimises every function and makes machine code of it, and does both again in each of its callers. Here a helper
stays as it was lowered until it is linked into a kernel. This leans on private methods of Numba's libraries.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.pythonapi import PythonAPI
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

_NDARRAY_SYMBOL = "gpuhog_ndarray_type"
binding.add_symbol(_NDARRAY_SYMBOL, id(np.ndarray))


def jitted(function: Any, **options: bool) -> Any:
    """As `numba.njit` with these options. Division by zero gives what it does in NumPy."""
    return _Dispatcher(function, targetoptions={"nopython": True, "error_model": "numpy", **options})


@global_compiler_lock
def compile_whole(kernel: Any, arguments: tuple[Any, ...]) -> None:
    """Every other function that this compiles is a helper, such as Numba's own `min`. Python cannot call those."""
    rtsys.initialize(kernel.targetctx)
    codegen = kernel.targetctx.codegen()

    def create_library(name: str) -> JITCodeLibrary:
        return (_KernelLibrary if name == kernel.py_func.__qualname__ else _HelperLibrary)(codegen, name)

    codegen.create_library = create_library  # the lock keeps other users of Numba out meanwhile
    try:
        with _arrays_returned_natively():
            kernel.compile(arguments)
    finally:
        del codegen.create_library


@contextmanager
def _arrays_returned_natively() -> Iterator[None]:
    """Numba would run Python to unpickle the type of each array that a kernel returns.

    A Ctrl-C during the kernel is raised there, and leaves a null in the returned tuple, on which Python 3.14 crashes.
    """
    unpickle = PythonAPI.unserialize

    def unserialize(api: PythonAPI, pickled: Any) -> Any:
        is_ndarray = pickled is api.serialize_object(np.ndarray)
        return api.get_c_object(_NDARRAY_SYMBOL) if is_ndarray else unpickle(api, pickled)

    PythonAPI.unserialize = unserialize
    try:
        yield
    finally:
        PythonAPI.unserialize = unpickle


class _Dispatcher(CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Numba would compile a copy for each constant that is passed, or that a variable starts from."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module include these."""

    def _optimize_final_module(self) -> None:
        passes, builder = self.codegen._module_pass_manager()  # noqa: SLF001
        passes.run(self._final_module, builder)
        # Numba numbers its helpers anew in each process, so two loaded kernels might give one name to different code.
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr and not function.name.startswith("NRT_"):
                function.linkage = binding.Linkage.internal


class _HelperLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        """Only the pointers to the functions' environments go to the machine, since Numba fills them in."""
        whole: Any = self._final_module
        pointers = (str(each) for each in whole.global_variables if each.linkage == binding.Linkage.common)
        self._final_module: Any = binding.parse_assembly("\n".join(pointers))
        super()._finalize_final_module()
        self._final_module = whole
