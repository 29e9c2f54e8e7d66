"""What the compiler makes of a GEMM passes the simulator, whatever surrounds its main loop."""

import dataclasses

import pytest

from fuzz.families import simulate_and_launch
from fuzz.gemms import Gemm

PLAIN = Gemm(
    "sm_90a", (192, 192, 128), True, (64, 64, 32), 128, 3, False, "clear", "copy", "float16"
)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_gemm(seed):
    Gemm.draw(seed).check(simulate_and_launch)


@pytest.mark.parametrize("chip", ["sm_75", "sm_103a", "sm_120", "gfx90a"])
def test_random_gemms_on_the_other_chips(chip):
    for seed in range(12, 15):
        dataclasses.replace(Gemm.draw(seed), chip=chip).check(simulate_and_launch)


def test_paired_blocks_whose_threads_load_before_the_main_loop():
    dataclasses.replace(PLAIN, start="bias", dtype="float32").check(simulate_and_launch)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("end", ["shared update", "twice"])
def test_matrix_accesses_beside_other_accesses_of_the_same_tile(chip, end):
    gemm = dataclasses.replace(PLAIN, chip=chip, end=end, sizes=(64, 64, 32))
    gemm.check(simulate_and_launch)
