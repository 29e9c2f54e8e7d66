"""The tuner must not choose a wrong configuration, nor remember a choice that no longer holds."""

import concurrent.futures as futures
import functools
import types

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, needs_gpu
from tegula.autotuner._identity import digest

QUICK = {"warmup": 0, "rep": 0.1, "progress": lambda *_: None}
pytestmark = pytest.mark.filterwarnings("ignore:tuning skipped")


@pytest.fixture(autouse=True)
def _own_cache(_isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))


def scaling(configs, kind="float32", target="cpu", **settings):
    """With a block that does not divide the size, it leaves the end out."""

    @tegula.autotune(configs=configs, **QUICK, **settings)
    @tegula.jit(target=target)
    def scale(A, block=8, factor=2):
        n = T.const("n")
        A: T.Tensor(n, kind)
        B = T.empty(n, kind)
        with T.Kernel(n // block) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = factor * A[bx * block + i]
        return B

    return scale


def each(name, *values):
    return [{name: value} for value in values]


def failed(result):
    return [trial.error is not None for trial in result.trials]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(("kind", "n"), [("float32", 40), ("int32", 40), ("float32", 2**17 + 8)])
def test_those_that_leave_out_the_end_lose_though_they_are_more(kind, n, device):
    function = scaling(each("block", 16, 32, 8, 2**18), kind, device)
    a = integers(n, dtype=getattr(torch, kind)).to(device)
    assert failed(function.tune(a)) == [True, True, False, True]
    assert_equal(function(a), 2 * a)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize(
    ("kind", "adds"), [("float32", False), ("int32", False), ("float32", True)]
)
def test_an_argument_that_holds_the_answer_hides_nothing(kind, adds, has_reference, device):
    def reference(a, b):
        b.copy_(a + 2 * b * adds)

    @tegula.autotune(each("block", 64, 8), ref_prog=reference if has_reference else None, **QUICK)
    @tegula.jit(target=device)
    def update(A: T.Tensor(16, kind), B: T.Tensor(16, kind), block):
        with T.Kernel(16 // block) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = A[bx * block + i] + (2 * B[bx * block + i] if adds else 0)

    a, b = torch.zeros(2, 16, dtype=getattr(torch, kind), device=device)
    assert failed(update.tune(a, b)) == [True, False]
    assert not b.any()


def test_an_output_that_none_fills_is_no_fault():
    assert failed(scaling(each("block", 8, 16)).tune(integers(20))) == [False, False]


def test_configurations_may_use_a_workspace_differently():
    @tegula.autotune(each("splits", 0, 2, 4), **QUICK)
    @tegula.jit(target="cpu")
    def total(A: T.Tensor(16), Parts: T.Tensor(4), splits):
        Sum = T.empty(1, "float32")
        if splits:
            with T.Kernel(splits) as bx:
                Parts[bx] = sum(A[bx * (16 // splits) + i] for i in list(range(16 // splits)))
        with T.Kernel(1):
            Sum[0] = sum((Parts if splits else A)[i] for i in list(range(splits or 16)))
        return Sum

    assert failed(total.tune(torch.rand(16), torch.zeros(4))) == [False] * 3


def test_a_majority_excludes_another_result():
    configs, a = [{"factor": 3}, *each("block", 8, 16)], integers(32)
    with futures.ThreadPoolExecutor(1) as pool:
        for settings in ({}, {"executor": pool, "supply_prog": lambda _: [torch.randn(32)]}):
            result = scaling(configs, **settings).tune(a)
            assert failed(result) == [True, False, False]
            assert "'B' is not what 2 of 3 give" in result.trials[0].error


def test_two_results_with_no_majority_are_refused():
    configs, a = each("factor", 2, 3), integers(32) / 1000
    with pytest.raises(
        RuntimeError, match=r"another 'B' with factor=3 than with factor=2.*ref_prog"
    ):
        scaling(configs).tune(a)
    assert failed(scaling(configs, skip_check=True).tune(a)) == [False, False]


def test_an_order_of_atomics_is_not_held_against_a_configuration():
    @tegula.autotune(each("step", 1, 3), **QUICK)
    @tegula.jit(target="cpu")
    def tickets(Count: T.Tensor(1, "int32"), step):
        Tickets = T.empty(8, "int32")
        with T.Kernel(1, threads=1):
            for i in T.serial(8):
                Tickets[i * step % 8] = T.atomic_add(Count[0], 1, return_prev=True)
        return Tickets

    with pytest.warns(UserWarning, match="order of atomic"):
        assert failed(tickets.tune(torch.zeros(1, dtype=torch.int32))) == [False, False]


def test_a_record_does_not_outlive_its_reference():
    a, state = integers(32), types.SimpleNamespace()
    for state.factor in (2, 3):
        function = scaling(each("factor", 2, 3), ref_prog=lambda a: state.factor * a)
        assert_equal(function(a), state.factor * a)


def test_a_record_does_not_outlive_its_supplier():
    def tune(supply):
        function = scaling(each("factor", 2, 3), ref_prog=lambda a: 2 * a, supply_prog=supply)
        return failed(function.tune(integers(32)))

    assert tune(lambda _: [torch.zeros(32)]) == [False, False]
    assert tune(lambda _: [torch.ones(32)]) == [False, True]


def test_a_failure_for_lack_of_memory_counts_while_it_recurs(monkeypatch):
    from tegula.autotuner import _trial

    def tune(is_short):
        def time_calls(*_):
            calls.append(None)
            if is_short and len(calls) == 1:
                raise MemoryError
            return 1.0

        calls = []
        monkeypatch.setattr(_trial, "time_calls", time_calls)
        return failed(scaling(each("block", 8, 16)).tune(integers(32))), len(calls)

    expected = [([True, False], 2), ([True, False], 1), ([False, False], 3), ([False, False], 0)]
    assert [tune(is_short) for is_short in (True, True, False, False)] == expected


def defined(source):
    scope = {"__name__": "__main__", "torch": torch, "functools": functools, "types": types}
    exec(compile(source, "cell.py", "exec"), scope)
    return scope["f"]


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda a: a * {}",
        "def f(a, k={}): return a * k",
        "K = {}\ndef helper(a): return [x * K for x in a]\ndef f(a): return helper(a)",
        "f = (lambda k: lambda a: a * k)({})",
        "f = functools.partial(torch.mul, other={})",
        "@torch.no_grad()\ndef f(a): return a * {}",
        "class C:\n def g(self): return {}\n def __call__(self, a): return self.g()\nf = C()",
        "class C:\n def g(self, a): return self.k\nc = C()\nc.k = {}\nf = c.g",
        "f = torch.nn.Softmax({})",
        "W = torch.tensor([{}])\nf = lambda a: a * W",
        "m = types.ModuleType('__main__')\nm.k = {}\nf = lambda a: a * m.k",
        "def f(a): return f(a - 1) if a else {}",
    ],
)
def test_a_function_counts_by_what_it_computes(source):
    moved, first, second = (
        defined(x) for x in (f"\n\n{source}".format(2), *map(source.format, "23"))
    )
    assert digest(moved) == digest(first) != digest(second)


def test_a_function_counts_by_the_modules_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    f, digests = defined("def f(a):\n import numpy.fft, edited\n return edited.K * a"), set()
    for factor in (2, 3, 2):
        (tmp_path / "edited.py").write_text(f"K = {factor}")
        digests.add(digest(f))
    assert len(digests) == 2


def test_a_function_may_keep_a_log():
    f = defined("n, log = 0, []\ndef f(a):\n global n\n n += 1\n log.append(a)")
    before = digest(f)
    f(1)
    assert digest(f) == before
