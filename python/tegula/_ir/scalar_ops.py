"""Which MLIR op carries out each operation on scalars, or on the lanes of vectors."""

from collections.abc import Sequence

from tegula._ir.dtypes import dtype, float8_e8m0fnu, float32, float64
from tegula._ir.trace import current_trace, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _arith_ops_gen as arith
from tegula._mlir.dialects import _math_ops_gen as math
from tegula._mlir.dialects import _tile_ops_gen as tile

# For signed integers, unsigned integers and floats.
_BINARY = {
    "add": (arith.AddIOp, arith.AddIOp, arith.AddFOp),
    "sub": (arith.SubIOp, arith.SubIOp, arith.SubFOp),
    "mul": (arith.MulIOp, arith.MulIOp, arith.MulFOp),
    "div": (None, None, arith.DivFOp),
    "floordiv": (arith.FloorDivSIOp, arith.DivUIOp, None),
    "ceildiv": (arith.CeilDivSIOp, None, None),
    "mod": (tile.ModOp, arith.RemUIOp, None),
    "min": (arith.MinSIOp, arith.MinUIOp, arith.MinNumFOp),
    "max": (arith.MaxSIOp, arith.MaxUIOp, arith.MaxNumFOp),
    "minimum": (arith.MinSIOp, arith.MinUIOp, arith.MinimumFOp),
    "maximum": (arith.MaxSIOp, arith.MaxUIOp, arith.MaximumFOp),
    "and": (arith.AndIOp, arith.AndIOp, None),
    "or": (arith.OrIOp, arith.OrIOp, None),
    "xor": (arith.XOrIOp, arith.XOrIOp, None),
    "shl": (arith.ShLIOp, arith.ShLIOp, None),
    "shr": (arith.ShRSIOp, arith.ShRUIOp, None),
    "pow": (None, None, math.PowFOp),
    "atan2": (None, None, math.Atan2Op),
    "fmod": (None, None, arith.RemFOp),
    "copysign": (None, None, math.CopySignOp),
}

# The numbers of arith's predicates, in the same order. Only `!=` holds for NaN.
COMPARISONS = {
    "eq": (0, 0, 1),
    "ne": (1, 1, 13),
    "lt": (2, 6, 4),
    "le": (3, 7, 5),
    "gt": (4, 8, 2),
    "ge": (5, 9, 3),
}

#: The number of that rounding mode in arith.
_UPWARD = 2

_FUNCTIONS = {
    "exp": math.ExpOp,
    "exp2": math.Exp2Op,
    "log": math.LogOp,
    "log2": math.Log2Op,
    "log10": math.Log10Op,
    "log1p": math.Log1pOp,
    "sqrt": math.SqrtOp,
    "rsqrt": math.RsqrtOp,
    "sin": math.SinOp,
    "cos": math.CosOp,
    "tan": math.TanOp,
    "asin": math.AsinOp,
    "acos": math.AcosOp,
    "atan": math.AtanOp,
    "sinh": math.SinhOp,
    "cosh": math.CoshOp,
    "expm1": math.ExpM1Op,
    "fma": math.FmaOp,
    "popcount": math.CtPopOp,
    "clz": math.CountLeadingZerosOp,
    "tanh": math.TanhOp,
    "erf": math.ErfOp,
    "floor": math.FloorOp,
    "ceil": math.CeilOp,
    "trunc": math.TruncOp,
    "round": math.RoundEvenOp,
}


def _emit(op: type, *operands: object) -> ir.Value:
    return current_trace("a run-time value").emit(op, *operands).result


def _emit_vector_op(
    name: str, result: ir.Type, operands: Sequence[ir.Value], **attributes: ir.Attribute
) -> ir.Value:
    # The dialect is loaded only now, since each canonicalization pays for all that are loaded.
    result.context.get_dialect_descriptor("vector")
    trace = current_trace("a run-time value")
    return trace.emit(ir.Operation.create, f"vector.{name}", [result], operands, attributes).result


def extract_lane(vector: ir.Value, position: int, lane: dtype) -> ir.Value:
    static_position = ir.DenseI64ArrayAttr.get([position])
    return _emit_vector_op("extract", value_type(lane), [vector], static_position=static_position)


def _reinterpret(value: ir.Value, source: dtype, kind: dtype) -> ir.Value:
    if source.lanes == kind.lanes:
        is_same = value.type == value_type(kind)
        return value if is_same else _emit(arith.BitcastOp, value_type(kind), value)
    # Only vectors can change their number of lanes, so a scalar passes for a vector of one.
    before, after = (ir.VectorType.get([x.lanes], value_type(x._lane)) for x in (source, kind))
    if source.lanes == 1:
        value = _emit_vector_op("broadcast", before, [value])
    value = _emit_vector_op("bitcast", after, [value])
    return extract_lane(value, 0, kind) if kind.lanes == 1 else value


def attribute(value: float, kind: dtype) -> ir.Attribute:
    if kind.lanes > 1:
        return ir.DenseElementsAttr.get_splat(value_type(kind), attribute(value, kind._lane))
    if kind.kind == "float":
        return ir.FloatAttr.get(value_type(kind), float(value))
    if kind.kind == "bool":
        return ir.BoolAttr.get(bool(value))
    half = 1 << kind.bits - 1
    return ir.IntegerAttr.get(value_type(kind), (int(value) + half) % (2 * half) - half)


def constant(value: float, kind: dtype) -> ir.Value:
    return _emit(arith.ConstantOp, attribute(value, kind))


def _convert(value: ir.Value, source: dtype, kind: dtype) -> ir.Value:
    def through(wide: dtype) -> ir.Value:
        wide = wide._times(kind.lanes)
        return _convert(_convert(value, source, wide), wide, kind)

    if source._is_storage_only and kind != source._computed:
        return through(source._computed)
    if kind._lane == float8_e8m0fnu:
        if source._lane not in (float32, float64):
            return through(float32 if source.bits <= 16 else float64)
        upward = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _UPWARD)
        trace = current_trace("a run-time value")
        return trace.emit(arith.TruncFOp, value_type(kind), value, roundingmode=upward).result
    if kind.kind == "bool":
        return emit("ne", [value, constant(0, source)], source, kind)
    if source.kind == kind.kind == "float":
        if source.bits == kind.bits:
            return through(float32)
        op = arith.ExtFOp if kind.bits > source.bits else arith.TruncFOp
    elif kind.kind == "float":
        op = arith.SIToFPOp if source.kind == "int" else arith.UIToFPOp
    elif source.kind == "float":
        op = arith.FPToSIOp if kind.kind == "int" else arith.FPToUIOp
    elif kind.bits == source.bits:
        return value
    elif kind.bits < source.bits:
        op = arith.TruncIOp
    else:
        op = arith.ExtSIOp if source.kind == "int" else arith.ExtUIOp
    return _emit(op, value_type(kind), value)


def _divide_floats(op: str, first: ir.Value, second: ir.Value, kind: dtype) -> ir.Value:
    """Starts from the exact remainder, as Python does, since the quotient may round up."""
    wide = kind if kind.bits >= 32 else float32._times(kind.lanes)

    def apply(name: str, *operands: ir.Value) -> ir.Value:
        return emit(name, list(operands), wide, wide)

    if kind != wide:
        first, second = _convert(first, kind, wide), _convert(second, kind, wide)
    zero = constant(0, wide)
    rest = _emit(arith.RemFOp, first, second)
    signs_differ = _emit(arith.XOrIOp, apply("lt", rest, zero), apply("lt", second, zero))
    overshoots = _emit(arith.AndIOp, signs_differ, apply("ne", rest, zero))
    if op == "mod":
        result = apply("select", overshoots, apply("add", rest, second), rest)
    else:
        quotient = apply("round", apply("div", apply("sub", first, rest), second))
        result = apply("select", overshoots, apply("sub", quotient, constant(1, wide)), quotient)
    return result if kind == wide else _convert(result, wide, kind)


def _composite(op: str, values: list[ir.Value], kind: dtype) -> ir.Value:
    """The divisions that arith has no op for."""

    def apply(name: str, *operands: ir.Value) -> ir.Value:
        return emit(name, list(operands), kind, kind)

    first, second = values
    if kind.kind != "float":
        remainder = apply("min", apply("mod", first, second), constant(1, kind))
        return apply("add", apply("floordiv", first, second), remainder)
    if op == "ceildiv":
        return apply("neg", apply("floordiv", apply("neg", first), second))
    return _divide_floats(op, first, second, kind)


def emit(op: str, values: list[ir.Value], operand: dtype, result: dtype) -> ir.Value:
    column = {"int": 0, "uint": 1, "bool": 1, "float": 2}[operand.kind]
    is_float = operand.kind == "float"
    if op in _BINARY:
        native = _BINARY[op][column]
        return _emit(native, *values) if native else _composite(op, values, operand)
    if op in COMPARISONS:
        predicate = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), COMPARISONS[op][column])
        return _emit(arith.CmpFOp if is_float else arith.CmpIOp, predicate, *values)
    if op == "convert":
        return _convert(values[0], operand, result)
    if op == "reinterpret":
        return _reinterpret(values[0], operand, result)
    if op in ("broadcast", "from_elements"):
        return _emit_vector_op(op, value_type(result), values)
    if op == "select":
        return _emit(arith.SelectOp, *values)
    if op == "neg" and is_float:
        return _emit(arith.NegFOp, *values)
    if op == "neg":
        return _emit(arith.SubIOp, constant(0, operand), *values)
    if op == "abs" and operand.kind == "uint":
        return values[0]
    if op == "abs":
        return _emit(math.AbsFOp if is_float else math.AbsIOp, *values)
    return _emit(_FUNCTIONS[op], *values)
