"""The CUDA runtime against a stand-in for the driver, which enforces its documented rules."""

import ctypes
import gc
import os
import sys
import types
from pathlib import Path

import pytest
import torch
from cuda.bindings import driver as bindings

import tegula
import tegula.language as T
from kernels import matmul, rotation
from tegula._drivers import cuda_driver, streams
from tegula._launch import arrays, cuda, limits
from tegula._launch import gpu as programs
from tegula._launch.launcher import Launcher
from tegula._launch.plan import TensorMap
from tegula._runtime.archive import as_saved

Result = bindings.CUresult
OK = Result.CUDA_SUCCESS


class Driver:
    def __init__(self):
        self.attributes = {
            "COMPUTE_CAPABILITY_MAJOR": 9,
            "COMPUTE_CAPABILITY_MINOR": 0,
            "COOPERATIVE_LAUNCH": 1,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
            "MAX_THREADS_PER_BLOCK": 1024,
            "MULTIPROCESSOR_COUNT": 4,
        }
        self.version, self.at_init, self.at_load, self.at_launch = 13000, OK, OK, OK
        self.contexts, self.modules, self.settings = [0], [], {}
        self.launches, self.latest, self.pitches, self.kinds = 0, None, [], []

    def __getattr__(self, name):
        """Types and constants are the real ones."""
        assert not name[2].isupper(), f"the stand-in has no {name}"
        return getattr(bindings, name)

    def cuInit(self, flags):
        return (self.at_init,)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, 1

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, length, device):
        return OK, b"Model 9\0".ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, self.attributes[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, 100 + device

    def cuCtxGetCurrent(self):
        return OK, self.contexts[-1]

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuModuleLoadData(self, image):
        assert self.contexts[-1] == 100
        if self.at_load == OK:
            self.modules.append(image)
        return self.at_load, image

    def cuModuleUnload(self, module):
        self.modules.remove(module)
        return (OK,)

    def cuModuleGetFunction(self, module, name):
        assert name in module
        return OK, module

    def cuFuncSetAttribute(self, function, attribute, value):
        self.settings[attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")] = value
        return (OK,)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared_bytes):
        return OK, 2

    def cuOccupancyMaxActiveClusters(self, function, config):
        assert config.gridDimX == 2 and config.sharedMemBytes > 0
        return OK, 3

    def cuTensorMapEncodeTiled(self, kind, rank, address, sizes, pitches, *_):
        self.kinds.append(kind.name.rpartition("_")[2])
        self.pitches.append([int(pitch) for pitch in pitches])
        is_valid = address % 16 == 0 and all(n % 16 == 0 and n < 2**40 for n in self.pitches[-1])
        return OK if is_valid else Result.CUDA_ERROR_INVALID_VALUE, bindings.CUtensorMap()

    def cuLaunchKernel(self, function, *rest):
        assert self.contexts[-1] == 100
        assert function in self.modules
        self.launches += 1
        self.latest = types.SimpleNamespace(image=function, grid=rest[:3], parameters=rest[-2])
        return (self.at_launch,)


@pytest.fixture
def gpu(monkeypatch):
    """Every tensor seems to be on its one GPU."""
    fake, describe = Driver(), arrays.describe
    caches = [each for each in vars(cuda_driver).values() if hasattr(each, "cache_clear")]
    monkeypatch.setattr(cuda_driver, "_bindings", lambda: fake)
    monkeypatch.setattr(cuda_driver, "_library", lambda: None)
    monkeypatch.setattr(streams, "current_stream", lambda device: 0)
    for state in ("_absence", "_has_started"):
        monkeypatch.setattr(cuda_driver, state, getattr(cuda_driver, state))
    monkeypatch.setattr(programs, "_modules", {})
    monkeypatch.setattr(arrays, "describe", lambda *x: describe(*x)._replace(device=0))
    for each in caches:
        each.cache_clear()
    yield fake
    for each in caches:
        each.cache_clear()


def scale():
    n = T.dynamic("n")

    @T.prim_func
    def scale(A: T.Tensor(n), factor: T.float32):
        with T.Kernel(2, n) as (_, by):
            A[by] *= factor

    return scale


def product(chip, **options):
    kernel = tegula.compile(matmul(128, 128, 512, **options), target=chip)
    a = torch.empty(128 * 512 + 1, dtype=torch.float16)
    return kernel, a, a[:-1].view(512, 128), torch.empty(128, 128)


def test_a_launch_leaves_the_callers_context_current(gpu):
    gpu.contexts = [7]
    tegula.compile(scale())(torch.empty(5), 2.0)
    assert (gpu.contexts, gpu.latest.grid) == ([7], (2, 5, 1))


def test_equal_floats_with_other_bits_are_other_launches(gpu):
    kernel, a = tegula.compile(scale()), torch.empty(5)
    position = [x["type"] for x in kernel._program.compiled.launches[0]["parameters"]].index("f32")
    for factor, bits in [(0.0, 0), (-0.0, 1 << 31)]:
        kernel(a, factor)
        address = ctypes.c_uint64.from_address(gpu.latest.parameters + 8 * position).value
        assert ctypes.c_uint32.from_address(address).value == bits


def test_a_grid_beyond_the_limits_never_reaches_the_driver(gpu):
    kernel = tegula.compile(scale())
    kernel(torch.empty(65535), 2.0)
    assert (gpu.launches, gpu.latest.grid, len(gpu.modules)) == (1, (2, 65535, 1), 1)
    kernel(torch.empty(65537), 2.0)
    assert (gpu.launches, gpu.latest.grid, len(gpu.modules)) == (3, (2, 2, 1), 2)
    kernel._launcher.unload()
    assert not gpu.modules


def test_blocks_that_must_run_at_once_are_counted_in_whole_clusters(gpu, monkeypatch):
    kernel = tegula.compile(scale())
    launch = kernel._program.compiled.launches[0]
    for entry, value in {"cluster": [2, 1, 1], "shared_bytes": 16, "cooperative": True}.items():
        monkeypatch.setitem(launch, entry, value)
    with pytest.raises(ValueError, match=r"all 8 blocks .* holds 6 on its 4 processors"):
        kernel(torch.empty(4), 2.0)


def test_tensor_memory_limits_the_blocks_that_run_at_once(gpu):
    gpu.attributes["COMPUTE_CAPABILITY_MAJOR"] = 10

    @T.prim_func
    def main(A: T.Tensor((128, 32)), blocks: T.int32):
        with T.Kernel(blocks):
            held, tile = T.alloc_tmem((128, 288), "float32"), T.alloc_fragment((128, 32), "float32")
            T.copy(A, tile)
            T.copy(tile, held[:, 0:32])
            T.sync_grid()
            T.copy(held[:, 0:32], tile)
            T.copy(tile, A)

    kernel = tegula.compile(main)
    assert "in 1 block, limited by tensor memory" in kernel.explain()
    with pytest.MonkeyPatch.context() as patch:
        allocate = arrays.allocate
        patch.setattr(arrays, "allocate", lambda n, kind, _, *x: allocate(n, kind, -1, *x))
        with pytest.raises(ValueError, match=r"all 5 blocks .* holds 4 on its 4 processors"):
            kernel(torch.empty(128, 32), 5)


def test_clusters_must_divide_the_grid_and_large_ones_are_asked_for(gpu, monkeypatch):
    kernel = tegula.compile(scale())
    monkeypatch.setitem(kernel._program.compiled.launches[0], "cluster", [2, 8, 1])
    kernel(torch.empty(16), 2.0)
    assert gpu.settings["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] == 1
    with pytest.raises(ValueError, match=r"\(2, 12, 1\) .* whole clusters"):
        kernel(torch.empty(12), 2.0)


def test_code_for_a_chip_with_more_shared_memory_is_refused(gpu):
    gpu.attributes |= {"COMPUTE_CAPABILITY_MAJOR": 8, "COMPUTE_CAPABILITY_MINOR": 6}
    gpu.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] = 99 * 1024
    kernel, a, b, c = product("sm_80", tile=(128, 128, 64), stages=4)
    with pytest.raises(RuntimeError, match=r"\d+ bytes of shared memory .* allows 101376"):
        kernel(a[:-1].view(128, 512), b, c)
    assert not gpu.modules


def test_a_gpu_without_cooperative_launches_is_refused(gpu):
    gpu.attributes["COOPERATIVE_LAUNCH"] = 0
    with pytest.raises(RuntimeError, match="needs a cooperative launch"):
        cuda.CudaProgram(tegula.compile(rotation())._program.compiled, "sm_90a", 0)


def test_the_stride_of_a_single_row_may_be_anything(gpu):
    pitch = T.dynamic("pitch")

    @T.prim_func
    def main(A: T.StridedTensor((8, 64), (pitch, 1)), B: T.StridedTensor((1, 64), (pitch, 1))):
        with T.Kernel(1):
            row = T.alloc_shared((1, 64), "float32")
            T.copy(B, row, prefer_instruction="tma")
            T.copy(row, A[0:1, :])

    tegula.compile(main)(torch.empty(8, 64), torch.empty_strided((1, 64), (67, 1)))
    assert gpu.pitches
    assert gpu.launches == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"address": 1032}, "address that is a multiple of 16"),
        ({"sizes": (2**31, 64)}, "sizes from 1"),
        ({"sizes": (0, 64)}, "sizes from 1"),
        ({"strides": (2**38, 1)}, "below 2"),
        ({"strides": (-64, 1)}, "below 2"),
        ({"strides": (66, 1)}, "multiples of 16 bytes"),
    ],
)
def test_the_limits_of_a_tensor_map(change, message):
    largest = TensorMap(1024, 4, (2**31 - 1, 64), (2**38 - 4, 1), (8, 64), 0)
    limits.check_tensor_map(largest)
    with pytest.raises(ValueError, match=message):
        limits.check_tensor_map(largest._replace(**change))


def test_elements_that_straddle_their_alignment_are_refused(gpu):
    crooked = torch.frombuffer(bytearray(33), dtype=torch.float32, offset=1)
    with pytest.raises(ValueError, match="tensor for 'A' are not aligned"):
        tegula.compile(scale())(crooked, 2.0)


def test_a_driver_that_does_not_start_says_why(gpu):
    gpu.at_init = Result.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
    with pytest.raises(RuntimeError, match=r"none was found: .*SYSTEM_DRIVER_MISMATCH"):
        tegula.compile(scale(), target="cuda")(torch.empty(1), 2.0)


def test_an_old_driver_is_named(gpu):
    gpu.version, gpu.at_load = 12020, Result.CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    with pytest.raises(RuntimeError, match=r"supports CUDA 12\.2, and 12\.4 is needed"):
        tegula.compile(scale())(torch.empty(1), 2.0)
    assert gpu.contexts == [0]


def test_a_driver_for_cuda_12_gets_the_ptx(gpu):
    gpu.version, kernel = 12080, tegula.compile(scale())
    kernel(torch.empty(1), 2.0)
    assert gpu.modules == [kernel.asm["ptx"].encode() + b"\0"]


def test_a_fault_is_blamed_on_an_earlier_kernel(gpu):
    gpu.at_launch = Result.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS; an earlier kernel faulted"):
        tegula.compile(scale())(torch.empty(1), 2.0)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_is_told_to_spawn(gpu):
    kernel, a = tegula.compile(scale()), torch.empty(1)
    kernel(a, 2.0)
    if (child := os.fork()) == 0:
        try:
            kernel(a, 2.0)
        except RuntimeError as error:
            os._exit(0 if "'spawn'" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    kernel(a, 2.0)


def test_equal_kernels_share_a_module_until_all_unload(gpu):
    kernels = [tegula.compile(scale()) for _ in range(3)]
    for kernel in kernels:
        kernel(torch.empty(4), 2.0)
    assert len(gpu.modules) == 1
    for kernel in kernels:
        kernels[-1](torch.empty(4), 2.0)
        kernel._launcher.unload()
    assert not gpu.modules


def test_ten_thousand_different_launches_hold_bounded_memory(gpu, monkeypatch):
    monkeypatch.setattr(programs, "_MOST_PREPARED", 64)
    kernel, a = tegula.compile(scale()), torch.empty(4)
    kernel(a, 0.0)
    gc.collect()
    before = sys.getallocatedblocks()
    for step in range(10_000):
        kernel(a, float(step))
    gc.collect()
    assert gpu.launches == 10_001
    assert sys.getallocatedblocks() - before < 5000


@pytest.mark.parametrize(
    ("capability", "chip", "is_ptx"),
    [(90, "sm_90a", False), (86, "sm_80", False), (89, "sm_89", False), (120, "sm_89", True)],
)
def test_a_saved_kernel_picks_the_chip_and_the_variant(gpu, tmp_path, capability, chip, is_ptx):
    major, minor = divmod(capability, 10)
    gpu.attributes |= {"COMPUTE_CAPABILITY_MAJOR": major, "COMPUTE_CAPABILITY_MINOR": minor}
    original, a, b, c = product(chip, tile=(64, 32, 16), stages=1)
    original.save(tmp_path / "gemm", ["sm_80", "sm_90a", "sm_89"])
    loaded, original = tegula.load(tmp_path / "gemm"), as_saved(original._program, chip)
    assert loaded.target == chip
    loaded(a[:-1].view(128, 512), b, c)
    aligned = gpu.latest.image
    assert aligned == (original.asm["ptx"].encode() + b"\0" if is_ptx else original.asm["cubin"])

    shifted = torch.empty(c.numel() + 1)[1:].view_as(c)
    unaligned = a[1:].view(128, 512), a[1:].view(512, 128), shifted
    program, call = Launcher(original, None).bind(unaligned)
    program.launch(call.arguments)
    general = gpu.latest.image
    loaded(a[1:].view(128, 512), b, c)
    assert gpu.latest.image == general != aligned


def test_a_saved_kernel_has_a_variant_for_overlap_and_long_grids(gpu, tmp_path):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor(n), B: T.Tensor(n)):
        with T.Kernel(1, n, threads=32) as (_, by):
            B[by] = A[by]

    tegula.compile(main).save(tmp_path / "main")
    loaded, (a, b) = tegula.load(tmp_path / "main"), torch.empty(2, 70_000)
    cases = [((a[:8], b[:8]), "aligned", 1), ((a[:8], a[:8]), "unrestricted", 2)]
    for arguments, variant, launches in [*cases, ((a, b), "unrestricted", 4)]:
        loaded(*arguments)
        assert (gpu.latest.image, gpu.launches) == (
            loaded._program.variants[variant].binary,
            launches,
        )


def test_a_saved_kernel_for_no_chip_here_is_refused(gpu, tmp_path):
    tegula.compile(scale(), target="sm_100a").save(tmp_path / "scale", ["sm_100a", "cpu"])
    with pytest.raises(ValueError, match="code for sm_100a, cpu, and this GPU is sm_90"):
        tegula.load(tmp_path / "scale")


def test_a_saved_kernel_that_insists_on_tma_refuses_an_unaligned_tensor(gpu, tmp_path):
    @T.prim_func
    def main(A: T.Tensor((8, 64)), B: T.Tensor((8, 64))):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 64), "float32")
            T.copy(A, tile, prefer_instruction="tma")
            T.copy(tile, B)

    tegula.compile(main).save(tmp_path / "main")
    loaded, memory = tegula.load(tmp_path / "main"), torch.empty(513)
    loaded(memory[:-1].view(8, 64), torch.empty(8, 64))
    with pytest.raises(ValueError, match=r"'A' is empty.* not aligned.*could not be saved"):
        loaded(memory[1:].view(8, 64), torch.empty(8, 64))


def test_the_doctor_lists_the_gpu_and_faults_an_old_driver(gpu, capsys):
    from tegula._tools.cli import main

    assert main(["doctor"]) == 0
    assert "Model 9 (sm_90, 4 processors)" in capsys.readouterr().out
    gpu.version = 12080
    assert main(["doctor"]) == 0
    assert "supports CUDA 12.8, so it assembles" in capsys.readouterr().out
    gpu.version = 12020
    assert main(["doctor"]) == 1
    assert "supports CUDA 12.2; install one for CUDA 12.4" in capsys.readouterr().out


@pytest.mark.parametrize(("pairs", "blocks"), [(True, 6), (False, 7)])
def test_a_persistent_kernel_asks_how_many_blocks_run_at_once(gpu, pairs, blocks):
    program = matmul(T.dynamic("M"), 64, 64, (64, 64, 32), 2)
    kernel = tegula.compile(
        program, target="sm_90a", pass_configs={"tegula.disable_multicast": not pairs}
    )
    a, b = torch.empty(21 * 64, 64).half(), torch.empty(64, 64).half()
    kernel(a, b, torch.empty(a.shape, dtype=kernel.params[2].dtype.as_torch()))
    assert gpu.latest.grid == (blocks, 1, 1)


def test_a_saved_persistent_kernel_of_format_1_is_launched_as_it_was(gpu):
    kernel = tegula.load(Path(__file__).parents[1] / "samples" / "kernel-1-persistent.zip")
    kernel(torch.empty(21 * 64, 64).half(), torch.empty(64, 64).half(), torch.empty(21 * 64, 64))
    assert (gpu.latest.grid, gpu.kinds) == ((6, 1, 1), ["UINT16", "UINT16", "FLOAT32"])
