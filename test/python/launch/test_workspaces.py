"""The memory that a call allocates for the tile queue and for stream-K."""

import os
import subprocess
import sys

import pytest
import torch

import tegula
from export import programs
from fuzz.chains import Chain
from launch.test_shortcuts import address_in
from mlir.test_input import dumps_of
from profiler.test_profile import profiled
from support import Target, assert_equal, integers
from tegula._drivers import cuda_driver
from tegula.ops import _launch
from tegula.ops._replay import Replayer

ALWAYS = {"tegula.always_stream_k": True}
CAUSAL = Chain(queries=300, keys=300, ahead=1, is_bounded=True)


def streamed(out_idx=None):
    return tegula.compile(programs.gemm, out_idx, target="sm_90a", pass_configs=ALWAYS)


def operands(depth=1024):
    return integers(100, depth).half(), integers(depth, 64).half()


def workspaces_of_last_launch(cuda, made):
    _, _, *parameters = cuda.launches()[-1]
    passed = set(map(address_in, parameters))
    return [each for each in made if each.dtype == torch.uint8 and each.data_ptr() in passed]


def test_a_repeated_call_has_new_workspaces_and_clears_only_the_counters(cuda, dirty):
    kernel, args = streamed(), (*operands(), torch.empty(100, 64))
    cuda.log_parameters_of(kernel._program.compiled.launches[0])
    kernel(*args)
    kernel(*args)
    arrivals, parts = workspaces_of_last_launch(cuda, dirty)
    assert cuda.checks == 1 and not arrivals.any() and parts.all()


@pytest.mark.parametrize(("tiles", "is_cleared"), [(4, False), (5, True)])
def test_a_replay_clears_the_queue_if_it_draws_from_it(cuda, dirty, monkeypatch, tiles, is_cleared):
    monkeypatch.setattr(cuda_driver, "processors_of", lambda _: 4)
    kernel = CAUSAL.compile()
    cuda.log_parameters_of(kernel._program.compiled.launches[0])

    def function(q):
        out = q.new_empty(q.shape, dtype=torch.float32)
        _launch.launcher(kernel)(q, q, q, out)
        return out

    replayer, q = Replayer(function), torch.empty(1, 128 * tiles, 128, dtype=torch.float16)
    for _ in range(4):
        replayer((q,), {})
    (queue,) = workspaces_of_last_launch(cuda, dirty)
    assert queue.any() != is_cleared


def test_a_saved_kernel_keeps_its_workspaces(cuda, tmp_path):
    kernel = streamed()
    kernel.save(tmp_path / "saved")
    loaded, args = tegula.load(tmp_path / "saved", "cuda"), (*operands(), torch.empty(100, 64))
    kept, made = (
        [(tensor.shape, is_zeroed) for tensor, is_zeroed in each._launcher.bind(args)[1].workspaces]
        for each in (loaded, kernel)
    )
    assert kept == made != []


def test_ir_that_has_its_workspaces_compiles_again(tmp_path, monkeypatch):
    _, dumps = dumps_of(streamed, tmp_path, monkeypatch)
    (lowered,) = (each for each in dumps if each.name.endswith("tile-stream-k.mlir"))
    a, b = operands()
    assert_equal(tegula.compile(lowered, -1).simulate(a, b), a.float() @ b.float())


def test_a_profile_has_its_records_behind_the_workspaces():
    a, b = operands(512)
    found = profiled(Target("sm_90a"), streamed(-1), a, b)
    assert_equal(found.result, a.float() @ b.float())
    assert found.launches


WITHOUT_TORCH = """
import ctypes
import sys

import tegula
import tegula.language as T


@T.prim_func
def square(source: T.ptr, destination: T.ptr):
    A = T.make_tensor(source, (64, 65536), "float16")
    C = T.make_tensor(destination, (64, 64), "float32")
    with T.Kernel(1):
        a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
        T.clear(c)
        for step in T.Pipelined(1024, num_stages=2):
            T.copy(A[0, 64 * step], a)
            T.gemm(a, a, c, transpose_B=True)
        T.copy(c, C)


kernel, driver = tegula.compile(square, target="sm_90a"), ctypes.CDLL("libcuda.so.1")
driver.log_to(b"/dev/null")
(launch,) = kernel._program.compiled.launches
memory = [bytearray([1]) * each["bytes"] for each in launch["workspaces"]]
addresses = [ctypes.addressof(ctypes.c_char.from_buffer(each)) for each in memory]
(ctypes.c_uint64 * 2).in_dll(driver, "pool")[:] = addresses
held = ctypes.c_int.in_dll(driver, "allocations")

_, call = kernel._launcher.bind((1 << 40, 1 << 41))
assert held.value == 2 and [each.address for each in call.arguments[-2:]] == addresses
del call
memory[0][:] = [1] * len(memory[0])
kernel(1 << 40, 1 << 41)
assert ctypes.c_int.in_dll(driver, "launched_code").value and held.value == 0
assert not any(memory[0]) and all(memory[1]) and "torch" not in sys.modules
"""


def test_a_call_with_addresses_alone_needs_no_torch(cuda_library, tmp_path):
    (script := tmp_path / "script.py").write_text(WITHOUT_TORCH)
    environment = os.environ | {"LD_LIBRARY_PATH": str(cuda_library.parent)}
    command = [sys.executable, script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
