import concurrent.futures as futures
import io
import itertools
import json
import multiprocessing
import runpy
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul
from support import assert_equal, integers, needs_gpu, run_script
from tegula._compiler import cache
from tegula._profiling.snapshot import Snapshot
from tegula.autotuner import AutoTuner, _record, _trial, set_autotune_inputs

QUICK = {"warmup": 0, "rep": 0.1}
#: One is right, and each of the others fails in its own way.
FLAWS = [{"flaw": flaw} for flaw in ("trace", "compile", "wrong", None, "unwritten")]


@pytest.fixture(autouse=True)
def _own_cache(_isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def timed(monkeypatch):
    """The kernels that were timed. A made-up clock makes the one with the fewest blocks fastest."""
    kernels, measure = [], _trial.measure

    def by_blocks(kernel, *rest):
        outcome = measure(kernel, *rest)
        kernels.append(kernel)
        blocks = kernel._program.compiled.launches[0]["grid"][0]
        blocks = blocks if isinstance(blocks, int) else -len(kernels)
        return outcome if outcome.error else outcome._replace(latency=float(blocks))

    monkeypatch.setattr(_trial, "measure", by_blocks)
    return kernels


def doubling(n, block=8, flaw=None):
    assert flaw != "trace", "this flaw is refused"

    @T.prim_func
    def double(A: T.Tensor(n), B: T.Tensor(n)):
        with T.Kernel(n // block - (flaw == "unwritten")) as bx:
            tile = T.alloc_shared(block, "float32")
            T.copy(A[bx * block], tile)
            for i in T.Parallel(block):
                B[bx * block + i] = tile[i + 99 * (flaw == "compile")] * (2 + (flaw == "wrong"))

    return double


def blocks(*sizes):
    return [{"block": size} for size in sizes]


def tuned(configs, function=doubling, target="cpu", **settings):
    jitted = tegula.jit(function, out_idx=-1, target=target)
    return tegula.autotune(configs=configs, **QUICK, **settings)(jitted)


def accumulating(target="cpu", **settings):
    @tegula.autotune(configs=blocks(4, 8), **QUICK, **settings)
    @tegula.jit(target=target)
    def accumulate(A, B, step: T.float32, block):
        n = T.const("n")
        A: T.Tensor(n)
        B: T.Tensor(n)
        with T.Kernel(n // block) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] += A[bx * block + i] * step

    return accumulate


def check_flaws(result):
    errors = [each.error and each.error.partition(":")[0] for each in result.trials]
    assert errors == ["AssertionError", "CompileError", "AssertionError", None, "AssertionError"]
    assert result.config == {"flaw": None}
    assert result.latency > 0


def test_the_fastest_is_chosen_and_shown(timed, capsys):
    function = tuned(blocks(8, 32, 16), ref_prog=lambda a: 2 * a)
    kernel, a = function(64), integers(64)
    assert (kernel.config, kernel.latency) == ({"block": 32}, 2.0)
    assert kernel.ref_latency > 0
    assert_equal(kernel(a), 2 * a)
    rows = [line.split() for line in str(function.tune(64)).splitlines()[1:5]]
    assert rows == [["block", "ms"], ["32", "2.0000"], ["16", "4.0000"], ["8", "8.0000"]]
    assert str(function.tune(64)) in capsys.readouterr().err
    assert function(64) is kernel
    assert len(timed) == 3


def test_failures_are_reported_and_skipped():
    with pytest.warns(UserWarning, match="(?s)tuning skipped.*this flaw is refused"):
        check_flaws(tuned(FLAWS, ref_prog=lambda a: 2 * a, progress=False).tune(64))


def test_it_is_an_error_if_nothing_works():
    with pytest.raises(RuntimeError, match=r"(?s)no configuration works.*elements differ"):
        tuned(blocks(8), ref_prog=lambda a: a + 9)(64)
    with pytest.raises(TypeError, match="missing a required argument: 'n'"):
        tuned(blocks(8))()


def test_the_check_can_be_skipped_or_replaced():
    def check(actual, expected):
        assert_equal(actual[0], 3 * expected[0])

    configs = [{"flaw": None}, {"flaw": "wrong"}]
    assert tuned(configs, ref_prog=lambda a: a, manual_check_prog=check)(64).config == configs[1]
    result = tuned(configs, ref_prog=lambda a: a, skip_check=True).tune(64)
    assert [each.error for each in result.trials] == [None, None]


def test_passing_a_tuned_parameter_skips_tuning(timed):
    for function in (tuned(blocks(8, 32)), tuned(lambda n: blocks(8, n))):
        for kernel in (function(64, 16), function(64, block=16)):
            assert (kernel._program.compiled.launches[0]["grid"][0], kernel.config) == (4, None)
    assert not timed


def test_configs_may_depend_on_the_call(timed):
    function = tuned(lambda n: blocks(8, n))
    assert [function(n).config for n in (16, 32)] == blocks(16, 32)


@pytest.mark.parametrize("kind", [torch.as_tensor, np.asarray])
def test_an_eager_call_runs_once_on_the_callers_tensors(timed, kind):
    def reference(a, b, step):
        b += a * step

    function = accumulating(ref_prog=reference)
    for n, trials in [(16, 2), (16, 2), (32, 4)]:
        a, b = kind(torch.arange(n * 1.0)), kind(torch.ones(n))
        function(a, b, float(n))
        assert b.tolist() == [1 + n * i for i in range(n)]
        assert len(timed) == trials


def test_made_up_inputs_leave_the_random_numbers_alone():
    state = torch.get_rng_state()
    tuned(blocks(8))(64)
    assert torch.equal(state, torch.get_rng_state())


def test_given_inputs_are_copied():
    function, inputs = accumulating(), [torch.ones(8), torch.ones(8), 2.0]
    with pytest.raises(ValueError, match=r"made up for 'step'.*set_autotune_inputs"):
        function.compile(n=8)
    with set_autotune_inputs(*inputs):
        kernel = function.compile(n=8)
    assert inputs[1].tolist() == [1] * 8
    assert function.compile(n=8) is kernel


@pytest.mark.parametrize("is_cached", [False, True])
def test_supplied_inputs(is_cached):
    seen, numbers = set(), itertools.count(5.0)

    def supply(params):
        return [torch.full(each.shape, next(numbers)) for each in params]

    def reference(a):
        seen.add(a[0].item())
        return 2 * a

    tuned(blocks(8, 16), ref_prog=reference, supply_prog=supply, cache_input_tensors=is_cached)(16)
    assert min(seen) >= 5
    assert len(seen) == (1 if is_cached else 2)


def test_an_address_is_never_written_through():
    @tegula.autotune(configs=blocks(1, 2), **QUICK)
    @tegula.jit(target="cpu")
    def count(p: T.ptr, block):
        A = T.make_tensor(p, (4,), "float32")
        with T.Kernel(4 // block) as bx:
            for i in T.Parallel(block):
                A[bx * block + i] += 1

    a = torch.zeros(4)
    with pytest.raises(ValueError, match="'p' holds an address"):
        count(a.data_ptr())
    count(a)
    assert a.tolist() == [1] * 4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_snapshot_keeps_strides_alignment_and_overlaps(device):
    whole = torch.randn(1000, 9, device=device)
    given = [whole[501:505:2, 1:], whole[503], whole[:0], 7, np.arange(6.0)[::-2]]
    rows, row, empty, scalar, backwards = Snapshot(given).restore(device)
    for copy, original in zip((rows, row, empty), given, strict=False):
        assert torch.equal(copy, original)
        assert (copy.stride(), copy.data_ptr() % 16) == (
            original.stride(),
            original.data_ptr() % 16,
        )
    assert (scalar, backwards.tolist(), backwards.strides) == (7, [5, 3, 1], (-16,))
    assert rows.untyped_storage().nbytes() < 200
    row.zero_()
    assert not rows[1].any()
    assert whole[503].all()


def test_the_record_is_kept_by_kernel_shapes_configs_check_and_device(timed, monkeypatch):
    def count_trials(function, n=64):
        timed.clear()
        function(n)
        return len(timed)

    def tripling(n, block):
        return doubling(n, block, "wrong")

    assert count_trials(tuned(blocks(8, 16))) == 2
    assert count_trials(tuned(blocks(8, 16))) == 0
    assert count_trials(tuned(blocks(8, 16)), 32) == 2
    assert count_trials(tuned(blocks(8, 32))) == 2
    assert count_trials(tuned(blocks(8, 16), tripling)) == 2
    assert count_trials(tuned(blocks(8, 16), ref_prog=lambda a: 2 * a)) == 2
    monkeypatch.setattr(_trial, "describe_device", lambda *_: "another")
    assert count_trials(tuned(blocks(8, 16))) == 2
    for file in cache.files():
        file.path.write_bytes(file.path.read_bytes()[:-1])
    assert count_trials(tuned(blocks(8, 16))) == 2


def test_a_winner_whose_program_changed_is_tuned_again(timed):
    flaw = None
    function = tuned(blocks(8, 16), lambda n, block: doubling(n, block, block == 16 and flaw))
    function(64)
    flaw = "trace"
    assert function(64).config == {"block": 8}


def test_ignored_parameters_keep_the_choice_but_not_the_kernel(timed):
    for n in (32, 64):
        a = integers(n)
        assert_equal(tuned(blocks(8, 16), do_not_specialize=["n"])(n)(a), 2 * a)
    assert len(timed) == 2


SECOND_RUN = """
import tegula
import tegula.language as T

@tegula.autotune(configs=[{"block": 2}, {"block": 4}], warmup=0, rep=0.1, ref_prog=lambda a: -a)
@tegula.jit(out_idx=-1, target="cpu")
def negation(n, block):
    @T.prim_func
    def negate(A: T.Tensor(n), B: T.Tensor(n)):
        with T.Kernel(n // block) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = -A[bx * block + i]
    return negate

print(negation(8).config, negation(8).latency)
"""


def test_the_next_process_finds_the_record_though_the_lines_have_moved(tmp_path, capsys):
    (tmp_path / "first.py").write_text(SECOND_RUN)
    runpy.run_path(str(tmp_path / "first.py"))
    second = run_script(tmp_path, "\n\n" + SECOND_RUN)
    assert second.stdout == capsys.readouterr().out
    assert "negate on" not in second.stderr


def test_the_sample_of_the_first_format_is_read():
    sample = json.loads((Path(__file__).parents[1] / "samples" / "tuning-1.json").read_text())
    key = _record.key_of("sample")
    cache.store(key, sample)
    found = _record.load(key)
    assert (found.best, found.outcomes[0].error, found.ref_latency) == (2, "CompileError: no", 0.5)
    _record.store(key, sample["title"], found)
    assert cache.load(key)[0] == sample
    cache.store(key, sample | {"version": 2})
    assert _record.load(key) is None


def test_the_progress_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    tuned(blocks(8, 16))(64)
    for stage in ("compiling", "timing"):
        assert f"\r{stage} double [{'#' * 12}{' ' * 12}] 1/2" in sys.stderr.getvalue()
    steps = []
    tuned(blocks(8, 16), progress=lambda *step: steps.append(step))(32)
    assert steps == [(1, 2), (2, 2)]


def test_configurations_compile_at_the_same_time():
    meeting = threading.Barrier(2, timeout=60)

    def waiting(n, block):
        if threading.current_thread() is not threading.main_thread():
            meeting.wait()
        return doubling(n, block)

    result = tuned(blocks(8, 16), waiting, num_workers=2).tune(64)
    assert [each.error for each in result.trials] == [None, None]


def test_early_stop_times_a_slow_kernel_only_briefly(monkeypatch):
    times, asked = iter([1.0, 2.5, 1.5, 1.4]), []

    def bench(function, *budgets, **_):
        asked.append(bool(budgets))
        return next(times)

    monkeypatch.setattr(tegula.profiler, "do_bench", bench)
    result = tuned(blocks(8, 16, 32), early_stop=True).tune(64)
    assert [each.latency for each in result.trials] == [1.0, 2.5, 1.4]
    assert asked == [True, False, False, True]


def test_a_call_that_outlasts_the_timeout_fails():
    with pytest.raises(RuntimeError, match="TimeoutError: one call took"):
        tuned(blocks(8), timeout=1e-9)(64)


def test_the_object_form(timed):
    tuner = AutoTuner.from_kernel(lambda block=None: doubling(64, block), blocks(8, 16))
    tuner.set_compile_args(out_idx=[-1], target="cpu").set_profile_args(ref_prog=lambda a: 2 * a)
    result, a = tuner.run(warmup=0, rep=0.1), integers(64)
    assert (result.config, result.latency) == ({"block": 16}, 4.0)
    assert result.ref_latency == result.kernel.ref_latency > 0
    assert_equal(result.kernel(a), 2 * a)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: tuned([]), ValueError, "configs is empty"),
        (lambda: tuned({"block": [8]}), TypeError, "a list of dicts"),
        (lambda: tuned([{"blokc": 8}]), ValueError, "no static parameter 'blokc'"),
        (lambda: tuned(blocks(8), early_stop_factor=0.5), ValueError, "at least 1"),
        (lambda: tuned(blocks(8), executor=4), TypeError, "get_executor"),
        (lambda: tuned(blocks(8), manual_check_prog=print), ValueError, "pass both"),
        (lambda: tuned(blocks(8), repeats=3), TypeError, "repeats"),
        (lambda: tegula.autotune(blocks(8))(doubling), TypeError, "goes above @tegula.jit"),
    ],
)
def test_malformed_uses(make, error, message):
    with pytest.raises(error, match=message):
        make()


def check_executor(executor):
    check_flaws(tuned(FLAWS, ref_prog=lambda a: 2 * a, executor=executor).tune(64))
    a, b = integers(16), torch.zeros(16)
    accumulating(executor=executor)(a, b, 3.0)
    assert_equal(b, 3 * a)


def test_a_pool_of_threads():
    with futures.ThreadPoolExecutor(2) as pool:
        check_executor(pool)


def test_a_pool_of_processes(timed):
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        check_executor(pool)
    assert not timed


def test_a_dask_cluster(timed):
    distributed = pytest.importorskip("distributed")
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet
        ) as ours,
        distributed.Client(ours) as client,
    ):
        check_executor(client.get_executor())
    assert not timed


@pytest.mark.parametrize("fate", ["dies", "hangs"])
def test_a_lost_trial_is_skipped_and_leaves_no_record(timed, fate):
    class Unreliable(futures.Executor):
        def submit(self, function, *args):
            future = futures.Future()
            if len(timed) == 1 and fate == "dies":
                future.set_exception(futures.BrokenExecutor("a worker died"))
            elif len(timed) != 1:
                future.set_result(function(*args))
            return future

    result = tuned(blocks(8, 16), executor=Unreliable(), timeout=1).tune(64)
    assert result.config == {"block": 8}
    assert ("a worker died" if fate == "dies" else "no trial ended") in result.trials[1].error
    assert tuned(blocks(8, 16))(64).config == {"block": 16}


@needs_gpu
def test_a_product_is_tuned_on_the_gpu():
    def product(n, tile, stages):
        return matmul(n, n, n, tile, stages)

    configs = [{"tile": tile, "stages": 3} for tile in [(64, 64, 32), (128, 128, 64)]]
    function = tuned(configs, product, "auto", ref_prog=lambda a, b: a.float() @ b.float())
    result, a = function.tune(512), integers(512, 512, dtype=torch.float16).cuda()
    assert [each.error for each in result.trials] == [None, None]
    assert torch.cuda.get_device_name() in result.device
    assert_equal(result.kernel(a, a), a.double() @ a.double())


@needs_gpu
def test_an_eager_call_on_the_gpu_then_a_graph():
    function, a, b = accumulating("auto"), integers(64).cuda(), torch.zeros(64, device="cuda")
    function(a, b, 2.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(a, b, 3.0)
    graph.replay()
    assert_equal(b, 5 * a)


def test_dynamic_sizes_share_a_tuning_within_a_bucket(timed):
    @tegula.autotune(configs=blocks(16, 64), ref_prog=lambda a: 2 * a, **QUICK)
    @tegula.jit(target="cpu")
    def double(A, block):
        n = T.dynamic("n")
        A: T.Tensor(n)
        B = T.empty(n)
        # With blocks of 64 this is wrong for a length of 80.
        with T.Kernel(n // block + (block == 16)) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = 2 * A[bx * block + i]
        return B

    counts = []
    for n in (128, 100, 101, 127, 65, 80, 112, 129):
        a = torch.randn(n)
        with warnings.catch_warnings(action="ignore"):
            assert_equal(double(a), 2 * a)
        counts.append(len(timed) // 2)
    assert counts == [1, 2, 2, 2, 2, 3, 3, 4]
