"""Arithmetic and logic on whole numbers."""

from functools import partial

from tests.softgpu.ptx.instruction import LOGIC, translates

translates_integer = partial(translates, floats=[False])

_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "div": "{1} ? {0} / {1} : -1",
    "rem": "{1} ? {0} % {1} : -1",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "sad": "{2} + ({0} < {1} ? {1} - {0} : {0} - {1})",
    "cnot": "!{0}",
    "popc": "__builtin_popcountll({0})",
    "clz": "{width} - 1 - highest_bit({0})",
    "brev": "reversed_bits({0}) >> (64 - {width})",
    "lop3": "looked_up({0}, {1}, {2}, {3})",
    "bfe": "extracted_field({0}, {1}, {2}, {width}, {is_signed})",
    "bfi": "inserted_field({0}, {1}, {2}, {3}, {width})",
    "fns": "nth_set_bit({0}, {1}, {2})",
    **{name: f"{{0}} {operator} {{1}}" for name, operator in LOGIC.items()},
}


def _wider(kind):
    return ("s" if kind[0] == "s" else "u") + str(2 * int(kind[1:]))


@translates_integer(*_FORMULAS)
def formula(op):
    if op.has("cc"):
        return with_carry(op)
    sources = op.sources()
    if op.has("sat"):
        sources[0] = f"(s64){sources[0]}"
    value = _FORMULAS[op.opcode].format(*sources, width=op.width, is_signed=int(op.type[0] == "s"))
    if op.has("sat"):
        value = f"clamped<s32>({value})"
    return op.store(f"({value}) < 0 ? 0 : ({value})" if op.has("relu") else value)


@translates_integer("not")
def complement(op):
    return op.store(("!" if op.type == "pred" else "~") + op.sources()[0])


@translates_integer("shl", "shr")
def shift(op):
    value, count = op.sources()[0], op.value(op.operands[2], "u32")
    if op.type[0] == "s":
        return op.store(f"{value} >> ({count} < {op.width} ? {count} : {op.width - 1})")
    return op.store(f"{count} < {op.width} ? {value} {'<<' if op.opcode == 'shl' else '>>'} {count} : 0")


@translates_integer("shf")
def funnel_shift(op):
    low, high, count = op.sources()
    both = f"((u64){high} << 32 | {low})"
    count = f"({count} & 31)" if op.has("wrap") else f"({count} < 32 ? {count} : 32)"
    return op.store(f"{both} << {count} >> 32" if op.has("l") else f"{both} >> {count}")


@translates_integer("bfind")
def find_bit(op):
    [value] = op.sources()
    place = f"highest_bit({value} < 0 ? ~{value} : {value})"
    return op.store(f"{place} < 0 ? -1 : {op.width - 1} - {place}" if op.has("shiftamt") else place, "u32")


@translates_integer("bmsk")
def bit_mask(op):
    start, length = (f"{each} & 31" if op.has("wrap") else f"{each} < 32 ? {each} : 32" for each in op.sources())
    return op.store(f"inserted_field(~0u, 0, {start}, {length}, 32)")


@translates_integer("prmt")
def permute_bytes(op):
    if op.modifiers != ["b32"]:
        raise NotImplementedError("only the default mode")
    return op.store(f"permuted_bytes({', '.join(op.sources())})")


@translates_integer("mul", "mad", "mul24", "mad24")
def multiply(op):
    if op.has("cc"):
        return with_carry(op)
    (left, right, *_), wide, low_bits = op.sources(), _wider(op.type), op.width
    if op.opcode.endswith("24"):
        left, right = (f"(({op.type})((u32){each} << 8) >> 8)" for each in (left, right))
        low_bits = 16
    kind = wide if op.has("wide") else op.type
    product = f"(({wide}){left} * {right} >> {low_bits})" if op.has("hi") else f"({kind}){left} * {right}"
    return op.store(" + ".join([product, *(op.value(each, kind) for each in op.operands[3:])]), kind)


@translates_integer("addc", "subc", "madc")
def with_carry(op):
    unsigned, sign = f"u{op.width}", "-" if op.opcode.startswith("sub") else "+"
    first, last = op.value(op.operands[1], unsigned), op.value(op.operands[-1], unsigned)
    if op.opcode.startswith("mad"):
        left, right, _ = op.sources()
        first = f"({unsigned})(({_wider(op.type)}){left} * {right} >> {op.width if op.has('hi') else 0})"
    total = f"u128 total = (u128){first} {sign} {last} {sign} {'carry' if op.opcode.endswith('c') else 0};"
    return total + op.store("total") + (f"carry = total >> {op.width} & 1;" if op.has("cc") else "")


@translates_integer("dp2a", "dp4a")
def dot_product(op):
    """The second factor is always in bytes, of which dp2a takes the low or the high two."""
    (left, right, total), (left_sign, right_sign) = op.sources(), (kind[0] for kind in op.types)
    step, first = 16 if op.opcode == "dp2a" else 8, 16 if op.has("hi") else 0
    products = [
        f"({left_sign}{step})({left} >> {step * n}) * ({right_sign}8)({right} >> {first + 8 * n})"
        for n in range(32 // step)
    ]
    return op.store(" + ".join([total, *products]), "u32")


@translates_integer("vabsdiff4")
def byte_differences(op):
    (left, right, total), byte = op.sources(), op.type[0] + "8"
    differences = [f"(u32)__builtin_abs(({byte})({left} >> {n}) - ({byte})({right} >> {n}))" for n in (0, 8, 16, 24)]
    if op.has("add"):
        return op.store(" + ".join([total, *differences]))
    return op.store(" | ".join(f"{each} << {8 * n}" for n, each in enumerate(differences)))
