"""Reads PTX, SASS, AMDGCN and x86 assembly, as far as to find their loops."""

import collections
import re
from typing import NamedTuple

_DEBUG_SECTION = re.compile(
    r"""^\s*\.section\s+\.debug_\w+\s*\{.*?\}      # in PTX
      | ^\s*\.section\s+\.debug_.*?(?=^\s*\.(?:section|text|amdgpu_metadata|ident)\b|\Z)""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_DEBUG_LINE = re.compile(r"\.(loc|file|cfi_\w+)\b|(\$L__|\.L)(tmp|func_begin)\d+:|//|;|#")
_COMMENT = re.compile(r"\s+(//|;|#) .*")
_LABEL = re.compile(r"([$.\w]+):")
_INSTRUCTION = re.compile(r"(?:/\*\w+\*/\s+)?\{?\s*(@!?%?\w+\s+)?([a-zA-Z][\w.:]*)(?:\s+(.*)|;|$)")
_JUMP = re.compile(r"(bra|BRA)\b|s_c?branch|j[a-z]+$")
_NO_WAY_ON = re.compile(r"(bra(\.uni)?|BRA|s_branch|jmp|retq?|exit|EXIT|trap|s_endpgm)$")
_MATRIX = re.compile(r"wgmma\.mma|mma\.sync|tcgen05\.mma|v_mfma|[HQID]G?MMA|UTC\w*MMA")
_ASYNC_LOAD = re.compile(r"cp\.async\.(c[ag]|bulk\S*\.shared::\w+\.global)|UTMALDG|UBLKCP|LDGSTS")

Opcodes = collections.Counter[str]


def without_locations(code: str) -> str:
    """Drops line tables and comments, which change when a source file is moved or edited."""
    lines = (line.strip() for line in _DEBUG_SECTION.sub("", code).splitlines())
    kept = (_COMMENT.sub("", line) for line in lines if line and not _DEBUG_LINE.match(line))
    return "".join(f"{line}\n" for line in kept)


def without_numbering(code: str) -> str:
    """One new value renumbers every later register and label, which would swamp a diff."""
    return re.sub(r"(%[a-z]+|\$L__BB\d+_|\.LBB\d+_|\b[vsa](?=[\d[]))(\d+|\[\d+:\d+\])", r"\1", code)


class _Block(NamedTuple):
    opcodes: Opcodes
    successors: list[int]


def _basic_blocks(code: str) -> list[_Block]:
    blocks = [_Block(Opcodes(), [])]
    labels: list[tuple[str, int]] = []
    jumps: list[tuple[int, str]] = []

    def start_block(is_reached: bool) -> None:
        blocks[-1].successors.extend([len(blocks)] * is_reached)
        blocks.append(_Block(Opcodes(), []))

    for line in map(str.strip, code.splitlines()):
        if label := _LABEL.fullmatch(line):
            start_block(True)
            labels.append((label[1], len(blocks) - 1))
        elif instruction := _INSTRUCTION.match(line):
            predicate, opcode, operands = instruction.groups("")
            blocks[-1].opcodes[opcode] += 1
            if _JUMP.match(opcode) and (words := re.findall(r"[$.\w]+", operands)):
                jumps.append((len(blocks) - 1, words[-1]))
            if _JUMP.match(opcode) or _NO_WAY_ON.match(opcode):
                start_block(bool(predicate) or "," in operands or not _NO_WAY_ON.match(opcode))
    places = collections.defaultdict(list)
    for name, block in labels:
        places[name].append(block)
    for source, name in jumps:
        # Inline assembly may use one label many times, each in a scope of its own.
        blocks[source].successors.extend(sorted(places[name], key=lambda n: abs(n - source))[:1])
    return blocks


def _natural_loops(blocks: list[_Block]) -> list[set[int]]:
    predecessors: list[list[int]] = [[] for _ in blocks]
    for number, block in enumerate(blocks):
        for successor in block.successors:
            predecessors[successor].append(number)
    # Each block's dominators, as the bits of an integer. A block that nothing reaches is an entry.
    dominators = [-1 if sources else 1 << n for n, sources in enumerate(predecessors)]
    while True:
        before = list(dominators)
        for number, sources in enumerate(predecessors):
            common = -1 if sources else 0
            for source in sources:
                common &= dominators[source] if predecessors[source] or source == 0 else -1
            dominators[number] = common | 1 << number
        if dominators == before:
            break
    loops: dict[int, set[int]] = {}
    for header, sources in enumerate(predecessors):
        pending = [n for n in sources if dominators[n] > 0 and dominators[n] >> header & 1]
        while pending:
            body = loops.setdefault(header, {header})
            if (number := pending.pop()) not in body:
                body.add(number)
                pending += predecessors[number]
    return list(loops.values())


class Counts(NamedTuple):
    """How often each opcode stands in a function and in its loops, not how often it runs."""

    whole: Opcodes
    #: The innermost loops around matrix instructions, or without those the largest loop.
    main_loops: Opcodes
    #: The other innermost loops around asynchronous loads, such as a producer's.
    load_loops: Opcodes


def count_instructions(function: str) -> Counts:
    blocks = _basic_blocks(function)

    def opcodes_in(numbers: set[int]) -> Opcodes:
        total = Opcodes()
        for number in numbers:
            total.update(blocks[number].opcodes)
        return total

    loops = sorted(_natural_loops(blocks), key=lambda loop: opcodes_in(loop).total())

    def around(pattern: re.Pattern[str]) -> set[int]:
        found = (n for n, block in enumerate(blocks) if any(map(pattern.match, block.opcodes)))
        innermost = [next((loop for loop in loops if n in loop), set()) for n in found]
        # A loop over tiles holds the peeled iterations of a main loop, and is not one itself.
        kept = (x for x in innermost if not any(other and other < x for other in innermost))
        return set().union(*kept)

    main = around(_MATRIX) or set().union(*loops[-1:])
    whole = set(range(len(blocks)))
    return Counts(opcodes_in(whole), opcodes_in(main), opcodes_in(around(_ASYNC_LOAD) - main))


def function_in(code: str, name: str) -> str:
    """The instructions of one kernel, which end where the next function or the data begins."""
    start = re.search(rf"(?m)^(\.visible \.entry {name}\([^{{]*|\s*{name}:$)", code)
    if start is None:
        return code
    rest = code[start.end() :]
    return re.split(r"(?m)^\s*(\.visible \.entry|\.section|\.Lfunc_end)", rest, maxsplit=1)[0]
