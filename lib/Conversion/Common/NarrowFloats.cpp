// Conversions between float32 and the narrow formats, in integer arithmetic. They round to nearest
// even. The 8-bit formats saturate, as the GPU's own conversions do.

#include "tile/Conversion/Common/Emitter.h"

namespace mlir::tile {

Value Emitter::widen(Value bits, Type from) {
  Type i16 = b.getI16Type(), f32 = b.getF32Type();
  auto shift = [&](Value value, int64_t count) {
    return b.createOrFold<arith::ShLIOp>(value, b.integer(value.getType(), count));
  };
  if (from.isBF16())
    return arith::BitcastOp::create(b, f32,
                                    shift(arith::ExtUIOp::create(b, b.getI32Type(), bits), 16));

  if (isFnuz(from)) {
    // Its bits are a float32's of a smaller bias, the subnormal numbers too.
    const llvm::fltSemantics &format = cast<FloatType>(from).getFloatSemantics();
    Value word = arith::ExtUIOp::create(b, b.getI32Type(), bits);
    Value moved = b.add(shift(b.div(word, 0x80), 31),
                        shift(b.rem(word, 0x80), 24 - APFloat::semanticsPrecision(format)));
    moved = b.select(b.equal(word, 0x80), b.i32(0x7fc00000), moved);
    float scale = std::ldexp(1.0F, 126 + APFloat::semanticsMinExponent(format));
    return arith::MulFOp::create(b, arith::BitcastOp::create(b, f32, moved),
                                 b.constant(b.getF32FloatAttr(scale)));
  }

  // The other 8-bit formats are the top of a float16, one of them with a shorter exponent.
  auto asHalf = [&](Value half) {
    return b.convert(arith::BitcastOp::create(b, b.getF16Type(), half), b.getF16Type(), f32);
  };
  auto mask = [&](Value value, int64_t with) {
    return b.createOrFold<arith::AndIOp>(value, b.integer(i16, with));
  };
  Value byte = arith::ExtUIOp::create(b, i16, bits);
  if (isa<Float8E5M2Type>(from))
    return asHalf(shift(byte, 8));
  Value magnitude = mask(byte, 0x7f);
  Value half = b.createOrFold<arith::OrIOp>(shift(mask(byte, 0x80), 8), shift(magnitude, 7));
  half = b.select(b.equal(magnitude, 0x7f), b.integer(i16, 0x7e00), half);
  return arith::MulFOp::create(b, asHalf(half), b.constant(b.getF32FloatAttr(256)));
}

Value Emitter::narrow(Value value, Type to) {
  constexpr int64_t kMantissa = 23, kBias = 127;
  const llvm::fltSemantics &format = cast<FloatType>(to).getFloatSemantics();
  int64_t dropped = kMantissa - (APFloat::semanticsPrecision(format) - 1);
  auto bitsOf = [&](Value real) { return arith::BitcastOp::create(b, b.getI32Type(), real); };
  auto shift = [&](Value bits, int64_t count) {
    return b.createOrFold<arith::ShRUIOp>(bits, b.i32(count));
  };
  auto mask = [&](Value bits, int64_t with) {
    return b.createOrFold<arith::AndIOp>(bits, b.i32(with));
  };
  auto real = [&](double number) {
    return b.constant(b.getF32FloatAttr(static_cast<float>(number)));
  };
  auto round = [&](Value bits) {
    Value odd = mask(shift(bits, dropped), 1);
    return shift(b.add(b.add(bits, (int64_t{1} << (dropped - 1)) - 1), odd), dropped);
  };
  Value isNan = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
  if (to.isBF16())
    return b.resize(b.select(isNan, b.i32(0x7fff), round(bitsOf(value))), b.getI16Type());

  int minExponent = APFloat::semanticsMinExponent(format);
  Value magnitude = arith::MinNumFOp::create(b, math::AbsFOp::create(b, value),
                                             real(APFloat::getLargest(format).convertToDouble()));
  Value normal = round(b.add(bitsOf(magnitude), -((kBias + minExponent - 1) << kMantissa)));
  // Adding a number whose last place is the smallest subnormal lets the adder do the rounding.
  Value magic = real(std::ldexp(1.0, minExponent + static_cast<int>(dropped)));
  Value subnormal = b.sub(bitsOf(arith::AddFOp::create(b, magnitude, magic)), bitsOf(magic));
  Value isSmall = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, magnitude,
                                        real(std::ldexp(1.0, minExponent)));
  Value bits = b.select(isSmall, subnormal, normal), sign = mask(shift(bitsOf(value), 24), 0x80);
  if (isFnuz(to))
    sign = b.select(b.equal(bits, 0), bits, sign);
  return b.resize(b.select(isNan, b.i32(isFnuz(to) ? 0x80 : 0x7f), b.add(bits, sign)),
                  b.getI8Type());
}

} // namespace mlir::tile
