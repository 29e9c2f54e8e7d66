"""The examples in the reference of the passes, which are cut out of the lit tests and run.

A comment such as `// EXAMPLE: --tile-pipeline` marks the next function or module of a lit test.
Other flags may stand before the pass, to prepare its input, and `--canonicalize` or `--cse` after
it, to tidy its output. A last `on gfx942` gives the example that target.
"""

import difflib
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
_MARK = re.compile(r"(?m)^ *// EXAMPLE: *(.*?)(?: on (\w+))?$")
_TILE_OPT = "from tegula._tools.tile_opt import main; raise SystemExit(main())"
_SPLIT = "// -----\n"
_TIDYING = ("--canonicalize", "--cse")
_STAMPS = ("tile.after", "tile.signature")
_STRING = r'"(?:[^"\\]|\\.)*"'
_VALUE = re.compile(rf"{_STRING}|(%[\w$.-]+)")
_RESULTS = re.compile(r" *((?:%[\w$.:-]+(?:, )?)+ = )?\"?([\w.]*)")
#: A longer diff loses the unchanged lines that are far from a change, and then its end.
_MOST_LINES, _CONTEXT = 48, 3
#: What is shown of a module in the LLVM dialect.
_MOST_LOWERED_LINES, _MOST_COLUMNS = 20, 170

Position = tuple[int, int]


class Example(NamedTuple):
    path: Path
    preparation: list[str]
    flag: str
    tidying: list[str]
    source: str

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").partition("=")[0]


class Line(NamedTuple):
    """A line of printed IR, and where in the source the op that it starts came from."""

    text: str
    origin: Position | None = None


class Run(NamedTuple):
    """The output is empty if the passes failed."""

    lines: list[Line]
    messages: list[tuple[Position, str]]


def _without_comments(text: str) -> str:
    return re.sub(rf"({_STRING})|//.*", lambda found: found[1] or "", text)


def _depth_change(text: str) -> int:
    code = re.sub(_STRING, "", text)
    return code.count("{") - code.count("}")


def _cut(above: str, below: str) -> str:
    """The first op below a mark, with the aliases and the module that stand around it."""
    above = _without_comments(above.rpartition(_SPLIT)[2])
    aliases = re.findall(r"(?m)^[#!][\w.]+ = .*\n(?: +\S.*\n)*", above)
    op = ""
    for line in _without_comments(below).splitlines():
        op += f"{line}\n" if line.strip() else ""
        if line.rstrip().endswith("}") and _depth_change(op) == 0:
            break
    if not op.lstrip().startswith(("func.func", "module")):
        raise ValueError("the mark of an example must stand before a function or a module")
    headers = [
        header[0]
        for header in re.finditer(r"(?ms)^ *module\b.*?\{ *$", above)
        if _depth_change(above[header.start() :]) > 0
    ]
    if headers and op.lstrip().startswith("func.func"):
        op = f"{headers[-1]}\n{op}}}\n"
    return "".join(aliases) + op


def _with_target(source: str, chip: str) -> str:
    target = f'tile.target = "{chip}"'
    if "tile.target" in source:
        return re.sub(r'tile\.target = "\w*"', target, source)
    return source.replace("func.func", f"module attributes {{{target}}} {{\nfunc.func", 1) + "}\n"


def examples_in(path: Path) -> Iterator[Example]:
    text = path.read_text(encoding="utf-8")
    for mark in _MARK.finditer(text):
        flags = mark[1].split()
        places = [place for place, flag in enumerate(flags) if flag not in _TIDYING]
        if not places or not all(flag.startswith("--") for flag in flags):
            raise ValueError(f"{path}: '{mark[0].strip()}' must list flags, and name a pass")
        try:
            source = _cut(text[: mark.start()], text[mark.end() :])
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        if mark[2]:
            source = _with_target(source, mark[2])
        last = places[-1]
        yield Example(path, flags[:last], flags[last], flags[last + 1 :], source)


def _without_attribute(text: str, name: str) -> str:
    """Takes an entry out of the module's dictionary, whatever its value holds."""
    found = re.search(rf"(?m)^module .*?\b({re.escape(name)}) = ", text)
    if found is None:
        return text
    depth = 0
    for token in re.compile(rf"{_STRING}|->|[][(){{}}<>,]").finditer(text, found.end()):
        if depth == 0 and token[0] == ",":
            return text[: found.start(1)] + text[token.end() :].lstrip(" ")
        if depth == 0 and token[0] == "}":
            rest = text[: found.start(1)].removesuffix(", ") + text[token.start() :]
            return rest.replace("module attributes {} ", "module ")
        depth += (token[0] in "[({<") - (token[0] in "])}>")
    raise ValueError(f"{name} has no end")


def _parse(output: str, offset: int) -> list[Line]:
    """Takes the locations out of the text. That of an op with regions follows its last brace."""
    for name in _STAMPS:
        output = _without_attribute(output, name)
    origins = {
        alias: (int(line) - offset, int(column))
        for alias, line, column in re.findall(r'(?m)^(#loc\d*) = loc\(".*":(\d+):(\d+)\)$', output)
    }
    lines: list[Line] = []
    open_ops: list[int] = []
    for text in output.splitlines():
        if not text.strip() or re.match(r"#loc\d* = ", text):
            continue
        location = re.search(r" loc\((#loc\d*)\)$", text)
        origin = origins.get(location[1]) if location else None
        text = re.sub(r" loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", "", text)
        closes, opens = text.lstrip().startswith("}"), text.endswith("{")
        if closes and not opens:
            start = open_ops.pop()
            lines[start] = Line(lines[start].text, origin)
        elif opens and not closes:
            open_ops.append(len(lines))
        lines.append(Line(text, None if closes else origin))
    return lines


def run_all(jobs: list[tuple[str, list[str]]]) -> list[Run]:
    """Runs each source through its flags. One process does all, as starting takes the longest."""
    if not jobs:
        return []
    chunks = []
    for source, flags in jobs:
        passes = ",".join(re.sub(r"=(.*)", r"{\1}", flag.removeprefix("--")) for flag in flags)
        settings = f'pipeline: "builtin.module({passes})", verify_each: true'
        resources = f"external_resources: {{mlir_reproducer: {{{settings}}}}}"
        chunks.append(f"{source}{{-# {resources} #-}}\n")
    command = [
        *(sys.executable, "-c", _TILE_OPT),
        *("--split-input-file", "--run-reproducer", "--allow-unregistered-dialect"),
        *("--mlir-print-debuginfo", "--mlir-print-unique-ssa-ids"),
        "--mlir-print-op-on-diagnostic=false",
    ]
    done = subprocess.run(command, input=_SPLIT.join(chunks), capture_output=True, encoding="utf-8")
    outputs = done.stdout.split(_SPLIT)
    if done.returncode not in (0, 1) or len(outputs) != len(jobs):
        raise RuntimeError(f"tile-opt did not finish the examples:\n{done.stderr[-4000:]}")
    messages = re.findall(r"(?m)^<stdin>:(\d+):(\d+): ((?:remark|warning|error): .*)", done.stderr)
    runs, offset = [], 0
    for chunk, output in zip(chunks, outputs, strict=True):
        length = chunk.count("\n") + 1
        own = [
            ((int(line) - offset, int(column)), text)
            for line, column, text in messages
            if offset < int(line) <= offset + length
        ]
        runs.append(Run(_parse(output, offset), own))
        offset += length
    return runs


def _values(text: str) -> list[str]:
    return [value for value in _VALUE.findall(text) if value]


def _split_op(text: str) -> tuple[list[str], str, list[str]]:
    """The results of the op that starts the text, its name, and the values that follow."""
    start = _RESULTS.match(text)
    assert start is not None
    return _values(start[1] or ""), start[2], _values(text[start.end() :])


def _substitute(text: str, names: dict[str, str]) -> str:
    return _VALUE.sub(lambda found: names.get(found[0], found[0]), text)


def _definitions(lines: list[Line]) -> Iterator[tuple[Line, list[str], list[str]]]:
    """Each line with its results and its block arguments. No name may be used for two values."""
    known: set[str] = set()
    for line in lines:
        results, _, others = _split_op(line.text)
        yield line, results, [value for value in dict.fromkeys(others) if value not in known]
        known.update(results, others)


def _unique(lines: list[Line]) -> list[Line]:
    """The printer gives a name such as `%i` again once its region has ended."""
    scopes: list[dict[str, str]] = [{}]
    numbers, result = itertools.count(), []
    for line in lines:
        if line.text.lstrip().startswith("}"):
            scopes.pop()
        names = {value: name for scope in scopes for value, name in scope.items()}
        results, _, others = _split_op(line.text)
        if line.text.endswith("{"):
            scopes.append({})
        for value in results + others:
            if value not in names:
                scope = scopes[-2 if value in results and line.text.endswith("{") else -1]
                names[value] = scope[value] = f"{value}${next(numbers)}"
        result.append(Line(_substitute(line.text, names), line.origin))
    return result


def _rename(lines: list[Line], wanted: dict[str, str], reserved: set[str]) -> list[Line]:
    """Gives values the wanted names where that hides no other, and the rest names of their own."""
    names: dict[str, str] = {}
    scopes: list[set[str]] = [set()]
    for line, results, arguments in _definitions(lines):
        if line.text.lstrip().startswith("}"):
            scopes.pop()
        outer = scopes[-1]
        if line.text.endswith("{"):
            scopes.append(set())
        for value in results + arguments:
            taken = set[str]().union(*scopes)
            name = wanted.get(value)
            if name is None or name in taken:
                stem = name or re.sub(r"(_\d+|(?<=%)\d+|(?<=%arg)\d+)?\$\d+$", "", value)
                stem = re.sub(r"_28(\w+)29", r"_\1", stem)  # The printer's escapes of brackets.
                numbered = (f"{stem}{'_' * (stem != '%')}{n}" for n in itertools.count(1))
                choices = numbered if stem == "%" else itertools.chain([stem], numbered)
                name = next(x for x in choices if x not in taken and x not in reserved)
            names[value] = name
            (outer if value in results else scopes[-1]).add(name)
    return [Line(_substitute(line.text, names), line.origin) for line in lines]


def _named_as_in(source: str, lines: list[Line]) -> dict[str, str]:
    """The names that the source has for the values of its ops, which the printer has forgotten."""
    rows = source.splitlines()
    wanted: dict[str, str] = {}
    for line, results, arguments in _definitions(lines):
        if line.origin is None:
            continue
        row, column = line.origin
        _, op, others = _split_op(line.text)
        rest = "\n".join(rows[row - 1 :])[column - 1 :]
        if op != _split_op(rest)[1]:
            continue
        head = re.search(r"(%[\w$.:-]+(, )?)+ = $", rows[row - 1][: column - 1])
        if head and len(_values(head[0])) == len(results):
            wanted.update(zip(results, _values(head[0]), strict=True))
        # A pass only appends to what a region takes, so the first ones are the source's.
        written = _values(re.split(r"\{\s", rest, maxsplit=1)[0])
        wanted.update(x for x in zip(others, written, strict=False) if x[0] in arguments)
    # An op may have been given another's location. It is still known if it is the only one.
    for line, results, _ in _definitions(lines):
        op = _split_op(line.text)[1]
        found = re.findall(rf"(%[\w$.-]+) = {re.escape(op)}\s", source)
        is_only = len(found) == sum(_split_op(x.text)[1] == op for x in lines) == 1
        if is_only and len(results) == 1 and op.startswith("tile."):
            wanted.setdefault(results[0], found[0])
    return wanted


def named(source: str, lines: list[Line]) -> list[Line]:
    """The lines with the source's names, so that an op which a pass keeps does not change."""
    lines = _unique(lines)
    return _rename(lines, _named_as_in(source, lines), set(_values(source)))


def _shorten(lines: list[Line]) -> list[Line]:
    """Writes integer constants where they are used, and leaves out the types of used buffers."""
    shown: dict[str, str] = {}
    result = []
    for (text, origin), results, arguments in _definitions(_unique(lines)):
        shown.update((value, value.rpartition("$")[0]) for value in results + arguments)
        constant = re.search(r"= arith\.constant (-?\d+(?= : i(32|64|ndex)$)|true$|false$)", text)
        if constant:
            shown[results[0]] = constant[1]
            continue
        text = _substitute(text, shown)
        typed = re.fullmatch(r"(.*?[^ ]) : ((?:\w+ into )?(?:memref|!tile\.\w+)<.*>)", text)
        op = _split_op(text)[1]
        if typed and not arguments and op not in ("tile.alloc", "tile.from_address"):
            made = re.search(r" (?:->|to) ((?:memref|!tile\.\w+)<(?!.* (?:->|to) ).*)", typed[2])
            if _depth_change(typed[1]) == 0 and typed[1].count("(") == typed[1].count(")"):
                text = typed[1] + (f" -> {made[1]}" if made and results else "")
        text = re.sub(r"(?<=\S)  +", " ", re.sub(r"(?<=\d) : i64(?=[,}])", "", text))
        result.append(Line(text, origin))
    return result


def _clip(text: str) -> str:
    return text if len(text) <= _MOST_COLUMNS else f"{text[: _MOST_COLUMNS - 4].rstrip()} ..."


def _listing(language: str, lines: list[str], most: int | None = None) -> str:
    if most is not None and len(lines) > most + 1:
        lines = [*lines[:most], "  ..."]
    return "\n".join([f"```{language}", *lines, "```\n"])


def _texts(lines: list[Line]) -> list[str]:
    """Without a module that says nothing."""
    texts = [line.text for line in lines]
    if "module {" not in texts:
        return texts
    start = texts.index("module {")
    return texts[:start] + [text.removeprefix("  ") for text in texts[start + 1 : -1]]


def _diff(before: list[str], after: list[str]) -> str:
    """A line that has only moved sideways, into a region or out of one, counts as unchanged."""
    old, new = ([text.strip() for text in side] for side in (before, after))
    edits = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    is_long = len(after) + sum(j - i for kind, i, j, _, _ in edits if kind != "equal") > _MOST_LINES
    lines = []
    for kind, start, end, new_start, new_end in edits:
        added = after[new_start:new_end]
        if kind != "equal":
            lines += [f"-{x}" for x in before[start:end]] + [f"+{x}" for x in added]
        elif is_long and len(added) > 2 * _CONTEXT + 1:
            lines += [f" {x}" for x in (*added[:_CONTEXT], "  ...", *added[-_CONTEXT:])]
        else:
            lines += [f" {x}" for x in added]
    return _listing("diff", lines, _MOST_LINES + _MOST_LINES // 2)


def _annotated(lines: list[Line], messages: list[tuple[Position, str]]) -> str:
    """Each message stands above the first op that comes from its place."""
    result, left = [], list(messages)
    for line in lines:
        indent = " " * (len(line.text) - len(line.text.lstrip()))
        result += [Line(f"{indent}// {text}") for place, text in left if place == line.origin]
        left = [message for message in left if message[0] != line.origin]
        result.append(line)
    return _listing("mlir", _texts(result) + [f"// {text}" for _, text in left])


def _show(example: Example, before: Run, alone: Run, after: Run) -> str:
    """`alone` is the run without the tidying, whose changes must not pass for those of the pass."""
    where = f"{example.path}: the example of --{example.name}"
    said = "".join(f"\n{text}" for _, text in after.messages)
    if not before.lines or not (after.lines or re.search("-(verify|check)-", example.name)):
        raise ValueError(f"{where} fails{said}")
    old = _shorten(named(example.source, before.lines))
    if not after.lines or [x.text for x in alone.lines] == [x.text for x in before.lines]:
        if not after.messages:
            raise ValueError(f"{where} changes nothing and reports nothing")
        return _annotated(old, after.messages)
    new = _texts(_shorten(named(example.source, after.lines)))
    if any("llvm.func" in text for text in new):
        lowered = _listing("mlir", list(map(_clip, new)), _MOST_LOWERED_LINES)
        return f"{_listing('mlir', _texts(old))}\nbecomes\n\n{lowered}"
    return _diff(_texts(old), new)


def _caption(example: Example) -> str:
    link = Path(os.path.relpath(example.path, ROOT / "docs")).as_posix()
    caption = f"From [`{example.path.name}`]({link})"
    if example.preparation:
        caption += f", after `{' '.join(example.preparation)}`"
    if "=" in example.flag:
        caption += f", as `{example.flag}`"
    if example.tidying:
        caption += f", tidied by `{' '.join(example.tidying)}`"
    return f"{caption}:\n\n"


def _prepared(examples: list[Example]) -> list[Example]:
    """Makes what the preparing passes give the source, so that its new values keep their names."""
    examples = list(examples)
    places = [place for place, example in enumerate(examples) if example.preparation]
    runs = run_all([(examples[place].source, examples[place].preparation) for place in places])
    for place, run in zip(places, runs, strict=True):
        example = examples[place]
        if not run.lines:
            raise ValueError(f"{example.path}: the passes before --{example.name} fail")
        source = "".join(f"{line.text}\n" for line in named(example.source, run.lines))
        examples[place] = example._replace(source=source)
    return examples


def listings(passes: Iterable[str], tests: Path = ROOT / "test") -> dict[str, str]:
    """The example of each pass as Markdown. Each must have exactly one, which shows something."""
    examples = [x for path in sorted(tests.rglob("*.mlir")) for x in examples_in(path)]
    names, marked = list(passes), [example.name for example in examples]
    for name in names + marked:
        if name not in names:
            raise ValueError(f"a lit test has an example of --{name}, which is not a pass")
        if marked.count(name) != 1:
            raise ValueError(
                f"--{name} needs one example and has {marked.count(name)}; the comment "
                f"'// EXAMPLE: --{name}' marks a short function of a lit test as that"
            )
    examples = _prepared(examples)
    runs = run_all(
        [
            (example.source, flags)
            for example in examples
            for flags in ([], [example.flag], [example.flag, *example.tidying])
        ]
    )
    return {
        example.name: _caption(example) + _show(example, *runs[3 * place : 3 * place + 3])
        for place, example in enumerate(examples)
    }
