"""Which releases of torch Tegula takes."""

import tomllib
from pathlib import Path

import pytest

from support import run_script
from tegula._version import OLDEST_TORCH, why_too_old


def test_the_extra_asks_for_the_oldest_release():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["torch"] == ["torch>={}.{}".format(*OLDEST_TORCH)]


@pytest.mark.parametrize("version", ["2.9.0+cu128", "2.10.0a0+git1234567", "3.0.0.dev20270101"])
def test_a_later_build_is_taken(version):
    assert why_too_old(version) is None


def test_an_older_one_is_named_wherever_torch_is_first_used(tmp_path):
    script = """
import torch, tegula, tegula.language as T
torch.__version__ = "2.4.1+cu121"

@T.prim_func
def clear(A: T.Tensor(8)):
    with T.Kernel(1):
        A[0] = 0

kernel = tegula.compile(clear, target="cpu")
uses = [lambda: kernel(torch.ones(8)), lambda: tegula.ops.matmul]
for use in [*uses, lambda: tegula.custom_op("a::b", kernel)]:
    try:
        use()
    except ImportError as error:
        print(error)
"""
    lines = run_script(tmp_path, script).stdout.splitlines()
    assert len(lines) == 3
    assert all("needs torch 2.9 or later, and this is 2.4.1+cu121" in line for line in lines)
