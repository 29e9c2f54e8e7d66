"""The names that files written for TileLang import."""

import os
import random

import numpy as np
import pytest
import torch
from tegula.carver.arch.driver import get_num_sms
from tegula.utils.tensor import get_tensor_supply

import tegula
import tegula.language as T
import tegula.testing
from kernels import matmul
from support import run_script
from tegula._drivers import cuda_driver
from tegula.testing import torch_assert_close

LIGHT = """
import sys
import tegula.carver.arch.driver, tegula.utils.tensor
from tegula.carver.arch import driver
from tegula.testing import *
assert driver is tegula.carver.arch.driver and main is tegula.testing.main
assert not {"torch", "pytest", "subprocess", "pickle"} & sys.modules.keys()
assert tegula.profiler.do_bench and tegula.ops.matmul and tegula.layout.make_swizzled_layout
assert not hasattr(tegula, "missing")
"""

SELF_TESTING = """
import tegula.testing

def test_passes():
    pass

def test_fails():
    assert False

@tegula.testing.requires_cuda_compute_version_lt(1)
def test_is_skipped():
    assert False

if __name__ == "__main__":
    tegula.testing.main()
"""


def test_heavy_modules_are_imported_at_their_first_use(tmp_path):
    result = run_script(tmp_path, LIGHT)
    assert result.returncode == 0, result.stderr


def test_main_runs_the_calling_file(tmp_path):
    result = run_script(tmp_path, SELF_TESTING)
    assert "1 failed, 1 passed, 1 skipped" in result.stdout
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("capability", "running"),
    [
        (None, []),
        (80, ["any", "le", "lt"]),
        (89, ["any", "ge", "eq", "le"]),
        (100, ["any", "ge", "gt"]),
    ],
)
def test_markers(monkeypatch, capability, running):
    monkeypatch.setattr(cuda_driver, "current_capability", lambda: capability)
    markers = {"any": tegula.testing.requires_cuda} | {
        mode: getattr(tegula.testing, f"requires_cuda_compute_version_{mode}")(8, 9)
        for mode in ("ge", "gt", "eq", "le", "lt")
    }

    def is_skipped(marker):
        def test():
            pass

        return marker(test).pytestmark[0].args[0]

    assert [name for name, marker in markers.items() if not is_skipped(marker)] == running


def test_set_random_seed():
    def draw(seed):
        tegula.testing.set_random_seed(seed)
        return random.random(), np.random.rand(), torch.rand(()).item()

    assert draw(1) == draw(1)
    assert all(a != b for a, b in zip(draw(1), draw(2), strict=True))


def test_torch_assert_close():
    ones = torch.ones(1000)
    torch_assert_close(ones.half() * 1.005, ones)
    torch_assert_close(ones + (torch.arange(1000) < 1), ones)
    with pytest.raises(AssertionError, match=r"2 of 1000 .* mine has 2.0 and RHS 1.0"):
        torch_assert_close(ones + (torch.arange(1000) < 2), ones, base_name="mine")
    torch_assert_close(ones * torch.nan, ones * torch.nan)
    with pytest.raises(AssertionError):
        torch_assert_close(ones * torch.nan, ones * torch.nan, equal_nan=False)
    with pytest.raises(AssertionError):
        torch_assert_close(torch.tensor(2**60), torch.tensor(2**60 + 1), rtol=0, atol=0)


@pytest.mark.parametrize("kind", [T.bool, T.uint16, T.int64, T.float8_e4m3fn, T.bfloat16])
def test_get_tensor_supply(monkeypatch, kind):
    @T.prim_func
    def main(A: T.Tensor((8, 16), kind), B: T.Tensor((8, 16), "float64")):
        with T.Kernel(1):
            T.copy(A, B)

    monkeypatch.setenv("TEGULA_TARGET", "cpu")
    kernel = tegula.compile(main, -1)
    a = get_tensor_supply(tegula.TensorSupplyType.Auto)(kernel.params[0])
    assert len(a.double().unique()) > 1
    assert torch.equal(kernel(a), a.double())


def test_get_num_sms_counts_cores_for_the_cpu(monkeypatch):
    monkeypatch.setenv("TEGULA_TARGET", "cpu")
    assert get_num_sms() == len(os.sched_getaffinity(0))


def test_lower():
    artifact = tegula.lower(matmul(16, 16, 16, tile=(16, 16, 16), threads=32), target="sm_80")
    assert "mma.sync" in artifact.kernel_source
    assert [each.name for each in artifact.params] == ["A", "B", "C"]
