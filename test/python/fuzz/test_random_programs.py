"""A short batch of each kind. tools/fuzz.py runs long ones."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fuzz import mutation
from fuzz.check import WrongResultError, check
from fuzz.generator import SETTINGS, generate, under
from fuzz.oracle import evaluate
from fuzz.reference import UndefinedError
from fuzz.shrink import shrink
from support import Target

FOUND = sorted(Path(__file__).with_name("found").glob("*.py"))
PIPELINED_LOAD = re.compile(r"T\.Pipelined\([345],.*\n +T\.copy\(In.*, s\d+\)")


def saved(directory, text, name="program.py"):
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.parametrize("seed", range(12))
def test_a_seeded_program(target, seed, tmp_path):
    check(saved(tmp_path, generate(random.Random(seed), target.name)), target)


def test_every_setting_gives_the_same_result(tmp_path):
    programs = (generate(random.Random(seed)) for seed in range(100, 140))
    source = min((each for each in programs if PIPELINED_LOAD.search(each)), key=len)
    for number, setting in enumerate(SETTINGS):
        check(saved(tmp_path, under(setting, source), f"{number}.py"), Target("sm_90a"))


def test_programs_that_hypothesis_draws(target, tmp_path_factory):
    hypothesis = pytest.importorskip("hypothesis")
    randoms = hypothesis.strategies.randoms(note_method_calls=False)

    @hypothesis.settings(
        max_examples=5,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(randoms.map(lambda draw: generate(draw, target.name)))
    def matches_the_oracle(source):
        hypothesis.note(source)
        check(saved(tmp_path_factory.mktemp("drawn"), source), target)

    matches_the_oracle()


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_a_program_that_once_failed(target, path):
    check(path, target)


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_program_compiles_or_is_refused_at_a_line(seed, tmp_path):
    draw = random.Random(seed)
    path = saved(tmp_path, mutation.damaged_source(draw, generate(draw)))
    mutation.check_source(path, ("cpu", "sm_90a")[seed % 2])


@pytest.mark.parametrize("seed", range(8))
def test_damaged_ir_compiles_or_is_diagnosed(seed, tmp_path):
    draw = random.Random(seed)
    text = mutation.damaged_ir(draw, generate(draw), "sm_90a")
    mutation.check_ir(saved(tmp_path, text, "program.mlir"))


REVERSAL = """import tegula.language as T

SIZES = {}
PASS_CONFIGS = {}


@T.prim_func
def main(
    A: T.Tensor([64], "int32"),
    B: T.Tensor([60], "int32"),
    C: T.Tensor([64], "int32"),
):
    with T.Kernel(1, threads=64) as bx:
        tile = T.alloc_shared((64,), "int32")
        T.copy(A, tile)
        T.copy(tile, C)
        for i in T.Parallel(64):
            B[i] = tile[63 - i]
"""


def test_the_oracle_gives_the_value_and_notices_undefined_programs():
    a, b, _ = evaluate(REVERSAL)
    assert b.after.tolist() == a.before[::-1][:60].tolist()
    for old, new in [("T.copy(A, tile)", "T.clear(tile[:9])"), ("63 - i", "64 - i")]:
        with pytest.raises(UndefinedError):
            evaluate(REVERSAL.replace(old, new))


def test_a_miscompiled_program_is_noticed(tmp_path):
    # The oracle reads only `main`, so it does not see this.
    swap = "SIZES = {}\nimport types\nT = types.SimpleNamespace(**vars(T) | {'max': T.min})"
    source = REVERSAL.replace("tile[63 - i]", "T.max(tile[i], 0)").replace("SIZES = {}", swap)
    with pytest.raises(WrongResultError, match="elements of B"):
        check(saved(tmp_path, source), Target("cpu"))


def test_shrinking_keeps_what_the_failure_needs():
    shrunk = shrink(REVERSAL, lambda source: "63 - i" in source)
    assert shrunk.splitlines() == [line for line in REVERSAL.splitlines() if " C" not in line]


def test_a_campaign_outlives_a_crash_and_a_hang(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    starts = {
        "crash": "import os; os._exit(9)\n",
        "hang": "import signal; signal.pause()\n",
        "good": "",
    }
    files = [saved(tmp_path, text + REVERSAL, f"{name}.py") for name, text in starts.items()]
    tool = Path(__file__).parents[3] / "tools" / "fuzz.py"
    options = ["--targets", "cpu", "--patience", "6", "--jobs", "2", "--out", tmp_path / "out"]
    result = subprocess.run(
        [sys.executable, tool, *files, *options], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 1, result.stderr
    (summary,) = re.findall("cpu: 3 programs: (.*)", result.stdout)
    assert sorted(summary.split(", ")) == ["1 crash", "1 hang", "1 passed"]
    assert (tmp_path / "out" / "hang-cpu.py").read_text() == files[1].read_text()
