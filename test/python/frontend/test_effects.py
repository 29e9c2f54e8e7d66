"""What tracing does to Python's objects is what plain Python would have done, or is refused."""

import functools
import itertools
import types

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import Cases, apply, blames
from support import assert_equal, integers

STACK, LOG, SQUARES, COUNT = [], [], {}, 0


@pytest.fixture(autouse=True)
def _fresh_state(monkeypatch):
    for name, value in {"STACK": [], "LOG": [], "SQUARES": {}, "COUNT": 0}.items():
        monkeypatch.setitem(globals(), name, value)


def push():
    STACK.append(1)


def count():
    global COUNT
    COUNT += 1
    return COUNT


def square(n):
    LOG.append(n)
    if n not in SQUARES:
        SQUARES[n] = n * n
    return SQUARES[n]


class Meter:
    def __init__(self):
        self.total, self.seen = 0, []

    def add(self, amount):
        self.total += amount

    def see(self):
        self.seen.append(1)


@T.macro
def sum_that_is_traced_twice(A):
    total = 0
    for i in range(4):
        total += A[i]
    return total


@pytest.mark.parametrize("kind", [iter, lambda items: (x for x in items)])
def test_iterators_give_their_items_to_every_trace(kind):
    @tegula.jit(target="cpu")
    def filtered(A: T.Tensor(4), early, taps):
        first = next(early)
        B = T.empty(1)
        with T.Kernel(1):
            total = sum(A[j] * w for j, w in enumerate(taps)) + sum(holder.rest) + first
            B[0] = total + sum_that_is_traced_twice(A)
        return B

    a = integers(4)
    for weights in ([1, 2, 3], [4, 5, 6]):
        early, rest = kind([10, 20]), kind([100, 200])
        holder = types.SimpleNamespace(rest=rest)
        expected = a[:3] @ torch.tensor(weights).float() + 310 + a.sum()
        assert filtered(a, early, kind(weights)).item() == expected
        assert (list(early), holder.rest, list(rest)) == ([20], rest, [])


def test_an_iterator_that_cannot_be_replayed_is_refused():
    take = itertools.count().__next__

    def kernel(A: T.Tensor(4)):  # here
        with T.Kernel(1):
            A[0] = take() + sum_that_is_traced_twice(A)

    with blames(kernel, tegula.CompileError, "count in 'take' cannot give its items twice"):
        T.prim_func(kernel)


def test_a_second_trace_starts_from_the_same_state():
    queue, meter, table = [1, 2, 3], Meter(), np.zeros(1)

    @tegula.jit(target="cpu")
    def kernel(A: T.Tensor(4)):
        meter.add(queue.pop())
        table[0] += 1000
        with T.Kernel(1):
            A[0] = count() * 100 + meter.total * 10 + table[0] + sum_that_is_traced_twice(A)

    a = integers(4)
    expected = 1130 + a.sum()
    kernel(a)
    assert (a[0], queue, COUNT, meter.total) == (expected, [1, 2], 1, 3)


def test_a_helper_may_log_and_fill_a_cache_in_a_loop():
    @T.prim_func
    def kernel(A: T.Tensor(4)):
        with T.Kernel(1):
            for i in range(4):
                if A[i] > 0:
                    A[i] += square(3)
                A[i] += square(2)

    a = integers(4)
    expected = a + (a > 0) * 9 + 4
    tegula.compile(kernel, target="cpu")(a)
    assert_equal(a, expected)
    assert SQUARES == {3: 9, 2: 4}


changes = Cases()


@changes.raising(tegula.CompileError, "list in 'STACK' is changed once")
def a_global_list(A, meter):
    for _ in range(4):  # here
        push()
    A[0] = len(STACK)


@changes.raising(tegula.CompileError, "variable 'COUNT'")
def a_global_number_in_a_lazy_operand(A, meter):
    A[0] = A[1] > 0 and count()  # here


@changes.raising(tegula.CompileError, "dict in 'SQUARES'")
def a_cache_whose_size_is_read(A, meter):
    if A[1] > 0:  # here
        square(3)
    A[0] = len(SQUARES)


@changes.raising(tegula.CompileError, "Meter in 'meter'")
def an_attribute(A, meter):
    if A[1] > 0:  # here
        meter.add(1)
    else:
        meter.add(-1)
    A[0] = meter.total


@changes.raising(tegula.CompileError, "list in 'mine'")
def a_list_in_an_attribute(A, meter):
    mine = Meter()
    while A[1] > 0:  # here
        mine.see()


@changes.raising(tegula.CompileError, "variable 'total'")
def a_variable_of_the_kernel(A, meter):
    total = 0

    def add():
        nonlocal total
        total += 1

    for _ in range(4):  # here
        add()
    A[0] = total


@changes.raising(tegula.CompileError, "generator in 'items'")
def a_generator(A, meter):
    items = (k for k in [1, 2])
    for i in range(4):  # here
        for k in items:
            A[i] += k


@changes.raising(tegula.CompileError, "how many items this iterator has left")
def an_iterator_after_a_break(A, meter):
    items = iter([1, 2, 3])
    for _, k in enumerate(items):
        if A[k] > 0:
            break
    A[0] = next(items, 0)  # here


@changes.raising(tegula.CompileError, "no identity")
def the_identity_of_a_number(A, meter):
    A[0] = A[1] is A[2]  # here


@pytest.mark.parametrize(("body", "error", "message"), changes.params)
def test_what_has_no_meaning_at_run_time_is_refused(body, error, message):
    inlined, meter = T.macro(body), Meter()

    def kernel(A: T.Tensor(4)):
        with T.Kernel(1):
            inlined(A, meter)

    with blames(body, error, message):
        T.prim_func(kernel)


@T.macro
def bump(place: T.Ref):
    place += 1
    return place


def test_conditions_have_their_effects_as_often_as_in_python(target):
    def body(a, b):
        tests, tries, n = T.alloc_var("int32"), T.alloc_var("int32"), 0
        while (bump(tests), n < 3)[1]:
            n += 1
        found = any(bump(tries) > a for _ in range(3))
        taken = T.alloc_var("int32")
        for item in (bump(taken) for _ in range(3)):
            if item > a:
                break
        return [tests, tries, found, taken]

    a = integers(40, dtype=torch.int32)
    tests, tries, found, taken = apply(target, body, [a, a], ["int32"] * 4)
    assert tests.tolist() == [4] * 40
    assert_equal(tries, (a + 1).clamp(1, 3))
    assert_equal(found, a < 3)
    assert_equal(taken, tries)


def test_objects_and_calls_keep_the_value_that_a_variable_had(target):
    def bumped_by_a_helper(variable):
        bump(variable)
        return variable

    def body(a, b):
        x = T.alloc_var("int32", a)
        box, table, items = types.SimpleNamespace(x=x), dict(x=x), [x for _ in range(2)]
        add, default = functools.partial(sum, start=x), lambda x=x: x
        pair = divmod(x, abs(bump(x)) + 1)
        latest = bumped_by_a_helper(x)
        return [box.x + table["x"] + items[1] + add([]) + default(), pair[0], latest, x]

    a = integers(40, dtype=torch.int32)
    kept, quotient, latest, last = apply(target, body, [a, a], ["int32"] * 4)
    assert_equal(kept, a * 5)
    assert_equal(quotient, a // ((a + 1).abs() + 1))
    assert_equal(torch.stack([latest, last]), torch.stack([a + 2] * 2))
