#include "tile/Conversion/SPIRV/Scalar.h"

namespace mlir::tile {

Scalar Scalar::like(const Operand &other) const {
  if (other.value)
    return with(other.value);
  if (isFloat())
    return with(b->constant(b->getFloatAttr(type(), other.real)));
  return with(b->constant(b->getIntegerAttr(type(), APInt(64, other.integer).trunc(width()))));
}

Scalar Scalar::isNegative() const { return ~(bits() < uint64_t{1} << (width() - 1)); }

Scalar Scalar::choose(const Operand &yes, const Operand &no) const {
  Scalar model = with(yes.value ? yes.value : no.value);
  Value first = model.like(yes), second = model.like(no);
  return with(b->select(value, first, second));
}

Scalar Scalar::operator+(const Operand &other) const {
  return isFloat() ? apply<arith::AddFOp>(other) : apply<arith::AddIOp>(other);
}

Scalar Scalar::operator-(const Operand &other) const {
  return isFloat() ? apply<arith::SubFOp>(other) : apply<arith::SubIOp>(other);
}

Scalar Scalar::operator*(const Operand &other) const {
  return isFloat() ? apply<arith::MulFOp>(other) : apply<arith::MulIOp>(other);
}

/// A quotient of floats is the device's own, which may be a few units off.
Scalar Scalar::operator/(const Operand &other) const {
  if (!isFloat())
    return apply<arith::DivUIOp>(other);
  return with(arith::DivFOp::create(*b, value, like(other), arith::FastMathFlags::afn));
}

Scalar Scalar::operator%(const Operand &other) const { return apply<arith::RemUIOp>(other); }
Scalar Scalar::operator&(const Operand &other) const { return apply<arith::AndIOp>(other); }
Scalar Scalar::operator|(const Operand &other) const { return apply<arith::OrIOp>(other); }
Scalar Scalar::operator^(const Operand &other) const { return apply<arith::XOrIOp>(other); }
Scalar Scalar::operator<<(const Operand &other) const { return apply<arith::ShLIOp>(other); }
Scalar Scalar::operator>>(const Operand &other) const { return apply<arith::ShRUIOp>(other); }

Scalar Scalar::operator<(const Operand &other) const {
  if (isFloat())
    return with(b->createOrFold<arith::CmpFOp>(arith::CmpFPredicate::OLT, value, like(other)));
  return with(b->compare(arith::CmpIPredicate::ult, value, like(other)));
}

Scalar Scalar::operator>(const Operand &other) const { return like(other) < *this; }

Scalar Scalar::equals(const Operand &other) const {
  if (isFloat())
    return with(b->createOrFold<arith::CmpFOp>(arith::CmpFPredicate::OEQ, value, like(other)));
  return with(b->equal(value, like(other)));
}

Scalar Scalar::operator-() const { return isFloat() ? apply<arith::NegFOp>() : like(0) - *this; }
Scalar Scalar::operator~() const { return *this ^ ~uint64_t{0}; }

Scalar isNan(Scalar x) { return (x.bits() & 0x7fffffff) > 0x7f800000; }
Scalar isFinite(Scalar x) { return (x.bits() & 0x7fffffff) < 0x7f800000; }
Scalar powerOfTwo(Scalar exponent) { return ((exponent + 127) << 23).asFloat(); }

} // namespace mlir::tile
