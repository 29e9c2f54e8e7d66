import json
import subprocess
import sys
from pathlib import Path

TOOL = Path(__file__).parents[3] / "tools" / "compare_tilelang.py"


def report(directory, **sides):
    for name, records in sides.items():
        lines = [json.dumps({"library": "L", **record}) + "\n" for record in records]
        (directory / name).write_text("".join(lines))
    command = [sys.executable, TOOL, "report", *sides]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout


def test_a_report_has_the_mean_each_ratio_and_the_misses(tmp_path):
    def timed(name, microseconds, seconds):
        case = f"f.py::regression_{name}"
        return {"case": case, "microseconds": microseconds, "compile_seconds": seconds}

    begun = {"case": "f.py::regression_a", "cause": "the process died"}
    refused = {"case": "f.py::regression_c", "cause": "no | way\nforward"}
    lines = report(
        tmp_path,
        ours=[begun, timed("a", 10, 1), timed("b", 20, 1), refused, timed("d", 1, 1)],
        theirs=[
            timed("a", 80, 5),
            timed("b", 10, 7),
            timed("c", 1, 9),
            {"case": "f.py::regression_d"},
        ],
    ).splitlines()
    assert "| L | 2 | 2.00 | 0.50 | 8.00 | 2 | 12 |" in lines
    assert [line for line in lines if "`" in line] == [
        "| L | `b` | 20.0 | 10.0 | 0.50 |",
        "| L | `a` | 10.0 | 80.0 | 8.00 |",
        r"| L | `c` | no \| way |",
    ]
