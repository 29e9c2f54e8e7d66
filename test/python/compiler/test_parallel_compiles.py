"""One kernel compiles while another is held inside each stage, on a named pipe."""

import pytest

from support import run_script

PRELUDE = """
import concurrent.futures
import os
import subprocess
from pathlib import Path

import tegula
import tegula.language as T
from tegula._compiler import pipeline
from tegula._compiler.backends.cuda import toolkit


def compile_wave(size):
    @T.prim_func
    def wave(A: T.Tensor(size)):
        with T.Kernel(1):
            for i in T.Parallel(size):
                A[i] = T.sin(A[i])

    return tegula.compile(wave, target="sm_90a")


def pipe(name):
    os.mkfifo(name)
    return os.path.abspath(name)


def once(owner, name, replacement):
    original = getattr(owner, name)

    def first(*args):
        setattr(owner, name, original)
        return replacement(original, *args)

    setattr(owner, name, first)


def overtake(held):
    assert compile_wave(64).asm["cubin"]
    assert not held.done()


tegula.disable_cache()
pool = concurrent.futures.ThreadPoolExecutor(1)
"""
STAGES = {
    "passes": """
started, blocked = pipe("00-traced.mlir"), pipe(f"01-{tegula.passes.names('sm_90a')[0]}.mlir")
once(pipeline, "lower", lambda lower, request, _: lower(request, "."))
held = pool.submit(compile_wave, 32)
Path(started).read_text()
overtake(held)
Path(blocked).read_text()
""",
    "llvm": """
library = pipe("library")
once(toolkit, "find_libdevice", lambda *_: library)
held = pool.submit(compile_wave, 32)
with open(library, "wb") as file:
    overtake(held)
    file.write(Path(toolkit.find_libdevice()).read_bytes())
""",
    "ptxas": """
slow, run = Path("slow"), subprocess.run
slow.write_text(f'#!/bin/sh\\ncat "{pipe("gate")}"\\nexec "$@"\\n')
slow.chmod(0o700)


def run_slowly(command, **options):
    subprocess.run = run
    return run([slow.resolve(), *command], **options)


subprocess.run = run_slowly
held = pool.submit(compile_wave, 32)
with open("gate", "w"):
    overtake(held)
""",
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_holds_no_lock_that_another_compile_needs(stage, tmp_path):
    result = run_script(tmp_path, PRELUDE + STAGES[stage] + 'assert held.result().asm["cubin"]')
    assert result.returncode == 0, result.stderr
