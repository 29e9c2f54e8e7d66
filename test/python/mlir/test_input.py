"""`tegula.compile` takes MLIR, as it was traced, written, or left by any pass."""

import pickle
import re

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, integers
from tegula.passes import Pass, parse

SCALE = """\
func.func @scale(%x: memref<?xf32> {tile.size_names = ["n"]}, %by: f32,
                 %y: memref<?xf32> {tile.size_names = ["n"]}) {
  %c0 = arith.constant 0 : index
  %size = memref.dim %x, %c0 : memref<?xf32>
  %n = arith.index_cast %size : index to i32
  %one = arith.constant 1 : i32
  tile.kernel "scale" (%bx, %by2, %bz) in (%one, %one, %one) threads 128 {
    tile.parallel (%i) in (%n) {
      %a = tile.load %x[%i] : memref<?xf32>
      %b = arith.mulf %a, %by : f32
      tile.store %b, %y[%i] : memref<?xf32>
    }
  }
  return
}
"""


def check_scale(run):
    x = integers(300)
    assert_equal(run(x, 3.0), x * 3)


def test_text_runs_on_every_target(target):
    check_scale(target.compile(SCALE, -1))


def test_a_path_a_module_and_bytecode_give_the_same_kernel(tmp_path):
    (path := tmp_path / "scale.mlir").write_text(SCALE)
    with (tmp_path / "scale.mlirbc").open("wb") as file:
        parse(SCALE).operation.write_bytecode(file)
    for source in (path, str(path), parse(path), tmp_path / "scale.mlirbc", SCALE.encode()):
        kernel = tegula.compile(source, -1, target="cpu")
        assert [each.name for each in kernel.params] == ["x", "by", "y"]
        check_scale(kernel)


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "scale.mlir"
    path.write_text("// Größe\n" + SCALE, encoding="utf-8-sig", newline="\r\n")
    check_scale(tegula.compile(path, -1, target="cpu"))
    path.write_text(SCALE, encoding="utf-16")
    with pytest.raises(tegula.CompileError, match="UTF-16; save it as UTF-8"):
        tegula.compile(path)


def test_it_is_an_ordinary_kernel(tmp_path):
    (path := tmp_path / "scale.mlir").write_text(SCALE)
    kernel = tegula.compile(path, -1, target="sm_90a")
    check_scale(kernel.simulate)
    check_scale(pickle.loads(pickle.dumps(kernel)).simulate)
    assert re.search(r"scale\.mlir:8: tile\.parallel", kernel.explain())
    kernel.save(tmp_path / "scale.tegula", ["cpu", "sm_90a"])
    check_scale(tegula.load(tmp_path / "scale.tegula", "cpu"))


def test_the_modules_target_and_options_hold_unless_others_are_given():
    attributes = 'tile.target = "sm_80", tile.options = {fast_math}'
    text = f"module attributes {{{attributes}}} {{ {SCALE} }}"
    assert tegula.compile(text).target == "sm_80"
    kernel = tegula.compile(text, target="gfx942", pass_configs={"tl.disable_wgmma": True})
    assert kernel.target == "gfx942"
    assert "{disable_wgmma, fast_math}" in kernel.asm["tile"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("arith.mulf %a, %by", "arith.mulf %a, %c", r"10: use of undeclared SSA value"),
        ("arith.mulf %a, %by", "math.cbrt %a", r"10: 'math.cbrt' op is not supported; run --math"),
        ("%y[%i]", "%y[%i, %i]", r"11: 'tile.store' op "),
        ("%by: f32", "%by: f32 {tile.parameter = {retrned = 0}}", r"1: argument 'by': .*'retrned'"),
        ("%by: f32", "%by: f32 {tile.parameter = {solved}}", r"1: no size of a tensor gives 'by'"),
    ],
)
def test_an_error_points_into_the_file(tmp_path, old, new, message):
    (path := tmp_path / "wrong.mlir").write_text(text := SCALE.replace(old, new))
    for source, name in (path, r"wrong\.mlir"), (text, r"<mlir \w+>"):
        with pytest.raises(tegula.CompileError, match=f"{name}:{message}") as caught:
            tegula.compile(source, target="cpu")
        assert new in str(caught.value)


def test_a_simulated_fault_points_into_the_file(tmp_path):
    (path := tmp_path / "race.mlir").write_text(
        SCALE.replace("in (%one,", "in (%n,", 1)
        .replace("%a, %by", "%a, %a")
        .replace("%b, %y", "%b, %x")
    )
    with pytest.raises(tegula.SimulationError, match=r"race\.mlir:\d+: race"):
        tegula.compile(path, target="sm_80").simulate(integers(2) + 9, 1.0, integers(2))


def test_the_entry_is_the_function_that_nothing_calls_or_the_one_that_is_named():
    twice = SCALE.replace("@scale", "@twice").replace("mulf %a, %by", "addf %a, %a")
    with pytest.raises(tegula.CompileError, match="has scale, twice; name one as the entry"):
        tegula.compile(SCALE + twice)
    check_scale(tegula.compile(SCALE + twice, -1, target="cpu", entry="scale"))
    with pytest.raises(ValueError, match="no function 'thrice'; it has scale, twice"):
        tegula.compile(SCALE + twice, entry="thrice")
    kinds = "(memref<?xf32>, f32, memref<?xf32>)"
    caller = f"""func.func @main(%x: memref<?xf32>, %by: f32, %y: memref<?xf32>) {{
      call @twice(%x, %by, %y) : {kinds} -> ()
      call @scale(%y, %by, %y) : {kinds} -> ()
      return
    }}"""
    x, y = integers(9), torch.zeros(9)
    tegula.compile(SCALE + twice + caller, target="cpu")(x, 3.0, y)
    assert_equal(y, x * 6)
    check_scale(tegula.compile(SCALE + twice + caller, -1, target="cpu", entry="scale"))


@pytest.mark.parametrize("text", ["", "func.func @f() { return }"])
def test_a_module_with_nothing_to_run_is_refused(text):
    with pytest.raises(tegula.CompileError, match=r"has none|has no tile\.kernel"):
        tegula.compile(text)


def test_deep_or_doubling_input_is_refused():
    with pytest.raises(tegula.CompileError, match="brackets nest over 256 deep"):
        tegula.compile("module {" * 100000)
    calls = (
        f"func.func @f{n}() {{ {f'call @f{n + 1}() : () -> () ' * 2} return }}" for n in range(50)
    )
    leaf = "func.func @f50() { %one = arith.constant 1 : i32\nreturn }"
    with pytest.raises(tegula.CompileError, match="calls stand for over 100000 operations"):
        tegula.compile("\n".join([*calls, leaf]))
    with pytest.raises(tegula.CompileError, match="cannot be recursive"):
        tegula.compile("func.func @f() { call @f() : () -> ()\nreturn }")


@tegula.jit
def everything(offsets, packed, shift: T.uint32, X):
    """Its call solves a size, makes scratch and two results, and passes vectors."""
    batch = T.dynamic("batch")
    offsets: T.Tensor(batch + 1, T.int32)
    packed: T.Tensor(4, T.float16x2)
    X: T.StridedTensor((8, 8), (T.dynamic("pitch", "int64"), 1), T.float32)
    lengths, marks = T.empty(2 * batch, T.int32), T.zeros(12, T.float32)
    between = T.alloc_global(batch, T.int32)
    with T.Kernel(1):
        for i in T.Parallel(batch):
            between[i] = offsets[i + 1] - offsets[i] + (shift >> 31)
    with T.Kernel(1):
        for i in T.Parallel(2 * batch):
            lengths[i] = between[i // 2]
        for i in T.Parallel(4):
            marks[i] = X[i, i] + T.reinterpret(packed[i], T.int32) % 2
    return lengths, marks


def dumps_of(make, directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TEGULA_DUMP_DIR", str(directory))
        kernel = make()
    return kernel, sorted(directory.glob("*/*.mlir"))


@pytest.mark.parametrize("chip", ["cpu", "sm_80"])
def test_a_traced_signature_survives_every_pass(chip, tmp_path, monkeypatch):
    offsets, X = torch.tensor([0, 3, 4, 9], dtype=torch.int32), integers(8, 12)[:, :8]
    args = offsets, torch.zeros(8, dtype=torch.float16), 2**31, X
    func = everything.get_tir(*args)
    kernel, dumps = dumps_of(lambda: tegula.compile(func, target=chip), tmp_path, monkeypatch)
    assert len(dumps) > 20
    for source in [str(func), kernel.asm["tile"], *dumps[::3], dumps[-1]]:
        lengths, marks = Target(chip).compile(source)(*args)
        assert_equal(lengths, (offsets.diff() + 1).repeat_interleave(2))
        assert_equal(marks, torch.cat([X.diagonal()[:4], torch.zeros(8)]))


@T.prim_func
def gemm(
    A: T.Tensor((256, 128), "float16"),
    B: T.Tensor((128, 64), "float16"),
    C: T.Tensor((256, 64), "float32"),
):
    with T.Kernel(4) as block:
        a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
        acc = T.alloc_fragment((64, 64), "float32")
        T.clear(acc)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(A[block * 64, k * 32], a)
            T.copy(B[k * 32, 0], b)
            T.gemm(a, b, acc)
        T.copy(acc, C[block * 64, 0])


@pytest.mark.parametrize("chip", ["sm_90a", "gfx942"])
def test_the_output_of_every_pass_gives_the_same_code(chip, tmp_path, monkeypatch):
    kernel, dumps = dumps_of(lambda: tegula.compile(gemm, target=chip), tmp_path, monkeypatch)
    a, b = integers(256, 128, dtype=torch.float16), integers(128, 64, dtype=torch.float16)
    for dump in dumps:
        resumed = tegula.compile(dump, -1)
        assert resumed.get_kernel_source() == kernel.get_kernel_source(), dump.name
    assert_equal(Target(chip).run(resumed, a, b), a.float() @ b.float())


@pytest.fixture
def lowered(tmp_path, monkeypatch):
    _, dumps = dumps_of(lambda: tegula.compile(gemm, target="sm_90a"), tmp_path, monkeypatch)
    return next(each for each in dumps if each.name.endswith("tile-pipeline.mlir"))


def test_lowered_ir_refuses_what_its_passes_did_not_allow_for(lowered):
    kernel = tegula.compile(lowered)
    a, b, c = np.zeros((256, 128), "f2"), np.zeros((128, 64), "f2"), np.zeros((256, 64), "f4")
    with pytest.raises(ValueError, match="'A' is empty or not aligned to 16 bytes, and the IR"):
        kernel.simulate(np.zeros(a.size + 1, "f2")[1:].reshape(a.shape), b, c)
    with pytest.raises(ValueError, match="'A' and 'C' overlap"):
        kernel.simulate(c.view("f2"), b, c)
    with pytest.raises(ValueError, match="lowered for sm_90a, up to tile-pipeline"):
        tegula.compile(lowered, target="sm_80")
    with pytest.raises(tegula.CompileError, match="cannot take the option disable_tma"):
        tegula.compile(lowered, pass_configs={"tl.disable_tma_lower": True})
    with pytest.raises(ValueError, match="past tile-pipeline, and a pass of yours"):
        tegula.compile(lowered, passes=[Pass(print, after="tile-simplify")])


def test_lowered_ir_saves_for_its_own_chip(lowered, tmp_path):
    kernel = tegula.compile(lowered, -1)
    kernel.save(tmp_path / "gemm.tegula")
    assert "wgmma" in tegula.load(tmp_path / "gemm.tegula").asm["ptx"]
    with pytest.raises(tegula.CompileError, match="cannot go to sm_80"):
        kernel.save(tmp_path / "other.tegula", "sm_80")


def test_an_edit_of_the_arguments_must_reach_the_signature(lowered):
    head, body = lowered.read_text().split("func.func", 1)
    text = head + "func.func" + body.replace("256x128xf16", "512x128xf16")
    with pytest.raises(
        tegula.CompileError, match=r"differ from those of the module's tile\.signature"
    ):
        tegula.compile(text)


def test_the_cpu_simulates_hand_written_threads():
    text = SCALE.replace(
        "tile.parallel (%i) in (%n) {",
        "%i = tile.thread_id\n%true = arith.constant true\nscf.if %true {",
    )
    x = integers(100)
    assert_equal(tegula.compile(text, -1, target="cpu")(x, 2.0), x * 2)
