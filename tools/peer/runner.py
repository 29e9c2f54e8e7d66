"""Runs the benchmarks in forks of one process, as importing torch takes seconds."""

import collections
import importlib
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import tempfile
import time
import types
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from peer import records
from peer.meters import CompileTimer, GpuTimer

#: How many parameter sets of a benchmark are timed. They are chosen by a hash of their names.
SAMPLE = 2


class Job(NamedTuple):
    """Every `parts`-th benchmark of a file, from number `part` on."""

    library: str
    root: Path
    file: Path
    part: int
    parts: int


def _jobs(checkouts: Path) -> Iterator[Job]:
    """The slowest to compile come first."""
    for part in range(2):
        yield Job(
            "FlashQLA", checkouts / "FlashQLA", Path(__file__).with_name("flashqla.py"), part, 2
        )
    for library, root, pattern, mark in (
        (
            "TileLang's examples",
            checkouts / "tilelang/examples",
            "*/regression_*.py",
            "def regression_",
        ),
        ("TileKernels", checkouts / "TileKernels", "tests/*/test_*.py", "mark.benchmark"),
    ):
        for file in sorted(root.glob(pattern)):
            parts = -(-file.read_text(encoding="utf-8").count(mark) // 2)
            yield from (Job(library, root, file, part, parts) for part in range(parts))


class Recorder:
    """A pytest plugin that picks a job's benchmarks and records each."""

    def __init__(self, job: Job, out: Path, gpu: GpuTimer, compiling: CompileTimer) -> None:
        self.job, self.out, self.gpu, self.compiling = job, out, gpu, compiling

    def _write(self, node: str, **fields: Any) -> None:
        case = f"{self.job.file.name}::{node.partition('::')[2]}"
        records.append(self.out, records.Record(self.job.library, case, **fields))

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._write("::(import)", cause=str(report.longrepr).splitlines()[-1])

    def pytest_collection_finish(self, session: Any) -> None:
        by_function = collections.defaultdict(list)
        for item in sorted(session.items, key=lambda item: zlib.crc32(item.name.encode())):
            if "benchmark" in item.keywords or item.name.startswith("regression_"):
                by_function[item.originalname].append(item)
        chosen = [item for name in sorted(by_function) for item in by_function[name][:SAMPLE]]
        session.items[:] = chosen[self.job.part :: self.job.parts]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.gpu.kernels, self.compiling.seconds = [], 0.0
        self._write(nodeid, cause="the process died, or ran out of time")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self._write(report.nodeid, cause=crash.message if crash else str(report.longrepr))
        elif report.when == "call":
            self._write(
                report.nodeid,
                microseconds=sum(t for _, t in self.gpu.kernels) or None,
                cause="" if self.gpu.kernels else "it timed nothing",
                compile_seconds=self.compiling.seconds,
                kernels=self.gpu.kernels,
            )


def _adapt_compiler(gpu: GpuTimer, compiling: CompileTimer) -> None:
    # Importing TileLang may start CUDA, which does not survive a fork. So each fork imports it.
    tilelang, testing = map(importlib.import_module, ("tilelang", "tilelang.testing"))
    profilers = ["tilelang.profiler", "tilelang.profiler.bench"]
    if tilelang.JITKernel.__module__.startswith("tegula"):
        profilers.append("tegula.profiler")
        jit = importlib.import_module("tegula._runtime.jit")
        compiling.watch(jit.LazyFunction, "__call__")
        compiling.watch(jit.EagerFunction, "__call__")
        compiling.watch(importlib.import_module("tegula._compiler.pipeline"), "compile_request")
    else:
        compiling.watch(importlib.import_module("tilelang.jit").JITImpl, "__call__")
        # TileKernels imports this from where an older TileLang had it.
        moved = importlib.import_module("tilelang.backend.target").determine_target
        sys.modules["tilelang.utils.target"] = types.ModuleType("tilelang.utils.target")
        vars(sys.modules["tilelang.utils.target"]).update(determine_target=moved)
    for name in profilers:
        vars(importlib.import_module(name)).update(do_bench=gpu)
    vars(testing).update(process_func=lambda call, name=None, /, **options: call(**options))


def _work(job: Job, out: Path) -> None:
    gpu, compiling = GpuTimer(Path(tempfile.gettempdir(), "tegula-gpu.lock")), CompileTimer()
    _adapt_compiler(gpu, compiling)
    os.chdir(job.root)
    sys.path[:0], sys.argv = [str(job.root), str(job.file.parent)], [str(job.file)]
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    options = ["-p", "no:cacheprovider", "-p", "no:benchmark"]
    options += ["-o", "python_functions=test_ regression_"]
    options += ["--run-benchmark"] * (job.library == "TileKernels")
    pytest.main([str(job.file), *options], plugins=[Recorder(job, out, gpu, compiling)])


def run(out: Path, checkouts: Path, only: str, processes: int, seconds: float) -> None:
    waiting = collections.deque(job for job in _jobs(checkouts) if re.search(only, str(job.file)))
    running: dict[Any, Any] = {}
    deadline = time.monotonic() + seconds
    out.write_text("", encoding="utf-8")
    while (waiting or running) and time.monotonic() < deadline:
        while waiting and len(running) < processes:
            arguments = waiting.popleft(), out
            process = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
            process.start()
            running[process.sentinel] = process
        for sentinel in multiprocessing.connection.wait(running, deadline - time.monotonic()):
            running.pop(sentinel).join()
    for process in running.values():
        process.kill()
    if waiting or running:
        sys.exit(f"time ran out with {len(waiting) + len(running)} jobs left")
