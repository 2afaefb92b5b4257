"""A kernel and the functions that it calls, as C++."""

import re

from tests.softgpu.ptx import control, floats, integers, moves  # noqa: F401 (they fill the table of translators)
from tests.softgpu.ptx.instruction import Instruction, identifier, members, width_of
from tests.softgpu.ptx.module import Variable

_TOKEN = re.compile(
    r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+):(?!:)(?!\s*\.branchtargets)|(?:@(?P<guard>\S+)\s+)?(?P<statement>[^;]+);)"
)
_BRANCH_TABLE = re.compile(r"([\w$]+):\s*\.branchtargets([^;]+);")


class Translation:
    def __init__(self, module, name):
        functions = module.reached_from(name)
        text = "".join(function.body for function in functions.values())
        self.waits = bool(re.search(rf"\b({'|'.join(control.WAITING)})\.", text))
        self.shared_bytes = 0
        self._symbols = {variable: f"(variables + {offset})" for variable, offset in module.offsets.items()}
        self._symbols |= {function: identifier(function) for function in functions}
        self._symbols |= dict(_BRANCH_TABLE.findall(text))
        for variable in module.shared:
            if variable.name in text:
                self._place_in_shared_memory(variable)

        definitions = [line for each in functions.items() for line in self._definition(*each)]
        arguments = ", ".join(f"arguments[{n}]" for n in range(len(functions[name].parameters)))
        self.source = "\n".join(
            [
                f"constexpr u32 dynamic_shared = {self.dynamic_offset};",
                *(_head(*each) + ";" for each in functions.items()),
                *definitions,
                f'extern "C" void entry(u8** arguments) {{ {identifier(name)}({arguments}); }}',
            ]
        )

    @property
    def dynamic_offset(self):
        """Where the shared memory begins whose size the launch gives."""
        return self.shared_bytes + -self.shared_bytes % 16

    def _place_in_shared_memory(self, variable):
        self.shared_bytes += -self.shared_bytes % variable.alignment
        self._symbols[variable.name] = f"{self.shared_bytes}ull" if variable.size else "dynamic_shared"
        self.shared_bytes += variable.size

    def _definition(self, name, function):
        self._symbols |= {each.name: f"(u64){identifier(each.name)}" for each in function.parameters}
        yield _head(name, function) + " { bool carry;"
        used = set(re.findall(r"[%\w$]+", function.body))
        for token in _TOKEN.finditer(_BRANCH_TABLE.sub("", function.body)):
            if token["statement"]:
                yield self._statement(" ".join(token["statement"].split()), token["guard"], used)
            else:
                yield token["brace"] or f"{identifier(token['label'])}:;"
        yield "}"

    def _statement(self, text, guard, used):
        if text.startswith(".reg"):
            return _registers(text, used)
        if text.startswith(".shared"):
            self._place_in_shared_memory(Variable.declared_by(text))
            return ""
        if text.startswith((".param", ".local")):
            name, size, alignment, _ = Variable.declared_by(text)
            self._symbols[name] = f"(u64){identifier(name)}"
            return f"alignas({alignment}) u8 {identifier(name)}[{size}];"
        if text.startswith(".pragma"):
            return ""
        instruction = Instruction.parsed(text, self._symbols)
        try:
            code = instruction.translated()
        except (KeyError, NotImplementedError) as error:
            raise NotImplementedError(f"tests/softgpu/ptx cannot translate `{text}`") from error
        return f"if ({instruction.bits(guard)}) {{ {code} }}" if guard else f"{{ {code} }}"


def _head(name, function):
    return (
        f"static void {identifier(name)}({', '.join(f'u8* {identifier(each.name)}' for each in function.parameters)})"
    )


def _registers(declaration, used):
    """`.reg .b32 %r<3>` declares %r0, %r1 and %r2. Most of a numbered run are never used."""
    kind, rest = re.fullmatch(r"\.reg ?\.(\w+) (.*)", declaration).groups()
    names = []
    for each in members(rest):
        stem, _, count = each.rstrip(">").partition("<")
        names += [f"{stem}{n}" for n in range(int(count)) if f"{stem}{n}" in used] if count else [stem]
    storage = "bool" if kind == "pred" else f"u{width_of(kind)}"
    return f"{storage} {', '.join(map(identifier, names))};" if names else ""
