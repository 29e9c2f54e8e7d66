"""Damages programs and IR. The compiler may accept the result or refuse it, but do nothing else."""

import functools
import os
import re
import runpy
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from unittest import mock

from tegula._mlir import ir

import tegula
from tegula._ir.core import new_context

_NUMBERS = ("0", "1", "2", "3", "-1", "7", "31", "33", "64", "1025", "2147483647", "4294967296")
_PYTHON_WORDS = ("None", "True", "1.5", '"x"', "()", "bx", "tx", "i", "T", "[0]", "...")
_PYTHON_WORDS += ("2**64", "1e400", "1j", "{}", "T.float32", "slice(2)", "print", "bx / 2")
_SOURCE_KINDS = (
    r"(?<![\w\"])\d+",
    r"\b(?:In|Out|Sum|Table|view|reducer|[fs])\d+",
    r"\b(?:[ijl]|bx|tx|[nkve]\d+)\b",
    r'"\w+"',
    r"T\.\w+",
    r"\b\w+\[[^][]*\]",
    r"\([^()]*\)",
    r"(?<==)\w+",
)
_IR_KINDS = (
    r"(?<![\w%#$.])\d+",
    r"%[\w#]+",
    r"\b(?:tile|arith|scf)\.\w+",
    r"\b(?:i|f|bf)\d+\b",
    r"#[\w.]+",
)
_LOCATION = r'(?m)^#loc.*\n| loc\((?:#loc\d*|unknown|"[^"]*":\d+:\d+)\)'
_TILE_OPT = "from tegula._tools.tile_opt import main; raise SystemExit(main())"


def _mutated(random, text, kinds, words, first_line):
    """Drops, repeats or moves a line, or replaces a word, usually by another of its kind."""
    lines = text.splitlines(keepends=True)
    here, there = (random.randint(first_line, len(lines) - 1) for _ in range(2))
    form = random.choice(["drop", "repeat", "move", "word", "word", "word", "word"])
    matches = list(re.finditer(kind := random.choice(kinds), text))
    matches = [m for m in matches if m.start() >= len("".join(lines[:first_line]))]
    if form == "word" and matches:
        old = random.choice(matches)
        new = random.choice(words) if kind == kinds[0] else random.choice(matches)[0]
        if random.random() < 0.3:
            new = random.choice(words)
        return text[: old.start()] + new + text[old.end() :]
    if form == "repeat":
        lines.insert(here, lines[here])
    elif form == "move":
        indent = re.match(" *", lines[there])[0]
        lines.insert(there, indent + lines.pop(here).lstrip())
    else:
        del lines[here]
    return "".join(lines)


def damaged_source(random, source):
    """Still Python, but perhaps no valid kernel."""
    first_line = source[: source.index("with T.Kernel")].count("\n")
    while True:
        damaged = _mutated(random, source, _SOURCE_KINDS, _NUMBERS + _PYTHON_WORDS, first_line)
        try:
            with warnings.catch_warnings(action="error"):
                compile(damaged, "<damaged>", "exec")
        except SyntaxError:
            continue
        return damaged


def _compile(path, target):
    program = runpy.run_path(str(path))
    tegula.compile(program["main"], target=target, pass_configs=program["PASS_CONFIGS"])


def check_source(path, target):
    """Whether the program is refused. That takes the user's line, or Python's own error there."""
    try:
        _compile(path, target)
    except Exception as error:
        raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
        is_documented = isinstance(error, tegula.CompileError | TypeError | ValueError | IndexError)
        if raised_in == str(path) or (is_documented and f"{path}:" in str(error)):
            return True
        raise
    return False


@functools.lru_cache(maxsize=8)
def _stages(source, target):
    """Each pass, and the IR after it."""
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "program.py")).write_text(source)
        with mock.patch.dict(os.environ, TEGULA_DUMP_DIR=directory):
            _compile(path, target)
        dumps = sorted(Path(directory).glob("*/*.mlir"))
        return [(dump.stem[3:], re.sub(_LOCATION, "", dump.read_text())) for dump in dumps]


def _verifies(text):
    try:
        ir.Module.parse(text, new_context())
    except ir.MLIRError:
        return False
    return True


def damaged_ir(random, source, target):
    """The IR after some pass, damaged. Its first line is a comment with the remaining passes."""
    stages = _stages(source, target)
    stage = random.choice([0, random.randrange(len(stages) - 1)])
    flags = " ".join(f"--{later}" for later, _ in stages[stage + 1 :])
    # Most damage stops at the parser or the verifier, so most of that is drawn again.
    for _ in range(random.choice([1, 30, 30, 30])):
        text = _mutated(random, stages[stage][1], _IR_KINDS, _NUMBERS, first_line=1)
        if text != stages[stage][1] and _verifies(text):
            break
    return f"// {flags} --emit=asm\n{text}"


def check_ir(path):
    """Whether tile-opt refuses the IR."""
    flags = path.read_text().partition("\n")[0].split()[1:]
    command = [sys.executable, "-c", _TILE_OPT, path, *flags]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=100)
    is_refused = result.returncode == 1 and "error: " in result.stderr
    if result.returncode != 0 and not is_refused:
        raise RuntimeError(f"tile-opt ends with status {result.returncode}: {result.stderr[:300]}")
    return is_refused
