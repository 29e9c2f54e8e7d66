import itertools
import time
import types

import pytest
import torch

import tegula
import tegula.language as T
from tegula import TensorSupplyType
from tegula._profiling import timing
from tegula.profiler import do_bench


def adding(size=200):
    @T.prim_func
    def add(A: T.Tensor(size), B: T.StridedTensor(size, 2, "int8"), C: T.Tensor(size)):
        with T.Kernel(1):
            for i in T.Parallel(200):
                C[i] = A[i] + B[i]

    return add


def off_by_one(count):
    return lambda a, b: a + b + (torch.arange(200) < count)


def test_one_element_in_a_hundred_may_differ_by_default():
    profiler = tegula.compile(adding(), -1, target="cpu").get_profiler()
    profiler.assert_allclose(off_by_one(0), atol=0, rtol=0, max_mismatched_ratio=0)
    profiler.assert_allclose(off_by_one(2))
    with pytest.raises(AssertionError, match=r"3 of 200 elements.*2 may.*\(0,\), where 'C' has"):
        profiler.assert_allclose(off_by_one(3))
    with pytest.raises(AssertionError, match="1 of 200"):
        profiler.assert_allclose(off_by_one(1), max_mismatched_ratio=0)
    with pytest.raises(AssertionError, match=r"'C' has shape \(200,\), and the reference \(1, 200"):
        profiler.assert_allclose(lambda a, b: (a + b)[None])


def test_a_kernel_without_outputs_is_compared_by_its_arguments():
    profiler = tegula.compile(adding(), target="cpu").get_profiler()

    def add(a, b, c):
        c.copy_(a + b)

    profiler.assert_allclose(add)
    with pytest.raises(AssertionError, match="where 'C' has"):
        profiler.assert_allclose(lambda a, b, c: None)
    with pytest.raises(AssertionError, match="0 outputs and the reference 1"):
        profiler.assert_allclose(lambda a, b, c: a + b)


def test_dynamic_sizes_need_inputs():
    profiler = tegula.compile(adding(T.dynamic("n")), -1, target="cpu").get_profiler()
    profiler.assert_allclose(torch.add, [torch.rand(9), torch.ones(18, dtype=torch.int8)[::2]])
    with pytest.raises(ValueError, match=r"made up for 'A'.*input_tensors"):
        profiler.do_bench()


@pytest.mark.parametrize(
    ("supply", "describes"),
    [
        (TensorSupplyType.Zero, lambda x: (x == 0).all()),
        (TensorSupplyType.One, lambda x: (x == 1).all()),
        (TensorSupplyType.Integer, lambda x: x.unique().tolist() == [-2, -1, 0, 1, 2]),
        (TensorSupplyType.Uniform, lambda x: -1 <= x.min() < -0.9 < 0.9 < x.max() <= 1),
        (TensorSupplyType.Auto, lambda x: -1 <= x.min() < -0.9 < 0.9 < x.max() <= 1),
        (TensorSupplyType.Normal, lambda x: abs(x.mean() + 1) < 0.3 and abs(x.std() - 1) < 0.3),
        (TensorSupplyType.Randn, lambda x: abs(x.mean()) < 0.3 and abs(x.std() - 1) < 0.3),
    ],
)
def test_a_function_is_timed_on_the_supplied_inputs(supply, describes):
    seen = []
    profiler = tegula.compile(adding(), -1, target="cpu").get_profiler(supply)
    profiler.do_bench(lambda a, b: seen.append(a), n_warmup=2, n_repeat=3)
    assert len(seen) == 1 + 2 + 3
    assert describes(seen[0])


@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph"])
def test_the_cpu_is_timed_by_the_wall_clock(backend):
    assert do_bench(lambda: time.sleep(0.002), 0, 5, backend=backend, device="cpu") >= 2
    profiler = tegula.compile(adding(), -1, target="cpu").get_profiler()
    assert profiler.do_bench(warmup=1, rep=2, backend=backend) > 0


@pytest.fixture
def taking(monkeypatch):
    """Makes functions whose calls advance a false clock by the given milliseconds in turn."""
    calls = []
    clock = types.SimpleNamespace(perf_counter=lambda: sum(calls) / 1e3)
    monkeypatch.setattr(timing, "time", clock)

    def make(*durations):
        remaining = itertools.cycle(durations)
        return lambda: calls.append(next(remaining))

    return make, calls


def test_budgets_are_milliseconds(taking):
    make, calls = taking
    assert do_bench(make(4), warmup=42, rep=82, device="cpu") == pytest.approx(4)
    # A first call, five for an estimate, and what each budget pays for.
    assert len(calls) == 1 + 5 + 10 + 20


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 4),
        ({"return_mode": "median"}, 2),
        ({"return_mode": "min"}, 1),
        ({"return_mode": "max"}, 9),
        ({"quantiles": [0.5, 0.25, 1]}, [2, 1.5, 9]),
        ({"quantiles": [0.5]}, 2),
    ],
)
def test_summaries(taking, options, expected):
    actual = do_bench(taking[0](1, 2, 9), _n_warmup=1, _n_repeat=3, device="cpu", **options)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{"backend": "nsys"}, {"return_mode": "sum"}, {"device": "mps"}, {"quantiles": [50]}]
)
def test_wrong_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        do_bench(lambda: None, **options)
