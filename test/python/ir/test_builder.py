"""Programs that are made by plain calls, as a back end of torch.compile makes them."""

import contextlib
import operator
import random

import pytest
import torch
import torch.nn.functional as F

import tegula
import tegula.language as T
from support import assert_equal, integers
from tegula._ir.builder import build
from tegula._ir.core import new_context
from test_manual import run_page

SCALAR_FUNCTIONS = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    torch.relu: lambda x: T.max(x, 0),
    torch.abs: T.abs,
    torch.maximum: T.max,
    torch.rsqrt: T.rsqrt,
}


def scalar_of(node, leaves):
    """The value of a pointwise node, from those of the nodes in `leaves`."""
    if not isinstance(node, torch.fx.Node):
        return node
    if node not in leaves:
        leaves[node] = SCALAR_FUNCTIONS[node.target](*(scalar_of(x, leaves) for x in node.args))
    return leaves[node]


def fused_product(function, operands):
    """The graph of `function`: a product of its first two arguments, and a pointwise epilogue.

    `operands` gives the dimensions of each further argument, among "m" and "n".
    """
    graph = torch.fx.symbolic_trace(function).graph
    left, right, *rest = graph.find_nodes(op="placeholder")
    (product,) = graph.find_nodes(op="call_function", target=operator.matmul)

    def body(b):
        sizes = dict(zip("mnk", T.dynamic("m, n, k"), strict=True))
        m, n, k = sizes.values()
        A = b.input(left.name, T.Tensor((m, k), "float16"))
        B = b.input(right.name, T.Tensor((k, n), "float16"))
        others = {
            node: (b.input(node.name, T.Tensor([sizes[dim] for dim in dims])), dims)
            for node, dims in zip(rest, operands, strict=True)
        }
        out = b.output("out", T.Tensor((m, n)))
        with T.Kernel(T.ceildiv(m, 64), T.ceildiv(n, 64)) as (row, column):
            a = b.named("a", T.alloc_shared((64, 32), "float16"))
            w = b.named("w", T.alloc_shared((32, 64), "float16"))
            total = b.named(product.name, T.alloc_fragment((64, 64), "float32"))
            T.clear(total)
            with b.for_(T.Pipelined(T.ceildiv(k, 32), num_stages=2)) as step:
                T.copy(A[row * 64, step * 32], a)
                T.copy(B[step * 32, column * 64], w)
                T.gemm(a, w, total)
            with b.for_(T.Parallel(64, 64)) as (i, j):
                at, values = {"m": row * 64 + i, "n": column * 64 + j}, {product: total[i, j]}
                for node, (tensor, dims) in others.items():
                    values[node] = tensor[tuple(map(at.get, dims))]
                total[i, j] = scalar_of(graph.output_node().args[0], values)
            T.copy(total, out[row * 64, column * 64])

    return build("fused", body)


def test_a_product_with_an_epilogue_from_a_graph(target):
    def layer(x, weight, bias, residual):
        return torch.relu(x @ weight + bias) * 0.5 + residual

    run = target.compile(fused_product(layer, ["n", "mn"]))
    target.assert_pipelined(run.kernel, 2, "a")
    for m, n, k in (70, 72, 104), (3, 8, 8):
        x, weight, bias, residual = integers(m, k), integers(k, n), integers(n), integers(m, n)
        assert_equal(run(x.half(), weight.half(), bias, residual), layer(x, weight, bias, residual))


@pytest.mark.parametrize("seed", range(3))
def test_random_epilogues(seed):
    def layer(x, weight, bias, residual):
        generator, values = random.Random(seed), [bias, residual, x @ weight]
        for _ in range(8):
            first = generator.choice([torch.relu, torch.abs])(generator.choice(values))
            combine = generator.choice([operator.add, operator.sub, torch.maximum])
            values.append(combine(values[-1], first) * generator.choice([0.5, -1.0, 2.0]))
        return values[-1]

    kernel = tegula.compile(fused_product(layer, ["n", "mn"]), target="cpu")
    x, weight, bias, residual = integers(65, 33), integers(33, 9), integers(9), integers(65, 9)
    assert_equal(kernel(x.half(), weight.half(), bias, residual), layer(x, weight, bias, residual))


def row_program(function):
    """The graph of a function of a matrix and a vector, with a pass over the rows for each mean."""
    graph = torch.fx.symbolic_trace(function).graph
    matrix, vector = graph.find_nodes(op="placeholder")

    def body(b):
        rows, width = T.dynamic("rows, width")
        X, W = b.input(matrix.name, T.Tensor((rows, width))), b.input(vector.name, T.Tensor(width))
        out, sums = b.output("out", T.Tensor((rows, width))), {}
        with T.Kernel(T.ceildiv(rows, 4)) as block:
            tile = b.named("tile", T.alloc_fragment((4, 128), "float32"))

            def compute(node, step):
                with b.for_(T.Parallel(4, 128)) as (i, j):
                    column = step * 128 + j
                    values = {matrix: X[block * 4 + i, column], vector: W[column]}
                    values |= {mean: total[i] / width for mean, total in sums.items()}
                    tile[i, j] = T.if_then_else(column < width, scalar_of(node, values), 0)

            for node in graph.find_nodes(op="call_function", target=torch.mean):
                total = b.named(node.name, T.alloc_fragment(4, "float32"))
                T.clear(total)
                with b.for_(T.serial(T.ceildiv(width, 128))) as step:
                    compute(node.args[0], step)
                    T.reduce_sum(tile, total, clear=False)
                sums[node] = total
            with b.for_(T.serial(T.ceildiv(width, 128))) as step:
                compute(graph.output_node().args[0], step)
                T.copy(tile, out[block * 4, step * 128])

    return build("rows", body)


def test_a_norm_from_its_decomposition(target):
    def layer_norm(x, weight):
        deviation = x - torch.mean(x, -1, True)
        return deviation * torch.rsqrt(torch.mean(deviation * deviation, -1, True) + 1e-5) * weight

    run = target.compile(row_program(layer_norm))
    for rows, width in (6, 300), (1, 5):
        x, weight = torch.randn(rows, width) + 2, torch.randn(width)
        expected = F.layer_norm(x.double(), (width,), weight.double())
        torch.testing.assert_close(run(x, weight), expected.float())


def test_branches_loops_and_variables(target):
    def collatz(b):
        n = T.dynamic("n")
        starts, limit = b.input("starts", T.Tensor(n, "int32")), b.input("limit", T.int32)
        steps, ends = (b.output(name, T.Tensor(n, "int32")) for name in ("steps", "ends"))
        with T.Kernel(T.ceildiv(n, 64), threads=64) as block, b.for_(T.Parallel(64)) as i:
            value, count = T.alloc_var("int32", starts[block * 64 + i]), T.alloc_var("int32")
            with b.while_(lambda: (value > 1) & (count < limit)):
                with b.if_(value % 2 == 0):
                    with b.if_(False):
                        value.store(0)
                    value.store(value // 2)
                with b.else_():
                    value.store(3 * value + 1)
                count.store(count + 1)
            steps[block * 64 + i] = count
            ends[block * 64 + i] = b.choose(value == 1, lambda: -1, lambda: value)

    def reference(value):
        count = 0
        while value > 1 and count < 12:
            value, count = 3 * value + 1 if value % 2 else value // 2, count + 1
        return count, -1 if value == 1 else value

    starts = torch.randint(1, 200, (70,), dtype=torch.int32)
    results = target.compile(build("collatz", collatz))(starts, 12)
    assert_equal(torch.stack(results, 1), torch.tensor(list(map(reference, starts.tolist()))))


def test_warpgroups_as_a_condition():
    def body(b):
        out = b.output("out", T.Tensor(256, "int32"))
        with T.Kernel(1, threads=256):
            thread = T.get_thread_binding()
            with b.if_(T.ws(1)):
                out[thread] = 1
            with b.else_():
                out[thread] = 2

    kernel = tegula.compile(build("groups", body), target="sm_90a")
    assert kernel.simulate().tolist() == [2] * 128 + [1] * 128


def test_the_body_runs_again_where_an_index_needs_64_bits():
    def body(b):
        attempts.append(b)
        step = b.input("step", T.int32)
        out = b.output("out", T.Tensor(1, "int64"))
        with T.Kernel(1):
            place = b.choose(step > 0, lambda: step * step, lambda: 0)
            out[0] = place + T.int64(1)

    attempts = []
    assert tegula.compile(build("wide", body), target="cpu")(2**20).item() == 2**40 + 1
    assert len(attempts) == 2


@T.macro
def add_positive(total, X, first, count):
    subtotal = 0.0
    for offset in range(count):
        if X[first + offset] > 0:
            subtotal += X[first + offset]
    total[0] += subtotal


def test_macros_keep_their_control_flow():
    def body(b):
        X, total = b.input("X", T.Tensor(12)), b.input("total", T.Tensor(1))
        with T.Kernel(1), b.for_(T.serial(4)) as part:
            add_positive(total, X, part * 3, 3)

    x, total = integers(12), torch.zeros(1)
    tegula.compile(build("sum", body), target="cpu")(x, total)
    assert_equal(total[0], x.relu().sum())


def test_a_macro_still_cannot_change_an_object_in_a_device_loop():
    class Counter:
        count = 0

        def advance(self):
            self.count += 1
            return self.count

    @T.macro
    def number(X):
        for i in range(4):
            X[i] = counter.advance()

    def body(b):
        X = b.input("X", T.Tensor(4))
        with T.Kernel(1):
            number(X)

    counter = Counter()
    with pytest.raises(tegula.CompileError, match="cannot be changed in a run-time loop"):
        build("count", body)


def test_it_builds_what_the_front_end_does():
    n = T.dynamic("n")

    @T.prim_func
    def clip(X: T.Tensor(n), bound: T.float32):
        with T.Kernel(T.ceildiv(n, 128)) as block:
            for i in T.Parallel(128):
                if X[block * 128 + i] > bound:
                    X[block * 128 + i] = bound
                else:
                    X[block * 128 + i] = 0

    def body(b):
        X, bound = b.input("X", T.Tensor(n)), b.input("bound", T.float32)
        with T.Kernel(T.ceildiv(n, 128)) as block, b.for_(T.Parallel(128)) as i:
            with b.if_(X[block * 128 + i] > bound):
                X[block * 128 + i] = bound
            with b.else_():
                X[block * 128 + i] = 0

    def without_locations(func):
        return str(tegula.passes.ir.Module.parse(str(func), new_context()))

    assert without_locations(build("clip", body)) == without_locations(clip)


def test_no_source_is_read():
    program = """
def body(b):
    x, y = b.input("x", T.Tensor(4)), b.output("y", T.Tensor(4))
    with T.Kernel(1), b.for_(T.Parallel(4)) as i:
        y[i] = 2 * x[i]
"""
    names = {"T": T}
    exec(compile(program, "<nowhere>", "exec"), names)
    kernel = tegula.compile(build("any name/at all", names["body"]), target="cpu")
    assert_equal(kernel(x := integers(4)), 2 * x)


def test_errors_and_remarks_name_the_line_that_is_given():
    def body(b, is_wrong=False):
        X = b.input("X", T.Tensor((64, 64)))
        with T.Kernel(1), b.at("model.py", 17):
            tile = b.named("activations", T.alloc_shared((64, 64), "float32"))
            T.copy(X, tile)
            with b.at("model.py", 18):
                X[0, 0] = tile[64 if is_wrong else 63, 0]

    report = tegula.compile(build("lines", body), target="sm_90a").explain()
    assert "model.py:17" in report and "'activations'" in report
    with pytest.raises(tegula.CompileError, match=r"model\.py:18.*'activations'"):
        tegula.compile(build("lines", lambda b: body(b, is_wrong=True)), target="sm_90a")


def else_after_a_statement(b, X):
    with b.if_(X[0] > 0):
        pass
    X[0] = 1
    with b.else_():
        pass


def two_elses(b, X):
    with b.if_(X[0] > 0):
        pass
    for _ in range(2):
        with b.else_():
            pass


def value_from_a_loop(b, X):
    total = 0.0
    with b.for_(T.serial(4)) as i:
        total += X[i]
    X[0] = total


def swallowed_error(b, X):
    with contextlib.suppress(ValueError), b.for_(T.serial(4)):
        X[0, 0] = 1


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (else_after_a_statement, tegula.CompileError, "directly follow"),
        (two_elses, tegula.CompileError, "directly follow"),
        (value_from_a_loop, tegula.CompileError, "loop, branch or kernel that has ended"),
        (swallowed_error, tegula.CompileError, "left a kernel, loop or branch open"),
        (lambda b, X: b.input("X", T.int32), ValueError, "already a parameter 'X'"),
        (lambda b, X: b.input("a b", T.int32), ValueError, "an identifier"),
        (lambda b, X: b.output("y", T.int32), TypeError, "must be a T.Tensor"),
        (lambda b, X: b.named("one", 1), TypeError, "only a buffer or a variable"),
        (lambda b, X: b.for_(range(4)).__enter__(), TypeError, "a device loop"),
        (lambda b, X: b.while_(X[0] > 0).__enter__(), TypeError, "builds the test"),
        (lambda b, X: T.const("N"), tegula.CompileError, "use T.dynamic"),
    ],
)
def test_misuse_is_refused(misuse, error, message):
    def body(b):
        X = b.input("X", T.Tensor(4))
        with T.Kernel(1):
            misuse(b, X)

    with pytest.raises(error, match=message):
        build("misuse", body)


def test_a_builder_ends_with_its_call():
    builders = []
    build("first", builders.append)
    with pytest.raises(TypeError, match="only in the call that `build` gave it to"):
        build("second", lambda _: builders[0].input("x", T.int32))


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    assert "kernel" in run_page("builder", tmp_path, monkeypatch)
