"""The arithmetic of exported C, against Python's, on random operands."""

import random
import subprocess

from export.exported import compile_c
from tegula._export import checks, plans, source
from tegula._export.spelling import integer
from tegula._ir import intervals, sizes
from tegula._launch import plan

_BINARY = "add sub mul min max floordiv ceildiv mod shl shr and or select range lt le eq ne gt ge"
_ARITY = {"absi": 1, "neg": 1, "abs": 1, "convert": 1, "select": 3}


def number(draw):
    return draw.choice([0, 1, -1, draw.randint(-9, 70), draw.randint(-(2**40), 2**40), 2**64 - 1])


def failures(directory, tests):
    """The C expressions among `tests` that are false."""
    lines = "".join(f'if (!({test})) printf("{n}\\n");\n' for n, test in enumerate(tests))
    includes = "#include <cuda.h>\n#include <stdbool.h>\n#include <stdint.h>\n"
    text = f"{includes}{source.runtime_file('arithmetic.h')}int main(void) {{\n{lines}}}\n"
    (directory / "main.c").write_text(
        text + 'CUresult cuGetErrorName(CUresult e, const char **n){ return *n = "", e; }\n'
    )
    compile_c("-std=c11", directory / "main.c", "-o", directory / "main")
    printed = subprocess.run([directory / "main"], capture_output=True, check=True).stdout
    return [tests[int(n)] for n in printed.split()]


def test_each_operation_of_a_plan_and_of_a_size(tmp_path):
    draw, tests = random.Random(0), []
    functions = [(x, f"op_{plans.OPERATIONS[op]}", op) for op, x in plan._OPERATIONS.items()]
    functions += [(x, f"op_{op}", op) for op, x in sizes._OPERATIONS.items()]
    for function, name, op in functions * 20:
        operands = [number(draw) for _ in range(_ARITY.get(op, 2))]
        operands[-1] = operands[-1] % 100 if op.startswith("sh") else operands[-1]
        expected = max(-intervals.FAR, min(int(function(*operands)), intervals.FAR))
        tests.append(f"{name}({', '.join(map(integer, operands))}) == {integer(expected)}")
    assert failures(tmp_path, [*tests, "op_add(1, 1) == 3"]) == ["op_add(1, 1) == 3"]


def test_the_bounds_of_random_formulas(tmp_path):
    draw, tests = random.Random(0), []

    def formula(depth):
        if depth == 0:
            return ("range", number(draw), number(draw)) if draw.random() < 0.6 else number(draw)
        op = draw.choice([*_BINARY.split(), "neg", "abs"])
        count = draw.choice([2, 3]) if op == "select" else _ARITY.get(op, 2)
        return op, *(formula(draw.randrange(depth)) for _ in range(count))

    for each in (formula(2) for _ in range(600)):
        (low, high), bounds = intervals.evaluate(each, {}), checks.interval(each, {})
        tests.append(f"{bounds}.low == {integer(low)} && {bounds}.high == {integer(high)}")
    assert failures(tmp_path, tests) == []
