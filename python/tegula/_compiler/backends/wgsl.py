"""Spells our own SPIR-V as WGSL, instruction by instruction.

wgpu can read SPIR-V too, but it refuses an infinite constant, and ends the process on a
compare-and-exchange. The numbers here are those of the SPIR-V specification.
"""

import collections
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tegula._errors import CompileError

_ENTRY_POINT, _EXECUTION_MODE, _EXTENDED, _DECORATE = 15, 16, 12, 71
_BOOL, _INT, _FLOAT, _VECTOR, _ARRAY, _RUNTIME_ARRAY = 20, 21, 22, 23, 28, 29
_STRUCT, _POINTER, _TRUE, _FALSE, _CONSTANT, _FUNCTION = 30, 32, 41, 42, 43, 54
_FUNCTION_END, _VARIABLE, _LOAD, _STORE, _ACCESS_CHAIN, _EXTRACT = 56, 59, 61, 62, 65, 81
_BARRIER, _COMPARE_EXCHANGE, _PHI, _LOOP_MERGE, _SELECTION_MERGE = 224, 230, 245, 246, 247
_LABEL, _BRANCH, _RETURN = 248, 249, 253
_BUILT_IN, _NON_WRITABLE, _BINDING, _UNIFORM_MEMORY = 11, 24, 33, 0x40
_INPUTS = {26: "block", 29: "thread"}
_SPACES = {2: "uniform", 4: "workgroup", 12: "storage"}
_SCALARS = {_BOOL: "bool", _INT: "u32", _FLOAT: "f32"}
_INFIX = {
    **{128: "+", 129: "+", 130: "-", 131: "-", 132: "*", 133: "*", 134: "/", 136: "/", 137: "%"},
    **{164: "==", 165: "!=", 166: "|", 167: "&", 170: "==", 171: "!=", 172: ">", 176: "<"},
    **{180: "==", 184: "<", 186: ">", 188: "<=", 190: ">="},
    **{194: ">>", 196: "<<", 197: "|", 198: "^", 199: "&"},
}
_EXPRESSIONS = {
    **{opcode: f"{{0}} {symbol} {{1}}" for opcode, symbol in _INFIX.items()},
    **{80: "{type}({0}, {1}, {2}, {3})", 109: "u32({0})", 112: "f32({0})", 127: "-{0}"},
    **{124: "bitcast<{type}>({0})", 168: "!{0}", 169: "select({2}, {1}, {0})"},
    **{173: "bitcast<i32>({0}) > bitcast<i32>({1})", 177: "bitcast<i32>({0}) < bitcast<i32>({1})"},
}
_FUNCTIONS = {2: "round", 4: "abs", 8: "floor", 9: "ceil", 13: "sin", 14: "cos", 27: "exp"}
_FUNCTIONS |= {28: "log", 31: "sqrt", 32: "inverseSqrt", 50: "fma"}
_ATOMICS = {229: "Exchange", 234: "Add", 237: "Min", 239: "Max", 240: "And", 241: "Or", 242: "Xor"}


class _Instruction(NamedTuple):
    opcode: int
    words: Sequence[int]


def _instructions(code: bytes) -> Iterator[_Instruction]:
    words, position = struct.unpack(f"<{len(code) // 4}I", code), 5
    while position < len(words):
        length, opcode = divmod(words[position], 1 << 16)
        yield _Instruction(opcode, words[position + 1 : position + length])
        position += length


class _Module:
    """What stands outside the functions, and their blocks by label."""

    def __init__(self, code: bytes) -> None:
        self.types, self.constants = dict[int, _Instruction](), dict[int, _Instruction]()
        self.decorations = collections.defaultdict[int, dict[int, Sequence[int]]](dict)
        self.names, self.threads = dict[int, str](), dict[int, int]()
        self.functions: dict[int, dict[int, list[_Instruction]]] = {}
        #: The variable that each pointer is into, and those that atomics update.
        self.roots, self.atomic = dict[int, int](), set[int]()
        self.globals: dict[int, int] = {}
        block: list[_Instruction] | None = None
        for each in _instructions(code):
            opcode, words = each
            if opcode == _FUNCTION:
                blocks = self.functions[words[1]] = {}
            elif opcode == _LABEL:
                block = blocks[words[0]] = []
            elif opcode == _FUNCTION_END:
                block = None
            elif block is None:
                self._declare(each)
            else:
                block.append(each)
            if opcode == _ACCESS_CHAIN:
                self.roots[words[1]] = words[2]
            elif opcode in (*_ATOMICS, _COMPARE_EXCHANGE):
                self.atomic.add(self.roots[words[2]])

    def _declare(self, instruction: _Instruction) -> None:
        opcode, words = instruction
        if opcode == _ENTRY_POINT:
            text = struct.pack(f"<{len(words) - 2}I", *words[2:])
            self.names[words[1]] = text.partition(b"\0")[0].decode()
        elif opcode == _EXECUTION_MODE:
            self.threads[words[0]] = words[2]
        elif opcode == _DECORATE:
            self.decorations[words[0]][words[1]] = words[2:]
        elif _BOOL <= opcode <= _POINTER:
            self.types[words[0]] = instruction
        elif opcode in (_TRUE, _FALSE, _CONSTANT):
            self.constants[words[1]] = instruction
        elif opcode == _VARIABLE:
            self.globals[words[1]] = words[0]

    def type_name(self, number: int, is_atomic: bool = False) -> str:
        """A pointer and a struct stand for what they hold."""
        opcode, words = self.types[number]
        if opcode in _SCALARS:
            return "atomic<u32>" if is_atomic else _SCALARS[opcode]
        inner = self.type_name(words[2 if opcode == _POINTER else 1], is_atomic)
        if opcode == _VECTOR:
            return f"vec{words[2]}<{inner}>"
        if opcode == _ARRAY:
            return f"array<{inner}, {self.constants[words[2]].words[2]}>"
        return f"array<{inner}>" if opcode == _RUNTIME_ARRAY else inner

    def declarations(self) -> Iterator[str]:
        for number, pointer in self.globals.items():
            decorations, space = self.decorations[number], self.types[pointer].words[1]
            if _BUILT_IN not in decorations:
                place = "".join(f"@group(0) @binding({n}) " for n in decorations.get(_BINDING, ()))
                is_written = _SPACES[space] == "storage" and _NON_WRITABLE not in decorations
                access = ", read_write" * is_written
                kind = self.type_name(pointer, number in self.atomic)
                yield f"{place}var<{_SPACES[space]}{access}> v{number}: {kind};"


class _Function:
    def __init__(self, module: _Module, number: int) -> None:
        self._module, self._number, self._blocks = module, number, module.functions[number]
        #: The expression for each pointer, and the statements that declare constants and variables.
        self._places, self._declared = dict[int, str](), dict[int, str]()

    def _name(self, number: int) -> str:
        """As a literal, a constant would make an error of an overflow in code that never runs."""
        if (constant := self._module.constants.get(number)) and number not in self._declared:
            opcode, words = constant
            text = f"{words[2]}u" if opcode == _CONSTANT else str(opcode == _TRUE).lower()
            if self._module.type_name(words[0]) == "f32":
                text = f"float_of({text})"
            self._declared[number] = f"let v{number} = {text};"
        built_in = self._module.decorations.get(number, {}).get(_BUILT_IN)
        return _INPUTS[built_in[0]] if built_in else self._places.get(number, f"v{number}")

    def _variable(self, kind: int, name: str, number: int) -> None:
        self._declared[number] = f"var {name}: {self._module.type_name(kind)};"

    def _is_atomic(self, pointer: int) -> bool:
        return self._module.roots.get(pointer) in self._module.atomic

    def _expression(self, opcode: int, kind: int, operands: Sequence[int]) -> str:
        first = self._name(operands[0])
        if opcode == _LOAD:
            return f"atomicLoad(&{first})" if self._is_atomic(operands[0]) else first
        if opcode == _EXTRACT:
            return f"{first}.{'xyzw'[operands[1]]}"
        if opcode in _ATOMICS:
            return f"atomic{_ATOMICS[opcode]}(&{first}, {self._name(operands[3])})"
        if opcode == _EXTENDED and operands[1] in _FUNCTIONS:
            return f"{_FUNCTIONS[operands[1]]}({', '.join(map(self._name, operands[2:]))})"
        if opcode not in _EXPRESSIONS:
            raise CompileError(f"the instruction {opcode} of SPIR-V has no spelling in WGSL")
        names = map(self._name, operands)
        return _EXPRESSIONS[opcode].format(*names, type=self._module.type_name(kind))

    def _statements(self, opcode: int, words: Sequence[int]) -> Iterator[str]:
        name = self._name
        if opcode == _VARIABLE:
            self._variable(words[0], f"v{words[1]}", words[1])
        elif opcode == _PHI:
            self._variable(words[0], f"next{words[1]}", words[1])
            yield f"let v{words[1]} = next{words[1]};"
        elif opcode == _ACCESS_CHAIN:
            indices = words[3 + (_BINDING in self._module.decorations.get(words[2], ())) :]
            self._places[words[1]] = name(words[2]) + "".join(f"[{name(x)}]" for x in indices)
        elif opcode == _STORE:
            form = "atomicStore(&{}, {});" if self._is_atomic(words[0]) else "{} = {};"
            yield form.format(name(words[0]), name(words[1]))
        elif opcode == _BARRIER:
            yield from ["storageBarrier();"] * bool(
                self._module.constants[words[2]].words[2] & _UNIFORM_MEMORY
            )
            yield "workgroupBarrier();"
        elif opcode == _COMPARE_EXCHANGE:
            # WGSL's may fail for no reason.
            result, place, desired, expected = map(name, (*words[1:3], *words[6:]))
            self._variable(words[0], result, words[1])
            yield "loop {"
            yield f"let found = atomicCompareExchangeWeak(&{place}, {expected}, {desired});"
            yield f"{result} = found.old_value;"
            yield f"if found.exchanged | ({result} != {expected}) {{ break; }}"
            yield "}"
        elif opcode not in (_LOOP_MERGE, _SELECTION_MERGE):
            yield f"let v{words[1]} = {self._expression(opcode, words[0], words[2:])};"

    def _edge(self, source: int, target: int) -> Iterator[str]:
        for opcode, words in self._blocks[target]:
            if opcode != _PHI:
                break
            yield f"next{words[1]} = {self._name(words[2::2][words[3::2].index(source)])};"

    def _region(self, label: int, end: int | None, is_in_loop: bool = False) -> Iterator[str]:
        """The blocks from `label` until `end`. Those of a loop start and end at its header."""
        while label != end or is_in_loop:
            *body, (opcode, words) = self._blocks[label]
            merge = body[-1] if body else _Instruction(0, ())
            if merge.opcode == _LOOP_MERGE and not is_in_loop:
                yield from ("loop {", *self._region(label, label, True), "}")
                label = merge.words[0]
                continue
            is_in_loop = False
            for each in body:
                yield from self._statements(*each)
            if opcode == _RETURN:
                return
            if merge.opcode == _SELECTION_MERGE:
                openings = f"if {self._name(words[0])} {{", "} else {"
                for opening, side in zip(openings, words[1:], strict=True):
                    yield from (opening, *self._edge(label, side))
                    yield from self._region(side, merge.words[0])
                yield "}"
                label = merge.words[0]
                continue
            if opcode != _BRANCH:
                yield from (f"if !{self._name(words[0])} {{", *self._edge(label, words[2]))
                yield from ("break;", "}")
            target = words[opcode != _BRANCH]
            yield from self._edge(label, target)
            label = target

    def lines(self) -> Iterator[str]:
        body = list(self._region(next(iter(self._blocks)), None))
        yield f"@compute @workgroup_size({self._module.threads[self._number]})"
        yield (
            f"fn {self._module.names[self._number]}(@builtin(local_invocation_index) thread: u32, "
            "@builtin(workgroup_id) block: vec3<u32>) {"
        )
        yield from (*self._declared.values(), *body, "}")


def translate(code: bytes) -> str:
    module, depth = _Module(code), 0
    lines = [*module.declarations(), "fn float_of(bits: u32) -> f32 { return bitcast<f32>(bits); }"]
    for number in module.functions:
        lines.append("")
        for line in _Function(module, number).lines():
            depth -= line.startswith("}")
            lines.append("  " * depth + line)
            depth += line.endswith("{")
    return "\n".join(lines) + "\n"
