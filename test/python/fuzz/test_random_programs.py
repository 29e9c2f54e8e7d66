"""A short batch of each kind. tools/fuzz.py runs long ones."""

import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fuzz import mutation
from fuzz.check import WrongResultError, check
from fuzz.generator import FEATURES, SETTINGS, generate, under
from fuzz.oracle import evaluate
from fuzz.shrink import shrink
from fuzz.values import UndefinedError
from support import Target

FOUND = sorted(Path(__file__).with_name("found").glob("*.py"))
PIPELINED_LOAD = re.compile(r"T\.Pipelined\([345],.*\n +T\.copy\(In.*, s\d+\)")


def saved(directory, text, name="program.py"):
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.parametrize("seed", range(10))
def test_a_seeded_program(target, seed, tmp_path):
    check(saved(tmp_path, generate(random.Random(seed), target.name, target.is_simulated)), target)


def test_every_setting_gives_the_same_result(tmp_path):
    programs = (generate(random.Random(seed), is_simulated=True) for seed in range(100, 140))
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
    @hypothesis.given(randoms.map(lambda draw: generate(draw, target.name, target.is_simulated)))
    def matches_the_oracle(source):
        hypothesis.note(source)
        check(saved(tmp_path_factory.mktemp("drawn"), source), target)

    matches_the_oracle()


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_a_program_that_once_failed(target, path, tmp_path):
    check(saved(tmp_path, path.read_text()), target)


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


def elements(buffer, of):
    return getattr(buffer.memory, of)[buffer.offset :][: buffer.shape[0]]


def test_the_oracle_gives_the_value_and_notices_undefined_programs():
    a, b, _ = evaluate(REVERSAL).values()
    assert elements(b, "data").tolist() == elements(a, "before")[::-1][:60].tolist()
    with pytest.raises(UndefinedError, match="too large"):
        evaluate(REVERSAL.replace("tile[63 - i]", "tile[i] * 2**30"))


@pytest.mark.parametrize(
    ("statement", "serially"),
    [
        ("B[i % 7] -= tile[i]", lambda a, b, i: b.put(i % 7, b[i % 7] - a[i])),
        ("B[i // 9] = tile[i] ^ B[i // 9]", lambda a, b, i: b.put(i // 9, a[i] ^ b[i // 9])),
        ("if A[i] < B[3]: B[3] = A[i]", lambda a, b, i: b.put(3, min(a[i], b[3]))),
        ("B[A[i]] += 1", lambda a, b, i: a[i] < 0 or b.put(a[i], b[a[i]] + 1)),
        (
            "B[i // 2] = tile[i // 2 + 40]",
            lambda a, b, i: b.put(i // 2, a[40:][i // 2] if i < 48 else 0),
        ),
    ],
)
def test_the_oracle_gives_what_a_serial_loop_does(statement, serially):
    a, b, _ = evaluate(REVERSAL.replace("B[i] = tile[63 - i]", statement)).values()
    expected = elements(b, "before").copy()
    for i in range(64):
        serially(elements(a, "before"), expected, i)
    assert np.array_equal(elements(b, "data"), expected)


REAL = """import tegula.language as T

FEATURES = ["real floats"]
SIZES = {}
PASS_CONFIGS = {}


@T.prim_func
def main(
    A: T.Tensor([64, 64], "float32"),
    C: T.Tensor([64, 64], "float32"),
    Sums: T.Tensor([64], "float16"),
):
    with T.Kernel(1, threads=128) as bx:
        a = T.alloc_shared((64, 64), "float32")
        c = T.alloc_fragment((64, 64), "float32")
        halves = T.alloc_fragment((64, 64), "float16")
        sums = T.alloc_fragment((64,), "float16")
        T.copy(A, a)
        T.gemm(a, a, c, clear_accum=True)
        T.copy(c, C)
        T.copy(a, halves)
        T.reduce_sum(halves, sums, dim=1)
        T.copy(sums, Sums)
"""
#: The oracle reads only `main`, so it does not see what these put in place of an operation.
LOWER_PRECISION = {
    "C": """
def gemm(*operands, gemm=T.gemm, **options):
    gemm(*operands, precision="tf32", **options)
""",
    "Sums": """
@T.macro
def reduce_sum(halves, sums, dim):
    for j in range(64):
        for i in T.Parallel(64):
            sums[i] += halves[i, j]
""",
}


def test_rounding_stays_within_the_bound(target, tmp_path):
    check(saved(tmp_path, REAL), target)


@pytest.mark.parametrize("tensor", LOWER_PRECISION)
def test_lower_precision_exceeds_the_bound(tensor, tmp_path):
    swap = LOWER_PRECISION[tensor] + "import types\nT = types.SimpleNamespace(**vars(T) | locals())"
    with pytest.raises(WrongResultError, match=f"elements of {tensor}"):
        check(saved(tmp_path, REAL.replace("SIZES = {}", "SIZES = {}" + swap)), Target("sm_90a"))


def test_a_miscompiled_program_is_noticed(tmp_path):
    # The oracle reads only `main`, so it does not see this.
    swap = "SIZES = {}\nimport types\nT = types.SimpleNamespace(**vars(T) | {'max': T.min})"
    source = REVERSAL.replace("tile[63 - i]", "T.max(tile[i], 0)").replace("SIZES = {}", swap)
    with pytest.raises(WrongResultError, match="elements of B"):
        check(saved(tmp_path, source), Target("cpu"))


def test_shrinking_keeps_what_the_failure_needs():
    shrunk = shrink(REVERSAL, lambda source: "63 - i" in source and "(A, tile)" in source)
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
    assert "cpu: 3 programs: 1 right, 0 refused, 2 failed" in result.stdout
    (outcomes,) = re.findall("outcomes: (.*)", result.stdout)
    assert sorted(outcomes.split(", ")) == ["1 crash", "1 hang", "1 passed"]
    assert all(f"0 {feature}" in result.stdout for feature in FEATURES)
    assert (tmp_path / "out" / "hang-cpu.py").read_text() == files[1].read_text()
