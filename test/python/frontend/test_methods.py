"""Kernels and macros as methods, under other decorators, and as attributes that are copied."""

import copy
import functools
import pickle
from unittest import mock

import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import apply
from support import assert_equal, integers
from tegula._simulator import launch


def scaled(A: T.Tensor(8), k=2):
    B = T.empty(8)
    with T.Kernel(1):
        for i in T.Parallel(8):
            B[i] = A[i] * k
    return B


@T.macro
def scale_into(A, B, k):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(8):
            B[i] = A[i] * k


class Base:
    k = 5

    @T.macro
    def shifted(self, x):
        return x + 1 if x > 0 else x


class Layer(Base):
    borrowed = tegula.jit(scaled, target="cpu")

    def __init__(self, k):
        self.__k = k

    @T.macro
    def shifted(self, x, __by=10):
        __total = 0
        for _ in range(2):
            __total += super().shifted(x) if x < 3 else __by
        return __total * self.__k

    @tegula.jit(target="cpu")
    def eager(self, A, offset=0):
        n = T.const("n")
        A: T.Tensor(n)
        B = T.empty(n)

        @T.macro
        def inner(x):
            return x * self.__k

        with T.Kernel(1):
            for i in T.Parallel(n):
                B[i] = inner(A[i]) + offset
        return B

    @tegula.jit(target="cpu", out_idx=-1)
    def lazy(self, n, sign=1):
        @T.prim_func
        def main(A: T.Tensor(n), B: T.Tensor(n)):
            scale_into(A, B, self.__k * sign)

        return main

    @tegula.autotune([{"k": 7}], warmup=0, rep=1, progress=False)
    @tegula.jit(target="cpu")
    def tuned(self, A: T.Tensor(8), k):
        B = T.empty(8)
        scale_into(A, B, self.__k * k)
        return B

    @T.prim_func
    def traced(self, A: T.Tensor(8), B: T.Tensor(8)):
        scale_into(A, B, self.__k)

    def undecorated(self, A: T.Tensor(8), B: T.Tensor(8)):
        scale_into(A, B, self.__k)

    @tegula.jit(target="cpu")
    @classmethod
    def of_class(cls, A: T.Tensor(8), B: T.Tensor(8)):
        scale_into(A, B, cls.k)

    @classmethod
    @tegula.jit(target="cpu")
    def of_class_outside(cls, A: T.Tensor(8), B: T.Tensor(8)):
        scale_into(A, B, cls.k)

    @tegula.jit(target="cpu")
    @staticmethod
    def static(k, A: T.Tensor(8), B: T.Tensor(8)):
        scale_into(A, B, k)


def test_a_jitted_method_takes_its_object():
    a = integers(8)
    for k in (2, 3, 2):
        layer = Layer(k)
        assert_equal(layer.eager(a, 1), a * k + 1)
        assert_equal(Layer.eager(layer, a), a * k)
        assert_equal(layer.lazy(8, -1)(a), a * -k)
        assert_equal(layer.eager.compile(n=8)(a), a * k)
        assert_equal(layer.tuned(a), a * k * 7)
        assert layer.lazy.par_compile([(8,), {"n": 8}], 1) == [Layer(k).lazy(8)] * 2


def test_a_jitted_method_under_torch_compile_and_in_the_simulator():
    a, layer = integers(8), Layer(2)
    compiled = torch.compile(lambda x: layer.eager(x + 1) - 1, backend="eager")
    for layer._Layer__k in (2, 3, 3):
        assert_equal(compiled(a), (a + 1) * layer._Layer__k - 1)
    with tegula.simulating("sm_80"), mock.patch.object(launch, "load", wraps=launch.load) as load:
        assert_equal(layer.eager(a), a * 3)
    assert load.call_args.args[0].chip == "sm_80"


def test_a_function_that_a_class_only_holds_is_not_a_method():
    a = integers(8)
    assert_equal(Layer(2).borrowed(a, 3), a * 3)


def test_class_static_and_bound_methods():
    class Other(Layer):
        k = 6

    a = integers(8)
    for call, k in [
        (Layer.of_class, 5),
        (Other(2).of_class, 6),
        (Other.of_class_outside, 6),
        (functools.partial(Layer(2).static, 4), 4),
        (tegula.jit(Layer(3).undecorated, target="cpu"), 3),
    ]:
        b = torch.zeros(8)
        call(a, b)
        assert_equal(b, a * k)


def test_a_traced_method(target):
    a = integers(8)
    assert_equal(target.compile(Layer(2).traced, -1)(a), a * 2)
    assert_equal(target.compile(T.prim_func(Layer(3).undecorated), -1)(a), a * 3)


def test_a_macro_with_super_and_private_names(target):
    a = integers(40, dtype=torch.int32)
    (actual,) = apply(target, lambda x: [Layer(3).shifted(x)], [a], ["int32"])
    assert_equal(actual, torch.where(a < 3, a + (a > 0), 10) * 6)


def wrapping(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def if_positive(function):
    def wrapper(*args):
        if args[-1] > 0:
            function(*args)

    return wrapper


class Calling:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        return self.function(*args)


@pytest.mark.parametrize("decorator", [wrapping, if_positive, Calling, torch.no_grad()])
def test_a_decorated_macro_keeps_its_references_and_its_branches(target, decorator):
    @T.macro
    @decorator
    def add(place: T.Ref, amount):
        if amount > 0:
            place += amount

    def body(a, b):
        total = T.alloc_var("int32", a)
        add(total, b)
        return [total]

    a, b = integers(2, 40, dtype=torch.int32)
    assert_equal(apply(target, body, [a, b], ["int32"])[0], a + b.relu())


def test_a_decorator_that_would_skip_a_macro_is_refused():
    with pytest.raises(TypeError, match="cannot wrap a kernel or a macro"):
        T.macro(functools.cache(scaled))


def test_a_decorated_eager_function():
    a = integers(8)
    assert_equal(tegula.jit(wrapping(scaled), target="cpu")(a, 3), a * 3)


at_top_level = tegula.jit(scaled, target="cpu")


@tegula.jit(target="cpu")
def under_its_own_name(A: T.Tensor(8)):
    B = T.empty(8)
    scale_into(A, B, 3)
    return B


class Holder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.k, self.layer = 4, Layer(5)

        @T.macro
        def times_k(x):
            return x * self.k

        @tegula.jit(target="cpu")
        def local(A: T.Tensor(8)):
            B = T.empty(8)
            with T.Kernel(1):
                for i in T.Parallel(8):
                    B[i] = times_k(A[i])
            return B

        self.functions = [at_top_level, under_its_own_name, local, self.layer.eager]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_module_with_jitted_functions_is_copied(duplicate):
    a, holder = integers(8), Holder()
    for each in (holder, duplicate(holder), duplicate(duplicate(holder))):
        assert_equal(
            torch.stack([f(a) for f in each.functions]), torch.outer(torch.arange(2, 6), a)
        )
        assert each.functions[1] is under_its_own_name
        assert each.functions[3].__self__ is each.layer


def test_an_unpickled_closure_reads_the_unpickled_module():
    a, holder = integers(8), pickle.loads(pickle.dumps(Holder()))
    holder.k = 9
    assert_equal(holder.functions[2](a), a * 9)
