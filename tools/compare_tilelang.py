"""Times the benchmarks of other people's TileLang libraries, unchanged, under either compiler.

    python tools/compare_tilelang.py time tilelang.jsonl CHECKOUTS
    tegula run python tools/compare_tilelang.py time tegula.jsonl CHECKOUTS
    python tools/compare_tilelang.py report tegula.jsonl tilelang.jsonl

CHECKOUTS is a folder with TileLang, TileKernels and FlashQLA at the commits that the README names.
"""

import argparse
import os
from pathlib import Path

from peer import records, report


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    timing = commands.add_parser("time", help="under the compiler that `import tilelang` gives")
    timing.add_argument("out", type=Path)
    timing.add_argument("checkouts", type=Path)
    timing.add_argument("--only", default="", help="a pattern for the files' paths")
    timing.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    timing.add_argument("--seconds", type=float, default=3600, help="end all work after this long")
    tables = commands.add_parser("report", help="print the tables of docs/performance-tilelang.md")
    tables.add_argument("ours", type=Path)
    tables.add_argument("theirs", type=Path)
    args = parser.parse_args()
    if args.command == "report":
        print(report.tables(records.read(args.ours), records.read(args.theirs)))
    else:
        # It needs a GPU and one of the compilers, which a report does not.
        from peer import runner

        runner.run(args.out.resolve(), args.checkouts.resolve(), args.only, args.jobs, args.seconds)


if __name__ == "__main__":
    main()
