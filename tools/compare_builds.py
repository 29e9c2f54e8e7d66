"""Compiles a corpus with two builds of Tegula, and shows what differs. It needs no GPU.

The status is 0 if all code is identical, 1 if some differs, 2 if the comparison could not be made,
and 3 if a kernel got worse.
"""

import argparse
import collections
import concurrent.futures
import fnmatch
import sys
from pathlib import Path

from comparison import corpus
from comparison.builds import Build, BuildError
from comparison.measures import Assembler
from comparison.report import Verdict, compare

_STATUS = {Verdict.DIFFERENT: 1, Verdict.WORSE: 3}


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("old", help="the Python interpreter of the old build")
    add("new", nargs="?", default=sys.executable, help="that of the new one; by default this one")
    add("-k", dest="names", nargs="+", default=[""], help="parts of names or tags; * matches any")
    add("--targets", nargs="+", default=corpus.CHIPS, help="by default every chip and the CPU")
    add("--count", type=int, default=200, help="the number of random programs")
    add("--seed", type=int, default=0, help="that of the first random program")
    add("--list", action="store_true", help="only print the names and tags")
    add("--diff", action="store_true", help="print how the code and the launch plans differ")
    add("--no-ptxas", action="store_true", help="leave out NVIDIA's registers and spills")
    add("--nvdisasm", metavar="PATH", help="count instructions in SASS instead of PTX")
    add("--jobs", type=int, default=1, help="the number of processes")
    add("--results", type=Path, default=corpus.ROOT / "build" / "compare", help="kept between runs")
    options = parser.parse_args(arguments)
    if options.no_ptxas and options.nvdisasm:
        parser.error("--nvdisasm reads what ptxas makes, so it cannot go with --no-ptxas")
    entries = corpus.entries(range(options.seed, options.seed + options.count))
    options.tasks = [
        corpus.Task(entry.name, chip)
        for entry in entries
        if any(fnmatch.fnmatchcase(entry.title, f"*{name}*") for name in options.names)
        for chip in options.targets
        if entry.chip in (None, chip)
    ]
    if not options.tasks:
        parser.error("no program of the corpus has such a name for these targets")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    if options.list:
        print(*dict.fromkeys(corpus.find(task.name).title for task in options.tasks), sep="\n")
        return 0
    results = options.results.resolve()
    assembler = None if options.no_ptxas else Assembler(results / "assembled", options.nvdisasm)
    counts = collections.Counter[Verdict]()
    try:
        builds = Build(options.old, results), Build(options.new, results)
        old, new = (build.outcomes(options.tasks, options.jobs) for build in builds)
        with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
            findings = pool.map(lambda a, b: compare(a, b, assembler, options.diff), old, new)
            for task, (verdict, lines) in zip(options.tasks, findings, strict=True):
                counts[verdict] += 1
                if verdict != Verdict.IDENTICAL:
                    print(f"{task.name} for {task.chip}: {verdict}", *lines, sep="\n  ", flush=True)
    except (BuildError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]))
    if counts[Verdict.NEITHER] == counts.total():
        return 2
    return max(_STATUS.get(verdict, 0) for verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
