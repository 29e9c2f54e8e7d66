"""What an AMD chip lacks is refused at its line, with the chip's name and another way."""

import re

import pytest

import tegula
import tegula.language as T
from kernels import matmul

on_each_chip = pytest.mark.parametrize("chip", ["gfx942", "gfx950"])


def refusal(func, chip):
    with pytest.raises(tegula.CompileError, match=rf"\.py:\d+: .*{chip}") as caught:
        tegula.compile(func, target=chip)
    return str(caught.value).splitlines()[0]


def accumulator():
    return T.alloc_fragment((128, 128), "float32")


STATEMENTS = {
    "mbarrier": lambda A, tile: T.mbarrier_arrive(T.alloc_barrier(256)),
    "tma_load": lambda A, tile: T.tma_copy(A, tile, barrier=T.alloc_barrier(1)),
    "tma_store": lambda A, tile: T.tma_copy(tile, A),
    "tma_by_choice": lambda A, tile: T.copy(A, tile, prefer_instruction="tma"),
    "wgmma": lambda A, tile: T.wgmma_gemm(tile, tile, accumulator(), transpose_B=True),
    "tensor_memory": lambda A, tile: T.copy(T.alloc_tmem((128, 64), "float32"), A),
    "cluster": lambda A, tile: T.cluster_sync(),
}


@on_each_chip
@pytest.mark.parametrize("name", STATEMENTS)
def test_nvidias_operations(chip, name):
    launch = {"cluster_dims": 2} if name == "cluster" else {}

    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16")):
        with (T.ClusterKernel if launch else T.Kernel)(2, threads=256, **launch):
            STATEMENTS[name](A, T.alloc_shared((128, 64), "float16"))

    assert re.search("; (compile for|drop prefer_instruction|use T.gemm)", refusal(main, chip))


@pytest.mark.parametrize(
    ("chip", "depth", "limit"), [("gfx942", 128, 65536), ("gfx950", 320, 163840)]
)
def test_tiles_beyond_the_lds(chip, depth, limit):
    def product(k):
        return matmul(128, 128, 1024, (128, 128, k), threads=256)

    assert (
        tegula.compile(product(depth), target=chip)._program.compiled.launches[0]["shared_bytes"]
        == limit
    )
    assert str(limit) in refusal(product(depth + 32), chip)


@pytest.mark.parametrize("kind", ["e4m3fn", "e5m2"])
def test_gfx942_names_the_fp8_type_that_it_multiplies(kind):
    func = matmul(64, 64, 64, (64, 64, 64), dtype=f"float8_{kind}")
    assert f"float8_{kind[:4]}fnuz" in refusal(func, "gfx942")
