#include "tile/Conversion/SPIRV/SoftFloat.h"

namespace mlir::tile {

/// How far a word of at most 24 bits must move left to have 24. Such a word is a float exactly.
static Scalar normalizingShift(Scalar digits) {
  return (digits.like(127 + 23) - (digits.toFloat().bits() >> 23)) & 31;
}

namespace {
/// The magnitude of a finite float. Unless that is zero, `digits` has 24 bits, so a subnormal
/// number has a biased exponent below one.
struct Unpacked {
  explicit Unpacked(Scalar x) : digits(x.bits() & ~kSignBit), exponent(digits >> 23) {
    Scalar isSubnormal = exponent.equals(0);
    Scalar shift = normalizingShift(digits);
    digits = isSubnormal.choose(digits << shift, (digits & (kImplicitBit - 1)) | kImplicitBit);
    exponent = isSubnormal.choose(-shift + 1, exponent);
  }

  Scalar digits, exponent;
};
} // namespace

/// Shifts right, and sets the lowest bit if any of those that are dropped is set.
static Scalar shiftSticky(Scalar digits, Scalar shift) {
  int64_t most = digits.width() - 1;
  shift = (shift < most).choose(shift, most).resized(digits.width());
  Scalar kept = digits >> shift;
  return kept | (~(kept << shift).equals(digits)).resized(digits.width());
}

/// Rounds 26 digits, of which the last is sticky, to the float with the sign bit of `sign`.
static Scalar roundedFloat(Scalar sign, Scalar exponent, Scalar digits) {
  Scalar isSubnormal = (exponent - 1).isNegative();
  digits = shiftSticky(digits, isSubnormal.choose(-exponent + 1, 0));
  Scalar field = isSubnormal.choose(0, exponent - 1);
  Scalar size = (field << 23) + ((digits + 1 + (digits >> 2 & 1)) >> 2);
  return ((field < 254).choose(size, kInfinityBits) | (sign & kSignBit)).asFloat();
}

static Scalar isOrdinary(Scalar x) { return (x.bits() & ~kSignBit) - 1 < kInfinityBits - 1; }

/// Beside a zero, an infinity or a NaN, any other number counts only by its sign.
static Scalar asUnit(Scalar x) {
  return isOrdinary(x).choose(x.like(1).apply<math::CopySignOp>(x), x);
}

/// Corrects the device's quotient of the significands by its remainder, which is exact in a word.
Scalar quotientOf(Scalar x, Scalar y) {
  Unpacked top(x), bottom(y);
  Scalar divisor = bottom.digits, isSmaller = (top.digits < divisor).resized(32);
  Scalar dividend = top.digits << isSmaller;
  Scalar low = (dividend.toFloat() / divisor.toFloat() * 0x1p23).toWord() - 8;
  Scalar rest = ((dividend << 23) - low * divisor) << 2, more = rest / divisor;
  Scalar digits = ((low << 2) + more) | (~(more * divisor).equals(rest)).resized(32);
  Scalar exponent = top.exponent - bottom.exponent + 127 - isSmaller;
  return (isOrdinary(x) & isOrdinary(y))
      .choose(roundedFloat(x.bits() ^ y.bits(), exponent, digits), asUnit(x) / asUnit(y));
}

Scalar squareRootOf(Scalar x) {
  auto roughRoot = [](Scalar value) {
    return value.with(math::SqrtOp::create(value.builder(), value, arith::FastMathFlags::afn));
  };
  Unpacked parts(x);
  Scalar square = parts.digits << (~parts.exponent & 1);
  Scalar low = roughRoot(square.toFloat() * 0x1p23).toWord() - 8;
  // With r for the rest, the root is just below low + r / (2 low).
  Scalar floor = low + ((square << 23) - low * low) / (low << 1);
  floor = floor - ((square << 23) - floor * floor).isNegative().resized(32);
  Scalar digits = floor + ((square << 23) - floor * floor > floor).resized(32);
  Scalar exact = ((((parts.exponent + 127) >> 1) - 1) << 23) + digits;
  return (isOrdinary(x) & ~x.isNegative()).choose(exact.asFloat(), roughRoot(asUnit(x)));
}

/// The product and the addend meet in 64 bits.
Scalar fusedSumOf(Scalar x, Scalar y, Scalar z) {
  // This lifts every exponent above that of a zero.
  constexpr int64_t kLift = 64;
  Unpacked left(x), right(y), addend(z);
  Scalar product = left.digits.resized(64) * right.digits.resized(64) << 14;
  Scalar ofProduct = product.equals(0).choose(0, left.exponent + right.exponent + kLift);
  Scalar ofAddend = addend.digits.equals(0).choose(0, addend.exponent + (127 + kLift));
  Scalar top = (ofProduct < ofAddend).choose(ofAddend, ofProduct), sign = x.bits() ^ y.bits();
  auto aligned = [&](Scalar digits, Scalar exponent, Scalar itsSign) {
    Scalar size = shiftSticky(digits, top - exponent);
    return itsSign.isNegative().choose(-size, size);
  };
  Scalar sum =
      aligned(product, ofProduct, sign) + aligned(addend.digits.resized(64) << 37, ofAddend, z);
  Scalar size = sum.isNegative().choose(-sum, sum), high = (size >> 32).resized(32);
  auto zerosOf = [](Scalar word) { return word.apply<math::CountLeadingZerosOp>(); };
  Scalar zeros = high.equals(0).choose(zerosOf(size.resized(32)) + 32, zerosOf(high)) & 63;
  Scalar digits = shiftSticky(size << zeros.resized(64), zeros.like(64 - 26)).resized(32);
  // The sum's last bit is worth 2^(top - kLift - 2 * 127 - 60), and its first is bit 63 - zeros.
  Scalar exact = roundedFloat((sum >> 32).resized(32), top - zeros - (kLift + 124), digits);
  exact = sum.equals(0).choose((sign & z.bits() & kSignBit).asFloat(), exact);
  return (isFinite(x) & isFinite(y) & isFinite(z)).choose(exact, asUnit(x) * asUnit(y) + asUnit(z));
}

/// Long division of the significands, a byte at a time.
Scalar remainderOf(Scalar x, Scalar y) {
  ScalarBuilder &b = x.builder();
  Unpacked top(x), bottom(y);
  Scalar isSmaller = (x.bits() & ~kSignBit) < (y.bits() & ~kSignBit), divisor = bottom.digits;
  Scalar gap = (isSmaller | divisor.equals(0)).choose(0, top.exponent - bottom.exponent);
  auto step = [&](OpBuilder &, Location, Value, ValueRange rest) {
    scf::YieldOp::create(b, Value((x.with(rest[0]) << 8) % divisor));
  };
  Value first = (top.digits << (gap & 7)) % divisor;
  Scalar rest(b, scf::ForOp::create(b, b.i32(0), gap >> 3, b.i32(1), first, step).getResult(0));
  Scalar shift = normalizingShift(rest);
  Scalar exponent = rest.equals(0).choose(0, bottom.exponent - shift);
  Scalar result = isSmaller.choose(x, roundedFloat(x.bits(), exponent, rest << shift << 2));
  return (isNan(y) | ~isFinite(x) | divisor.equals(0)).choose(NAN, result);
}

} // namespace mlir::tile
