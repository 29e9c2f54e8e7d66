"""Runs the CPU target's kernels on all cores."""

import math
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from tegula._compiler.pipeline import Compiled
from tegula._errors import SourceLine
from tegula._ir.core import native
from tegula._launch import plan
from tegula._mlir._mlir_libs import _launcher

#: The most blocks that may wait for each other, since each then needs a thread of its own.
_COOPERATIVE_BLOCKS = 1024
#: The main thread notices no Ctrl-C while it runs blocks, so it leaves a longer launch to others.
_SHORT_SECONDS = 0.05


class _Kernel:
    def __init__(self, launch: dict[str, Any], address: int) -> None:
        self._launch, self._address = launch, address
        self._seconds_per_block = math.inf

    def _threads_for(self, blocks: int) -> int:
        if not self._launch.get("cooperative"):
            return 1 if blocks == 1 else min(blocks, len(os.sched_getaffinity(0)))
        if blocks > _COOPERATIVE_BLOCKS:
            raise ValueError(
                f"T.sync_grid needs all {blocks} blocks to run at once, and the CPU runs at most "
                f"{_COOPERATIVE_BLOCKS}; launch fewer, and let each loop over its share of the work"
            )
        return blocks

    def run(self, arguments: Sequence[Any]) -> None:
        launch = self._launch
        if not (blocks := math.prod(plan.grid_of(launch, arguments))):
            return
        if blocks >= 2**62:
            raise ValueError(f"these arguments give a grid of {blocks} blocks, which is too many")
        parameters = b"".join(
            x for x in plan.parameters_of(launch, arguments) if isinstance(x, bytes)
        )
        if launch.get("prints") and sys.stdout:
            sys.stdout.flush()
        is_main = threading.get_ident() == threading.main_thread().ident
        takes_part = not is_main or blocks * self._seconds_per_block < _SHORT_SECONDS
        threads, is_cooperative = self._threads_for(blocks), launch.get("cooperative", False)
        start, self._seconds_per_block = time.perf_counter(), math.inf
        failure = _launcher.run_on_cpu(
            self._address, parameters, threads, is_cooperative, takes_part, is_main
        )
        self._seconds_per_block = (time.perf_counter() - start) / blocks
        if failure:
            failed = launch["assertions"][failure - 1]
            line = SourceLine(failed["file"], failed["line"])
            raise RuntimeError(line.annotate(f"T.device_assert failed: {failed['message']}"))


class CpuProgram:
    def __init__(self, compiled: Compiled) -> None:
        self._code = native.LoadedObject.load(compiled.binary)
        self._kernels = [_Kernel(x, self._code.address_of(x["name"])) for x in compiled.launches]

    def launch(self, arguments: Sequence[Any]) -> None:
        for kernel in self._kernels:
            kernel.run(arguments)
