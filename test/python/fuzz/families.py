"""Checks a range of the random GEMMs or chains: `python -m fuzz.families gemms 0 200`."""

import sys

import tegula
from fuzz.chains import Chain
from fuzz.gemms import Gemm
from support import ORDERS, Target, can_launch

FAMILIES = {"gemms": Gemm, "chains": Chain}


def simulate_and_launch(kernel, *args, order="latest"):
    """Only what the simulator has let pass is launched, since a mistake could hang."""
    copies = [arg.clone() for arg in args]
    kernel.simulate(*args, order=order)
    if can_launch(kernel.target):
        Target(kernel.target).run(kernel, *copies)
        assert all(copy.equal(arg) for copy, arg in zip(copies, args, strict=True))


def main(family, first, last):
    failures = 0
    for seed in range(first, last):
        drawn, order = FAMILIES[family].draw(seed), ORDERS[seed % len(ORDERS)]
        try:
            drawn.check(lambda *call, order=order: simulate_and_launch(*call, order=order))
        except (AssertionError, tegula.CompileError, tegula.SimulationError) as error:
            failures += 1
            print(f"seed {seed}: {drawn}\n{error}\n", flush=True)
    print(f"{failures} of {last - first} failed")
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])) > 0)
