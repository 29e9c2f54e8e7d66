from pathlib import Path

import pytest

import tegula
from kernels import matmul
from support import has_remark, remarks
from tegula._compiler import pipeline


def compiled():
    return tegula.compile(matmul(128, 128, 256, tile=(64, 64, 32)), target="sm_90a")


def test_a_remark_has_typed_fields_and_stands_in_the_explanation():
    kernel = compiled()
    (gemm,), (loop,) = remarks(kernel, "gemm"), remarks(kernel, "pipelined")
    assert gemm.fields == {
        **{"m": 64, "n": 64, "k": 32, "instruction": "wgmma"},
        **{"groups_m": 1, "groups_n": 1, "groups": "warpgroups"},
    }
    assert (loop.kind, loop.fields["buffers"]) == ("passed", ["A_tile", "B_tile"])
    assert "T.gemm" in Path(gemm.file).read_text().splitlines()[gemm.line - 1]
    assert all(f"    {each.message}\n" in kernel.explain() for each in kernel.remarks)


def test_the_cache_and_a_saved_kernel_keep_the_remarks(tmp_path):
    first = compiled().remarks
    compiled().remarks[0].fields.clear()
    assert compiled().remarks == first
    pipeline._compile_cached.cache_clear()
    assert compiled().remarks == first
    compiled().save(tmp_path / "kernel")
    loaded = tegula.load(tmp_path / "kernel", target="sm_90a").remarks
    assert [(x.name, x.kind, x.fields) for x in loaded] == [
        (x.name, x.kind, x.fields) for x in first
    ]


def test_a_kernel_from_the_first_release_has_only_messages():
    kernel = tegula.load(Path(__file__).parents[1] / "samples" / "kernel-1.zip", target="sm_90a")
    assert kernel.remarks
    assert all(each.message and not each.name for each in kernel.remarks)


def test_a_test_cannot_look_for_a_remark_that_does_not_exist():
    with pytest.raises(KeyError):
        has_remark(compiled(), "persistant")
    with pytest.raises(AssertionError):
        has_remark(compiled(), "gemm", instructions="wgmma")
