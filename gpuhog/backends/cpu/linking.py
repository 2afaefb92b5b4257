"""Large functions that are compiled once and then called by their name.

Numba copies a function into every kernel that calls it, and optimises it again there. For the function from pixels to
blocks that is two seconds a kernel.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuhog.backends.cpu.caching import compile_kernel


class Linked(NamedTuple):
    call: Any  # what kernels call
    load: Callable[[], None]  # must run before any such kernel is compiled or loaded


def linked(function: Callable[..., None], arguments: tuple[Any, ...]) -> Linked:
    """For a function that returns nothing, allocates nothing and raises nothing."""
    symbol = f"{function.__module__}.{function.__name__}"

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(types.none), list(map(context.get_value_type, arguments)))
        target = cgutils.get_or_insert_function(builder.module, kind, symbol)
        return builder.call(target, cgutils.unpack_tuple(builder, values[0]))

    @intrinsic
    def call(_: Any, *given: Any) -> Any:
        return types.none(types.StarArgTuple.from_types(arguments)), lower

    @cache
    def load() -> None:
        [compiled] = compile_kernel(function, arguments, allocates=False, for_c=True).overloads.values()
        binding.add_symbol(symbol, types.CompileResultWAP(compiled).__wrapper_address__())

    return Linked(call, load)
