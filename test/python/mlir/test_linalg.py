"""Plain functions of linalg ops, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tegula
from support import Target, has_remark, remarks

BF16 = ml_dtypes.bfloat16
MAPS = """
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#col = affine_map<(i, j) -> (j)>
#one = affine_map<(i) -> (i)>
"""
POINTWISE = 'iterator_types = ["parallel", "parallel"]'
ALONG_ROWS = 'indexing_maps = [#id, #row], iterator_types = ["parallel", "reduction"]'


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng([7, *shape]).integers(-3, 4, shape)).astype(dtype)


def compiled(target, text, **options):
    kernel = tegula.compile(MAPS + text, target=target.name, **options)
    return kernel, lambda *args: target.run_arrays(kernel, *args)


def count_kernels(kernel):
    return len(remarks(kernel, "linalg-kernel"))


def sizes_of(name, *shape):
    """Defines %name0 and so on, and gives those that a `tensor.empty` of the shape needs."""
    return ", ".join(f"%{name}{dim}" for dim, size in enumerate(shape) if size == "?")


def linear(m, n, k, attributes=""):
    x, w, wide, y = f"{m}x{k}xbf16", f"{k}x{n}xbf16", f"{m}x{n}xf32", f"{m}x{n}xbf16"
    return f"""
    func.func @linear(%x: tensor<{x}>, %w: tensor<{w}>, %bias: tensor<{n}xbf16>) -> tensor<{y}> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %size0 = tensor.dim %x, %c0 : tensor<{x}>
      %size1 = tensor.dim %w, %c1 : tensor<{w}>
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty({sizes_of("size", m, n)}) : tensor<{wide}>
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<{wide}>) -> tensor<{wide}>
      %p = linalg.matmul {attributes} ins(%x, %w : tensor<{x}>, tensor<{w}>)
          outs(%zeros : tensor<{wide}>) -> tensor<{wide}>
      %out = tensor.empty({sizes_of("size", m, n)}) : tensor<{y}>
      %y = linalg.generic {{indexing_maps = [#id, #col, #id], {POINTWISE}}}
          ins(%p, %bias : tensor<{wide}>, tensor<{n}xbf16>) outs(%out : tensor<{y}>) {{
      ^bb0(%sum: f32, %b: bf16, %old: bf16):
        %wide = arith.extf %b : bf16 to f32
        %biased = arith.addf %sum, %wide : f32
        %relu = arith.maximumf %biased, %zero : f32
        %narrow = arith.truncf %relu : f32 to bf16
        linalg.yield %narrow : bf16
      }} -> tensor<{y}>
      return %y : tensor<{y}>
    }}"""


def check_linear(run, m, n, k):
    x, w, bias = (normal(*shape, dtype=BF16) for shape in ((m, k), (k, n), (n,)))
    expected = np.maximum(x.astype(float) @ w.astype(float) + bias.astype(float), 0)
    np.testing.assert_allclose(run(x, w, bias).astype(float), expected, rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("sizes", [(200, 136, 152), ("?", "?", "?")], ids=["static", "dynamic"])
def test_a_product_with_a_bias_and_a_relu_is_one_kernel(target, sizes):
    kernel, run = compiled(target, linear(*sizes))
    check_linear(run, 200, 136, 152)
    if "?" in sizes:
        check_linear(run, 67, 3, 71)
        check_linear(run, 5, 9, 0)
    assert count_kernels(kernel) == 1


def test_a_large_product_takes_hoppers_fast_path():
    kernel, _ = compiled(Target("sm_90a"), linear(4096, 4096, 4096))
    assert has_remark(kernel, "gemm", instruction="wgmma")
    assert has_remark(kernel, "linalg-kernel", tile="128x256x64")
    Target("sm_90a").assert_pipelined(kernel, 4, "x_tile")
    assert "0 bytes spilled" in kernel.explain()


def test_tile_sizes_can_be_given(target):
    hints = "{tile.sizes = array<i64: 32, 48, 0>, tile.threads = 64, tile.num_stages = 2}"
    kernel, run = compiled(target, linear(70, 100, 200, hints))
    check_linear(run, 70, 100, 200)
    (remark,) = remarks(kernel, "linalg-kernel", threads=64)
    assert remark.fields["tile"].startswith("32x48x")


def softmax(rows, width, element):
    x, line = f"tensor<{rows}x{width}x{element}>", f"tensor<{rows}xf32>"
    wide = f"tensor<{rows}x{width}xf32>"
    widen, narrow = ("arith.extf", "arith.truncf") if element != "f32" else ("arith.bitcast",) * 2
    return f"""
    func.func @softmax(%x: {x}) -> {x} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %size0 = tensor.dim %x, %c0 : {x}
      %size1 = tensor.dim %x, %c1 : {x}
      %lowest = arith.constant 0xFF800000 : f32
      %zero = arith.constant 0.0 : f32
      %line = tensor.empty({sizes_of("size", rows)}) : {line}
      %matrix = tensor.empty({sizes_of("size", rows, width)}) : {wide}
      %out = tensor.empty({sizes_of("size", rows, width)}) : {x}
      %lowests = linalg.fill ins(%lowest : f32) outs(%line : {line}) -> {line}
      %zeros = linalg.fill ins(%zero : f32) outs(%line : {line}) -> {line}
      %peak = linalg.generic {{{ALONG_ROWS}}} ins(%x : {x}) outs(%lowests : {line}) {{
      ^bb0(%a: {element}, %old: f32):
        %w = {widen} %a : {element} to f32
        %r = arith.maximumf %w, %old : f32
        linalg.yield %r : f32
      }} -> {line}
      %powers = linalg.generic {{indexing_maps = [#id, #row, #id], {POINTWISE}}}
          ins(%x, %peak : {x}, {line}) outs(%matrix : {wide}) {{
      ^bb0(%a: {element}, %top: f32, %old: f32):
        %w = {widen} %a : {element} to f32
        %d = arith.subf %w, %top : f32
        %r = math.exp %d : f32
        linalg.yield %r : f32
      }} -> {wide}
      %total = linalg.generic {{{ALONG_ROWS}}} ins(%powers : {wide}) outs(%zeros : {line}) {{
      ^bb0(%a: f32, %old: f32):
        %r = arith.addf %a, %old : f32
        linalg.yield %r : f32
      }} -> {line}
      %y = linalg.generic {{indexing_maps = [#id, #row, #id], {POINTWISE}}}
          ins(%powers, %total : {wide}, {line}) outs(%out : {x}) {{
      ^bb0(%a: f32, %sum: f32, %old: {element}):
        %q = arith.divf %a, %sum : f32
        %r = {narrow} %q : f32 to {element}
        linalg.yield %r : {element}
      }} -> {x}
      return %y : {x}
    }}"""


def softmax_of(x, axis=-1):
    powers = np.exp(x.astype(float) - x.astype(float).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("shape", "is_dynamic", "element"),
    [((37, 100), False, "f32"), ((3, 3000), False, "bf16"), ((6, 1100), True, "f32")],
    ids=["short", "long", "dynamic"],
)
def test_a_softmax_of_generics_is_one_kernel(target, shape, is_dynamic, element):
    kernel, run = compiled(target, softmax(*("??" if is_dynamic else shape), element))
    x = normal(*shape, dtype=BF16 if element == "bf16" else np.float32)
    x[0, :50], x[1, 7] = -np.inf, np.nan
    rtol = 2**-8 if element == "bf16" else 2e-6
    np.testing.assert_allclose(run(x).astype(float), softmax_of(x), rtol=rtol)
    assert count_kernels(kernel) == 1


def test_a_softmax_of_dynamic_width_computes_its_powers_twice_and_needs_no_scratch():
    kernel, _ = compiled(Target("sm_90a"), softmax("?", "?", "bf16"))
    assert [each.name for each in kernel._program.func._parameters] == ["x", "result"]


def test_a_softmax_reads_and_writes_memory_once():
    kernel, _ = compiled(Target("sm_90a"), softmax(16384, 4096, "f32"))
    ptx = kernel.asm["ptx"]
    assert (ptx.count("ld.global"), ptx.count("st.global")) == (8, 8)
    assert len(kernel._program.func._parameters) == 2


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_named_softmax(target, axis):
    kind = "tensor<9x70x33xf32>"
    kernel, run = compiled(
        target,
        f"""func.func @f(%x: {kind}) -> {kind} {{
          %e = tensor.empty() : {kind}
          %y = linalg.softmax dimension({axis}) ins(%x : {kind}) outs(%e : {kind}) -> {kind}
          return %y : {kind}
        }}""",
    )
    x = normal(9, 70, 33)
    np.testing.assert_allclose(run(x), softmax_of(x, axis), rtol=2e-6)
    assert count_kernels(kernel) == 1


def test_ops_on_memrefs_are_fused_and_write_in_place(target):
    kernel, run = compiled(
        target,
        """func.func @f(%a: memref<?x40xf16>, %b: memref<40x72xf16, strided<[1, 48]>>,
                        %bias: memref<72xf32>, %c: memref<?x72xf32>) {
          linalg.broadcast ins(%bias : memref<72xf32>) outs(%c : memref<?x72xf32>) dimensions = [0]
          linalg.matmul ins(%a, %b : memref<?x40xf16>, memref<40x72xf16, strided<[1, 48]>>)
              outs(%c : memref<?x72xf32>)
          linalg.abs ins(%c : memref<?x72xf32>) outs(%c : memref<?x72xf32>)
          return
        }""",
    )
    a, b, bias = whole(90, 40, dtype="f2"), whole(72, 48, dtype="f2")[:, :40].T, whole(72)
    c = np.full((90, 72), np.nan, np.float32)
    run(a, b, bias, c)
    np.testing.assert_array_equal(c, np.abs(a.astype(float) @ b + bias))
    assert count_kernels(kernel) == 1


def test_producers_and_consumers_join_the_products_of_two_layers(target):
    kernel, run = compiled(
        target,
        """func.func @f(%x: tensor<50x70xf32>, %u: tensor<90x70xi8>, %v: tensor<90x30xf16>)
               -> tensor<50x30xf32> {
          %c1 = arith.constant dense<1.0> : tensor<50x70xf32>
          %shifted = arith.addf %x, %c1 : tensor<50x70xf32>
          %left = arith.truncf %shifted : tensor<50x70xf32> to tensor<50x70xf16>
          %floats = arith.sitofp %u : tensor<90x70xi8> to tensor<90x70xf16>
          %e = tensor.empty() : tensor<70x90xf16>
          %right = linalg.transpose ins(%floats : tensor<90x70xf16>) outs(%e : tensor<70x90xf16>)
              permutation = [1, 0]
          %z = arith.constant dense<0.0> : tensor<50x90xf16>
          %h = linalg.matmul ins(%left, %right : tensor<50x70xf16>, tensor<70x90xf16>)
              outs(%z : tensor<50x90xf16>) -> tensor<50x90xf16>
          %relu = arith.maximumf %h, %z : tensor<50x90xf16>
          %o = arith.constant dense<0.0> : tensor<50x30xf32>
          %y = linalg.matmul ins(%relu, %v : tensor<50x90xf16>, tensor<90x30xf16>)
              outs(%o : tensor<50x30xf32>) -> tensor<50x30xf32>
          return %y : tensor<50x30xf32>
        }""",
    )
    x, u, v = whole(50, 70), whole(90, 70, dtype="i1"), whole(90, 30, dtype="f2")
    np.testing.assert_array_equal(run(x, u, v), np.maximum((x + 1) @ u.T, 0) @ v.astype(float))
    assert count_kernels(kernel) == 2


@pytest.mark.parametrize(
    ("element", "dtype", "total", "cast"),
    [
        ("f8E4M3FN", ml_dtypes.float8_e4m3fn, "f32", ""),
        ("i8", np.int8, "i32", "{cast = #linalg.type_fn<cast_unsigned>}"),
    ],
)
def test_products_of_narrow_types(target, element, dtype, total, cast):
    a, b, c = f"tensor<40x90x{element}>", f"tensor<90x24x{element}>", f"tensor<40x24x{total}>"
    _, run = compiled(
        target,
        f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
          %r = linalg.matmul {cast} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
          return %r : {c}
        }}""",
    )
    x, y = whole(40, 90, dtype=dtype), whole(90, 24, dtype=dtype)
    start = whole(40, 24, dtype=f"{total[0]}4")
    left, right = (each.view("u1").astype(float) if cast else each.astype(float) for each in (x, y))
    np.testing.assert_array_equal(run(x, y, start), left @ right + start)


def test_a_padded_convolution_becomes_a_product(target):
    kernel, run = compiled(
        target,
        """func.func @f(%x: tensor<2x5x21x16xf16>, %w: tensor<3x3x16x24xf16>)
               -> tensor<2x3x11x24xf32> {
          %zero = arith.constant 0.0 : f16
          %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
          ^bb0(%n: index, %i: index, %j: index, %c: index):
            tensor.yield %zero : f16
          } : tensor<2x5x21x16xf16> to tensor<2x7x23x16xf16>
          %z = arith.constant dense<0.0> : tensor<2x3x11x24xf32>
          %y = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
              ins(%padded, %w : tensor<2x7x23x16xf16>, tensor<3x3x16x24xf16>)
              outs(%z : tensor<2x3x11x24xf32>) -> tensor<2x3x11x24xf32>
          return %y : tensor<2x3x11x24xf32>
        }""",
    )
    x, w = whole(2, 5, 21, 16, dtype="f2"), whole(3, 3, 16, 24, dtype="f2")
    padded = np.pad(x.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(run(x, w), np.einsum("nyxcij,ijcf->nyxf", windows, w))
    assert has_remark(kernel, "linalg-kernel", form="product")


def test_an_argmax_keeps_the_first_of_equals(target):
    _, run = compiled(
        target,
        """func.func @f(%x: tensor<150x37xf32>) -> (tensor<150xf32>, tensor<150xi64>) {
          %lowest = arith.constant dense<0xFF800000> : tensor<150xf32>
          %none = arith.constant dense<-1> : tensor<150xi64>
          %r:2 = linalg.generic {indexing_maps = [#id, #row, #row],
                                 iterator_types = ["parallel", "reduction"]}
              ins(%x : tensor<150x37xf32>) outs(%lowest, %none : tensor<150xf32>, tensor<150xi64>) {
          ^bb0(%a: f32, %best: f32, %at: i64):
            %j = linalg.index 1 : index
            %n = arith.index_cast %j : index to i64
            %wins = arith.cmpf ogt, %a, %best : f32
            %value = arith.select %wins, %a, %best : f32
            %place = arith.select %wins, %n, %at : i64
            linalg.yield %value, %place : f32, i64
          } -> (tensor<150xf32>, tensor<150xi64>)
          return %r#0, %r#1 : tensor<150xf32>, tensor<150xi64>
        }""",
    )
    x = whole(150, 37)
    values, places = run(x)
    np.testing.assert_array_equal(values, x.max(1))
    np.testing.assert_array_equal(places, x.argmax(1))


@pytest.mark.parametrize(
    ("op", "element", "start", "function"),
    [
        ("ori", "i1", "false", lambda x: (x > 2).any(1)),
        ("andi", "i1", "true", lambda x: (x > -3).all(1)),
        ("maxui", "i8", "0", lambda x: x.astype("i1").view("u1").max(1).view("i1")),
        ("minui", "i8", "-1", lambda x: x.astype("i1").view("u1").min(1).view("i1")),
        ("xori", "i32", "0", lambda x: np.bitwise_xor.reduce(x.astype("i4"), 1)),
        ("muli", "i16", "1", lambda x: (x * 2 + 1).astype("i2").prod(1, dtype="i2")),
    ],
)
def test_the_other_combiners(target, op, element, start, function):
    x, line = f"tensor<20x7x{element}>", f"tensor<20x{element}>"
    _, run = compiled(
        target,
        f"""func.func @f(%x: {x}) -> {line} {{
          %start = arith.constant dense<{start}> : {line}
          %r = linalg.reduce {{arith.{op}}} ins(%x : {x}) outs(%start : {line}) dimensions = [1]
          return %r : {line}
        }}""",
    )
    values = whole(20, 7, dtype=int)
    given = {"ori": values > 2, "andi": values > -3, "muli": values * 2 + 1}.get(op, values)
    np.testing.assert_array_equal(run(given.astype(function(values).dtype)), function(values))


def test_a_long_sum_is_shared_among_blocks(target):
    kernel, run = compiled(
        target,
        """func.func @f(%x: tensor<256x320xf32>, %start: tensor<f32>) -> tensor<f32> {
          %r = linalg.reduce {arith.addf} ins(%x : tensor<256x320xf32>) outs(%start : tensor<f32>)
              dimensions = [0, 1]
          return %r : tensor<f32>
        }""",
    )
    x = whole(256, 320)
    assert run(x, np.array(5, np.float32)) == x.sum() + 5
    assert count_kernels(kernel) == 2


def test_a_gather_and_a_division_that_the_overhang_would_trap(target):
    _, run = compiled(
        target,
        """func.func @f(%table: tensor<?xi32>, %at: tensor<77xi32>, %by: tensor<77xi32>)
               -> tensor<77xi32> {
          %e = tensor.empty() : tensor<77xi32>
          %r = linalg.map ins(%at, %by : tensor<77xi32>, tensor<77xi32>) outs(%e : tensor<77xi32>)
              (%n: i32, %divisor: i32, %old: i32) {
            %i = arith.index_cast %n : i32 to index
            %x = tensor.extract %table[%i] : tensor<?xi32>
            %q = arith.divsi %x, %divisor : i32
            linalg.yield %q : i32
          }
          return %r : tensor<77xi32>
        }""",
    )
    table, at = np.arange(7, dtype="i4") * 100, whole(77, dtype="i4") + 3
    np.testing.assert_array_equal(run(table, at, at + 1), table[at] // (at + 1))


COPY = """func.func @f(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %first: index, %rows: index) {
  %part = memref.subview %a[%first, 1][%rows, 5][2, 1]
      : memref<?x?xf32> to memref<?x5xf32, strided<[?, 1], offset: ?>>
  %whole = memref.cast %b : memref<?x?xf32> to memref<?x5xf32>
  memref.copy %part, %whole : memref<?x5xf32, strided<[?, 1], offset: ?>> to memref<?x5xf32>
  return
}"""


def test_a_strided_copy_calls_no_routine(target):
    kernel, run = compiled(target, COPY)
    a, b = normal(20, 9), np.zeros((6, 5), np.float32)
    run(a, b, 3, 6)
    np.testing.assert_array_equal(b, a[3:15:2, 1:6])
    assert "memrefCopy" not in kernel.asm["llvm"]


@pytest.mark.parametrize(
    ("shape", "first", "rows", "problem"),
    [
        ((6, 5), 10, 6, "takes a slice out of bounds"),
        ((6, 5), -1, 6, "takes a slice out of bounds"),
        ((6, 4), 3, 6, "has sizes that do not agree"),
        ((6, 5), 3, 5, "has sizes that do not agree"),
    ],
)
def test_a_call_checks_the_sizes(shape, first, rows, problem):
    _, run = compiled(Target("cpu"), COPY)
    with pytest.raises(ValueError, match=rf"the op in line \d+ {problem}"):
        run(normal(20, 9), np.zeros(shape, np.float32), first, rows)


def test_a_call_names_the_operands_of_a_product_that_do_not_agree():
    _, run = compiled(Target("cpu"), linear("?", "?", "?"))
    with pytest.raises(
        ValueError, match=r"parameter 'w' has shape .* but got \(6, 3\);.* 'x' makes"
    ):
        run(*(normal(*shape, dtype=BF16) for shape in ((4, 5), (6, 3), (3,))))


def test_memrefs_may_overlap_only_for_a_single_op():
    add = "linalg.add ins(%a, %a : memref<9xf32>, memref<9xf32>) outs(%b : memref<9xf32>)"
    function = "func.func @f(%a: memref<9xf32>, %b: memref<9xf32>) {{\n{}\nreturn }}"
    x = whole(9)
    compiled(Target("cpu"), function.format(add))[1](x, x)
    np.testing.assert_array_equal(x, 2 * whole(9))
    _, run = compiled(Target("cpu"), function.format(f"{add}\n{add.replace('%a,', '%b,')}"))
    with pytest.raises(ValueError, match="'a' and 'b' overlap"):
        run(x, x)


def test_one_function_is_tiled_again_for_each_target(tmp_path):
    kernel, _ = compiled(Target("cpu"), linear("?", 136, 152))
    kernel.save(tmp_path / "linear.tegula", ["cpu", "sm_90a", "gfx942"])
    check_linear(tegula.load(tmp_path / "linear.tegula", "cpu"), 30, 136, 152)
    assert "wgmma" in tegula.load(tmp_path / "linear.tegula", "sm_90a").asm["ptx"]
    with tegula.simulating("sm_80"):
        check_linear(kernel, 30, 136, 152)


KERNEL = """func.func @f(%a: {kind}<128x96xf16>, %b: {kind}<96x64xf16>, %c: memref<128x64xf32>) {{
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  tile.kernel "f" (%bx, %by, %bz) in (%two, %one, %one) threads 128 {{
    %block = arith.index_cast %bx : i32 to index
    %row = affine.apply affine_map<(b) -> (b * 64)>(%block)
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %c96 = arith.constant 96 : index
    %start = arith.constant 2.0 : f32
    %out = memref.subview %c[%row, 0][64, 64][1, 1] : memref<128x64xf32> to !out
    {body}
  }}
  return
}}"""
TYPES = """
!out = memref<64x64xf32, strided<[64, 1], offset: ?>>
!left = memref<64x32xf16, strided<[96, 1], offset: ?>>
!right = memref<32x64xf16, strided<[64, 1], offset: ?>>
!x = memref<64x32xf16, #tile.shared>
!y = memref<32x64xf16, #tile.shared>
"""
SUBVIEWS = """
  %left = memref.subview %a[%row, %k][64, 32][1, 1] : memref<128x96xf16> to !left
  %right = memref.subview %b[%k, 0][32, 64][1, 1] : memref<96x64xf16> to !right"""
BODIES = {
    "shared": f"""
    %x = tile.alloc "x" : !x
    %y = tile.alloc "y" : !y
    %sums = memref.alloca() : memref<64x64xf32>
    linalg.fill ins(%start : f32) outs(%sums : memref<64x64xf32>)
    scf.for %k = %c0 to %c96 step %c32 {{ {SUBVIEWS}
      linalg.copy ins(%left : !left) outs(%x : !x)
      linalg.copy ins(%right : !right) outs(%y : !y)
      linalg.matmul ins(%x, %y : !x, !y) outs(%sums : memref<64x64xf32>)
    }} {{tile.num_stages = 2}}
    linalg.copy ins(%sums : memref<64x64xf32>) outs(%out : !out)""",
    "global": f"""
    linalg.fill ins(%start : f32) outs(%out : !out)
    scf.for %k = %c0 to %c96 step %c32 {{ {SUBVIEWS}
      linalg.matmul ins(%left, %right : !left, !right) outs(%out : !out)
    }}""",
    "tensors": """
    %empty = tensor.empty() : tensor<64x64xf32>
    %first = linalg.fill ins(%start : f32) outs(%empty : tensor<64x64xf32>) -> tensor<64x64xf32>
    %sums = scf.for %k = %c0 to %c96 step %c32 iter_args(%old = %first) -> tensor<64x64xf32> {
      %x = tensor.extract_slice %a[%row, %k][64, 32][1, 1] : tensor<128x96xf16> to tensor<64x32xf16>
      %y = tensor.extract_slice %b[%k, 0][32, 64][1, 1] : tensor<96x64xf16> to tensor<32x64xf16>
      %new = linalg.matmul ins(%x, %y : tensor<64x32xf16>, tensor<32x64xf16>)
          outs(%old : tensor<64x64xf32>) -> tensor<64x64xf32>
      scf.yield %new : tensor<64x64xf32>
    } {tile.num_stages = 2}
    bufferization.materialize_in_destination %sums in writable %out
        : (tensor<64x64xf32>, !out) -> ()""",
    "scalars": """
    tile.parallel (%i, %j) in (64, 64) {
      %y = arith.index_cast %i : i32 to index
      %x = arith.index_cast %j : i32 to index
      %c1 = arith.constant 1 : index
      %at = arith.addi %row, %y : index
      %sum = scf.for %k = %c0 to %c96 step %c1 iter_args(%old = %start) -> f32 {
        %p = memref.load %a[%at, %k] : memref<128x96xf16>
        %q = memref.load %b[%k, %x] : memref<96x64xf16>
        %new = func.call @multiply_add(%p, %q, %old) : (f16, f16, f32) -> f32
        scf.yield %new : f32
      }
      memref.store %sum, %out[%y, %x] : !out
    }""",
}
HELPER = """
func.func private @multiply_add(%a: f16, %b: f16, %c: f32) -> f32 {
  %product = arith.mulf %a, %b : f16
  %wide = arith.extf %product : f16 to f32
  %sum = arith.addf %wide, %c : f32
  return %sum : f32
}"""


@pytest.mark.parametrize("form", BODIES)
def test_upstreams_ops_inside_a_kernel(target, form):
    text = KERNEL.format(kind="tensor" if form == "tensors" else "memref", body=BODIES[form])
    kernel, run = compiled(target, TYPES + text + HELPER)
    a, b = whole(128, 96, dtype="f2"), whole(96, 64, dtype="f2")
    c = np.zeros((128, 64), np.float32)
    run(a, b, c)
    np.testing.assert_array_equal(c, a.astype(float) @ b + 2)
    if target.name == "sm_90a" and form in ("shared", "tensors"):
        assert has_remark(kernel, "gemm", instruction="wgmma")
        assert has_remark(kernel, "pipelined")
        assert "!tile.fragment<64x64xf32>" in kernel.asm["tile"]
