"""The HIP launcher against stand-ins for the runtime and for a ROCm build of torch."""

import ctypes
import shutil
import struct
import subprocess
import types
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from tegula._compiler import targets
from tegula._compiler.explanation import explain
from tegula._drivers import hip_driver, streams
from tegula._launch import arrays
from tegula._launch import gpu as programs
from tegula._runtime.archive import as_saved
from tegula._tools.cli import main
from tegula.ops import _launch

STREAMS = (2**41, 2**41 + 1, 2**41 + 2)
CHIPS = ("gfx942:sramecc+:xnack-", "gfx950", "gfx908")
COUNTERS = "device loaded launches error pending is_cooperative launched_on stream"


class State(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_longlong) for name in COUNTERS.split()],
        ("dimensions", ctypes.c_longlong * 7),
        ("parameters", ctypes.POINTER(ctypes.c_void_p)),
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """It is loaded from a directory that no search would try, as torch's copy is."""
    if torch.version.hip or not shutil.which("cc"):
        pytest.skip("needs a C compiler, and no real HIP runtime")
    path = tmp_path_factory.mktemp("hip") / "libamdhip64.so.6.3.42134-a9a80e7"
    source = Path(__file__).with_name("hip_stand_in.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], check=True)
    return ctypes.CDLL(path)


@pytest.fixture
def hip(library, monkeypatch):
    """Every tensor seems to be on `hip.home`, and `hip.device` is current."""
    state, describe = State.in_dll(library, "state"), arrays.describe
    ctypes.memset(ctypes.addressof(state), 0, ctypes.sizeof(state))
    state.home = 0

    def properties(device):
        return types.SimpleNamespace(
            name="Model", gcnArchName=CHIPS[device], multi_processor_count=3
        )

    monkeypatch.setattr(torch.version, "hip", "7.0")
    replies = {"is_available": True, "is_initialized": True, "init": None, "device_count": 3}
    for name, reply in replies.items():
        monkeypatch.setattr(torch.cuda, name, lambda reply=reply: reply)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: state.device)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(streams, "current_stream", STREAMS.__getitem__)
    monkeypatch.delattr(torch._C, "_cuda_getCurrentRawStream", raising=False)
    monkeypatch.setattr(programs, "_modules", {})
    monkeypatch.setattr(arrays, "describe", lambda *x: describe(*x)._replace(device=state.home))
    yield state
    for each in (hip_driver._load, hip_driver._properties):
        each.cache_clear()


def scale():
    n = T.dynamic("n", "int64")

    @T.prim_func
    def scale(A: T.Tensor(n), factor: T.float32, blocks: T.int32):
        with T.Kernel(blocks, 2, threads=128) as (bx, _):
            tile = T.alloc_shared(128, "float32")
            T.copy(A[bx * 128], tile)
            for i in T.Parallel(128):
                A[bx * 128 + i] = tile[127 - i] * factor

    return scale


def huge(count):
    """It has a size and an address, and no memory."""
    return torch.empty(0).set_(
        torch._C._construct_storage_from_data_pointer(2**40, torch.device("cpu"), 4 * count),
        0,
        (count,),
    )


def test_the_default_target_follows_the_device(hip):
    assert {targets.resolve(name) for name in ("auto", "cuda", "hip", "rocm")} == {"gfx942"}
    assert T.fp8.determine_fp8_type("e5m2") == "float8_e5m2fnuz"
    assert tegula.carver.arch.driver.get_num_sms() == 3
    assert _launch._chip_of_gpu.__wrapped__(1) == "gfx950"
    hip.device = 1
    assert (targets.resolve("hip"), T.fp8.determine_fp8_type()) == ("gfx950", "float8_e4m3fn")
    hip.device = 2
    assert targets.resolve("auto") == "cpu"
    with pytest.raises(tegula.CompileError, match=r"no back end for cuda:2, Model \(gfx908"):
        targets.resolve("cuda")


def test_a_launch_follows_the_plan_on_torchs_stream(hip):
    kernel, a = tegula.compile(scale()), torch.empty(300)
    kernel(a, 2.5, 3)
    (launch,) = kernel._program.compiled.launches
    assert list(hip.dimensions) == [3, 2, 1, 128, 1, 1, launch["shared_bytes"]]
    assert (hip.stream, hip.is_cooperative, launch["shared_bytes"]) == (STREAMS[0], 0, 512)
    formats = {"i64": "<q", "i32": "<i", "f32": "<f"}
    passed = [
        struct.unpack_from(formats[entry["type"]], ctypes.string_at(hip.parameters[n], 8))[0]
        for n, entry in enumerate(launch["parameters"])
    ]
    assert {a.data_ptr(), 300, 2.5} <= set(passed) <= {a.data_ptr(), 300, 2.5, 3}


def test_a_call_is_repeated_natively_on_the_current_device_only(hip):
    kernel, a = tegula.compile(scale()), torch.empty(300)
    kernel(a, 2.5, 3)
    assert kernel._table.repeat((a.clone(), 1.5, 3)) is None
    assert (hip.launches, hip.stream, hip.dimensions[:4]) == (2, STREAMS[0], [3, 2, 1, 128])
    hip.device = 1
    kernel(a, 2.5, 3)
    assert (hip.launches, hip.launched_on, hip.device) == (3, 0, 1)
    hip.device, hip.error = 0, 700
    with pytest.raises(RuntimeError, match="HIP runtime reported hipErrorIllegalAddress"):
        kernel._table.repeat((a, 2.5, 3))
    assert hip.pending == 0


def test_a_launch_is_on_its_tensors_device_and_leaves_the_callers_current(hip):
    hip.home = 1
    tegula.compile(scale(), target="gfx950")(torch.empty(8), 2.0, 1)
    assert (hip.launched_on, hip.stream, hip.device) == (1, STREAMS[1], 0)
    with pytest.raises(RuntimeError, match="compiled for gfx942, and cuda:1 is gfx950"):
        tegula.compile(scale())(torch.empty(8), 2.0, 1)


def test_a_grid_counts_at_most_32_bits_of_threads(hip):
    kernel, a = tegula.compile(scale()), torch.empty(8)
    for blocks in (2**25 - 1, 0):
        kernel(a, 2.0, blocks)
    assert hip.launches == 1
    kernel(a, 2.0, 2**25 + 4)
    assert (hip.launches, hip.dimensions[0]) == (1 + 2 * 2, 5)


def test_a_tensor_of_two_gibibytes_gets_the_general_variant(hip):
    kernel = tegula.compile(scale())
    assert [kernel._launcher.bind((huge(n), 2.0, 1))[1].aligned for n in (2**29 - 1, 2**29)] == [
        (0,),
        (),
    ]
    assert hip.loaded == 2


def test_a_static_or_strided_tensor_is_measured_by_its_span():
    pitch = T.dynamic("pitch")

    @T.prim_func
    def main(A: T.Tensor((2**15, 2**14)), B: T.StridedTensor((2, 4), (pitch, 1))):
        with T.Kernel(1, threads=64):
            T.copy(A[0:2, 0:4], B)

    kernel = tegula.compile(main, target="gfx942")
    assert kernel._program.request.aligned == (1,)
    for pitch, aligned in [(2**29 - 8, (1,)), (2**29 - 4, ())]:
        b = huge(2**30).as_strided((2, 4), (pitch, 1))
        assert (
            kernel._launcher.check_call((huge(2**29).view(2**15, -1), b), False).aligned == aligned
        )


def test_a_grid_barrier_needs_a_cooperative_launch_that_fits(hip):
    @T.prim_func
    def meet(A: T.Tensor(64), blocks: T.int32):
        with T.Kernel(blocks, threads=64):
            T.sync_grid()
            T.clear(A)

    kernel = tegula.compile(meet)
    allocate = arrays.allocate
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "allocate", lambda n, kind, _, *rest: allocate(n, kind, -1, *rest))
        kernel(torch.empty(64), 6)
        assert hip.is_cooperative
        with pytest.raises(ValueError, match=r"all 7 blocks .* holds 6 on its 3 processors"):
            kernel(torch.empty(64), 7)


def test_an_error_is_named_and_not_left_for_torch(hip):
    hip.error = 700
    with pytest.raises(RuntimeError, match="HIP runtime reported hipErrorIllegalAddress"):
        tegula.compile(scale())(torch.empty(8), 2.0, 1)
    assert hip.pending == 0


def test_equal_kernels_share_a_module_until_all_unload(hip):
    kernels = [tegula.compile(scale()) for _ in range(2)]
    for kernel in kernels:
        kernel(torch.empty(8), 2.0, 1)
    for kernel in kernels:
        assert hip.loaded == 1
        kernel._launcher.unload()
    assert hip.loaded == 0


def test_a_saved_kernel_picks_the_devices_chip(hip, tmp_path):
    original = tegula.compile(scale(), target="gfx950")
    original.save(tmp_path / "scale", ["cpu", "gfx942", "gfx950"])
    hip.device = hip.home = 1
    loaded, original = tegula.load(tmp_path / "scale"), as_saved(original._program, "gfx950")
    assert (loaded.target, dict(loaded.asm)) == ("gfx950", {"hsaco": original.asm["hsaco"]})
    assert loaded.explain() == explain(original.title, "gfx950", original.compiled)
    loaded(torch.empty(9)[1:], 2.0, 1)
    assert hip.launches == 1
    hip.device = 2
    with pytest.raises(ValueError, match="gfx942, gfx950, and this GPU is gfx908"):
        tegula.load(tmp_path / "scale", "hip")


def test_the_doctor_lists_the_gpus(hip, capsys):
    hip.device = 1
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    for line in ("HIP 7.0", "Model (gfx942, 3 processors)", "no back end for cuda:2", "ocml.bc"):
        assert line in report


@pytest.mark.skipif(torch.version.hip is not None, reason="needs a torch without ROCm")
def test_without_an_amd_gpu_a_kernel_compiles_and_a_call_says_why(tmp_path):
    kernel = tegula.compile(scale(), target="hip")
    with pytest.raises(RuntimeError, match="AMD GPU, and none was found: there is no ROCm build"):
        kernel(torch.empty(8), 2.0, 1)
    kernel.save(tmp_path / "scale")
    assert tegula.load(tmp_path / "scale", "rocm").target == kernel.target == "gfx942"
