"""The keywords and members that TileLang's kernels, functions, profiler and tuner have."""

import time
import warnings

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers
from tegula.autotuner import AutoTuner, _trial, get_autotune_inputs, set_autotune_inputs
from tegula.profiler import do_bench

BLOCKS, QUICK = [{"block": 4}, {"block": 8}], {"warmup": 0, "rep": 0.1, "progress": False}


def doubling(length, block=8):
    @T.prim_func
    def double(A: T.Tensor(length, "float16"), B: T.Tensor(length, "float32")):
        with T.Kernel(T.ceildiv(length, block)) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = 2 * A[bx * block + i]

    return double


def test_options_stand_in_tilelangs_order():
    a = integers(20, dtype=torch.float16)
    kernels = [
        tegula.compile(doubling(20), [1], "tvm_ffi", "cpu"),
        tegula.JITKernel(doubling(20), -1, execution_backend="cython", target="cpu", verbose=True),
        tegula.JITKernel.from_tilelang_function(doubling(20), out_idx=1, target="cpu"),
        tegula.jit(func=doubling, out_idx=1, target="cpu")(20).torch_function,
        *tegula.par_compile([doubling(20)], 1, target="cpu", executor="process"),
    ]
    for kernel in kernels:
        assert_equal(kernel(a), 2 * a)
    with pytest.raises(TypeError, match="pass a target as target="):
        tegula.compile(doubling(20), 1, "sm_80")
    with pytest.raises(ValueError, match="'thread' or 'process'"):
        tegula.par_compile([], executor="fibre")


def test_functions_describe_themselves():
    jitted = tegula.jit(out_idx=[1], target="cpu")(doubling)
    assert jitted.signature.parameters["block"].default == 8
    assert (jitted.func, jitted.out_idx, jitted.is_lazy_mode()) == (doubling, [1], True)
    assert jitted.func_source.startswith("def doubling")
    kernel = jitted(20)
    func = kernel.prim_func
    assert [(x.name, func.buffer_map[x].shape) for x in func.params] == [("A", (20,)), ("B", (20,))]
    assert [each.torch_dtype() for each in func.params] == [torch.float16, torch.float32]
    assert func.attrs["global_symbol"] == "double" and "@double" in func.script()
    assert kernel.kernel_source == kernel.get_kernel_source(kernel_only=False)
    assert tegula.JITKernel[int, int].__origin__ is tegula.JITKernel and T.PrimFunc[int]
    with pytest.raises(AttributeError, match="call the kernel itself"):
        _ = kernel.adapter


def test_do_not_specialize_may_name_what_the_function_lacks():
    def tuned(*names):
        jitted = tegula.jit(out_idx=1, target="cpu")(doubling)
        return tegula.autotune(configs=BLOCKS, do_not_specialize=names, **QUICK)(jitted)

    with warnings.catch_warnings(action="error"):
        function = tuned("length", "batch", "M")
    a = integers(24, dtype=torch.float16)
    assert_equal(function(24)(a), 2 * a)
    assert function(16).get_tuner_result() == function(24).get_tuner_result()
    assert function.signature is function.jit_impl.signature and function.configs == BLOCKS
    with pytest.warns(UserWarning, match="did you mean 'length'"):
        tuned("lenght")


@pytest.mark.parametrize("is_eager", [False, True])
def test_a_configuration_has_its_own_pass_configs(monkeypatch, is_eager):
    def eager(A: T.Tensor(16, "float16"), block):
        B = T.empty(16, "float32")
        with T.Kernel(16 // block) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = 2 * A[bx * block + i]
        return B

    measure, seen = _trial.measure, []

    def prefers_fast_math(kernel, *rest):
        seen.append(kernel._program.request.switches)
        return measure(kernel, *rest)._replace(latency=2.0 - ("fast_math" in seen[-1]))

    monkeypatch.setattr(_trial, "measure", prefers_fast_math)
    configs = [{"block": 4}, {"block": 4, "pass_configs": {"tl.enable_fast_math": True}}]
    jit = tegula.jit(target="cpu", pass_configs={"tl.disable_wgmma": True})
    a = integers(16, dtype=torch.float16)
    function = tegula.autotune(configs=configs, **QUICK)(jit(eager if is_eager else doubling))
    kernel = function.compile(a if is_eager else 16)
    assert seen == [("disable_wgmma",), ("fast_math", "disable_wgmma")]
    assert kernel._program.request.switches == seen[1] and kernel.config == configs[1]
    b = function(a) if is_eager else torch.empty(16)
    if not is_eager:
        kernel(a, b)
    assert_equal(b, 2 * a)


def test_the_tuner_takes_or_refuses_each_of_tilelangs_options():
    tuner = AutoTuner(lambda block: doubling(16, block), BLOCKS).set_compile_args(1, target="cpu")
    inputs = [integers(16, dtype=torch.float16)]
    with set_autotune_inputs(inputs):
        assert get_autotune_inputs()[0] is inputs[0]
        result = tuner(**QUICK, use_pipeline=True, early_stop=True, early_stop_factor=1.5)
    assert get_autotune_inputs() is None and result.config in BLOCKS
    assert (result.func.name, result.libcode) == ("double", result.kernel.kernel_source)
    with pytest.raises(TypeError, match="pass an executor"):
        tuner.run(benchmark_multi_gpu=True)


def test_do_bench_stops_early_for_what_is_slower_than_the_baseline():
    calls = []

    def slow():
        calls.append(time.sleep(0.002))

    assert do_bench(slow, _n_repeat=30, device=torch.device("cpu"), early_stop_baseline=1) >= 2
    assert len(calls) < 10
    do_bench(slow, _n_repeat=30, backend="wall", device="cpu", early_stop_baseline=1e6)
    assert len(calls) > 30


def test_the_profiler_checks_by_hand_and_makes_up_dynamic_sizes():
    kernel = tegula.compile(doubling(20), 1, target="cpu")
    profiler, seen = kernel.get_profiler(tegula.TensorSupplyType.One), []
    assert_equal(profiler.run_once(), torch.full((20,), 2))
    profiler.manual_assert_close(lambda a: a * 3, manual_check_prog=lambda *x: seen.extend(x))
    assert [outputs[0][0] for outputs in seen] == [2, 3]
    profiler.assert_consistent()
    profiler._kernel = lambda a: torch.rand(20)
    with pytest.raises(AssertionError):
        profiler.assert_consistent()

    shapes = set()
    profiler = tegula.compile(doubling(T.dynamic("n")), 1, target="cpu").get_profiler()
    profiler.do_bench(lambda a: shapes.add(a.shape), 0, 1, dynamic_symbolic_constraints={"n": 7})
    assert shapes == {(7,)}
