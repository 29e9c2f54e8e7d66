// Integer operations in terms of the unsigned ones, which alone must then be emulated for each
// width.

#include "tile/Conversion/SPIRV/Scalar.h"

namespace mlir::tile {

static Scalar countOnes(Scalar x) {
  if (x.width() > 32)
    return (countOnes(x.resized(32)) + countOnes((x >> 32).resized(32))).resized(x.width());
  Scalar word = x.resized(32), pairs = word - (word >> 1 & 0x55555555);
  Scalar nibbles = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333);
  return (((nibbles + (nibbles >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24).resized(x.width());
}

static Scalar countLeadingZeros(Scalar x) {
  for (int64_t shift = 1; shift < x.width(); shift *= 2)
    x = x | x >> shift;
  return countOnes(~x);
}

static Scalar divideLong(Scalar x, Scalar y) {
  ScalarBuilder &b = x.builder();
  auto byWords = [&] { return SmallVector<Value>{(x.resized(32) / y.resized(32)).resized(64)}; };
  // The dividend's bits move into the remainder, and the quotient's take their place.
  auto step = [&](OpBuilder &, Location, Value, ValueRange carried) {
    Scalar bits(b, carried[0]), before(b, carried[1]), rest = before << 1 | bits >> 63;
    Scalar fits = before.isNegative() | ~(rest < y);
    scf::YieldOp::create(b, ValueRange{bits << 1 | fits.resized(64), fits.choose(rest - y, rest)});
  };
  auto byBits = [&] {
    auto loop =
        scf::ForOp::create(b, b.i32(0), b.i32(64), b.i32(1), ValueRange{x, x.like(0)}, step);
    return SmallVector<Value>{loop.getResult(0)};
  };
  return x.with(b.branch(((x | y) >> 32).equals(0), byWords, byBits).front());
}

static Value expandDivision(Operation *op, Scalar x, Scalar y) {
  bool wantsQuotient = isa<arith::DivUIOp>(op);
  if (APInt known; matchPattern(Value(y), m_ConstantInt(&known)) && known.isPowerOf2())
    return wantsQuotient ? x >> known.logBase2() : x & (y - 1);
  if (x.width() <= 32)
    return {};
  Scalar quotient = divideLong(x, y);
  return wantsQuotient ? quotient : x - quotient * y;
}

static Value expandComparison(arith::CmpIPredicate predicate, Scalar x, Scalar y) {
  using enum arith::CmpIPredicate;
  if (llvm::is_contained({slt, sle, sgt, sge}, predicate)) {
    uint64_t sign = uint64_t{1} << (x.width() - 1);
    x = x ^ sign;
    y = y ^ sign;
  }
  switch (predicate) {
  case ne:
    return ~x.equals(y);
  case slt:
    return x < y;
  case sgt:
    return y < x;
  case sle:
  case ule:
    return ~(y < x);
  case sge:
  case uge:
    return ~(x < y);
  default:
    return {};
  }
}

Value expandIntegerOp(ScalarBuilder &b, Operation *op) {
  Scalar x(b, op->getOperand(0)), y(b, op->getOperands().back());
  if (!x.type().isInteger())
    return {};
  uint64_t sign = uint64_t{1} << (x.width() - 1);
  auto isLess = [&] { return (x ^ sign) < (y ^ sign); };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::CmpIOp test) { return expandComparison(test.getPredicate(), x, y); })
      .Case<arith::DivUIOp, arith::RemUIOp>([&](auto) { return expandDivision(op, x, y); })
      .Case([&](arith::ShRSIOp) { return ((x ^ sign) >> y) - (x.like(sign) >> y); })
      .Case([&](arith::ExtSIOp wide) {
        return (x ^ sign).resized(wide.getType().getIntOrFloatBitWidth()) - sign;
      })
      .Case([&](arith::MinSIOp) { return isLess().choose(x, y); })
      .Case([&](arith::MaxSIOp) { return isLess().choose(y, x); })
      .Case([&](arith::MinUIOp) { return (x < y).choose(x, y); })
      .Case([&](arith::MaxUIOp) { return (x < y).choose(y, x); })
      .Case([&](math::AbsIOp) { return x.isNegative().choose(-x, x); })
      .Case([&](math::CtPopOp) { return countOnes(x); })
      .Case([&](math::CountLeadingZerosOp) { return countLeadingZeros(x); })
      .Case([&](math::CountTrailingZerosOp) { return countOnes(~x & (x - 1)); })
      .Default(Value());
}

} // namespace mlir::tile
