"""What the host does for kernels that name threads, wait for each other, print or assert."""

import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import blames
from kernels import rotation
from support import assert_equal, integers, run_script
from tegula._compiler.backends.cuda import toolkit


def neighbours(A: T.Tensor(64), B: T.Tensor(64)):
    with T.Kernel(2, threads=32) as bx:
        i = bx * 32 + T.get_thread_binding()
        B[i] = T.shfl_xor(A[i], 1)


@pytest.mark.parametrize("offset", [0, 1])
def test_threads_are_simulated_quietly_and_without_ptxas(monkeypatch, capfd, offset):
    monkeypatch.delattr(toolkit, "find_ptxas")
    kernel, a = (
        tegula.compile(T.prim_func(neighbours), -1, target="cpu"),
        integers(64 + offset)[offset:],
    )
    assert kernel.target == "cpu"
    assert_equal(kernel(a), a.view(32, 2).flip(1).flatten())
    assert_equal(torch.from_numpy(kernel(a.numpy())), a.view(32, 2).flip(1).flatten())
    assert capfd.readouterr() == ("", "")


def test_a_simulated_kernel_says_so(tmp_path):
    kernel = tegula.compile(T.prim_func(neighbours), -1, target="cpu")
    assert kernel.explain().startswith("neighbours for cpu (it names threads")
    assert list(kernel.asm) == ["tile", "llvm", "ptx"]
    assert "nvvm.shfl" in kernel.asm["llvm"]
    assert "shfl.sync" in kernel.get_kernel_source()
    with pytest.raises(ValueError, match=r"names threads.*has no binary"):
        kernel.export_library(tmp_path / "kernel")


def test_a_simulated_gemm_keeps_the_precision_of_the_cpu():
    @T.prim_func
    def main(A: T.Tensor((16, 16)), B: T.Tensor((16, 16)), C: T.Tensor((16, 16))):
        with T.Kernel(1, threads=32):
            a, b = T.alloc_shared((16, 16), "float32"), T.alloc_shared((16, 16), "float32")
            c = T.alloc_fragment((16, 16), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.sync_warp()
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    # Too many bits for TF32, and few enough for every sum to be exact in float32.
    a, b = integers(16, 16, bound=1 << 16), integers(16, 16)
    assert_equal(tegula.compile(main, -1, target="cpu")(a, b), a.double() @ b.double())


def test_a_limit_of_the_simulated_chip_is_explained():
    @T.prim_func
    def main(A: T.Tensor(100_000)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared(100_000, "float32")
            T.copy(A, tile)
            A[T.get_thread_binding()] = tile[99_999]

    with pytest.raises(tegula.CompileError, match=r"(?s)shared memory.*'main' names threads"):
        tegula.compile(main, target="cpu")


def test_more_blocks_than_cores_wait_for_each_other():
    kernel = tegula.compile(rotation(), -1, target="cpu")
    for blocks in (40, 1, 3):
        a = integers(blocks, 32)
        assert_equal(kernel(a), a.roll(-1, 0))
    with pytest.raises(ValueError, match=r"all 1025 blocks to run at once.*at most 1024"):
        kernel(torch.zeros(1025, 32))


def positive(A: T.Tensor(8)):
    with T.Kernel(8, threads=32) as bx:
        T.device_assert(A[bx] < 100, "too large")
        T.device_assert(A[bx] > 0, "not positive")  # here


def test_a_failed_assertion_is_raised_and_the_kernel_stays_usable():
    kernel, a = tegula.compile(T.prim_func(positive), target="cpu"), torch.ones(8)
    with blames(positive, RuntimeError, "T.device_assert failed: not positive"):
        kernel(a - torch.eye(8)[5])
    kernel(a)


def positive_by_thread(A: T.Tensor(32)):
    with T.Kernel(1, threads=32):
        T.device_assert(A[T.get_thread_binding()] > 0, "not positive")  # here


def test_a_simulated_assertion_fails_in_the_same_way():
    kernel = tegula.compile(T.prim_func(positive_by_thread), target="cpu")
    with blames(positive_by_thread, RuntimeError, "T.device_assert failed: not positive"):
        kernel(1 - torch.eye(32)[5])


SCRIPT = """
import numpy as np
import tegula
import tegula.language as T

@tegula.jit(target="cpu")
def report(A: T.Tensor(4, "int32")):
    with T.Kernel(4, threads=32) as bx:
        if bx == 0:
            T.print(A[0], "first")
        T.device_assert(A[bx] > 0, "not positive")
        T.sync_grid()

print("before")
report(np.array([7, 1, 1, 1], np.int32))
print("after")
report(np.array([7, 1, 0, 1], np.int32))
"""


def test_prints_keep_their_order_and_a_failed_block_is_not_waited_for(tmp_path):
    result = run_script(tmp_path, SCRIPT)
    assert result.stdout.splitlines()[:3] == ["before", "first: 7", "after"]
    assert "T.device_assert failed: not positive" in result.stderr


THREADS = """
import os, resource, signal, threading, time
import numpy as np
import tegula
import tegula.language as T

@tegula.jit(target="cpu")
def look_up(A: T.Tensor(16, "int32"), B: T.Tensor(16)):
    with T.Kernel(16) as bx:
        table = T.alloc_shared(15 << 16, "float32")
        T.fill(table, 1)
        table[A[bx]] = 5
        B[bx] = table[A[0]]

def call():
    b = np.zeros(16, np.float32)
    for _ in range(3):
        look_up(np.zeros(16, np.int32), b)
    print(b.sum(), flush=True)

call()
"""


def test_large_buffers_fit_whatever_the_stacks_and_whenever_the_call(tmp_path):
    script = """
resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, resource.getrlimit(resource.RLIMIT_STACK)[1]))
call()
if (child := os.fork()) == 0:
    call()
    os._exit(0)
os.waitpid(child, 0)
threading.stack_size(1 << 19)
threading.Thread(target=lambda: (threading.main_thread().join(), call())).start()
import atexit
atexit.register(call)
"""
    result = run_script(tmp_path, THREADS + script)
    assert (result.returncode, result.stdout.split()) == (0, ["80.0"] * 5), result.stderr


def test_ctrl_c_stops_a_kernel_once_its_running_blocks_have_ended(tmp_path):
    script = """
@tegula.jit(target="cpu")
def endless(A: T.Tensor(1 << 20, "int32")):
    with T.Kernel(1 << 20):
        for i in T.Parallel(1 << 20):
            T.atomic_add(A[i], 1)

def interrupt():
    while not a[0]:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
a = np.zeros(1 << 20, np.int32)
threading.Thread(target=interrupt).start()
try:
    endless(a)
except KeyboardInterrupt:
    print(0 < a[0] == a[-1] < 1 << 20)
call()
"""
    result = run_script(tmp_path, THREADS + script)
    assert (result.returncode, result.stdout.split()) == (0, ["80.0", "True", "80.0"]), (
        result.stderr
    )
