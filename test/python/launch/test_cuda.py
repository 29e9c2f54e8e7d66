"""What only a real GPU shows: streams, graphs, threads, timers and very large tensors."""

import concurrent.futures

import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul, rotation
from support import assert_equal, integers, needs_gpu, run_script

pytestmark = needs_gpu


@pytest.fixture
def problem():
    a, b = (integers(256, 256, dtype=torch.float16).cuda() for _ in range(2))
    return tegula.compile(matmul(256, 256, 256), -1), a, b


def test_auto_picks_the_gpu(problem):
    kernel, a, b = problem
    assert kernel.target.startswith("sm_")
    assert_equal(kernel(a, b), a.double() @ b.double())


def test_a_kernel_runs_on_the_current_stream(problem):
    kernel, a, b = problem
    expected = 2 * a.double() @ b.double()
    kernel(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream the kernel would overtake the doubling.
        torch.cuda._sleep(200_000_000)
        actual = kernel(a.mul_(2), b)
    torch.cuda.synchronize()
    assert_equal(actual, expected)


def test_a_graph_replays_the_kernel(problem):
    kernel, a, b = problem
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = kernel(a, b)
    a.copy_(integers(256, 256))
    graph.replay()
    assert_equal(actual, a.double() @ b.double())


def test_a_repeated_call_reads_and_writes_its_own_tensors(problem):
    kernel, a, b = problem
    kernel(a, b)
    pairs = [(b, a), (a.roll(1, 0), b.roll(1, 1)), (a, a)]
    for pair, actual in zip(pairs, list(map(kernel._table.repeat, pairs)), strict=True):
        assert_equal(actual, pair[0].double() @ pair[1].double())


def test_a_graph_replays_a_repeated_call(problem):
    kernel, a, b = problem
    kernel(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = kernel._table.repeat((a, b))
    kernel(b, a)
    a.copy_(integers(256, 256))
    graph.replay()
    assert_equal(actual, a.double() @ b.double())


def test_a_thread_with_no_context_can_launch(problem):
    kernel, a, b = problem
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert_equal(pool.submit(kernel, a, b).result(), a.double() @ b.double())


def test_a_tensor_on_the_wrong_device_is_named(problem):
    kernel, a, b = problem
    with pytest.raises(ValueError, match="parameter 'B' is on the CPU"):
        kernel(a, b.cpu())


def test_a_grid_beyond_the_chip_is_launched_in_parts():
    @T.prim_func
    def main(out: T.Tensor(70_000)):
        with T.Kernel(1, 70_000) as (_, by):
            out[by] = by

    assert_equal(tegula.compile(main, -1)().cpu(), torch.arange(70_000.0))


def test_offsets_beyond_32_bits():
    count = 3_300_000_000
    if torch.cuda.mem_get_info()[0] < 4 * count:
        pytest.skip("needs 13 GB of free GPU memory")

    @T.prim_func
    def main(out: T.Tensor(count, "float16")):
        with T.Kernel(T.ceildiv(count, 1024)) as block:
            for lane in T.Parallel(1024):
                out[block * 1024 + lane] = 1

    out = torch.zeros(count, dtype=torch.float16, device="cuda")
    tegula.compile(main)(out)
    assert out.min() == 1


def test_a_cooperative_launch_and_its_scratch_replay_in_a_graph():
    kernel = tegula.compile(rotation(), -1)
    a = integers(tegula.carver.arch.driver.get_num_sms(), 32).cuda()
    assert len(a) == torch.cuda.get_device_properties(a.device).multi_processor_count
    assert_equal(kernel(a), a.roll(-1, 0))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = kernel(a)
    for _ in range(3):
        a.copy_(integers(*a.shape))
        graph.replay()
        assert_equal(actual, a.roll(-1, 0))


def test_a_cooperative_grid_that_cannot_be_resident_is_refused():
    with pytest.raises(ValueError, match=r"all 100000 blocks to run at once, and cuda:\d+ holds"):
        tegula.compile(rotation(), -1)(torch.zeros(100_000, 32, device="cuda"))


ASSERTING = """
import torch
import tegula
import tegula.language as T

@tegula.jit
def check(A: T.Tensor(1, "int32")):
    with T.Kernel(1, threads=32):
        T.device_assert(A[0] > 0, "not positive")

for value in (1, 0):
    check(torch.tensor([value], dtype=torch.int32, device="cuda"))
    torch.cuda.synchronize()
    print("passed", value, flush=True)
"""


def test_a_failed_assertion_is_raised_by_torch(tmp_path):
    result = run_script(tmp_path, ASSERTING)
    assert result.returncode != 0
    assert "passed 1" in result.stdout
    assert "passed 0" not in result.stdout
    assert "not positive" in result.stdout + result.stderr


@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph"])
def test_each_backend_times_the_gpu(backend):
    def spin(cycles):
        return tegula.profiler.do_bench(
            lambda: torch.cuda._sleep(cycles), 1, 10, backend=backend, return_mode="median"
        )

    # A GPU's clock runs at 0.2 to 4 GHz.
    assert 0.5 < spin(2_000_000) < 10
    assert spin(1000) < 0.25


def test_the_profiler_makes_its_inputs_on_the_gpu(problem):
    profiler = problem[0].get_profiler(tegula.TensorSupplyType.Integer)
    profiler.assert_allclose(lambda a, b: a.double() @ b.double(), None, 0, 0, 0)
    assert 0 < profiler.do_bench(n_warmup=1, n_repeat=5) < 10
