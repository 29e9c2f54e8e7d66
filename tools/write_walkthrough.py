"""Compiles the GEMM of docs/architecture.md, and refreshes the excerpts that follow it there.

An excerpt is the code block after a comment that names a file of TEGULA_DUMP_DIR, such as

    <!-- after tile-pipeline: from "tile.channel" to "scf.for" fold "tile.produce" -->

It runs from the first line with the text `from` to the end of the next op with the text `to`, and
`fold` hides the bodies of ops. Each may be left out.
"""

import argparse
import collections
import os
import re
import runpy
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

from tegula._mlir import ir

from tegula._ir.core import new_context

PAGE = Path(__file__).resolve().parents[1] / "docs" / "architecture.md"
_EXCERPT = re.compile(r"(?s)(<!-- after ([\w-]+):?([^\n]*)-->\n```mlir\n).*?(```)")
_VALUE = re.compile(r"%[\w-]+")
_BRACKETED_TYPE = re.compile(r" : (memref<[^()]*?>(?=\))|[if]\d+(?=[]),}]))")
_OPERATORS = {"addi": "+", "subi": "-", "muli": "*", "xori": "^", "andi": "&", "shrui": ">>"}
_OPERATORS |= {"divui": "/", "remui": "mod", "eq": "==", "ne": "!=", "slt": "<", "sgt": ">"}
#: An expression of more characters is shown as dots.
_LONGEST = 18


def dumps_of(program: str) -> dict[str, str]:
    """The IR after each pass, by the pass's name."""
    with tempfile.TemporaryDirectory() as directory:
        (source := Path(directory, "gemm.py")).write_text(program)
        with mock.patch.dict(os.environ, TEGULA_DUMP_DIR=directory):
            runpy.run_path(str(source))
        files = sorted(Path(directory).glob("*/*.mlir"))
        return {file.stem.partition("-")[2]: file.read_text() for file in files}


def _expression(op: str, operands: str) -> str:
    """Integer arithmetic as Python would write it."""
    parts = operands.split(", ")
    if op == "cmpi":
        op = parts.pop(0)
    if op in ("constant", "index_cast"):
        return re.sub(r"0*e\+00$", "0", operands)
    if op not in _OPERATORS or "..." in operands:
        return "..."
    text = f" {_OPERATORS[op]} ".join(f"({x})" if " " in x else x for x in parts)
    return text if len(text) <= _LONGEST else "..."


def _without_types(line: str) -> str:
    line = _BRACKETED_TYPE.sub("", line)
    if "tile.alloc" in line:
        return line
    statement, _, types = line.partition(" : ")
    if "tile.slice" in line:
        return f"{statement.rstrip()} -> {types.partition(' -> ')[2]}"
    return statement.rstrip() + " {" * types.endswith("{")


def _used(lines: list[str]) -> list[str]:
    """Without the loads and views that nothing uses."""
    kept: list[str] = []
    needed: set[str] = set()
    for line in reversed(lines):
        if view := re.match(r"\s*(%\w+) = (tile\.load|tile\.slice|memref\.subview)\b", line):
            if view[1] not in needed:
                continue
            needed.remove(view[1])
        needed.update(_VALUE.findall(line[view.end() if view else 0 :]))
        kept.append(line)
    return kept[::-1]


def abridge(dump: str) -> list[str]:
    """The kernel with its integer arithmetic and slots in place, and without most types."""
    with new_context():
        text = ir.Module.parse(dump).operation.get_asm(use_name_loc_as_prefix=True)
    arguments = re.findall(r'(%arg\d+): [^%]*?tile.name = "(\w+)"', text)
    shown = {value: f"%{name}" for value, name in arguments}
    counts = collections.Counter[str]()
    lines = []
    for line in _used(text.splitlines()):
        definition = re.match(r"\s*(%[\w-]+) = ", line)
        result, statement = (definition[1], line[definition.end() :]) if definition else ("", line)
        statement = _VALUE.sub(lambda x: shown.get(x[0], x[0]), _without_types(statement.strip()))
        op, _, operands = statement.partition(" ")
        if op.startswith("arith.") and not op.endswith("f"):
            shown[result] = _expression(op.removeprefix("arith."), operands)
            continue
        if op == "tile.slot_view":
            shown[result] = operands
            continue
        if result:
            # A value is called after its buffer or its op, so no name changes with the numbering.
            named = re.match(r'"([^"]+)"', operands)
            stem = re.sub(r"\W+", "_", named[1]).strip("_") if named else op.rpartition(".")[2]
            counts[stem] += not named
            shown[result] = f"%{stem}{counts[stem] if counts[stem] > 1 else ''}"
            statement = f"{shown[result]} = {statement}"
        lines.append(" " * _depth(line) + statement)
    return lines


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _end_of_op(lines: list[str], start: int) -> int:
    """The number of its last line."""
    ends = (n for n in range(start, len(lines)) if _depth(lines[n]) == _depth(lines[start]))
    return next(n for n in ends if not lines[n].endswith("{"))


def _find(lines: list[str], text: str, start: int = 0) -> int:
    for number in range(start, len(lines)):
        if text in lines[number]:
            return number
    raise ValueError(f"the IR has no {text!r} any more, so the page needs rewriting")


def excerpt(dump: str, selection: str) -> str:
    lines, options = abridge(dump), dict(re.findall(r'(from|to|fold) "([^"]*)"', selection))
    first = _find(lines, options.get("from", "tile.kernel"))
    last = _end_of_op(lines, _find(lines, options.get("to", ""), first))
    chosen = []
    while first <= last:
        line = lines[first]
        if "fold" in options and options["fold"] in line and line.endswith("{"):
            first, line = _end_of_op(lines, first), f"{line} ... }}"
        chosen.append(line)
        first += 1
    body = textwrap.dedent("\n".join(chosen))
    aliases = (x for x in lines if x.startswith("#") and re.search(rf"{x.split()[0]}\b", body))
    return "\n".join([*aliases, body]) + "\n"


def refreshed(page: str) -> str:
    dumps = dumps_of(re.findall(r"(?s)```python\n(.*?)```", page)[0])
    return _EXCERPT.sub(lambda x: x[1] + excerpt(dumps[x[2]], x[3]) + x[4], page)


def main() -> None:
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
