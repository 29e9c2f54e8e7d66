"""TileLang's host modules. They are the same under `tegula.` as under `tegula run`."""

import logging
import os
import pickle

import pytest
import torch
from tegula.backend.target import determine_target
from tegula.carver import arch
from tegula.contrib import nvcc
from tegula.cuda import target as cuda_target
from tegula.rocm import target as rocm_target
from tegula.tvm.target import Target
from tegula.utils import device, tensor
from tegula.utils import language as queries

import tegula
import tegula.language as T
from kernels import matmul
from tegula._compiler import cache
from tegula._drivers import cuda_driver, hip_driver
from tegula._tilelang import environment, testing

SMALL = {"tile": (16, 16, 16), "threads": 32}


@pytest.fixture
def gpu(monkeypatch):
    """Sets the compute capability of the machine's GPU, or None."""
    monkeypatch.setattr(hip_driver, "current_chip", lambda: None)
    monkeypatch.setattr(hip_driver, "why_absent", lambda: "there is none")
    return lambda number: monkeypatch.setattr(cuda_driver, "current_capability", lambda: number)


@pytest.mark.parametrize(
    ("capability", "kind", "version", "chip"),
    [
        (None, "llvm", "9.0", "cpu"),
        (86, "cuda", "8.6", "sm_86"),
        (100, "cuda", "10.0", "sm_100a"),
    ],
)
def test_the_machine_is_described(gpu, capability, kind, version, chip):
    gpu(capability)
    target = determine_target(return_object=True)
    assert (target.kind.name, nvcc.get_target_compute_version(target)) == (kind, version)
    assert nvcc.get_target_compute_version() == version
    assert tegula.compile(matmul(16, 16, 16, **SMALL), target=target).target == chip


def test_a_gpu_that_is_newer_than_tegula_keeps_its_own_name(gpu):
    gpu(130)
    assert nvcc.get_target_compute_version() == "13.0"
    kernel = tegula.compile(matmul(16, 16, 16, **SMALL), target=determine_target())
    assert kernel.target == "sm_120"
    with tegula.simulating("sm_80"):
        assert nvcc.get_target_compute_version() == "8.0"


@pytest.mark.parametrize(
    "spelt",
    [
        "cuda -arch=sm_80",
        "sm_80",
        {"kind": "cuda", "arch": "sm_80"},
        '{"kind":"cuda","arch":"sm_80"}',
    ],
)
def test_a_target_is_current_inside_with(gpu, spelt):
    gpu(None)
    with pickle.loads(pickle.dumps(Target(spelt))) as target:
        assert target.attrs["arch"] == "sm_80" and "gpu" in target.keys
        with Target("hip -mcpu=gfx950"):
            assert rocm_target.target_is_gfx950(determine_target())
        assert Target.current() is determine_target() is target
        assert ".target sm_80" in tegula.lower(matmul(16, 16, 16, **SMALL)).kernel_source
    assert Target.current() is None and "TEGULA_TARGET" not in os.environ
    with pytest.raises(ValueError, match="unknown target"):
        determine_target("fpga")


def test_what_each_chip_has():
    chips = ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100a", "gfx942", "llvm"]

    def having(test):
        return " ".join(chip for chip in chips if test(Target(chip)))

    assert having(nvcc.have_tma) == having(cuda_target.target_has_bulk_copy) == "sm_90a sm_100a"
    assert having(nvcc.is_hopper) == having(lambda x: arch.is_hopper_arch(arch.get_arch(x)))
    assert having(nvcc.is_hopper) == "sm_90a"
    assert having(cuda_target.target_is_ampere) == "sm_80 sm_89"
    assert having(rocm_target.target_is_cdna) == "gfx942"
    assert [nvcc.have_fp8(each) for each in ("8.6", "8.9", "10.0")] == [False, True, True]
    assert [nvcc.get_target_arch(each) for each in ("8.6", (10, 3))] == ["86", "103a"]
    assert (arch.CUDA("sm_89").sm_version, arch.CDNA("gfx942").warp_size) == (89, 64)


def test_the_toolkits_version_is_nvccs(tmp_path):
    (tmp_path / "bin").mkdir()
    with pytest.raises(RuntimeError, match="cannot be run"):
        nvcc.get_cuda_version(tmp_path)
    (tmp_path / "bin/nvcc").write_text("#!/bin/sh\necho tools, release 12.8, V12.8.93")
    (tmp_path / "bin/nvcc").chmod(0o755)
    assert nvcc.get_cuda_version(tmp_path) == (12, 8, 93)


def test_the_driver_is_asked_by_the_runtimes_numbers(monkeypatch):
    from cuda.bindings import driver

    monkeypatch.setattr(cuda_driver, "why_absent", lambda: None)
    monkeypatch.setattr(cuda_driver, "api", lambda: driver)
    facts = {"MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 << 10, "MAX_REGISTERS_PER_BLOCK": 65536}
    facts["MAX_PERSISTING_L2_CACHE_SIZE"] = 30 << 20

    def number(name):
        """Some attributes have two names."""
        return getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")

    facts = {number(name): value for name, value in facts.items()}
    monkeypatch.setattr(cuda_driver, "attribute", lambda name, device: facts[number(name)])
    assert arch.driver.get_max_dynamic_shared_size_bytes(format="kb") == 228
    assert arch.driver.get_registers_per_block() == 65536
    assert arch.driver.get_persisting_l2_cache_max_size() == 30 << 20


def test_a_tensor_can_be_made_on_the_current_device():
    made = torch.ones(1, device=device.get_current_device())
    device.device_synchronize(made.device)
    assert made.is_cuda == torch.cuda.is_available()


def test_negative_zeros_are_removed():
    values = torch.tensor([-0.0, 0.0, -1.5]).to(tensor.map_torch_type("float8_e4m3"))
    tensor.fp8_remove_negative_zeros_(values)
    assert values.view(torch.uint8).tolist() == [0, 0, 0xBC]


def test_buffers_are_described():
    @T.prim_func
    def main(A: T.Tensor((4, 6, 8), "float16")):
        with T.Kernel(1):
            shared, count = T.alloc_shared((6, 8), "int8"), T.alloc_var("int32")
            fragment, private = T.alloc_fragment(8, "float32"), T.alloc_local(2, "float32")
            tests = queries.is_global, queries.is_shared, queries.is_fragment, queries.is_local
            for position, each in enumerate([A[0, 0, 0], shared[1:3, :], fragment, private]):
                assert [test(each) for test in tests] == [n == position for n in [0, 1, 2, 3]]
            assert queries.is_local_var(count) and not queries.is_local_var(private)
            assert queries.retrieve_stride(A) == [48, 8, 1]
            part = A[1, 2:5, :]
            assert queries.retrieve_shape(part) == [1, 3, 8] and not queries.is_full_region(part)
            assert queries.retrieve_offset(part) == [1, 2, 0]

    assert queries.get_prim_func_name(main) == "main"


def test_the_analyzer_counts_gemms_and_copies(monkeypatch):
    monkeypatch.setattr(cuda_driver, "why_absent", lambda: None)
    monkeypatch.setattr(cuda_driver, "current_capability", lambda: None)
    facts = {"MEMORY_CLOCK_RATE": 1_000_000, "GLOBAL_MEMORY_BUS_WIDTH": 4096}
    monkeypatch.setattr(cuda_driver, "attribute", lambda name, device: facts[name])

    def product(m, n, k):
        @T.prim_func
        def main(
            A: T.Tensor((k, m), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n))
        ):
            with T.Kernel(n // 16, m // 32) as (bx, by):
                a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 16), "float16")
                c = T.alloc_fragment((32, 16), "float32")
                for step in T.Pipelined(k // 64, num_stages=2):
                    T.copy(A[step * 64, by * 32], a)
                    T.copy(B[step * 64, bx * 16], b)
                    T.gemm(a, b, c, transpose_A=True)
                T.copy(c, C[by * 32, bx * 16])

        return tegula.tools.Analyzer.analysis(main, arch.CUDA("sm_90a"))

    found = product(96, 80, 128)
    # A is read by each of 5 columns of blocks, and B by each of 3 rows.
    moved = 5 * 128 * 96 * 2 + 3 * 128 * 80 * 2 + 96 * 80 * 4
    assert (found.total_flops, found.total_global_bytes) == (2 * 96 * 80 * 128, moved)
    assert (found.expected_bandwidth_GBps, found.estimated_time) == (1024, moved / 1024e9)
    with pytest.raises(ValueError, match="static grids and loop bounds"):
        product(96, 80, T.dynamic("k"))


def test_small_helpers(monkeypatch):
    monkeypatch.setattr(environment.logger, "level", logging.NOTSET)
    tegula.set_log_level("warning")
    assert logging.getLogger("tilelang").level == logging.WARNING
    assert (tegula.build_date("0.1.7+cuda.d20260102.git1"), tegula.build_date()) == (20260102, None)
    with pytest.warns(DeprecationWarning, match="old is deprecated; use new") as caught:
        assert tegula.deprecated("old", "new")(abs)(-2) == 2
    assert caught[0].filename == __file__


def test_the_cache_is_left_alone_inside_without_kernel_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path))
    with testing.without_kernel_cache():
        tegula.compile(matmul(16, 16, 16, **SMALL), target="cpu")
    assert not cache.files()
    tegula.cache.cached(matmul(16, 16, 16, **SMALL), target="cpu")
    assert cache.files()
    tegula.cache.clear_cache()
    assert not cache.files()


def test_requirements_skip_tests(gpu):
    gpu(90)

    def is_skipped(decorate):
        return decorate().args[0]

    assert not is_skipped(testing.requires_package("json", "os.path"))
    assert is_skipped(testing.requires_package("json", "no_such.package"))
    assert is_skipped(testing.requires_rocm) and is_skipped(testing.requires_metal)
    assert [mark.args for mark in tegula.testing.requires_cuda.marks()] == [(False,)]


def test_regression_runs_the_callers_benchmarks(capsys):
    script = "def regression_a(): process_func(lambda n: n / 2, 'half', n=3)\nregression()"
    exec(script, dict(vars(testing)))
    assert capsys.readouterr().out == "half: 1.5\n"


def test_torch_assert_close_checks_attributes_when_asked():
    ones = torch.ones(2, 2)
    assert tensor.torch_assert_close(ones.half(), ones.T)
    with pytest.raises(AssertionError, match="dtype"):
        tensor.torch_assert_close(ones.half(), ones, check_dtype=True)
    with pytest.raises(AssertionError, match="strides"):
        tensor.torch_assert_close(ones, ones.T, check_stride=True)
