"""Floating-point arithmetic, conversions and comparisons.

CuPy compiles with -ftz, so a kernel runs with the processor set to flush denormals and round to nearest. An instruction
that asks for anything else changes that setting for as long as it takes. Approximate instructions are exact here.
"""

from functools import partial

from tests.softgpu.ptx.instruction import LOGIC, is_float, translates

translates_float = partial(translates, floats=[True])

_ROUNDINGS = {"rn": "NEAREST", "rm": "DOWNWARD", "rp": "UPWARD", "rz": "TOWARD_ZERO"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_CLASSES = {"finite": "__builtin_isfinite", "infinite": "__builtin_isinf", "normal": "__builtin_isnormal"}
_CLASSES |= {"number": "!__builtin_isnan", "notanumber": "__builtin_isnan"}

_FORMULAS = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "rcp": "1 / a",
    "fma": "__builtin_fma{f}(a, b, c)",
    "mad": "__builtin_fma{f}(a, b, c)",
    "sqrt": "__builtin_sqrt{f}(a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "ex2": "__builtin_exp2(a)",
    "lg2": "__builtin_log2(a)",
    "sin": "__builtin_sin(a)",
    "cos": "__builtin_cos(a)",
    "tanh": "__builtin_tanh(a)",
    "copysign": "__builtin_copysign{f}(b, a)",
    # These only move bits, which the processor would not flush.
    "neg": "-{flushed}(a)",
    "abs": "__builtin_fabs{f}({flushed}(a))",
    "min": "{flushed}(least(a, b))",
    "max": "{flushed}(-least(-a, -b))",
}


def _computed(op, sources, value, kind):
    """Statements that set `result` to a `value` of the sources, which it calls a, b and c."""
    names = "abc"[: len(sources)]
    code = "".join(f"auto {name} = {source};" for name, source in zip(names, sources, strict=True))
    rounding = _ROUNDINGS[op.which(_ROUNDINGS) or "rn"]
    flushes = op.has("ftz") and "f32" in op.types
    if rounding == "NEAREST" and flushes:
        return f"{code} {kind} result = {value};"
    pinned = "".join(f"PIN({name});" for name in names)
    mode = rounding + " | FLUSH" * flushes
    return f"{code} SET_MODE({mode}); {pinned} {kind} result = {value}; PIN(result); SET_MODE(NEAREST | FLUSH);"


def _stored(op, kind):
    if op.has("sat"):
        return op.store("result > 0 ? result < 1 ? result : 1 : 0", kind)
    return op.store("result < 0 ? 0 : result" if op.has("relu") else "result", kind)


@translates_float(*_FORMULAS)
def formula(op):
    if op.has("NaN", "xorsign") or (len(op.operands) > 3 and op.opcode in ("min", "max")):
        raise NotImplementedError("only the plain minimum and maximum of two")
    is_single = op.type == "f32"
    value = _FORMULAS[op.opcode].format(f="f" * is_single, flushed="flushed" * (is_single and op.has("ftz")))
    return _computed(op, op.sources(), value, op.type) + _stored(op, op.type)


@translates("cvt")
def convert(op):
    target, sources = op.types[0], op.sources()
    if op.has("pack"):
        low, high = (f"(u{target[1:]})clamped<{target}>({op.value(op.operands[n], 's32')})" for n in (2, 1))
        above = f" | (u32){op.bits(op.operands[3])} << 16" if len(op.operands) > 3 else ""
        return op.store(f"{low} | (u32){high} << {target[1:]}{above}", "u32")
    if target == "f16x2":
        halves = "BITS_f16(b) | (u32)BITS_f16(a) << 16"
        return _computed(op, sources, halves, "u32") + op.store("result", "u32")
    if not is_float(target) and not is_float(op.type):
        return op.store(f"clamped<{target}>({sources[0]})" if op.has("sat") else sources[0], target)
    value = f"__builtin_{_TO_WHOLE[whole]}((f64)a)" if (whole := op.which(_TO_WHOLE)) else "a"
    if not is_float(target):
        return _computed(op, sources, f"clamped<{target}>({value})", target) + op.store("result", target)
    if op.has("ftz") and op.type == "f32":
        sources = [f"flushed({sources[0]})"]
    return _computed(op, sources, value, target) + _stored(op, target)


@translates("setp", "set")
def compare(op):
    relation, sources = op.modifiers[0], op.sources()[:2]
    if not is_float(op.type):
        code = f"bool result = {sources[0]} {_RELATIONS[relation]} {sources[1]};"
    else:
        unordered = "__builtin_isunordered(a, b)"
        tests = {"nan": unordered, "num": f"!{unordered}"}
        tests |= {name: f"!{unordered} && a {operator} b" for name, operator in _RELATIONS.items()}
        tests |= {name + "u": f"{unordered} || a {operator} b" for name, operator in _RELATIONS.items()}
        code = _computed(op, sources, tests[relation], "bool")
    if logic := op.which(LOGIC):
        code += f"bool other = {op.bits(op.operands[3])};"
    combined = f" {LOGIC[logic]} other" if logic else ""
    if op.opcode == "set":
        return code + op.store(f"(result{combined}) ? {1 if is_float(op.types[0]) else -1} : 0", op.types[0])
    outcomes = zip(op.operands[0].split("|"), ["result", "!result"], strict=False)
    return code + "".join(op.store(outcome + combined, "pred", target) for target, outcome in outcomes)


@translates_float("testp")
def classify(op):
    return _computed(op, op.sources(), f"{_CLASSES[op.modifiers[0]]}(a)", "bool") + op.store("result", "pred")
