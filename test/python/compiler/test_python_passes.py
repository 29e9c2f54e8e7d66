"""Passes that a user writes in Python."""

import runpy
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers
from tegula._compiler import pipeline
from tegula.passes import Pass, arith, find, ir, names

EXAMPLE = Path(__file__).parents[3] / "examples" / "nan_check.py"


@T.prim_func
def triple(A: T.Tensor(128), B: T.Tensor(128)):
    with T.Kernel(1):
        for i in T.Parallel(128):
            B[i] = A[i] * 3.0


class Rescale:
    """Changes the factor to its own, which no key could see in its name or code."""

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, module):
        for product in find(module, "arith.mulf"):
            with ir.InsertionPoint(product):
                product.operands[1] = arith.constant(product.result.type, self.factor)


def compile_with(function, target="cpu", **place):
    step = Pass(function, **place or {"after": "tile-simplify"})
    return tegula.compile(triple, -1, target=target, passes=[step])


def test_a_pass_changes_what_the_kernel_computes_whatever_is_cached(target):
    a, rescale = integers(128), Rescale(0.0)
    step = Pass(rescale, after="tile-simplify")
    for rescale.factor in (5.0, 7.0, 5.0):
        assert_equal(target.compile(triple, -1)(a), a * 3)
        assert_equal(target.compile(triple, -1, passes=[step])(a), a * rescale.factor)


def test_the_launch_plan_follows_a_pass_just_before_the_emitter(target):
    @T.prim_func
    def first_of_two(A: T.Tensor(128), B: T.Tensor(128), C: T.Tensor(128)):
        with T.Kernel(1):
            for i in T.Parallel(128):
                C[i] = A[i] * 3.0

    def read_the_second(module):
        (function,) = find(module, "func.func")
        for load in find(module, "tile.load"):
            load.operands[0] = function.arguments[1]

    a, b = integers(128), integers(128)
    step = Pass(read_the_second, before=names(target.name)[-1])
    assert_equal(target.compile(first_of_two, -1, passes=[step])(a, b), b * 3)


def test_code_is_generated_once_for_one_outcome(monkeypatch):
    a = integers(128)
    compile_with(Rescale(11.0))
    monkeypatch.setattr(pipeline, "generate", None)
    assert_equal(compile_with(Rescale(11.0))(a), a * 11)


def test_other_variants_and_saved_files_get_the_pass(tmp_path):
    a = integers(129)[1:]
    kernel = compile_with(Rescale(5.0), "sm_80")
    assert_equal(kernel.simulate(a), a * 5)
    kernel.save(tmp_path / "kernel.zip", ["cpu"])
    assert_equal(tegula.load(tmp_path / "kernel.zip", "cpu")(a), a * 5)


def test_the_decorator_takes_passes():
    @tegula.jit(target="cpu", passes=[Pass(Rescale(5.0), before="cse")])
    def double(A: T.Tensor(8)):
        with T.Kernel(1):
            for i in T.Parallel(8):
                A[i] = A[i] * 2.0

    a = integers(8)
    expected = a * 5
    double(a)
    assert_equal(a, expected)


def test_each_pass_sees_the_ir_of_its_point():
    seen = []

    def look(label):
        def record(module):
            loops = list(find(module, "tile.parallel"))
            seen.append((label, len(loops), any("layout" in loop.attributes for loop in loops)))

        return record

    first, *_, last = names("sm_90a")
    steps = [
        Pass(look("end"), after=last),
        Pass(look("before the emitter"), before=last),
        Pass(look("after its forerunner"), after=names("sm_90a")[-2]),
        Pass(look("start"), before=first),
        Pass(look("start again"), before=first),
    ]
    tegula.compile(triple, target="sm_90a", passes=steps)
    assert seen == [
        ("start", 1, False),
        ("start again", 1, False),
        ("after its forerunner", 1, True),
        ("before the emitter", 1, True),
        ("end", 0, False),
    ]


def test_a_dump_has_the_ir_after_the_pass_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_DUMP_DIR", str(tmp_path))
    compile_with(Rescale(5.0))
    files = sorted(tmp_path.glob("*/*.mlir"))
    expected = ["traced", *names("cpu")]
    expected.insert(expected.index("tile-simplify") + 1, "Rescale")
    assert [file.stem.partition("-")[2] for file in files] == expected
    changed = ["5.000000e+00" in file.read_text() for file in files]
    assert changed.index(True) == expected.index("Rescale")


def raises(module):
    raise KeyError("width")


def refuses(module):
    next(find(module, "tile.store")).location.emit_error("no stores here")


def uses_before_defining(module):
    next(find(module, "tile.store")).move_before(next(find(module, "arith.mulf")))


def erases_what_is_used(module):
    next(find(module, "arith.mulf")).erase()


def returns_a_copy(module):
    return ir.Module.parse(str(module))


def retargets(module):
    module.operation.attributes["tile.target"] = ir.StringAttr.get("sm_80")


def adds_what_has_no_lowering(module):
    product = next(find(module, "arith.mulf"))
    with ir.InsertionPoint(product):
        kind, operand = product.result.type, product.operands[0]
        cast = ir.Operation.create("builtin.unrealized_conversion_cast", [kind], [operand, operand])
        product.operands[0] = cast.result


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (raises, "the pass 'raises' raised KeyError: 'width'"),
        (refuses, r"passes.py:\d+: no stores here\n +B\[i\] = .*'refuses' refused"),
        (uses_before_defining, r"passes.py:\d+: .*dominate.*'uses_before_defining' left invalid"),
        (erases_what_is_used, "'arith.mulf' cannot be erased while 'tile.store' uses"),
        (returns_a_copy, "returned a new module"),
        (retargets, "changed the target or the parameters"),
        (adds_what_has_no_lowering, "in Python had run: 'adds_what_has_no_lowering'"),
    ],
)
def test_a_failure_names_the_pass(function, message):
    with pytest.raises(tegula.CompileError, match="(?s)" + message):
        compile_with(function)


def test_a_pass_may_erase_what_it_has_replaced():
    def drop_products(module):
        for product in find(module, "arith.mulf"):
            product.result.replace_all_uses_with(product.operands[0])
            product.erase()

    a = integers(128)
    assert_equal(compile_with(drop_products)(a), a)


def test_malformed_passes_are_refused():
    with pytest.raises(ValueError, match=r"pipeline for cpu lacks; it has .*tile-simplify"):
        compile_with(raises, after="tile-infer-layouts")
    for place in ({}, {"before": "cse", "after": "cse"}):
        with pytest.raises(TypeError, match="one of before= and after="):
            Pass(raises, **place)
    with pytest.raises(TypeError, match="a function of a module"):
        Pass("cse", after="cse")
    for passes in ([raises], Pass(raises, after="cse")):
        with pytest.raises(TypeError, match=r"a list of tegula\.passes\.Pass"):
            tegula.compile(triple, passes=passes)


def test_the_example_finds_the_line_of_the_first_nan(capsys):
    example = runpy.run_path(str(EXAMPLE))
    example["main"]()
    culprit = "x[i, j] = T.exp(x[i, j] - peak[i])"
    line = [text.strip() for text in EXAMPLE.read_text().splitlines()].index(culprit) + 1
    assert f"nan_check.py:{line}: " in capsys.readouterr().out

    check = Pass(example["assert_no_nan"], after="tile-simplify")
    kernel = tegula.compile(example["softmax"](8, 64), -1, target="sm_90a", passes=[check])
    x = torch.randn(8, 64)
    torch.testing.assert_close(kernel.simulate(x), x.softmax(1))
    x[3] = -torch.inf
    with pytest.raises(tegula.SimulationError, match=rf"nan_check.py:{line}: .*stores a NaN"):
        kernel.simulate(x)
