"""Moves between registers and memory, and atomics. Only one thread runs at a time, so any step is atomic."""

from tests.softgpu.ptx.instruction import LOGIC, identifier, members, translates

_ATOMICS = {
    "add": "old + {0}",
    "min": "old < {0} ? old : {0}",
    "max": "old > {0} ? old : {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
    **{name: f"old {operator} {{0}}" for name, operator in LOGIC.items()},
}


def _pointer(op, operand, kind, count=1):
    """Declares `memory`, once the address has been checked."""
    address = op.bits(operand.strip("[]"))
    if not op.has("param"):
        address = f"in_{op.which(['shared', 'global']) or 'any'}({address}, {op.width // 8 * count})"
    return f"{kind}* memory = ({kind}*){address};"


@translates("ld", "ldu")
def load(op):
    targets, kind = members(op.operands[0]), op.type if op.type[0] == "s" else f"u{op.width}"
    loads = "".join(op.store(f"memory[{n}]", kind, target) for n, target in enumerate(targets))
    return _pointer(op, op.operands[1], kind, len(targets)) + loads


@translates("st")
def store(op):
    values = members(op.operands[1])
    stores = "".join(f"memory[{n}] = {op.bits(value)};" for n, value in enumerate(values))
    return _pointer(op, op.operands[0], f"u{op.width}", len(values)) + stores


@translates("atom", "red")
def atomic(op):
    target, address, *operands = op.operands if op.opcode == "atom" else ["_", *op.operands]
    new = _ATOMICS[op.which(_ATOMICS)].format(*map(op.value, operands))
    return _pointer(op, address, op.type) + f"auto old = *memory; *memory = {new};" + op.store("old", target=target)


@translates("mov")
def move(op):
    """A vector on either side is packed or unpacked, with its first member lowest."""
    targets, sources = map(members, op.operands)
    if len(targets) > 1:
        step = op.width // len(targets)
        parts = "".join(op.store(f"whole >> {n * step}", f"u{step}", each) for n, each in enumerate(targets))
        return f"u64 whole = {op.bits(sources[0])};" + parts
    step = op.width // len(sources)
    if len(sources) > 1:
        return op.store(" | ".join(f"(u64)(u{step}){op.bits(each)} << {n * step}" for n, each in enumerate(sources)))
    return f"{identifier(targets[0])} = {op.bits(op.operands[1])};"


@translates("selp")
def select(op):
    chosen, other, condition = map(op.bits, op.operands[1:])
    return op.store(f"{condition} ? {chosen} : {other}", f"u{op.width}")


@translates("cvta")
def convert_address(op):
    """An address in shared memory is an offset. Those of other spaces are this machine's own."""
    base = f" {'-' if op.has('to') else '+'} (u64)shared" if op.has("shared") else ""
    return op.store(op.bits(op.operands[1]) + base)


@translates("membar", "fence", "prefetch", "nanosleep")
def nothing(op):
    return ""
