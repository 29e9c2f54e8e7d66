"""A process that compiles one long program, and prints each stage's seconds and the memory."""

import json
import re
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tegula
from benchmarks import long_programs
from tegula._compiler import pipeline
from tegula._compiler.backends.cuda import toolkit

STAGES = {
    "Passes": (pipeline, "lower"),
    "LLVM": (pipeline, "generate"),
    "ptxas": (toolkit, "assemble"),
}


def _processor_seconds() -> float:
    """With those of ptxas. Several of these processes run at once, so the clock would mislead."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _timed(function: Callable[..., Any], stage: str, figures: dict[str, float]) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        start = _processor_seconds()
        result = function(*args, **kwargs)
        figures[stage] = _processor_seconds() - start
        return result

    return run


def _peak_bytes() -> int:
    """Unlike `getrusage`, this leaves out the parent's memory."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main(kind: str, target: str, count: int) -> None:
    figures: dict[str, float] = {}
    program = _timed(getattr(long_programs, kind), "Tracing", figures)
    for stage, (module, name) in STAGES.items():
        setattr(module, name, _timed(getattr(module, name), stage, figures))
    tegula.disable_cache()
    tegula.compile(program(1), target=target)
    before = _peak_bytes()
    tegula.compile(program(count), target=target)
    print(json.dumps([figures, _peak_bytes() - before]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
