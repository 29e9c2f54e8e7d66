"""Checks Tegula's kernels, then times them beside their peers, interleaved in one run."""

import argparse
import importlib
import sys
import traceback

import torch
from benchmarks.timing import describe_machine

SUITES = (
    "gemm",
    "float32",
    "by_hand",
    "bounded",
    "copy",
    "conv",
    "attention",
    "memory_ops",
    "product_ops",
    "linalg",
    "models",
    "webgpu",
    "host",
    "cpu",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all that can run"
    )
    suites = parser.parse_args().suites or (SUITES if torch.cuda.is_available() else ["cpu"])
    for suite in suites:
        if suite not in SUITES:
            parser.error(f"unknown suite {suite!r}")
        if suite != "cpu" and not torch.cuda.is_available():
            parser.error(f"the suite {suite!r} needs a GPU")
    print(describe_machine())
    torch.manual_seed(0)
    failed = []
    for suite in suites:
        print()
        try:
            importlib.import_module(f"benchmarks.{suite}").run()
        except Exception:
            traceback.print_exc()
            failed.append(suite)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
