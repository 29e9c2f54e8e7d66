// IEEE's operations in terms of what WebGPU promises. It has no 16-bit floats on every device, may
// assume that there is no NaN or subnormal number, and lets a quotient or a root be a few units
// off.

#include "tile/Conversion/SPIRV/SoftFloat.h"

namespace mlir::tile {

static Scalar asFloat32(Scalar x) {
  Scalar bits = x.bits().resized(32);
  if (x.type().isBF16())
    return (bits << 16).asFloat();
  Scalar size = bits & 0x7fff, moved = size << 13;
  Scalar normal = (size < 0x7c00).choose(moved + (112 << 23), moved | kInfinityBits);
  return ((size < 0x400).choose((size.toFloat() * 0x1p-24).bits(), normal) | (bits ^ size) << 16)
      .asFloat();
}

static Scalar narrowed(Scalar x, Type to) {
  auto rounded = [](Scalar bits, int64_t dropped) {
    return (bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
  };
  Scalar bits = rounded(x.bits(), 16);
  if (to.isF16()) {
    Scalar size = x.bits() & ~kSignBit, normal = rounded(size - (112 << 23), 13);
    Scalar subnormal = (size.asFloat() * 0x1p24).apply<math::RoundEvenOp>().toWord();
    bits = (size < 113 << 23).choose(subnormal, (size < 143 << 23).choose(normal, 0x7c00)) |
           (x.bits() & kSignBit) >> 16;
  }
  return isNan(x).choose(0x7fff, bits).resized(16).convert<arith::BitcastOp>(to);
}

/// A sticky bit stands for what is dropped, so that the result is rounded once.
static Scalar longToFloat(Scalar x) {
  Scalar shift = x.like(32) - (x >> 32).resized(32).apply<math::CountLeadingZerosOp>().resized(64);
  Scalar top = x >> shift;
  return (top.resized(32) | (~(top << shift).equals(x)).resized(32)).toFloat() *
         powerOfTwo(shift.resized(32));
}

static Scalar floatToLong(Scalar x) {
  Scalar exponent = x.bits() >> 23 & 0xff,
         digits = ((x.bits() & (kImplicitBit - 1)) | kImplicitBit).resized(64);
  return (x < 0x1p32).choose(x.toWord().resized(64), digits << ((exponent - 150) & 63).resized(64));
}

static Value expandConversion(Operation *op, Scalar x, Type to) {
  int64_t width = to.getIntOrFloatBitWidth();
  if (isa<arith::SIToFPOp>(op)) {
    Scalar size = x.isNegative().choose(-x, x).convert<arith::UIToFPOp>(to);
    return x.isNegative().choose(-size, size);
  }
  if (isa<arith::FPToSIOp>(op)) {
    Scalar size = x.apply<math::AbsFOp>().convert<arith::FPToUIOp>(to);
    return x.isNegative().choose(-size, size);
  }
  if (isa<arith::UIToFPOp>(op) && x.width() != 32)
    return x.width() > 32 ? longToFloat(x) : x.resized(32).toFloat();
  if (isa<arith::FPToUIOp>(op) && width != 32)
    return width > 32 ? floatToLong(x) : x.toWord().resized(width);
  return {};
}

/// A device that takes subnormal numbers for zero is right only if an operand is far from those.
static Value compareBits(arith::CmpFPredicate predicate, Scalar x, Scalar y) {
  using enum arith::CmpFPredicate;
  auto isFar = [](Value operand) {
    APFloat known(0.F);
    return matchPattern(operand, m_ConstantFloat(&known)) && !known.isZero() && !known.isDenormal();
  };
  if (isFar(x) || isFar(y))
    return {};
  auto rankOf = [](Scalar z) {
    Scalar size = z.bits() & ~kSignBit;
    return z.isNegative().choose(-size, size) ^ kSignBit;
  };
  if (predicate == OGT || predicate == OGE)
    std::swap(x, y);
  Scalar holds = predicate == OEQ                       ? rankOf(x).equals(rankOf(y))
                 : predicate == OLT || predicate == OGT ? rankOf(x) < rankOf(y)
                                                        : ~(rankOf(y) < rankOf(x));
  return holds & ~(isNan(x) | isNan(y));
}

static Value expandFloatComparison(arith::CmpFPredicate predicate, Scalar x, Scalar y) {
  using enum arith::CmpFPredicate;
  auto isUnordered = [&] { return isNan(x) | isNan(y); };
  switch (predicate) {
  case OEQ:
  case OLT:
  case OLE:
  case OGT:
  case OGE:
    return compareBits(predicate, x, y);
  case ONE:
    return (x < y) | (y < x);
  case ORD:
    return ~isUnordered();
  case UNO:
    return isUnordered();
  case UEQ:
    return ~((x < y) | (y < x));
  case UNE:
    return ~x.equals(y);
  case ULE:
    return ~(y < x);
  case UGE:
    return ~(x < y);
  case ULT:
    return (x < y) | isUnordered();
  case UGT:
    return (y < x) | isUnordered();
  default:
    return x.builder().constant(x.builder().getBoolAttr(predicate == AlwaysTrue));
  }
}

/// The same op on float32, rounded to its own type.
static Value inSingle(ScalarBuilder &b, Operation *op) {
  Operation *wide = b.cloneWithoutRegions(*op);
  Type result = op->getResult(0).getType();
  if (isa<FloatType>(result))
    wide->getResult(0).setType(b.getF32Type());
  b.setInsertionPoint(wide);
  for (OpOperand &operand : wide->getOpOperands())
    if (isa<FloatType>(operand.get().getType()))
      operand.set(b.convert(operand.get(), operand.get().getType(), b.getF32Type()));
  b.setInsertionPointAfter(wide);
  return b.convert(wide->getResult(0), wide->getResult(0).getType(), result);
}

Value expandFloatOp(ScalarBuilder &b, Operation *op) {
  Scalar x(b, op->getOperand(0)), y(b, op->getOperands().back());
  Type result = op->getResult(0).getType();
  auto isHalf = [](Type type) { return type.isF16() || type.isBF16(); };
  if (isa<arith::SelectOp, arith::BitcastOp>(op))
    return {};
  if (isa<arith::ExtFOp>(op))
    return asFloat32(x);
  if (isa<arith::TruncFOp>(op))
    return narrowed(x, result);
  if (isHalf(result) || isHalf(x.type()))
    return inSingle(b, op);
  auto flags = dyn_cast<arith::ArithFastMathInterface>(op);
  bool isRough =
      flags && flags.getFastMathFlagsAttr() &&
      bitEnumContainsAny(flags.getFastMathFlagsAttr().getValue(), arith::FastMathFlags::afn);
  // Of two zeros, a maximum is the one without a sign.
  auto larger = [&] {
    return x.equals(y).choose((x.bits() & y.bits()).asFloat(), (y < x).choose(x, y));
  };
  auto smaller = [&] {
    return x.equals(y).choose((x.bits() | y.bits()).asFloat(), (x < y).choose(x, y));
  };
  auto whole = [&] { return x.apply<math::AbsFOp>().apply<math::FloorOp>(); };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::CmpFOp test) { return expandFloatComparison(test.getPredicate(), x, y); })
      .Case([&](arith::DivFOp) { return isRough ? Value() : quotientOf(x, y); })
      .Case([&](math::SqrtOp) { return isRough ? Value() : squareRootOf(x); })
      .Case([&](math::FmaOp fma) {
        return op->hasAttr(kRoundsOnceAttr) ? fusedSumOf(x, x.with(fma.getB()), y) : Value();
      })
      .Case([&](arith::RemFOp) { return remainderOf(x, y); })
      .Case([&](arith::MaxNumFOp) { return (isNan(y) | (y < x)).choose(x, y); })
      .Case([&](arith::MinNumFOp) { return (isNan(y) | (x < y)).choose(x, y); })
      .Case([&](arith::MaximumFOp) { return isNan(x).choose(x, larger()); })
      .Case([&](arith::MinimumFOp) { return isNan(x).choose(x, smaller()); })
      .Case([&](math::AbsFOp) { return (x.bits() & ~kSignBit).asFloat(); })
      .Case([&](arith::NegFOp) { return (x.bits() ^ kSignBit).asFloat(); })
      .Case([&](math::CopySignOp) {
        return ((x.bits() & ~kSignBit) | (y.bits() & kSignBit)).asFloat();
      })
      .Case([&](math::TruncOp) { return whole().apply<math::CopySignOp>(x); })
      .Case([&](math::RoundOp) {
        Scalar size = (x.apply<math::AbsFOp>() - whole() < 0.5).choose(whole(), whole() + 1);
        return size.apply<math::CopySignOp>(x);
      })
      .Case([&](math::IsNaNOp) { return isNan(x); })
      .Case([&](math::IsInfOp) { return ~(isNan(x) | isFinite(x)); })
      .Case([&](math::IsFiniteOp) { return isFinite(x); })
      .Default([&](Operation *) { return expandConversion(op, x, result); });
}

} // namespace mlir::tile
