"""What cannot be done is refused at the user's line, with the names involved."""

import math

import pytest

import tegula
import tegula.language as T
from frontend.harness import Cases, blames
from tegula import CompileError

cases = Cases()
case = cases.raising


@T.macro
def increment(place: T.Ref):
    place += 1


@case(CompileError, "'x' is set inside a run-time loop; give it a number before")
def first_set_in_a_loop(A, n):
    for i in range(n):
        x = A[i, 0]
    A[0, 0] = x  # here


@case(CompileError, "'i' is set inside a run-time loop")
def index_after_its_loop(A, n):
    for i in range(n):
        A[i, 0] = 1
    A[i, 1] = 1  # here


@case(CompileError, "'x' .* has a value on both paths")
def set_on_one_side(A, n):
    if n > 0:
        x = 1
    A[0, 0] = x  # here


@case(CompileError, "'x' .* depends on a run-time `if`")
def identity_of_a_merged_name(A, n):
    x = None
    if n > 0:
        x = 1
    if x is None:  # here
        A[0, 0] = 1


@case(CompileError, "'f' .* depends on a run-time `if`")
def function_defined_in_a_branch(A, n):
    f = abs
    if n > 0:

        def f(x):
            return x

    A[0, 0] = f(n)  # here


@case(CompileError, "'front' changes in a run-time loop.*unroll")
def buffers_swapped_in_a_loop(A, n):
    front, back = T.alloc_shared(4, "int32"), T.alloc_shared(4, "int32")
    for _ in range(n):
        T.clear(front)  # here
        front, back = back, front


@case(CompileError, "'mode' changes in a run-time loop")
def string_carried_past_a_static_branch(A, n):
    mode, is_reset = "first", False
    for i in range(n):
        if is_reset:
            mode = "first"
        A[i, 0] = mode == "first"  # here
        mode = "later"


@case(CompileError, "'total' is assigned in a T.Parallel loop.*reduction")
def sum_over_a_parallel_loop(A, n):
    total = 0
    for i in T.Parallel(8):
        total += A[i, 0]  # here


@case(CompileError, "`break` cannot leave T.Parallel")
def break_in_a_parallel_loop(A, n):
    for i in T.Parallel(8):  # here
        if i == n:
            break


@case(CompileError, "Python list .* use a buffer")
def append_in_a_loop(A, n):
    items = []
    for i in range(n):
        items.append(i)  # here


@case(CompileError, "Python list")
def reverse_in_a_branch(A, n):
    items = [1, 2]
    if n:
        items.reverse()  # here


@case(CompileError, "Python dict")
def delete_in_a_branch(A, n):
    table = {1: 2}
    if n:
        del table[1]  # here


@case(CompileError, "Python list in 'counts'")
def change_through_a_helper(A, n):
    counts = {"rows": [0]}

    def bump():
        counts["rows"][0] += 1

    for _ in range(n):  # here
        bump()


@case(CompileError, "Python list in 'rows'")
def change_through_an_alias(A, n):
    rows = [[0]]
    if n:  # here
        row = rows[0]
        row[0] = 1


@case(CompileError, "each thread has its own 'mine'.*fragment")
def local_array_filled_in_parallel(A, n):
    mine = T.alloc_local(9, "float32")
    for i in T.Parallel(8):
        mine[i + 1] = A[i, 0]  # here


@case(CompileError, "T.CUDASourceCodeKernel is not part of the language")
def unknown_name(A, n):
    T.CUDASourceCodeKernel(1)  # here


@case(CompileError, "Python list_iterator")
def next_in_a_loop(A, n):
    items = iter([1, 2])
    for i in range(n):
        A[i, 0] = next(items)  # here


@case(TypeError, "key of a dict")
def lookup_by_a_run_time_value(A, n):
    A[0, 0] = {1: 2}.get(n, 0)  # here


@case(TypeError, "loop over a list")
def list_indexed_by_a_loop(A, n):
    for i in range(2):
        A[i, 0] = [1, 2][i]  # here


@case(TypeError, "T.exp")
def python_math(A, n):
    A[0, 0] = math.exp(n)  # here


@case(TypeError, "no truth value .* @T.macro")
def branch_in_a_plain_function(A, n):
    def sign(x):
        return 1 if x > 0 else -1  # here

    A[0, 0] = sign(n)


@case(TypeError, "must be the iterable of a `for`")
def enumerate_of_a_device_loop(A, n):
    for k, i in enumerate(T.serial(n)):  # here
        A[k, i] = 0


@case(CompileError, "`return` cannot stand in a run-time")
def early_return(A, n):
    if n > 0:
        return  # here


@case(CompileError, "`raise` happens while the kernel is built")
def raise_in_a_branch(A, n):
    if n < 0:
        raise ValueError("negative")  # here


@case(CompileError, "`try` cannot be used")
def try_statement(A, n):
    try:  # here
        A[0, 0] = 1
    finally:
        pass


@case(CompileError, "`:=` cannot be used")
def walrus(A, n):
    A[0, 0] = (x := n) + x  # here


@case(CompileError, "statically true")
def endless_while(A, n):
    while True:  # here
        pass


@case(ValueError, "'A' has shape .* takes 2 indices, not 1")
def error_in_a_while_condition(A, n):
    while A[n, 0] + n > 0 and A[n] > 0:  # here
        n -= 1


@case(ValueError, "step cannot be zero")
def zero_step(A, n):
    for _ in range(0, n, 0):  # here
        pass


@case(TypeError, "an index of 'A' must be an integer")
def float_index(A, n):
    A[n / 2, 0] = 1  # here


@case(TypeError, "an index of 'A' must be an integer, not Ellipsis")
def ellipsis(A, n):
    T.clear(A[..., 0])  # here


@case(TypeError, "slice of 'A'; use T.copy or T.fill")
def assignment_to_a_slice(A, n):
    A[0, :] = 1  # here


@case(TypeError, "slice of 'A'.* cannot be indexed")
def index_of_a_slice(A, n):
    A[0, :][1] = 1  # here


@case(TypeError, "'A' is a buffer, not a number")
def buffer_compared_with_a_number(A, n):
    if A == 0:  # here
        pass


@case(TypeError, "buffer 'A'.*index it")
def buffer_as_a_number(A, n):
    A[0, 0] = T.exp(A)  # here


@case(TypeError, "bit operations need integers")
def shift_of_a_float(A, n):
    A[0, 0] = A[0, 0] << 1  # here


@case(TypeError, "static exponent; write 1 << n")
def integer_to_a_run_time_power(A, n):
    A[0, 0] = 3**n  # here


@case(TypeError, "'float33' is not a dtype; the dtypes are .*float32")
def unknown_dtype(A, n):
    T.alloc_shared(4, "float33")  # here


@case(ValueError, r"static sizes, not \(n, 4\)")
def dynamic_tile(A, n):
    T.alloc_fragment((n, 4), "float32")  # here


@case(ValueError, "scope is one of 'shared'")
def unknown_scope(A, n):
    T.alloc_buffer(4, "float32", scope="texture")  # here


@case(TypeError, "'place' is a T.Ref")
def reference_to_a_copy(A, n):
    x = A[0, 0]
    increment(x)  # here


@case(TypeError, "missing a required argument: 'place'")
def macro_without_its_argument(A, n):
    increment()  # here


@case(CompileError, "'tile' is set inside a run-time loop")
def buffer_after_its_loop(A, n):
    for _ in range(n):
        tile = T.alloc_shared(4, "int32")
    T.clear(tile)  # here


@case(CompileError, "cannot stand inside T.Parallel")
def tile_operation_in_a_parallel_loop(A, n):
    for i in T.Parallel(8):
        T.clear(A[i, :])  # here


@case(CompileError, "T.Parallel can stand in another only directly")
def parallel_loop_under_a_branch(A, n):
    for i in T.Parallel(8):
        if i > n:
            for j in T.Parallel(8):  # here
                A[i, j] = 0


@case(CompileError, "nothing may follow a nested T.Parallel")
def statement_after_a_nested_parallel_loop(A, n):
    for i in T.Parallel(8):
        for j in T.Parallel(8):
            A[i, j] = 0
        A[i, 0] = 1  # here


@case(CompileError, "writes a buffer that the outer one has read")
def nested_parallel_loop_overwrites_its_input(A, n):
    for i in T.Parallel(8):
        first = A[i, 0]
        for j in T.Parallel(8):  # here
            A[i, j] -= first


@case(CompileError, "extent of a nested T.Parallel")
def triangular_parallel_loops(A, n):
    for i in T.Parallel(8):  # here
        for j in T.Parallel(i):
            A[i, j] = 0


@case(CompileError, "kernels cannot be nested")
def nested_kernels(A, n):
    with T.Kernel(1):  # here
        pass


@case(CompileError, "no call can give 'rows' a value")
def size_of_no_tensor(A, n):
    A[0, 0] = T.dynamic("rows")  # here


@case(CompileError, "'n' is both int32 and int64")
def one_size_with_two_types(A, n):
    A[0, 0] = T.dynamic("n", "int64")  # here


@case(CompileError, "T.const 'M'.*T.dynamic")
def const_in_a_prim_func(A, n):
    T.const("M")  # here


@case(ValueError, r"'tile' along dimension 1 gives shape \(4,\), but 'sums' has shape \(8,\)")
def reduction_into_the_wrong_shape(A, n):
    tile, sums = T.alloc_fragment((4, 8), "float32"), T.alloc_fragment(8, "float32")
    T.reduce_sum(tile, sums)  # here


@case(ValueError, "'tile'.* has no dimension 2")
def annotations_are_checked_like_keywords(A, n):
    tile, sums = T.alloc_fragment((4, 8), "float32"), T.alloc_fragment(4, "float32")
    T.reduce_sum(tile, sums, annotations={"dim": 2})  # here


@case(ValueError, "'A'.* cannot be viewed as")
def view_of_another_size(A, n):
    T.reshape(A, (8, 9))  # here


@case(ValueError, "T.transpose cannot turn .*'A'.*'tile'")
def transpose_into_the_wrong_shape(A, n):
    tile = T.alloc_shared((4, 8), "float32")
    T.transpose(A[0:4, :], tile)  # here


@case(ValueError, "statically false")
def false_assumption(A, n):
    T.assume(A.shape[0] == 9)  # here


@case(ValueError, "T.annotate_min_blocks_per_sm takes a static int")
def run_time_hint(A, n):
    T.annotate_min_blocks_per_sm(n)  # here


@case(ValueError, "packs two elements into a byte.*must be even")
def packed_tile_of_odd_width(A, n):
    T.alloc_shared((4, 7), "int4")  # here


@case(ValueError, "T.cumsum cannot put .*'tile'.*'other'")
def scan_into_the_wrong_shape(A, n):
    tile, other = T.alloc_shared((4, 8), "float32"), T.alloc_shared((8, 4), "float32")
    T.cumsum(tile, other)  # here


@case(CompileError, "reducer 'total' has no value yet")
def reducer_that_was_not_started(A, n):
    total = T.alloc_reducer(8, "float32")
    for i, j in T.Parallel(8, 8):
        T.reducer_update(total[i], A[i, j])  # here


def started_reducer():
    total = T.alloc_reducer(8, "float32")
    T.clear(total)
    return total


@case(CompileError, "reducer 'total' can only be updated.*until T.finalize_reducer")
def reducer_read_too_early(A, n):
    total = started_reducer()
    for i in T.Parallel(8):
        A[0, i] = total[i]  # here
        total[i] += 1


@case(CompileError, "reducer 'total' can only be updated.*until T.finalize_reducer")
def reducer_copied_too_early(A, n):
    total = started_reducer()
    T.copy(total, A[0, :])  # here


@case(CompileError, r"reducer 'total' can only be updated.*`total\[i\] \+= v`")
def reducer_updated_by_another_operation(A, n):
    total = started_reducer()
    for i, j in T.Parallel(8, 8):
        total[i] = T.max(total[i], A[i, j])  # here


@case(CompileError, "reducer 'total' can only be updated, inside T.Parallel")
def reducer_updated_by_each_thread(A, n):
    total = started_reducer()
    total[0] += 1  # here


@case(CompileError, "reducer 'total' has been finalized")
def reducer_updated_too_late(A, n):
    total = started_reducer()
    T.finalize_reducer(total)
    for i, j in T.Parallel(8, 8):
        total[i] += A[i, j]  # here


@case(CompileError, "reducer 'total' .*fragment and view that")
def view_of_a_reducer(A, n):
    total = started_reducer()
    T.reshape(total, (2, 4))  # here


@case(ValueError, r"layout of 'tile' puts both \(0, 1\) and \(1, 0\)")
def layout_in_which_elements_collide(A, n):
    tile = T.alloc_shared((4, 8), "float32")
    T.annotate_layout({tile: T.Layout((4, 8), lambda i, j: i + j)})  # here


@case(ValueError, "does not fit .*'tile'")
def layout_of_another_shape(A, n):
    tile = T.alloc_shared((4, 8), "float32")
    T.annotate_layout({tile: tegula.layout.make_swizzled_layout(A)})  # here


@case(TypeError, "forward_fn must be a function of 2 indices")
def layout_of_another_rank(A, n):
    T.Layout((4, 8), lambda i: i)  # here


@case(TypeError, "loop_layout is a T.Fragment")
def loop_layout_that_is_no_layout(A, n):
    for i in T.Parallel(8, loop_layout="rows"):  # here
        A[0, i] = 1


def traced(body, threads=128):
    inlined = T.macro(body)

    @T.prim_func
    def kernel(A: T.Tensor((8, 8)), n: T.int32):
        with T.Kernel(1, threads=threads):
            inlined(A, n)

    return kernel


@pytest.mark.parametrize(("body", "error", "message"), cases.params)
def test_refused_while_tracing(body, error, message):
    with blames(body, error, message):
        traced(body)


def test_a_static_assert_is_checked():
    def body(A, n):
        assert A.shape == (4, 4), "too big"

    with pytest.raises(AssertionError, match="too big"):
        traced(body)


def test_a_constant_index_outside_a_tile(target):
    def body(A, n):
        tile = T.alloc_shared(8, "float32")
        for i in T.Parallel(9):
            tile[i] = A[0, i]  # here
        T.copy(tile, A[1, :])

    with blames(body, CompileError, "index 8 .*'tile'.*enlarge"):
        target.compile(traced(body))


def test_a_variable_that_differs_between_threads(target):
    def body(A, n):
        total = T.alloc_var("float32")
        for i in T.Parallel(8):
            total += A[i, 0]
        A[0, 1] = total  # here

    with blames(body, CompileError, "'total' is private to each thread.*reduction"):
        target.compile(traced(body))


def test_a_tile_too_big_for_shared_memory(target):
    def body(A, n):
        tile = T.alloc_shared((2048, 2048), "float32")  # here
        T.copy(A[0, 0], tile)
        T.copy(tile, A[n, 0])

    with blames(body, CompileError, "'tile'.*(smaller|shrink)"):
        target.compile(traced(body))


def test_an_index_outside_a_view_but_inside_its_fragment(target):
    def body(A, n):
        flat = T.alloc_fragment(16, "float32")
        T.reshape(flat, (4, 4))[0, 4] = 1  # here

    with blames(body, CompileError, "index 4 is outside dimension 1 of a view of 'flat'"):
        target.compile(traced(body))


def test_tma_that_would_have_to_unpack(target):
    def body(A, n):
        tile = T.alloc_shared((8, 64), "float32")
        T.copy(T.view(A, (8, 64), "int4"), tile, prefer_instruction="tma")  # here

    with blames(body, CompileError, "threads themselves must copy.*drop prefer_instruction"):
        target.compile(traced(body))


def test_a_fragment_too_big_to_spill(gpu_target):
    def body(A, n):
        tile = T.alloc_fragment((1024, 1024), "float32")  # here
        T.copy(A[0, 0], tile)
        T.copy(tile, A[n, 0])

    with blames(body, CompileError, "'tile' gives each thread 4096 elements.*more threads"):
        gpu_target.compile(traced(body))


def test_too_many_threads(gpu_target):
    def kernel(A: T.Tensor(8)):
        with T.Kernel(1, threads=2048):  # here
            A[0] = 1

    with blames(kernel, CompileError, "at most 1024 threads"):
        gpu_target.compile(T.prim_func(kernel))


outside = Cases()


@outside.raising(CompileError, "store to 'A' .* inside `with T.Kernel")
def store_outside_a_kernel(A: T.Tensor(8)):
    A[0] = 1  # here


@outside.raising(TypeError, "parameter 'A' must be annotated")  # here
def parameter_without_a_type(A):
    pass


@outside.raising(ValueError, "at most three dimensions")
def grid_of_four_dimensions(A: T.Tensor(8)):
    with T.Kernel(1, 1, 1, 1):  # here
        pass


@outside.raising(ValueError, "must fit int32")
def huge_grid(A: T.Tensor(8)):
    with T.Kernel(2**32 + 1):  # here
        pass


@outside.raising(ValueError, "threads must be .* static")
def run_time_thread_count(n: T.int32):
    with T.Kernel(1, threads=n):  # here
        pass


@outside.raising(CompileError, "'bx' was set in a .* kernel that has ended")
def value_from_an_earlier_kernel(A: T.Tensor(8)):
    with T.Kernel(2) as bx:
        pass
    with T.Kernel(2):
        A[bx] = 1  # here


@outside.raising(CompileError, "only integer arithmetic")
def grid_computed_in_floats(A: T.Tensor(8), scale: T.float32):
    with T.Kernel(T.int32(scale * 2)) as bx:  # here
        A[bx] = 1


@pytest.mark.parametrize(("function", "error", "message"), outside.params)
def test_refused_outside_the_kernel(function, error, message):
    with blames(function, error, message):
        tegula.compile(T.prim_func(function), target="cpu")


def test_the_language_outside_any_function():
    with pytest.raises(TypeError, match=r"only in a function under @T\.prim_func"):
        T.alloc_shared(4, "float32")
