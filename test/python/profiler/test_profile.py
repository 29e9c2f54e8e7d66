"""kernel.profile(). The simulator's clock is no measure of time, so these check what is counted."""

import collections
import json

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, needs_gpu
from tegula._profiling import statements
from tegula._simulator import launch


def profiled(target, kernel, *args):
    if target.is_launched:
        found = kernel.profile(*(arg.cuda() for arg in args))
        found.result = found.result.cpu()
        return found
    call = kernel._launcher.check_call(args, on_gpu=False)

    def simulate(request, call):
        names = list(map(str, range(len(call.arguments))))
        launch.load(request).run(call, names, launch.Options())

    return statements.measure(kernel._launcher, call, simulate)


def text_of(span):
    return tegula._errors.SourceLine(span.file, span.line).text


def product(steps):
    @T.prim_func
    def gemm(
        A: T.Tensor((128, 32 * steps), "float16"),
        B: T.Tensor((32 * steps, 64), "float16"),
        C: T.Tensor((128, 64), "float32"),
    ):
        with T.Kernel(2, threads=128) as block:
            a = T.alloc_shared((64, 32), "float16")
            b = T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(steps, num_stages=2):
                T.copy(A[block * 64, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[block * 64, 0])

    return gemm


def profiled_product(target, steps=5):
    a, b = integers(128, 32 * steps, dtype=torch.half), integers(32 * steps, 64, dtype=torch.half)
    found = profiled(target, tegula.compile(product(steps), -1, target=target.name), a, b)
    assert_equal(found.result, a.double() @ b.double())
    return found


def test_every_step_of_every_warp_is_recorded(gpu_target):
    (measured,) = profiled_product(gpu_target).launches
    (gemm,) = [row for row in measured.rows if text_of(row).startswith("T.gemm")]
    assert gemm.threads == (0, 128)
    runs = collections.Counter()
    cycles = collections.Counter()
    for block in measured.blocks:
        assert not block.is_cut_short
        ends = collections.Counter()
        for event in block.events:
            assert event.start >= ends[event.warp] and event.cycles > 0
            ends[event.warp] = event.start + event.cycles
            runs[event.span[:4], event.warp] += 1
            cycles[event.span[:3]] += event.cycles
    multiplies = (gemm.file, gemm.line, gemm.threads, "")
    warps = range(128 // gpu_target.lanes)
    assert all(runs[multiplies, warp] >= 2 * 5 for warp in warps)
    # The table comes from sums that the kernel keeps apart from its events.
    for row in measured.rows:
        members = len(measured.blocks) * (row.threads[1] - row.threads[0]) // gpu_target.lanes
        assert row.cycles == pytest.approx(cycles[row.file, row.line, row.threads] / members)


@pytest.mark.parametrize("gpu_target", ["sm_90a"], indirect=True)
def test_roles_say_what_they_wait_for(gpu_target):
    found = profiled_product(gpu_target)
    waits = collections.defaultdict(set)
    for row in found.launches[0].rows:
        waits[row.threads] |= set(row.waiting)
    assert {"a.b.full", "gemms"} <= waits[0, 128]
    assert "a.b.empty" in waits[128, 160]
    table = str(found)
    assert "threads 128 to 159" in table and "T.gemm(a, b, c)" in table and "a.b.full" in table


def test_the_trace_has_the_events_of_the_slowest_block(gpu_target, tmp_path):
    found = profiled_product(gpu_target)
    found.save_trace(tmp_path / "trace.json")
    written = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slowest = max(found.launches[0].blocks, key=lambda block: block.cycles)
    slices = [
        (x["tid"], round(1000 * x["ts"]), round(1000 * x["dur"])) for x in written if "ts" in x
    ]
    assert slices == [(x.warp, x.start, x.cycles) for x in slowest.events]
    assert "T.gemm(a, b, c)" in {x["name"] for x in written}


@pytest.mark.parametrize("rows", [0, 1, 5, 6, 43])
def test_blocks_are_sampled_from_the_whole_grid(gpu_target, rows):
    n = T.dynamic("n")

    @T.prim_func
    def twice(X: T.Tensor((n, 3, 64), "float32"), Y: T.Tensor((n, 3, 64), "float32")):
        with T.Kernel(n, 3, threads=64) as (i, j):
            for k in T.Parallel(64):
                Y[i, j, k] = X[i, j, k] + 1
        with T.Kernel(n, threads=64) as i:
            for j, k in T.Parallel(3, 64):
                Y[i, j, k] *= 2

    x = torch.randn(rows, 3, 64)
    found = profiled(gpu_target, tegula.compile(twice, -1, target=gpu_target.name), x)
    assert_equal(found.result, (x + 1) * 2)
    for measured, count in zip(found.launches, (3 * rows, rows), strict=True):
        sampled = [block.block for block in measured.blocks]
        run = next(1 << n for n in range(9) if 16 << n >= count)
        assert count // run <= len(sampled) <= 16
        assert [block // run for block in sampled] == list(range(len(sampled)))
    assert ("no block ran" in str(found)) == (rows == 0)


@pytest.mark.parametrize("gpu_target", ["sm_80"], indirect=True)
def test_a_long_block_is_counted_whole_though_its_trace_is_not(gpu_target):
    @T.prim_func
    def count(Y: T.Tensor(32, "int32")):
        with T.Kernel(1, threads=32):
            y = T.alloc_fragment(32, "int32")
            T.clear(y)
            for step in T.serial(3000):
                for i in T.Parallel(32):
                    y[i] = y[i] ^ (step + i)
            T.copy(y, Y)

    unchecked = {"tl.disable_safe_memory_legalize": True}
    kernel = tegula.compile(count, -1, target=gpu_target.name, pass_configs=unchecked)
    (measured,) = profiled(gpu_target, kernel).launches
    (block,) = measured.blocks
    assert block.is_cut_short and len(block.events) == 2048
    assert block.cycles >= sum(event.cycles for event in block.events) + 3000 - 2048
    assert "T.copy(y, Y)" in map(text_of, measured.rows)


def test_a_profile_needs_a_gpu():
    args = torch.ones(128, 32).half(), torch.ones(32, 64).half()
    with pytest.raises(ValueError, match="a profile is measured on a GPU"):
        tegula.compile(product(1), -1, target="cpu").profile(*args)
    kernel = tegula.compile(product(1), -1, target="sm_80")
    with tegula.simulating("sm_80"), pytest.raises(ValueError, match="measured on a GPU"):
        kernel.profile(*args)


@needs_gpu
def test_the_call_is_made_once():
    @T.prim_func
    def bump(X: T.Tensor(64, "float32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                X[i] += 1

    kernel, x = tegula.compile(bump), torch.randn(64, device="cuda")
    expected = x + 1 + 1
    kernel.profile(x)
    kernel(x)
    assert_equal(x, expected)
