"""Explicit vectors for Numba, as wide as this processor's registers.

A vector holds LANES float32 or int32 values. Arithmetic, bit operations and comparisons work lane by lane, and a
scalar operand is repeated. LLVM turns them into AVX-512, AVX2, SSE or NEON. Nothing is fused or reordered unless it
is written with `fma`, so a discrete choice never depends on the compiler.

Loads and stores take contiguous arrays, check no bounds and may run past the end of a row: callers leave room. If an
array's last axis is LANES long, its index is left out, which makes the distance between vectors a constant.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any

_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = _FEATURE_LIST.split(",")
_HAS_NEON = _TRIPLE.startswith(("aarch64", "arm64"))  # macOS lists no features, but every 64-bit ARM has it
HAS_MASKS = "+avx512f" in _FEATURES
"""Whether any instruction can skip lanes. If not, `where` is slow unless one of its values is 0."""

LANES = 16 if HAS_MASKS else 8
_LANE_NUMBER = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


FLOATS, INTS, MASK = VectorType(types.float32), VectorType(types.int32), VectorType(types.boolean)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _repeat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(blank, scalar, _LANE_NUMBER(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_LANE_NUMBER, LANES), None))


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The values as vectors of the same type as the first vector among them."""
    dtype = _vector_among(kinds).dtype
    return [
        value if isinstance(kind, VectorType) else _repeat(builder, context.cast(builder, value, kind, dtype))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _vector_among(kinds: Any) -> Any:
    """The one vector type among some operands; None if there is none, they differ, or another is no number."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number)}
    return vectors.pop() if len(vectors) == 1 and vectors <= {FLOATS, INTS, MASK} else None


def _operator(functions: list[Any], emit: Callable[..., Any], result: VectorType | None = None) -> None:
    def typer(_: Any) -> Any:
        return lambda a, b: (vector := _vector_among([a, b])) and (result or vector)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = _vector_among(signature.args) == FLOATS
        return emit(builder, floats, *_operands(context, builder, signature.args, values))

    for function in functions:
        type_callable(function)(typer)
        for kinds in [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]:
            lower_builtin(function, *kinds)(lower)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, floats, a, b: (builder.fcmp_ordered if floats else builder.icmp_signed)(symbol, a, b)


_operator([operator.add, operator.iadd], lambda emit, floats, a, b: emit.fadd(a, b) if floats else emit.add(a, b))
_operator([operator.sub], lambda emit, floats, a, b: emit.fsub(a, b) if floats else emit.sub(a, b))
_operator([operator.mul], lambda emit, floats, a, b: emit.fmul(a, b) if floats else emit.mul(a, b))
_operator([operator.truediv], lambda emit, _, a, b: emit.fdiv(a, b))
_operator([operator.and_], lambda emit, _, a, b: emit.and_(a, b))
_operator([operator.or_], lambda emit, _, a, b: emit.or_(a, b))
_operator([operator.xor], lambda emit, _, a, b: emit.xor(a, b))
_operator([operator.lshift], lambda emit, _, a, b: emit.shl(a, b))
_operator([operator.rshift], lambda emit, _, a, b: emit.lshr(a, b))  # shifts zeros in
_operator([operator.lt], _comparison("<"), MASK)
_operator([operator.gt], _comparison(">"), MASK)
_operator([operator.ne], _comparison("!="), MASK)
_operator([operator.eq], _comparison("=="), MASK)


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(values[0].type, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{values[0].type.count}f32")
    return builder.call(function, values)


def _unary(takes: VectorType, gives: VectorType, emit: Callable[..., Any]) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit(builder, values[0], context.get_value_type(gives))

    return intrinsic(lambda _, vector: (gives(takes), lower) if vector == takes else None)


sqrt = _unary(FLOATS, FLOATS, lambda builder, value, _: _call(builder, "sqrt", value))
absolute = _unary(FLOATS, FLOATS, lambda builder, value, _: _call(builder, "fabs", value))
truncate = _unary(FLOATS, INTS, ir.IRBuilder.fptosi)
to_float = _unary(INTS, FLOATS, ir.IRBuilder.sitofp)
bits = _unary(FLOATS, INTS, ir.IRBuilder.bitcast)


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(LANES)))

    return types.boolean(MASK), lower


@intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    return vector.dtype(vector, number), lambda context, builder, _, values: builder.extract_element(*values)


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        total, distance = values[0], LANES // 2
        while distance:
            partners = ir.Constant(ir.VectorType(_LANE_NUMBER, LANES), [n ^ distance for n in range(LANES)])
            total, distance = builder.fadd(total, builder.shuffle_vector(total, total, partners)), distance // 2
        return builder.extract_element(total, _LANE_NUMBER(0))

    return types.float32(FLOATS), lower


@intrinsic
def zeros(_: Any) -> Any:
    return FLOATS(), lambda context, *_: context.get_constant_null(FLOATS)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where there is one."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "fmuladd", *_operands(context, builder, signature.args, values))

    return FLOATS(a, b, c), lower


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, signature.args[1:], values[1:]))

    return _vector_among([chosen, otherwise])(MASK, chosen, otherwise), lower


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """The address of `array[index]`, the first two arguments, as a pointer to `pointee`."""
    (array_type, index_type), (array, index) = signature.args[:2], values[:2]
    if isinstance(index_type, types.BaseTuple):
        indices = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    else:
        indices = zip([index], [index_type], strict=True)
    offsets = [context.cast(builder, value, kind, types.intp) for value, kind in indices]
    array = context.make_array(array_type)(context, builder, array)
    shape = cgutils.unpack_tuple(builder, array.shape)
    if len(offsets) == len(shape) - 1:
        offsets, shape = [*offsets, offsets[0].type(0)], [*shape[:-1], offsets[0].type(LANES)]
    position = offsets[0]
    for offset, side in zip(offsets[1:], shape[1:], strict=True):
        position = builder.add(builder.mul(position, side), offset)
    return builder.bitcast(builder.gep(array.data, [position]), pointee.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The LANES values from `array[index]` on."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, values, vector), align=4)

    return VectorType(array.dtype)(array, index), lower


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=4)

    return types.void(array, index, VectorType(array.dtype)), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = [_address(context, builder, signature, values, ir.IntType(8)), *map(_LANE_NUMBER, (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(array, index), lower


def _shuffle(builder: Any, first: Any, second: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_LANE_NUMBER, len(places)), places))


def _scattered(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> list[Any]:
    """What lies at `array[offsets[first + lane]]`, for each lane. Plain loads beat the processors' own gathers."""
    array, offsets = (context.make_array(signature.args[n])(context, builder, values[n]).data for n in (0, 1))
    offsets = builder.gep(offsets, [context.cast(builder, values[2], signature.args[2], types.intp)])
    places = (builder.gep(array, [builder.load(builder.gep(offsets, [_LANE_NUMBER(n)]))]) for n in range(LANES))
    return [builder.load(builder.bitcast(place, pointee.as_pointer()), align=1) for place in places]


@intrinsic
def gather(_: Any, array: Any, offsets: Any, first: Any) -> Any:
    """The four bytes at `array[offset]`, as an int32, for LANES offsets from `offsets[first]` on."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_constant_null(INTS)
        for n, word in enumerate(_scattered(context, builder, signature, values, _LANE_NUMBER)):
            vector = builder.insert_element(vector, word, _LANE_NUMBER(n))
        return vector

    return INTS(array, offsets, first), lower


def _unzipped(builder: Any, quads: list[Any]) -> list[Any]:
    """From LANES short vectors of four values, a whole vector for each of the four places."""
    rows = []
    for parts in (quads[n::4] for n in range(4)):
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        rows += parts

    def mixed(pair: list[Any], pattern: tuple[int, ...]) -> Any:
        a, b = pair
        return _shuffle(builder, a, b, (n + k % 4 + k // 4 * LANES for n in range(0, LANES, 4) for k in pattern))

    # A 4x4 transposition within each group of four lanes.
    low, high = ([mixed(rows[n : n + 2], pattern) for n in (0, 2)] for pattern in ((0, 4, 1, 5), (2, 6, 3, 7)))
    return [mixed(pair, pattern) for pair in (low, high) for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


@intrinsic
def gather_three(_: Any, array: Any, offsets: Any, first: Any) -> Any:
    """Like `gather`, for three words in a row. A fourth is read too."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        quads = _scattered(context, builder, signature, values, ir.VectorType(_LANE_NUMBER, 4))
        return context.make_tuple(builder, signature.return_type, _unzipped(builder, quads)[:3])

    return types.UniTuple(INTS, 3)(array, offsets, first), lower


def _permute(builder: Any, words: Any, numbers: Any) -> Any:
    """Each lane takes the word of its number. LLVM has no portable instruction for this, and seldom finds x86's."""
    if "+avx2" in _FEATURES:
        name = "llvm.x86.avx512.permvar.si.512" if HAS_MASKS else "llvm.x86.avx2.permd"
        kind = ir.FunctionType(words.type, [words.type, numbers.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [words, numbers])
    permuted = words
    for n in map(_LANE_NUMBER, range(LANES)):
        word = builder.extract_element(words, builder.extract_element(numbers, n))
        permuted = builder.insert_element(permuted, word, n)
    return permuted


def _pick_from_words(builder: Any, words: Any, offsets: Any) -> Any:
    """Each lane takes the word that holds its byte, and shifts that byte down."""
    vector = words.type
    picked = _permute(builder, words, builder.lshr(offsets, vector([2] * LANES)))
    shifts = builder.shl(builder.and_(offsets, vector([3] * LANES)), vector([3] * LANES))
    return builder.and_(builder.lshr(picked, shifts), vector([255] * LANES))


def pick_from_table(builder: Any, words: Any, offsets: Any) -> Any:
    """With NEON's `tbl`, which looks up 16 bytes in a table of 32, and gives 0 for a place beyond the table.

    Only the lowest byte of each lane names a place within it, so the bytes come out as whole words.
    """
    register, both = ir.VectorType(ir.IntType(8), 16), ir.VectorType(ir.IntType(8), 32)

    def halves(vector: Any) -> list[Any]:
        content = builder.bitcast(vector, both)
        return [_shuffle(builder, content, content, range(first, first + 16)) for first in (0, 16)]

    kind = ir.FunctionType(register, [register] * 3)
    look_up = cgutils.get_or_insert_function(builder.module, kind, "llvm.aarch64.neon.tbl2.v16i8")
    table, places = halves(words), builder.or_(offsets, offsets.type([~0xFF] * offsets.type.count))
    low, high = (builder.call(look_up, [*table, half]) for half in halves(places))
    return builder.bitcast(_shuffle(builder, low, high, range(32)), words.type)


@intrinsic
def pick_bytes(_: Any, array: Any, index: Any, offsets: Any) -> Any:
    """The bytes that lie `offsets` after `array[index]`, as int32. All 4 * LANES from there on are read."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(INTS)
        words = builder.load(_address(context, builder, signature, values, vector), align=1)
        return (pick_from_table if _HAS_NEON else _pick_from_words)(builder, words, values[2])

    return INTS(array, index, INTS), lower


@intrinsic
def store_bytes(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The lowest byte of each lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        narrow = builder.trunc(values[2], ir.VectorType(ir.IntType(8), LANES))
        builder.store(narrow, _address(context, builder, signature, values, narrow.type), align=1)

    return types.void(array, index, INTS), lower


@intrinsic
def load_fours(_: Any, array: Any, index: Any) -> Any:
    """LANES groups of four floats from `array[index]` on, as a vector for each place in a group."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, ir.VectorType(ir.FloatType(), 4))
        fours = [builder.load(builder.gep(address, [_LANE_NUMBER(n)]), align=4) for n in range(LANES)]
        return context.make_tuple(builder, signature.return_type, _unzipped(builder, fours))

    return types.UniTuple(FLOATS, 4)(array, index), lower


@intrinsic
def add_four(_: Any, array: Any, index: Any, four: Any, factor: Any) -> Any:
    """Add a tuple of four floats, times a factor, to the values from `array[index]` on."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), 4)
        address, terms, factors = _address(context, builder, signature, values, vector), vector(None), vector(None)
        for n, term in enumerate(cgutils.unpack_tuple(builder, values[2])):
            terms = builder.insert_element(terms, term, _LANE_NUMBER(n))
            factors = builder.insert_element(factors, values[3], _LANE_NUMBER(n))
        builder.store(_call(builder, "fmuladd", terms, factors, builder.load(address, align=4)), address, align=4)

    return types.void(array, index, types.UniTuple(types.float32, 4), types.float32), lower


@intrinsic
def transpose(_: Any, vectors: Any) -> Any:
    """Exchange the rows and columns of LANES `registers`, in place. Each round interleaves the two halves of them."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        places, half = [builder.gep(values[0], [_LANE_NUMBER(n)]) for n in range(LANES)], LANES // 2
        rows = [builder.load(place) for place in places]
        for _ in range(LANES.bit_length() - 1):
            rows = [
                _shuffle(builder, upper, lower, (first + n // 2 + n % 2 * LANES for n in range(LANES)))
                for upper, lower in zip(rows[:half], rows[half:], strict=True)
                for first in (0, half)
            ]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place)

    return types.void(vectors), lower


@intrinsic(prefer_literal=True)
def registers(_: Any, count: Any) -> Any:
    """`count` vectors of zeros, to be indexed. They stay in registers if every loop over them has a constant length."""

    def lower(context: Any, builder: Any, *_: Any) -> Any:
        storage = cgutils.alloca_once(builder, ir.ArrayType(context.get_value_type(FLOATS), count.literal_value))
        builder.store(ir.Constant(storage.type.pointee, None), storage)
        return cgutils.gep_inbounds(builder, storage, 0, 0)

    return types.CPointer(FLOATS)(count), lower
