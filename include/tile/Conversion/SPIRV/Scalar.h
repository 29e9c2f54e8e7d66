// A value with C++'s operators, so that the formulas which stand in for instructions read as such.

#ifndef TILE_CONVERSION_SPIRV_SCALAR_H
#define TILE_CONVERSION_SPIRV_SCALAR_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// An integer counts as unsigned. A number beside a scalar takes its type.
class Scalar {
public:
  class Operand;

  Scalar(ScalarBuilder &b, Value value) : b(&b), value(value) {}
  operator Value() const { return value; }

  ScalarBuilder &builder() const { return *b; }
  Type type() const { return value.getType(); }
  int64_t width() const { return type().getIntOrFloatBitWidth(); }
  bool isFloat() const { return isa<FloatType>(type()); }
  Scalar with(Value other) const { return {*b, other}; }
  Scalar like(const Operand &other) const;

  template <typename Op, typename... Operands>
  Scalar apply(Operands... others) const {
    return with(b->createOrFold<Op>(value, Value(like(others))...));
  }
  template <typename Op>
  Scalar convert(Type to) const {
    return to == type() ? *this : with(b->createOrFold<Op>(to, value));
  }
  /// Zero-extended or truncated.
  Scalar resized(int64_t bits) const {
    Type to = b->getIntegerType(bits);
    return bits > width() ? convert<arith::ExtUIOp>(to) : convert<arith::TruncIOp>(to);
  }
  Scalar bits() const { return convert<arith::BitcastOp>(b->getIntegerType(width())); }
  /// The float32 with these bits, and the one nearest to this word.
  Scalar asFloat() const { return convert<arith::BitcastOp>(b->getF32Type()); }
  Scalar toFloat() const { return convert<arith::UIToFPOp>(b->getF32Type()); }
  Scalar toWord() const { return convert<arith::FPToUIOp>(b->getI32Type()); }
  /// Whether its highest bit is set.
  Scalar isNegative() const;
  /// `this ? yes : no`, of which at least one is a scalar.
  Scalar choose(const Operand &yes, const Operand &no) const;

  Scalar operator+(const Operand &other) const;
  Scalar operator-(const Operand &other) const;
  Scalar operator*(const Operand &other) const;
  Scalar operator/(const Operand &other) const;
  Scalar operator%(const Operand &other) const;
  Scalar operator&(const Operand &other) const;
  Scalar operator|(const Operand &other) const;
  Scalar operator^(const Operand &other) const;
  Scalar operator<<(const Operand &other) const;
  Scalar operator>>(const Operand &other) const;
  Scalar operator<(const Operand &other) const;
  Scalar operator>(const Operand &other) const;
  Scalar equals(const Operand &other) const;
  Scalar operator-() const;
  /// For conditions too.
  Scalar operator~() const;

private:
  ScalarBuilder *b;
  Value value;
};

class Scalar::Operand {
public:
  Operand(const Scalar &scalar) : value(scalar) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number) : real(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<Number>)
      integer = static_cast<uint64_t>(number);
  }

  /// Null for a number.
  Value value;
  double real = 0;
  uint64_t integer = 0;
};

/// Marks a `math.fma` that the author wrote. A device may round the product of any other.
constexpr StringLiteral kRoundsOnceAttr = "tile.rounds_once";

// Each of these gives what computes `op` from simpler ops, or null if it is simple enough.
/// Leaves the unsigned operations, and divisions of at most 32 bits.
Value expandIntegerOp(ScalarBuilder &b, Operation *op);
/// Leaves float32, and of its operations those on which all devices agree.
Value expandFloatOp(ScalarBuilder &b, Operation *op);
/// For the elementary functions. A device's own may keep as few as 11 bits.
Value expandFunction(ScalarBuilder &b, Operation *op);

/// Tests of a float32's bits, which no compiler can assume to be false.
Scalar isNan(Scalar x);
Scalar isFinite(Scalar x);
/// 2 to the power of an integer from -126 to 127.
Scalar powerOfTwo(Scalar exponent);

} // namespace mlir::tile

#endif // TILE_CONVERSION_SPIRV_SCALAR_H
