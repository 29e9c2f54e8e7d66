// IEEE's operations in terms of what WebGPU promises. It has no 16-bit floats on every device, may
// assume that there is no NaN, and lets a quotient or a root be a few units off.

#include "tile/Conversion/SPIRV/Scalar.h"

namespace mlir::tile {

constexpr uint32_t kSign = 0x80000000, kInfinity = 0x7f800000, kOne = 1 << 23;

static Scalar asFloat32(Scalar x) {
  Scalar bits = x.bits().resized(32);
  if (x.type().isBF16())
    return (bits << 16).asFloat();
  Scalar size = bits & 0x7fff, moved = size << 13;
  Scalar normal = (size < 0x7c00).choose(moved + (112 << 23), moved | kInfinity);
  return ((size < 0x400).choose((size.toFloat() * 0x1p-24).bits(), normal) | (bits ^ size) << 16)
      .asFloat();
}

static Scalar narrowed(Scalar x, Type to) {
  auto rounded = [](Scalar bits, int64_t dropped) {
    return (bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
  };
  Scalar bits = rounded(x.bits(), 16);
  if (to.isF16()) {
    Scalar size = x.bits() & ~kSign, normal = rounded(size - (112 << 23), 13);
    Scalar subnormal = (size.asFloat() * 0x1p24).apply<math::RoundEvenOp>().toWord();
    bits = (size < 113 << 23).choose(subnormal, (size < 143 << 23).choose(normal, 0x7c00)) |
           (x.bits() & kSign) >> 16;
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
  Scalar exponent = x.bits() >> 23 & 0xff, digits = ((x.bits() & (kOne - 1)) | kOne).resized(64);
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

static Scalar exponentOf(Scalar x) { return x.bits() >> 23 & 0xff; }
static Scalar digitsOf(Scalar x) { return (x.bits() & (kOne - 1)) | kOne; }
static Scalar isNormal(Scalar exponent) { return exponent - 1 < 254; }

/// Corrects the device's quotient of the significands by its remainder, which is exact in a word.
static Scalar quotientOf(Scalar x, Scalar y) {
  Scalar divisor = digitsOf(y), isSmaller = (digitsOf(x) < divisor).resized(32);
  Scalar dividend = digitsOf(x) << isSmaller;
  Scalar low = (dividend.toFloat() / divisor.toFloat() * 0x1p23).toWord() - 8;
  Scalar rest = (dividend << 23) - low * divisor;
  Scalar exponent = exponentOf(x) - exponentOf(y) + 127 - isSmaller;
  // No quotient lies halfway between two floats.
  Scalar digits = low + (rest + (divisor >> 1)) / divisor;
  Scalar exact = (((exponent - 1) << 23) + digits) | ((x.bits() ^ y.bits()) & kSign);
  return (isNormal(exponentOf(x)) & isNormal(exponentOf(y)) & isNormal(exponent))
      .choose(exact.asFloat(), x / y);
}

static Scalar rootOf(Scalar x) {
  auto roughRoot = [](Scalar value) {
    return value.with(math::SqrtOp::create(value.builder(), value, arith::FastMathFlags::afn));
  };
  Scalar square = digitsOf(x) << (~exponentOf(x) & 1);
  Scalar low = roughRoot(square.toFloat() * 0x1p23).toWord() - 8;
  // With r for the rest, the root is just below low + r / (2 low).
  Scalar floor = low + ((square << 23) - low * low) / (low << 1);
  floor = floor - ((square << 23) - floor * floor).isNegative().resized(32);
  Scalar digits = floor + ((square << 23) - floor * floor > floor).resized(32);
  Scalar exact = ((((exponentOf(x) + 127) >> 1) - 1) << 23) + digits;
  return isNormal(x.bits() >> 23).choose(exact.asFloat(), roughRoot(x));
}

/// The product and the addend meet in 64 bits, where a sticky bit stands for what is shifted out.
static Scalar fusedSumOf(Scalar x, Scalar y, Scalar z) {
  Scalar ofProduct = exponentOf(x) + exponentOf(y), ofAddend = exponentOf(z) + 127;
  Scalar top = (ofProduct < ofAddend).choose(ofAddend, ofProduct);
  auto aligned = [&](Scalar digits, Scalar exponent, Scalar sign) {
    Scalar shift = (top - exponent < 63).choose(top - exponent, 63).resized(64);
    Scalar kept = digits >> shift, size = kept | (~(kept << shift).equals(digits)).resized(64);
    return sign.isNegative().choose(-size, size);
  };
  Scalar product = digitsOf(x).resized(64) * digitsOf(y).resized(64) << 14;
  Scalar sum = aligned(product, ofProduct, x.bits() ^ y.bits()) +
               aligned(digitsOf(z).resized(64) << 37, ofAddend, z);
  Scalar rounded = sum.convert<arith::SIToFPOp>(x.type()), scale = top - (2 * 127 + 60);
  Scalar exact = sum.equals(0).choose(0, (rounded.bits() + (scale << 23)).asFloat());
  Scalar isUsual = isNormal(exponentOf(x)) & isNormal(exponentOf(y)) & isNormal(exponentOf(z));
  return (isUsual & (sum.equals(0) | isNormal(exponentOf(rounded) + scale)))
      .choose(exact, x.apply<math::FmaOp>(y, z));
}

/// Long division of the significands, a byte at a time.
static Scalar remainderOf(Scalar x, Scalar y) {
  ScalarBuilder &b = x.builder();
  Scalar sizeX = x.bits() & ~kSign, sizeY = y.bits() & ~kSign, divisor = digitsOf(y);
  Scalar gap = (sizeX < sizeY).choose(0, exponentOf(x) - exponentOf(y));
  auto step = [&](OpBuilder &, Location, Value, ValueRange rest) {
    scf::YieldOp::create(b, Value((x.with(rest[0]) << 8) % divisor));
  };
  Value first = (digitsOf(x) << (gap & 7)) % divisor;
  Scalar rest(b, scf::ForOp::create(b, b.i32(0), gap >> 3, b.i32(1), first, step).getResult(0));
  Scalar size = rest.toFloat() * 0x1p-23 * (sizeY & kInfinity).asFloat();
  Scalar result = (sizeX < sizeY).choose(x, size.apply<math::CopySignOp>(x));
  return (isNan(y) | ~isFinite(x) | sizeY.equals(0)).choose(NAN, result);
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
    return {};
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
      .Case([&](math::SqrtOp) { return isRough ? Value() : rootOf(x); })
      .Case([&](math::FmaOp fma) {
        return op->hasAttr(kRoundsOnceAttr) ? fusedSumOf(x, x.with(fma.getB()), y) : Value();
      })
      .Case([&](arith::RemFOp) { return remainderOf(x, y); })
      .Case([&](arith::MaxNumFOp) { return (isNan(y) | (y < x)).choose(x, y); })
      .Case([&](arith::MinNumFOp) { return (isNan(y) | (x < y)).choose(x, y); })
      .Case([&](arith::MaximumFOp) { return isNan(x).choose(x, larger()); })
      .Case([&](arith::MinimumFOp) { return isNan(x).choose(x, smaller()); })
      .Case([&](math::CopySignOp) { return ((x.bits() & ~kSign) | (y.bits() & kSign)).asFloat(); })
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
