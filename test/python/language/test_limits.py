"""A program past a limit is refused at its line, within a cap on processor time and on memory."""

import textwrap

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, run_script
from tegula._ir import limits

SCRIPT = """
import itertools, os, resource
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
import tegula.language as T

@T.macro
def forever(A):
    forever(A)

@T.macro
def twice(depth):
    if depth:
        twice(depth - 1)
        twice(depth - 1)

@T.macro
def loops(n, depth):
    for _ in range(n):
        loops(n, depth + 1)

@T.macro
def branches(n, depth):
    if n > depth:
        branches(n, depth + 1)

@T.prim_func
def main(A: T.Tensor(8), n: T.int32):
{}
"""
ELIFS = "if n == 0: pass\n" + "".join(f"elif n == {k}: pass\n" for k in range(500))
OVERSIZED = {
    "operations": ("for k in itertools.count(): A[k % 8] += n", "over 50,000 operations"),
    "iterations": ("for k in itertools.count(): pass", "over 100,000 iterations"),
    "macro calls": ("twice(60)", "over 100,000 iterations and macro calls"),
    "recursion": ("forever(A)", "nests too deeply"),
    "loops": ("loops(n, 0)", "loops nest over 16 deep"),
    "branches": ("branches(n, 0)", "branches nest over 64 deep"),
    "elifs": (ELIFS, "nests too deeply"),
    "terms": ("A[0] = " + " + ".join(["n"] * 800), "nests too deeply"),
    "tile": ("T.alloc_shared((2**32, 2**32), 'int8')", "2**60 elements"),
    "slice": ("T.clear(A[: 2**70])", "2**60 elements"),
    "stages": ("T.Pipelined(n, stage=[0, 10**6], order=[0, 1])", "at most 32 stages"),
}


def refusal(directory, body):
    result = run_script(directory, SCRIPT.format(textwrap.indent(body, "    ")))
    assert result.returncode == 1, result.stderr
    return result.stderr[result.stderr.index(f"Error: {directory / 'script.py'}:") :]


@pytest.mark.parametrize("case", OVERSIZED)
def test_an_oversized_kernel(tmp_path, case):
    body, message = OVERSIZED[case]
    assert message in refusal(tmp_path, "with T.Kernel(1):\n" + textwrap.indent(body, "    "))


def test_a_size_that_doubles_its_terms(tmp_path):
    assert "over 10,000 terms" in refusal(tmp_path, "for _ in range(100): n = n + n")


def test_every_attempt_at_a_trace_counts(monkeypatch):
    def kernel(A: T.Tensor(8), n: T.int32):
        with T.Kernel(1):
            for k in list(range(8)):
                total = 0
                for _ in range(n):
                    total += 0.5
                A[k] = total

    operations = len(str(T.prim_func(kernel)).splitlines())
    monkeypatch.setattr(limits, "OPERATIONS_WITH_RETRACING", 2 * operations)
    with pytest.raises(tegula.CompileError, match="start each name with its final type"):
        T.prim_func(kernel)


def test_a_kernel_at_the_limits_runs(target):
    @T.macro
    def nest(Out, n, depth):
        if depth == limits.NESTING:
            Out[0] += 1
        elif depth < limits.LOOP_NESTING:
            for _ in range(n + (depth % 4 == 0)):
                nest(Out, n, depth + 1)
        elif n != depth:
            nest(Out, n, depth + 1)

    @T.prim_func
    def main(Out: T.Tensor(1, "int32"), n: T.int32):
        with T.Kernel(1, threads=32):
            nest(Out, n, 0)

    out = torch.zeros(1, dtype=torch.int32)
    target.compile(main)(out, 1)
    assert out.item() == 2**4


def test_counts_that_cost_no_code_have_no_limit(target):
    @T.prim_func
    def main(A: T.Tensor((3, 64)), B: T.Tensor((3, 64)), n: T.int32):
        with T.Kernel(1):
            row = T.alloc_shared(64, "float32")
            for k in T.Pipelined(n, num_stages=2**70):
                T.copy(A[k, :], row)
                T.copy(row, B[k, :])
            if n < 0:
                for i, j in T.Parallel(2**15, 2**15):
                    for k in T.unroll(2**30):
                        B[i, j + k] = 0

    a = torch.randn(3, 64)
    assert_equal(target.compile(main, 1)(a, 3), a)


def test_a_huge_parallel_loop_over_a_fragment(tmp_path):
    body = """with T.Kernel(1):
    tile = T.alloc_fragment(128, "float32")
    T.clear(tile)
    for i, j in T.Parallel(128, 2**24):
        T.atomic_add(A[j], tile[i])"""
    compiles = "import tegula; tegula.compile(main, target='sm_90a')"
    result = run_script(tmp_path, SCRIPT.format(textwrap.indent(body, "    ")) + compiles)
    assert result.returncode == 0, result.stderr
