// In a register, a value of a storage-only type is its code in the low bits of a byte, whose other
// bits are zero. A conversion decodes it to a type that holds it exactly, or encodes it from one.

#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Types/Bits.h"
#include "tile/Transforms/Types/NarrowTypes.h"
#include "tile/Transforms/Types/Rescale.h"

namespace mlir::tile {

namespace {
/// Builds the conversions from and to codes.
class Codec {
public:
  explicit Codec(Operation *op) : b(op) {}

  /// `from` and `to` say whether an integer is unsigned, as the element types of buffers do.
  Value convert(Value value, Type from, Type to) {
    if (isStorageOnly(from))
      std::tie(value, from) = decode(value, from);
    return isStorageOnly(to) ? encode(value, from, to) : b.convert(value, from, to);
  }

  Value reinterpret(Value value, Type to) {
    return isStorageOnly(to) ? bitcast(value, b.getI8Type()) : bitcast(value, to);
  }

private:
  Value number(Value like, int64_t value) { return b.integer(like.getType(), value); }
  Value real(Value like, double value) { return b.constant(b.getFloatAttr(like.getType(), value)); }
  Value bitcast(Value value, Type type) { return b.createOrFold<arith::BitcastOp>(type, value); }
  Value bitsIn(Value x) { return bitcast(x, b.getIntegerType(bitsOf(x.getType()))); }
  Value mask(Value x, int64_t bits) { return b.createOrFold<arith::AndIOp>(x, number(x, bits)); }
  Value either(Value x, Value y) { return b.createOrFold<arith::OrIOp>(x, y); }
  Value left(Value x, int64_t count) { return b.createOrFold<arith::ShLIOp>(x, number(x, count)); }
  Value right(Value x, int64_t count) {
    return b.createOrFold<arith::ShRSIOp>(x, number(x, count));
  }
  static int mantissaOf(Value x) {
    return static_cast<int>(cast<FloatType>(x.getType()).getFPMantissaWidth()) - 1;
  }

  std::pair<Value, Type> decode(Value code, Type type) {
    int64_t spare = 8 - bitsOf(type);
    if (type.isUnsignedInteger())
      return {code, b.getIntegerType(8, /*isSigned=*/false)};
    if (type.isInteger())
      return {right(left(code, spare), spare), b.getI8Type()};
    Value word = arith::ExtUIOp::create(b, b.getI32Type(), code);
    Value value = isa<Float4E2M1FNType>(type) ? decodeE2M1(word) : decodeE8M0(word);
    return {value, value.getType()};
  }

  /// Puts the sign, exponent and mantissa in their places in a float16, and then corrects for the
  /// larger bias of its exponent.
  Value decodeE2M1(Value code) {
    Value bits = either(left(mask(code, 7), 9), left(mask(code, 8), 12));
    Value half = bitcast(b.resize(bits, b.getI16Type()), b.getF16Type());
    return arith::MulFOp::create(b, half, real(half, 0x1p14));
  }

  /// The code is the exponent of a float32, except that 0 gives a subnormal and 255 gives NaN.
  Value decodeE8M0(Value code) {
    Value isSmallest = b.equal(code, 0), isSpecial = either(isSmallest, b.equal(code, 255));
    Value exponent = left(code, 23), top = b.i32(1 << 22);
    return bitcast(either(exponent, b.select(isSpecial, top, b.i32(0))), b.getF32Type());
  }

  Value encode(Value value, Type from, Type to) {
    if (to.isInteger())
      return encodeInteger(value, from, to);
    bool isExactInSingle = bitsOf(from) <= (isa<FloatType>(from) ? 32 : 16);
    value = b.convert(value, from, isExactInSingle ? b.getF32Type() : b.getF64Type());
    return b.resize(isa<Float4E2M1FNType>(to) ? encodeE2M1(value) : encodeE8M0(value),
                    b.getI8Type());
  }

  /// An integer wraps round, and a float saturates.
  Value encodeInteger(Value value, Type from, Type to) {
    int64_t count = int64_t{1} << bitsOf(to), least = to.isUnsignedInteger() ? 0 : -count / 2;
    if (isa<FloatType>(from)) {
      value = b.convert(value, from, b.getI32Type());
      value = b.max(value, b.i32(least));
      value = b.min(value, b.i32(least + count - 1));
      from = b.getI32Type();
    }
    return mask(b.convert(value, from, b.getI8Type()), count - 1);
  }

  /// The values are 1/2 apart up to 2, 1 apart up to 4, and then 2 apart. So the code of a
  /// magnitude x is min(2 x, x + 2, x / 2 + 4, 7), rounded to the nearest even.
  Value encodeE2M1(Value x) {
    // Adding a number whose last place is 1 lets the adder do the rounding.
    double magic = std::ldexp(1.0, mantissaOf(x));
    Value magnitude = math::AbsFOp::create(b, x), least = real(x, magic + 7);
    for (int line = 0; line < 3; ++line) {
      Value scaled = arith::MulFOp::create(b, magnitude, real(x, std::ldexp(2.0, -line)));
      Value rounded = arith::AddFOp::create(b, scaled, real(x, magic + 2 * line));
      least = arith::MinNumFOp::create(b, least, rounded);
    }
    Value code = mask(bitsIn(least), 7), isNegative = b.less(bitsIn(x), 0), sign = number(code, 8);
    return either(code, b.select(isNegative, sign, number(code, 0)));
  }

  /// Drops the sign, rounds up and saturates.
  Value encodeE8M0(Value x) {
    int64_t bias = APFloat::semanticsMaxExponent(cast<FloatType>(x.getType()).getFloatSemantics());
    Value bits = bitsIn(math::AbsFOp::create(b, x));
    Value code = b.add(right(b.add(bits, -1), mantissaOf(x)), 128 - bias);
    code = b.min(code, number(code, 254));
    Value isTiny = b.compare(arith::CmpIPredicate::sle, bits, bitsIn(real(x, 0x1p-127)));
    code = b.select(isTiny, number(code, 0), code);
    Value isNan = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, x, x);
    return b.select(isNan, number(code, 255), code);
  }

  ScalarBuilder b;
};

/// An op that converts or reinterprets, with the types that it had.
struct Conversion {
  Operation *op;
  Type from, to;
};
} // namespace

static TypedAttr codeOf(TypedAttr constant) {
  if (!constant || !isStorageOnly(constant.getType()))
    return constant;
  return IntegerAttr::get(IntegerType::get(constant.getContext(), 8),
                          bitsOfConstant(constant).zext(8));
}

static Type asUnsignedIf(bool isUnsigned, Type type) {
  if (!isUnsigned || type.isInteger(1))
    return type;
  return IntegerType::get(type.getContext(), type.getIntOrFloatBitWidth(), IntegerType::Unsigned);
}

static std::optional<Conversion> conversionIn(Operation *op) {
  using namespace arith;
  if (!isa<CastOpInterface>(op))
    return std::nullopt;
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  if (!from.isIntOrFloat() || !to.isIntOrFloat() || (!isStorageOnly(from) && !isStorageOnly(to)))
    return std::nullopt;
  return Conversion{op, asUnsignedIf(isa<ExtUIOp, UIToFPOp>(op), from),
                    asUnsignedIf(isa<FPToUIOp>(op), to)};
}

static void holdInBytes(Value value) {
  if (!isStorageOnly(getElementTypeOrSelf(value)))
    return;
  Builder b(value.getContext());
  auto shaped = dyn_cast<ShapedType>(value.getType());
  value.setType(shaped ? Type(shaped.clone(b.getIntegerType(8, /*isSigned=*/false)))
                       : b.getI8Type());
}

LogicalResult emulateScalars(func::FuncOp function) {
  for (CopyOp copy : collect<CopyOp>(function)) {
    Type from = getElementTypeOrSelf(copy.getSource()), to = getElementTypeOrSelf(copy.getDest());
    if (from != to && (isStorageOnly(from) || isStorageOnly(to)) &&
        failed(expandIntoElements(copy)))
      return failure();
  }

  SmallVector<Conversion> conversions;
  function.walk([&](Operation *op) {
    if (std::optional<Conversion> conversion = conversionIn(op))
      conversions.push_back(*conversion);
    else if (auto constant = dyn_cast<arith::ConstantOp>(op))
      constant.setValueAttr(codeOf(constant.getValue()));
    else if (auto load = dyn_cast<LoadOp>(op))
      load.setFillAttr(codeOf(load.getFillAttr()));
    else if (auto copy = dyn_cast<CopyOp>(op))
      copy.setFillAttr(codeOf(copy.getFillAttr()));
  });
  forEachValue(function, holdInBytes);
  updateSignature(function);

  for (auto [op, from, to] : conversions) {
    Codec codec(op);
    Value value = op->getOperand(0);
    op->getResult(0).replaceAllUsesWith(isa<arith::BitcastOp>(op) ? codec.reinterpret(value, to)
                                                                  : codec.convert(value, from, to));
    op->erase();
  }
  return success();
}

} // namespace mlir::tile
