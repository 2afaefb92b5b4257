"""One instruction, and its operands as C++. A register is an unsigned variable that holds raw bits."""

import re

from tests.softgpu.ptx.module import literal

TRANSLATORS = {}
"""For each opcode and whether its type is a float's, a function from an `Instruction` to C++ statements."""

LOGIC = {"and": "&", "or": "|", "xor": "^"}

_TYPE = re.compile(r"(?:[usbf]|bf)(?:8|16|32|64)(?:x2)?|pred")
_SPECIAL_REGISTERS = {
    "WARP_SZ": "32",
    "%laneid": "LANE",
    "%warpid": "(thread >> 5)",
    "%lanemask_eq": "(1u << LANE)",
    "%lanemask_lt": "((1u << LANE) - 1)",
    "%lanemask_le": "((2u << LANE) - 1)",
    "%lanemask_gt": "(~1u << LANE)",
    "%lanemask_ge": "(~0u << LANE)",
    **{f"%{name}.{axis}": f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"},
}


def translates(*opcodes, floats=(False, True)):
    def register(translator):
        TRANSLATORS.update({(opcode, is_float): translator for opcode in opcodes for is_float in floats})
        return translator

    return register


def identifier(name):
    return "v_" + re.sub(r"\W", "_", name)


def is_float(kind):
    return kind.startswith(("f", "bf"))


def width_of(kind):
    return 1 if kind == "pred" else int(re.search(r"\d+", kind)[0]) * (2 if kind.endswith("x2") else 1)


def members(operand):
    """Those of a vector or of a call's list. Any other operand is its own only member."""
    return re.findall(r"[^{}(),\s]+", operand)


class Instruction:
    """Such as `add.rn.f32 %f1, %f2, %f3`. `symbols` gives the C++ for the address of each variable."""

    def __init__(self, opcode, modifiers, operands, symbols):
        self.opcode, self.modifiers, self.operands, self.symbols = opcode, modifiers, operands, symbols
        self.types = [each for each in modifiers if _TYPE.fullmatch(each)]
        self.type = self.types[-1] if self.types else "b32"
        self.width = width_of(self.type)

    @classmethod
    def parsed(cls, text, symbols):
        name, _, rest = text.partition(" ")
        opcode, *modifiers = (part.partition("::")[0] for part in name.split("."))
        operands = [each.strip() for each in re.findall(r"(?:\{[^}]*\}|\([^)]*\)|[^,])+", rest)]
        return cls(opcode, modifiers, operands, symbols)

    def translated(self):
        if self.type.endswith("x2"):
            return self._half_by_half()
        return TRANSLATORS[self.opcode, is_float(self.type)](self)

    def _half_by_half(self):
        modifiers = [each.removesuffix("x2") for each in self.modifiers]
        code = "u16 v_low, v_high;"
        for half, shift in ("low", 0), ("high", 16):
            sources = {f"source{n}": f"({self.bits(each)} >> {shift})" for n, each in enumerate(self.operands[1:])}
            code += "{" + Instruction(self.opcode, modifiers, [half, *sources], sources).translated() + "}"
        return code + self.store("v_low | (u32)v_high << 16", "u32")

    def has(self, *modifiers):
        return self.which(modifiers) is not None

    def which(self, modifiers):
        """The first of these that it has."""
        return next((each for each in self.modifiers if each in modifiers), None)

    def bits(self, operand):
        if operand[0] == "!":
            return "!" + self.bits(operand[1:])
        if "+" in operand:
            return "(" + " + ".join(self.bits(term.strip()) for term in operand.split("+")) + ")"
        if operand[0] in "-0123456789":
            return f"{literal(operand) % 2**64}ull"
        return _SPECIAL_REGISTERS.get(operand) or self.symbols.get(operand) or identifier(operand)

    def value(self, operand, kind=None):
        kind = kind or self.type
        if is_float(kind) and re.fullmatch(r"-?\d+\.\d*", operand):
            return f"(({kind}){operand})"
        return f"AS_{kind}({self.bits(operand)})" if is_float(kind) else f"(({kind}){self.bits(operand)})"

    def sources(self):
        """All operands but the first, in the instruction's own type."""
        return [self.value(each) for each in self.operands[1:]]

    def store(self, value, kind=None, target=None):
        """A statement that sets the first operand, or `target`."""
        kind, target = kind or self.type, target or self.operands[0]
        if target == "_":
            return f"(void)({value});"
        return f"{identifier(target)} = " + (f"BITS_{kind}({value});" if is_float(kind) else f"({kind})({value});")
