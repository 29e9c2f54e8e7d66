// The elementary functions. Upstream's approximations lack some, and get others right only for
// small arguments. Nothing here needs a fused multiply-add.

#include "tile/Conversion/SPIRV/Scalar.h"

#include <numbers>

namespace mlir::tile {

using namespace std::numbers;

/// The coefficients start from the constant one.
static Scalar polynomial(Scalar x, ArrayRef<double> coefficients) {
  Scalar sum = x.like(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = sum * x + coefficient;
  return sum;
}

static Scalar sizeOf(Scalar x) { return x.apply<math::AbsFOp>(); }

/// exp(x) - 1 for |x| below ln 2.
static Scalar smallExpm1(Scalar x) {
  return x * polynomial(x, {1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                            1. / 362880});
}

/// log(1 + x) for x from -0.3 to 0.42, by the series of atanh.
static Scalar smallLog1p(Scalar x) {
  Scalar s = x / (x + 2);
  return x - s * (x - s * s * polynomial(s * s, {2. / 3, 2. / 5, 2. / 7, 2. / 9}));
}

/// 2^whole * exp(rest). The power comes in two halves, as it may be no float by itself.
static Scalar scaledExp(Scalar whole, Scalar rest, Scalar argument) {
  Scalar biased = (whole + 252).toWord(), half = biased >> 1;
  Scalar size = ((smallExpm1(rest) + 1).bits() + ((half - 126) << 23)).asFloat() *
                powerOfTwo(biased - half - 126);
  return isNan(argument).choose(argument,
                                (whole > 200).choose(INFINITY, (whole < -200).choose(0, size)));
}

static Scalar exp2Of(Scalar x) {
  Scalar whole = x.apply<math::RoundEvenOp>();
  return scaledExp(whole, (x - whole) * ln2, x);
}

static Scalar expOf(Scalar x) {
  constexpr double kShortLn2 = 0.693359375;
  Scalar whole = (x * log2e).apply<math::RoundEvenOp>();
  return scaledExp(whole, x - whole * kShortLn2 - whole * (ln2 - kShortLn2), x);
}

/// To the base whose logarithms of 2 and of e are given.
static Scalar logOf(Scalar x, double ofTwo, double ofE) {
  constexpr uint32_t kRootOfHalf = 0x3f3504f3, kOne = 0x3f800000;
  Scalar moved = x.bits() + (kOne - kRootOfHalf);
  Scalar exponent = (moved >> 23).toFloat() - 127;
  Scalar near = ((moved & 0x7fffff) + kRootOfHalf).asFloat();
  Scalar result = exponent * ofTwo + smallLog1p(near - 1) * ofE;
  Scalar isZero = (x.bits() & 0x7f800000).equals(0);
  return isZero.choose(-INFINITY, x.isNegative().choose(NAN, isFinite(x).choose(result, x)));
}

static Scalar expm1Of(Scalar x) { return (sizeOf(x) < ln2).choose(smallExpm1(x), expOf(x) - 1); }

/// Payne and Hanek's reduction: |x| is so many quarter turns, and an angle of at most an eighth.
static std::pair<Scalar, Scalar> quarterTurns(Scalar x) {
  // The bits of 2 / pi, after a word of zeros.
  constexpr uint32_t kBits[] = {0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  // Earlier bits only add whole turns.
  Scalar first = (x.bits() >> 23 & 0xff) - 120;
  auto word = [&](size_t offset) {
    Scalar found = first.like(kBits[offset]);
    for (size_t place = 1; place + 3 < std::size(kBits); ++place)
      found = (first >> 5).equals(place).choose(kBits[place + offset], found);
    return found.resized(64);
  };
  auto window = [&](size_t offset) {
    return (word(offset) << 32 | word(offset + 1)) << (first & 31).resized(64) >> 32;
  };
  Scalar digits = ((x.bits() & 0x7fffff) | 0x800000).resized(64);
  Scalar turns = (digits * window(0) << 32) + digits * window(1) + (digits * window(2) >> 32);
  Scalar quarters = (turns + (uint64_t{1} << 61)) >> 62;
  Scalar angle = (turns - (quarters << 62)).convert<arith::SIToFPOp>(x.type()) * (pi * 0x1p-63);
  Scalar isSmall = sizeOf(x) < pi / 4;
  return {isSmall.choose(0, quarters.resized(32)), isSmall.choose(sizeOf(x), angle)};
}

static Scalar circular(Operation *op, Scalar x) {
  auto [quarters, angle] = quarterTurns(x);
  Scalar square = angle * angle;
  Scalar sine =
      angle + angle * square * polynomial(square, {-1. / 6, 1. / 120, -1. / 5040, 1. / 362880});
  Scalar cosine = polynomial(square, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});
  auto sineAfter = [&](Scalar turned) {
    return ((turned & 1).equals(0).choose(sine, cosine).bits() ^ (turned & 2) << 30).asFloat();
  };
  Scalar even = sineAfter(quarters + 1);
  Scalar odd = (sineAfter(quarters).bits() ^ (x.bits() & 0x80000000)).asFloat();
  return isFinite(x).choose(isa<math::SinOp>(op)   ? odd
                            : isa<math::CosOp>(op) ? even
                                                   : odd / even,
                            NAN);
}

static Scalar atanOf(Scalar x) {
  Scalar size = sizeOf(x), isLarge = size > sqrt2 + 1, isMiddle = size > sqrt2 - 1;
  Scalar t = isLarge.choose(x.like(-1) / size, isMiddle.choose((size - 1) / (size + 1), size));
  Scalar series =
      polynomial(t * t, {-1. / 3, 1. / 5, -1. / 7, 1. / 9, -1. / 11, 1. / 13, -1. / 15, 1. / 17});
  Scalar start = isLarge.choose(pi / 2, isMiddle.choose(pi / 4, x.like(0)));
  return (t + t * t * t * series + start).apply<math::CopySignOp>(x);
}

static Scalar atan2Of(Scalar y, Scalar x) {
  Scalar isDiagonal = sizeOf(x).equals(sizeOf(y));
  Scalar slope = sizeOf(y).apply<arith::DivFOp>(sizeOf(x));
  Scalar angle = atanOf(isDiagonal.choose(x.equals(0).choose(0, x.like(1)), slope));
  return x.isNegative().choose(x.like(pi) - angle, angle).apply<math::CopySignOp>(y);
}

static Scalar powerOf(Scalar x, Scalar y) {
  Scalar isWhole = y.apply<math::FloorOp>().equals(y);
  Scalar isOdd = isWhole & ~((y * 0.5).apply<math::FloorOp>().equals(y * 0.5));
  // Squares and the like are exact by repeated multiplication.
  Scalar count = sizeOf(y).toWord(), product = x.like(1), square = sizeOf(x);
  for (int64_t bit = 1; bit <= 16; bit *= 2, square = square * square)
    product = (count & bit).equals(0).choose(product, product * square);
  Scalar isFew = isWhole & (y > 0) & (y < 32);
  Scalar size = isFew.choose(product, exp2Of(y * logOf(sizeOf(x), 1, log2e)));
  Scalar isOne = y.equals(0) | x.equals(1) | (x.equals(-1) & isWhole & ~isOdd);
  Scalar result = (x.isNegative() & isOdd).choose(-size, size);
  return isOne.choose(1, ((x < 0) & isFinite(x) & ~isWhole).choose(NAN, result));
}

Value expandFunction(ScalarBuilder &b, Operation *op) {
  Scalar x(b, op->getOperand(0)), y(b, op->getOperands().back());
  auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
  if (!x.type().isF32())
    return {};
  // MLIR converts no exp2.
  if (flags && flags.getValue() == arith::FastMathFlags::afn)
    return isa<math::Exp2Op>(op) ? math::ExpOp::create(b, x * ln2, flags.getValue()) : Value();
  // Half of exp |x|, which may be a float where all of it is none.
  auto halfExp = [&] { return expOf(sizeOf(x) * 0.5) * 0.5 * expOf(sizeOf(x) * 0.5); };
  auto otherLeg = [&] { return ((x.like(1) - x) * (x + 1)).apply<math::SqrtOp>(); };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp) { return expOf(x); })
      .Case([&](math::Exp2Op) { return exp2Of(x); })
      .Case([&](math::ExpM1Op) { return expm1Of(x); })
      .Case([&](math::LogOp) { return logOf(x, ln2, 1); })
      .Case([&](math::Log2Op) { return logOf(x, 1, log2e); })
      .Case([&](math::Log10Op) { return logOf(x, ln2 / ln10, log10e); })
      .Case([&](math::Log1pOp) {
        return ((x > -0.3) & (x < 0.42)).choose(smallLog1p(x), logOf(x + 1, ln2, 1));
      })
      .Case([&](math::PowFOp) { return powerOf(x, y); })
      .Case<math::SinOp, math::CosOp, math::TanOp>([&](auto) { return circular(op, x); })
      .Case([&](math::AtanOp) { return atanOf(x); })
      .Case([&](math::Atan2Op) { return atan2Of(x, y); })
      .Case([&](math::AsinOp) { return atan2Of(x, otherLeg()); })
      .Case([&](math::AcosOp) { return atan2Of(otherLeg(), x); })
      .Case([&](math::CoshOp) { return halfExp() + x.like(0.25) / halfExp(); })
      .Case([&](math::SinhOp) {
        Scalar less = expm1Of(sizeOf(x));
        return (sizeOf(x) < 20)
            .choose((less + less / (less + 1)) * 0.5, halfExp())
            .apply<math::CopySignOp>(x);
      })
      .Case([&](math::TanhOp) {
        Scalar less = expm1Of(sizeOf(x) * -2);
        return (less / (less + 2)).apply<math::CopySignOp>(x);
      })
      .Default(Value());
}

} // namespace mlir::tile
