"""What `tegula.passes` gives a pass in Python, and the tools around it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tegula
import tegula.language as T
from support import assert_equal, integers
from tegula.passes import Pass, PassManager, arith, find, ir, linalg, memref, parse, tile

ROOT = Path(__file__).parents[3]
SCRIPTS = Path(sys.executable).parent


@T.prim_func
def square(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
    with T.Kernel(1):
        a, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
        T.copy(A, a)
        T.gemm(a, a, acc, clear_accum=True)
        T.copy(acc, C)


def test_the_types_and_attributes_of_the_ir_have_their_classes():
    module = parse(str(square))
    steps = "tile-compile{target=sm_90a stop-after=tile-infer-layouts}"
    PassManager.parse(steps, module.context).run(module)
    (gemm,) = find(module, tile.GemmOp)
    assert isinstance(sums := gemm.c.type, tile.FragmentType)
    assert (sums.shape, str(sums.element_type)) == ([64, 64], "f32")
    assert (sums.layout.threads, sums.layout.registers) == (128, 32)
    assert isinstance(gemm.a.type.memory_space, tile.SharedAttr)
    assert gemm.a.type.memory_space.swizzle == 128
    assert (gemm.mma.kind, gemm.mma.warps, gemm.policy.value) == ("warpgroup", (4, 1), "square")
    a = integers(64, 64).half()
    assert_equal(tegula.compile(module, -1).simulate(a), a.float() @ a.float())


def test_the_classes_make_types_and_attributes():
    with parse("").context, ir.Location.unknown():
        f32 = ir.F32Type.get()
        made = {
            "!tile.fragment<4x8xf32>": tile.FragmentType.get([4, 8], f32),
            "!tile.region<4xf32>": tile.RegionType.get([4], f32),
            "!tile.slot": tile.SlotType.get(),
            "#tile.shared<swizzle = 64>": tile.SharedAttr.get(64),
            "#tile.local": tile.LocalAttr.get(),
            "#tile.eviction<evict_last>": tile.EvictionAttr.get("evict_last"),
            "#tile.window<size = 3, stride = 1, dilation = 1, pad = 1>": tile.WindowAttr.get(
                3, pad=1
            ),
        }
        assert list(map(str, made.values())) == list(made)
        with pytest.raises(ValueError, match="evict_normal, evict_first, evict_last, not 'last'"):
            tile.EvictionAttr.get("last")
        with pytest.raises(ValueError, match="swizzle"):
            tile.SharedAttr.get(48)
        with pytest.raises(ValueError, match="Cannot cast"):
            tile.FragmentType(f32)


def test_a_pass_can_add_ops_of_linalg_and_memref(target):
    def start_from_a_marked_tile(module):
        (gemm,) = find(module, "tile.gemm")
        with ir.InsertionPoint(gemm), gemm.location:
            half, at = ir.F16Type.get(), arith.constant(ir.IndexType.get(), 5)
            linalg.abs(gemm.a, outs=[gemm.a])
            memref.store(arith.constant(half, 9.0), gemm.a, [at, at])
            tile.CopyOp(None, gemm.a, gemm.a, eviction="evict_first")

    a = integers(64, 64).half()
    run = target.compile(
        square, -1, passes=[Pass(start_from_a_marked_tile, before="tile-check-input")]
    )
    marked = a.float().abs()
    marked[5, 5] = 9
    assert_equal(run(a), marked @ marked)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: find(m, "tile.cpy"), ValueError, "no op 'tile.cpy'; did you mean 'tile.copy'"),
        (lambda m: find(m, "gemm"), ValueError, "did you mean 'tile.gemm'"),
        (lambda m: find(m, ["tile.copy"]), TypeError, "find takes names such as"),
        (lambda m: find("tile.copy", m), TypeError, "find takes a module or an op"),
        (lambda m: PassManager.parse("cse,tile-simplfy", m.context), ValueError, "tile-simplfy"),
        (lambda m: PassManager(context=m.context).run(str(m)), TypeError, "run takes a module"),
        (lambda m: parse(square), TypeError, "parse takes MLIR as text"),
    ],
)
def test_a_mistake_is_an_error_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call(parse(str(square)))


def test_the_example_outside_the_tree_passes_its_own_tests(tmp_path):
    shutil.copytree(ROOT / "examples" / "out_of_tree", project := tmp_path / "project")
    # With nothing of LLVM's on the path.
    environment = {"PATH": os.defpath, "HOME": str(tmp_path)}
    command = [SCRIPTS / "lit", "-v", project / "tests"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Passed: 2" in result.stdout


def test_the_language_server_reports_an_error_of_the_dialect_at_its_line():
    text = (
        'func.func @f() {\n  %a = tile.alloc "a" : memref<4x3xf32, #tile.shared<swizzle = 48>>\n}'
    )
    document = {"uri": "file:///a.mlir", "languageId": "mlir", "version": 1, "text": text}
    messages = [
        {"id": 0, "method": "initialize", "params": {"processId": 1, "capabilities": {}}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = (json.dumps({"jsonrpc": "2.0", **each}) for each in messages)
    stream = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    result = subprocess.run(
        [SCRIPTS / "tile-lsp-server"], input=stream.encode(), capture_output=True
    )
    assert result.returncode == 0, result.stderr
    replies = [
        json.loads(x.partition(b"\r\n\r\n")[2]) for x in result.stdout.split(b"Content-Length")[1:]
    ]
    (found,) = next(x["params"]["diagnostics"] for x in replies if "params" in x)
    assert found["range"]["start"]["line"] == 1
    assert "swizzle" in found["message"]
