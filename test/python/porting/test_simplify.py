"""`apply_simplify` drops the tensors that a function does not use."""

import pytest
from tegula.transform.simplify import apply_simplify, simplify_prim_func

import tegula
import tegula.language as T
from support import assert_equal, integers


def shifted(with_bias):
    n = T.dynamic("n")

    @T.prim_func
    def main(Bias: T.Tensor(n), X: T.Tensor((3, n)), p: T.ptr, Spare: T.Tensor(4), Y: T.Tensor(n)):
        weights = T.make_tensor(p, 3)
        with T.Kernel(T.ceildiv(n, 32), threads=32) as bx:
            for i in T.Parallel(32):
                at = bx * 32 + i
                Y[at] = sum(X[row, at] * weights[row] for row in (0, 1, 2))
                if with_bias:
                    Y[at] += Bias[at]

    return main


@pytest.mark.parametrize("with_bias", [False, True])
def test_unused_tensors_leave_the_call(target, with_bias):
    bias, x, weights = integers(50), integers(3, 50), integers(3)
    run = target.compile(simplify_prim_func(shifted)(with_bias), -1)
    assert_equal(run(*[bias] * with_bias, x, weights), weights @ x + bias * with_bias)


def test_a_tensor_that_alone_gives_a_size_stays(target):
    n, unused = T.dynamic("n, unused")

    @T.prim_func
    def main(Other: T.Tensor(unused), Rows: T.Tensor(n), Count: T.Tensor(1, "int32")):
        with T.Kernel(1):
            Count[0] = n

    assert target.compile(apply_simplify(main), -1)(integers(11)).tolist() == [11]


def test_it_stands_under_the_decorator():
    factory = tegula.jit(out_idx=-1, target="cpu")(simplify_prim_func(shifted))
    assert [each.name for each in factory(False).params] == ["X", "p", "Y"]
