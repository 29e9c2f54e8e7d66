"""Forms of linalg that front ends emit, and those at which upstream's rewrites go wrong."""

import numpy as np
import pytest

import tegula
from support import Target

X = np.arange(1, 5, dtype=np.float32)
SQUARE = np.arange(16, dtype=np.float32).reshape(4, 4)
TYPES = "!v = tensor<4xf32>\n!m = tensor<4x4xf32>\n!d = tensor<?xf32>\n!dd = tensor<?x?xf32>\n"


def call(text, *args, target=None):
    target = target or Target("cpu")
    return target.run_arrays(tegula.compile(TYPES + text, target=target.name), *args)


def generic(source, result, loops, operands):
    """A copy, whose body does not read its output. A loop named k reduces."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in (source, result))
    kinds = ", ".join('"reduction"' if loop == "k" else '"parallel"' for loop in loops)
    traits = f"indexing_maps = [{maps}], iterator_types = [{kinds}]"
    body = "^bb0(%a: f32, %old: f32): linalg.yield %a : f32"
    return f"linalg.generic {{{traits}}} {operands} {{ {body} }}"


def test_an_op_that_reads_its_output_runs_once_before_a_broadcast(target):
    text = """func.func @f(%x: !v, %y: !v, %out: !m) -> !m {
      %sum = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
                             iterator_types = ["parallel"]} ins(%x : !v) outs(%y : !v) {
      ^bb0(%a: f32, %old: f32):
        %r = arith.addf %a, %old : f32
        linalg.yield %r : f32
      } -> !v
      %r = linalg.broadcast ins(%sum : !v) outs(%out : !m) dimensions = [0]
      return %r : !m
    }"""
    np.testing.assert_array_equal(
        call(text, X, 2 * X, SQUARE, target=target), np.tile(3 * X, (4, 1))
    )


@pytest.mark.parametrize(
    ("indices", "place"),
    [("i, i", np.diag_indices(4)), ("2, i", 2), ("i, 3 - i", ([0, 1, 2, 3], [3, 2, 1, 0]))],
)
def test_an_op_that_writes_a_part_of_its_output_keeps_the_rest(target, indices, place):
    text = f"""func.func @f(%x: !v, %m: !m) -> !m {{
      %doubled = arith.addf %m, %m : !m
      %r = {generic("i", indices, "i", "ins(%x : !v) outs(%doubled : !m)")} -> !m
      return %r : !m
    }}"""
    expected = 2 * SQUARE
    expected[place] = X
    np.testing.assert_array_equal(call(text, X, SQUARE, target=target), expected)


def test_a_loop_of_no_iterations_leaves_the_output():
    op = generic("i, k", "i", "ik", "ins(%x : !dd) outs(%y : !d)")
    text = f"func.func @f(%x: !dd, %y: !d) -> !d {{ %r = {op} -> !d\nreturn %r : !d }}"
    np.testing.assert_array_equal(call(text, SQUARE[:, :0].copy(), X), X)
    np.testing.assert_array_equal(call(text, SQUARE, X), SQUARE[:, -1])


def test_an_index_that_runs_backwards_is_checked():
    op = generic("3 - i", "i", "i", "ins(%x : !d) outs(%y : !d)")
    text = f"func.func @f(%x: !d, %y: !d) -> !d {{ %r = {op} -> !d\nreturn %r : !d }}"
    np.testing.assert_array_equal(call(text, X, X), X[::-1])
    for lengths in (3, 3), (5, 5):
        with pytest.raises(ValueError, match="reaches outside an operand"):
            call(text, *(np.zeros(n, np.float32) for n in lengths))


def test_the_parts_of_a_concat_must_agree():
    text = """func.func @f(%a: !dd, %b: !dd) -> !dd {
      %r = tensor.concat dim(0) %a, %b : (!dd, !dd) -> !dd
      return %r : !dd
    }"""
    np.testing.assert_array_equal(call(text, SQUARE, X[None]), np.vstack([SQUARE, X]))
    with pytest.raises(ValueError, match="the parts of a concat must agree"):
        call(text, SQUARE, X[None, :3])


def test_assertions_sizes_and_attributes_as_torch_mlir_writes_them():
    text = """module attributes {torch.debug_module_name = "Half"} {
    func.func @f(%x: !d {mhlo.layout_mode = "default"}) -> !d attributes {llvm.emit_c_interface} {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %n = tensor.dim %x, %c0 : !d
      %enough = arith.cmpi sge, %n, %c2 : index
      cf.assert %enough, "too short"
      %half = arith.divsi %n, %c2 : index
      %is_long = arith.cmpi sgt, %half, %c3 : index
      %size = arith.select %is_long, %c3, %half : index
      %r = tensor.extract_slice %x[0][%size][1] : !d to !d
      return %r : !d
    }}"""
    for length, size in (5, 2), (16, 3):
        np.testing.assert_array_equal(call(text, SQUARE.ravel()[:length]), np.arange(size))
    with pytest.raises(ValueError, match=r"line \d+ fails: too short"):
        call(text, X[:1])


def test_an_assertion_in_a_body_holds_only_for_real_elements(target):
    text = """func.func @f(%x: !d) -> !d {
      %zero = arith.constant 0.0 : f32
      %r = linalg.map ins(%x : !d) outs(%x : !d) (%a: f32, %old: f32) {
        %is_positive = arith.cmpf ogt, %a, %zero : f32
        cf.assert %is_positive, "not positive"
        %root = math.sqrt %a : f32
        linalg.yield %root : f32
      }
      return %r : !d
    }"""
    np.testing.assert_array_equal(call(text, X * X, target=target), X)
    if not target.is_launched:
        with pytest.raises((AssertionError, RuntimeError), match="not positive"):
            call(text, -X, target=target)


def test_a_scalar_from_a_tensor_fills_and_pads(target):
    text = """func.func @f(%x: !v, %s: tensor<f32>) -> (tensor<6xf32>, !v) {
      %value = tensor.extract %s[] : tensor<f32>
      %negated = arith.negf %value : f32
      %padded = tensor.pad %x low[1] high[1] {
      ^bb0(%i: index):
        tensor.yield %value : f32
      } : !v to tensor<6xf32>
      %filled = linalg.fill ins(%negated : f32) outs(%x : !v) -> !v
      return %padded, %filled : tensor<6xf32>, !v
    }"""
    padded, filled = call(text, X, np.array(7, np.float32), target=target)
    np.testing.assert_array_equal(padded, [7, *X, 7])
    np.testing.assert_array_equal(filled, [-7] * 4)


def test_a_reshape_a_pack_and_a_resource(target):
    text = """func.func @f(%m: !m) -> (tensor<1x3x2x3xf32>, tensor<2xf32>) {
      %shape = arith.constant dense<[2, 8]> : tensor<2xi64>
      %wide = tensor.reshape %m(%shape) : (!m, tensor<2xi64>) -> tensor<2x8xf32>
      %pad = arith.constant -1.0 : f32
      %e = tensor.empty() : tensor<1x3x2x3xf32>
      %packed = linalg.pack %wide padding_value(%pad : f32) inner_dims_pos = [0, 1]
          inner_tiles = [2, 3] into %e : tensor<2x8xf32> -> tensor<1x3x2x3xf32>
      %pair = arith.constant dense_resource<pair> : tensor<2xf32>
      return %packed, %pair : tensor<1x3x2x3xf32>, tensor<2xf32>
    }
    {-# dialect_resources: {builtin: {pair: "0x040000000000803F00000040"}} #-}"""
    packed, pair = call(text, SQUARE, target=target)
    padded = np.pad(SQUARE.reshape(2, 8), [(0, 0), (0, 1)], constant_values=-1)
    np.testing.assert_array_equal(packed[0], padded.reshape(2, 3, 3).transpose(1, 0, 2))
    np.testing.assert_array_equal(pair, [1, 2])


def test_an_empty_result(target):
    kind = "tensor<0x8xf32>"
    text = f"func.func @f(%x: {kind}) -> {kind} {{ %r = math.exp %x : {kind}\nreturn %r : {kind} }}"
    assert call(text, np.zeros((0, 8), np.float32), target=target).shape == (0, 8)


def test_the_hints_of_a_product_do_not_reach_the_copy_of_its_output(target):
    text = """func.func @f(%m: !m) -> !m {
      %r = linalg.matmul {tile.num_stages = 2, tile.sizes = array<i64: 16, 16, 16>}
          ins(%m, %m : !m, !m) outs(%m : !m) -> !m
      return %r : !m
    }"""
    np.testing.assert_array_equal(call(text, SQUARE, target=target), SQUARE @ SQUARE + SQUARE)


def test_a_dynamic_extent_that_only_an_operand_with_a_constant_index_gives():
    op = generic("0, k", "", "k", "ins(%x : tensor<1x?xf32>) outs(%y : tensor<f32>)")
    text = f"""func.func @f(%x: tensor<1x?xf32>, %y: tensor<f32>) -> tensor<f32> {{
      %r = {op} -> tensor<f32>
      return %r : tensor<f32>
    }}"""
    assert call(text, X[None], np.array(0, np.float32)) == X[-1]


def test_a_reshaped_argument_of_dynamic_size_as_an_output():
    text = """func.func @f(%x: tensor<?x1x?xf32>) -> !dd {
      %m = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x1x?xf32> into !dd
      %r = linalg.matmul ins(%m, %m : !dd, !dd) outs(%m : !dd) -> !dd
      return %r : !dd
    }"""
    np.testing.assert_array_equal(call(text, SQUARE[:, None]), SQUARE @ SQUARE + SQUARE)
