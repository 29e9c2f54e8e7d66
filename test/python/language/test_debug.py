"""Printing and assertions. A failed assertion spoils a GPU's context, so each test is a process."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys, torch, tegula.language as T
from support import Target, can_launch

@T.prim_func
def main(A: T.Tensor((2, 2), "float16"), limit: T.int32):
    with T.Kernel(1, threads=64):
        tile = T.alloc_fragment((2, 2), "float16")
        T.copy(A, tile)
        T.print(tile, msg="100%d é")
        T.print(T.uint64(2**64 - 1))
        T.print(T.float64(limit) / 3, "third")
        for i in T.Parallel(3):
            if i == 2:
                T.print(-i, "in a loop")
        if THREADS:
            if T.get_thread_binding() >= 62:
                T.print(T.get_thread_binding(), "thread")
        for i in T.Parallel(100):
            T.device_assert(i < limit, "too far")

run = Target(sys.argv[1]).compile(main)
a = torch.tensor([[0.5, -2], [3, torch.inf]], dtype=torch.float16)
run(a, 100)
print("passed", flush=True)
run(a, 99)
print("not reached")
"""


def test_printing_and_asserting(target, tmp_path):
    if target.is_shader:
        pytest.skip("a shader cannot print")
    has_threads = target.name != "cpu"
    script = tmp_path / "program.py"
    script.write_text(PROGRAM.replace("THREADS", str(has_threads)), encoding="utf-8")
    support = str(Path(__file__).parents[1])
    launcher = f"import runpy, sys; sys.path.append({support!r}); runpy.run_path({str(script)!r})"
    result = subprocess.run(
        [sys.executable, "-c", launcher, target.name], capture_output=True, text=True, timeout=120
    )
    first, _ = result.stdout.split("passed\n")
    assert sorted(first.splitlines()) == sorted(
        [
            "100%d é: tile[0, 0] = 0.5",
            "100%d é: tile[0, 1] = -2",
            "100%d é: tile[1, 0] = 3",
            "100%d é: tile[1, 1] = inf",
            "18446744073709551615",
            f"third: {100 / 3:.17g}",
            "in a loop: -2",
            *["thread: 62", "thread: 63"] * has_threads,
        ]
    )
    assert result.returncode == 1
    assert "not reached" not in result.stdout
    assert "too far" in result.stdout + result.stderr
    assert "program.py:20" in result.stdout + result.stderr
