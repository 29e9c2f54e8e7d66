"""The names of TVM that work, and those that only import."""

import pytest
import torch
from tegula.tvm import DataType, tir, tirx
from tegula.tvm.relax.frontend import Importer

import tegula
import tegula.language as T
from support import assert_equal


def elementwise(target, function, a, b, kind):
    @T.prim_func
    def main(A: T.Tensor(64, a.dtype), B: T.Tensor(64, b.dtype), C: T.Tensor(64, kind)):
        with T.Kernel(1):
            for i in T.Parallel(64):
                C[i] = function(tirx.BufferLoad(A, [i]), B[i])

    return target.compile(main, -1)(a, b)


BINARY = {
    tirx.Add: torch.add,
    tirx.Sub: torch.sub,
    tirx.Mul: torch.mul,
    tirx.Div: lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    tirx.Mod: torch.fmod,
    tirx.FloorDiv: torch.floor_divide,
    tirx.FloorMod: torch.remainder,
    tirx.Min: torch.minimum,
    tirx.Max: torch.maximum,
    **{getattr(tirx, name): getattr(torch, name.lower()) for name in ("EQ", "NE", "LT", "LE")},
    tirx.GT: torch.gt,
    tirx.GE: torch.ge,
    lambda a, b: tirx.all(a > 0, b > 0, a != b): lambda a, b: (a > 0) & (b > 0) & (a != b),
    lambda a, b: tir.any(a > 5, b > 5, a == b): lambda a, b: (a > 5) | (b > 5) | (a == b),
}


def test_the_nodes_of_integers(target):
    @T.prim_func
    def main(A: T.Tensor((2, 64), "int32"), C: T.Tensor((len(BINARY), 64), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(64):
                for row, node in enumerate(BINARY):
                    C[row, i] = node(tirx.BufferLoad(A, [0, i]), A[1, i])

    a = torch.randint(-9, 10, (2, 64), dtype=torch.int32)
    a[1][a[1] == 0] = 4
    expected = torch.stack([reference(*a).int() for reference in BINARY.values()])
    assert_equal(target.compile(main, -1)(a), expected)


def test_constants_keep_their_type(target):
    def high_half(a: tirx.PrimExpr, b: tir.PrimExpr):
        bits = tirx.reinterpret("uint32", a) >> tirx.const(16, "uint32")
        wide = tirx.reinterpret(T.float32, bits << tirx.IntImm("uint32", 16))
        return tirx.Select(b > tirx.const(0.0), wide, tirx.Div(a, tirx.FloatImm("float32", 2)))

    a, b = torch.randn(2, 64)
    cut = (a.view(torch.int32) & -65536).view(torch.float32)
    assert_equal(elementwise(target, high_half, a, b, "float32"), torch.where(b > 0, cut, a / 2))
    assert (tirx.const(1).dtype, tirx.const(1, "uint8").dtype) == ("int32", "uint8")
    assert DataType("bfloat16").bits == 16
    with pytest.raises(ValueError, match="cannot hold 300"):
        tirx.IntImm("int8", 300)


def test_dtypes_have_tilelangs_names_and_questions():
    assert (T.short, T.long, T.boolean, T.get_tvm_dtype(torch.half)) == (
        "int16",
        "int64",
        "bool",
        T.half,
    )
    kinds = [T.float4_e2m1fn, torch.float8_e5m2, "int4", T.float16]
    assert list(map(T.is_f8f6f4_family, kinds)) == [True, True, False, False]
    assert list(filter(T.is_float4, kinds)) == list(filter(T.is_float4_e2m1fn, kinds)) == kinds[:1]
    assert tegula.dtypes.resolve_torch_storage_dtype("uint4") == "uint8"
    assert all(isinstance(getattr(T, name), T.dtype) for name in tegula.dtypes._all_dtypes)


def test_a_var_is_a_dynamic_size():
    n = tirx.Var("n", "int32")

    @T.prim_func
    def main(A: T.Tensor(n, "int32"), B: T.Tensor(n + 1, "int32")):
        with T.Kernel(n + 1) as i:
            assert isinstance(A, tirx.Buffer) and isinstance(A[i], tirx.BufferLoad)
            assert isinstance(i, tirx.Var) and isinstance(A[0:2], tirx.BufferRegion)
            B[i] = A[i] + n

    assert isinstance(main, tirx.PrimFunc) and isinstance(n * 2, tirx.Mul)
    assert isinstance(n, tirx.PrimExpr) and not isinstance(n, tirx.IntImm | tirx.Mul)
    assert isinstance(tirx.const(3), tirx.IntImm) and not isinstance(3, tirx.IntImm)
    a = torch.tensor([5, 7], dtype=torch.int32)
    assert tegula.compile(main, -1, target="cpu")(a).tolist() == [7, 9, 2]


def test_any_other_name_imports_and_says_what_is_missing_when_used():
    class Mine(Importer):
        def load(self, module: Importer | None, items: Importer[int]):
            raise AssertionError

    assert not isinstance(3, Importer)
    for use in (Importer, Mine, Importer.Inner.make, lambda: list(Importer), lambda: Importer + 1):
        with pytest.raises(NotImplementedError, match=r"tvm.relax.frontend.Importer\S* is missing"):
            use()
    with pytest.raises(ImportError):
        Importer()
    with pytest.raises(tegula.CompileError, match=r"(?s)test_tvm_names.py.*tvm.tirx.For is miss"):

        @T.prim_func
        def main(A: T.Tensor(4)):
            with T.Kernel(1):
                tirx.For(A)
