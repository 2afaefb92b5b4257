"""Branches and calls, and the instructions at which threads wait for one another."""

from tests.softgpu.ptx.instruction import identifier, members, translates

WAITING = ("bar", "barrier", "shfl", "vote", "match", "redux", "activemask")


@translates("bra")
def branch(op):
    return f"goto {identifier(op.operands[0])};"


@translates("brx")
def branch_by_index(op):
    index, table = op.operands
    cases = "".join(f"case {n}: goto {identifier(label)};" for n, label in enumerate(members(op.symbols[table])))
    return f"switch ({op.bits(index)}) {{ {cases} }}"


@translates("ret", "exit")
def leave(op):
    return "return;"


@translates("trap")
def trap(op):
    return 'fault("a trap", 0);'


@translates("call")
def call(op):
    [name] = [each for each in op.operands if each[0] != "("]
    if name not in op.symbols:
        return f'fault("a call of {name}", 0);'
    arguments = [identifier(each) for group in op.operands if group != name for each in members(group)]
    return f"{identifier(name)}({', '.join(arguments)});"


@translates("bar", "barrier")
def barrier(op):
    if op.has("warp"):
        return f"exchange(0, {op.bits(op.operands[0])});"
    if op.has("arrive") or len(op.operands) != (3 if op.has("red") else 1):
        raise NotImplementedError("only barriers for the whole block")
    if not op.has("red"):
        return "barrier(false);"
    vote = op.bits(op.operands[2])
    return op.store(f"!barrier(!{vote})" if op.has("and") else f"barrier({vote})")


def _with_flag(op, function, *arguments):
    """For an instruction that may also set a predicate, as in `%r1|%p1`."""
    target, _, flag = op.operands[0].partition("|")
    value = f"{function}({', '.join([*arguments, *map(op.bits, op.operands[1:])])}, flag)"
    return "bool flag;" + op.store(value, "u32", target) + op.store("flag", "pred", flag or "_")


@translates("shfl")
def shuffle(op):
    return _with_flag(op, "shuffle", op.which(["up", "down", "bfly", "idx"]).upper())


@translates("match")
def match(op):
    return _with_flag(op, "match_all" if op.has("all") else "match_any")


@translates("vote")
def vote(op):
    choice, mask = map(op.bits, op.operands[1:])
    if op.has("uni"):
        return f"bool flag; match_all({choice}, {mask}, flag);" + op.store("flag")
    return op.store(f"!ballot(!{choice}, {mask})" if op.has("all") else f"ballot({choice}, {mask})")


@translates("redux", floats=[False])
def reduce(op):
    value, mask = op.sources()
    return op.store(f"reduce({op.which(['add', 'min', 'max', 'and', 'or', 'xor']).upper()}, {value}, {mask})")


@translates("activemask")
def active_mask(op):
    return op.store("active_lanes(__LINE__)")
