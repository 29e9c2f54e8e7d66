#ifndef TILE_DIALECT_BUILDER_H
#define TILE_DIALECT_BUILDER_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Builds scalar arithmetic and control flow tersely, folding constants as it goes.
/// Wherever a condition is expected, a null value means true.
class ScalarBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, at its location.
  explicit ScalarBuilder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Value constant(TypedAttr value);
  Value integer(Type type, int64_t value) { return constant(getIntegerAttr(type, value)); }
  Value i32(int64_t value) { return integer(getI32Type(), value); }
  Value i64(int64_t value) { return integer(getI64Type(), value); }
  /// An i32 if it fits.
  Value number(int64_t value) { return llvm::isInt<32>(value) ? i32(value) : i64(value); }
  Value zero(Type type) { return constant(getZeroAttr(type)); }

  /// Sign-extends or truncates.
  Value resize(Value value, Type type);

  /// The narrower operand of these is sign-extended.
  Value add(Value lhs, Value rhs);
  Value sub(Value lhs, Value rhs);
  Value mul(Value lhs, Value rhs);
  Value min(Value lhs, Value rhs);
  Value max(Value lhs, Value rhs);
  Value compare(arith::CmpIPredicate predicate, Value lhs, Value rhs);
  Value less(Value lhs, Value rhs) { return compare(arith::CmpIPredicate::slt, lhs, rhs); }
  Value equal(Value lhs, Value rhs) { return compare(arith::CmpIPredicate::eq, lhs, rhs); }

  Value add(Value lhs, int64_t rhs);
  Value mul(Value lhs, int64_t rhs);
  /// These four take `lhs` as unsigned.
  Value div(Value lhs, int64_t rhs);
  Value rem(Value lhs, int64_t rhs);
  Value div(Value lhs, Value rhs) { return createOrFold<arith::DivUIOp>(lhs, rhs); }
  Value rem(Value lhs, Value rhs) { return createOrFold<arith::RemUIOp>(lhs, rhs); }
  Value less(Value lhs, int64_t rhs) { return less(lhs, integer(lhs.getType(), rhs)); }
  Value equal(Value lhs, int64_t rhs) { return equal(lhs, integer(lhs.getType(), rhs)); }

  Value both(Value lhs, Value rhs);
  Value all(ValueRange conditions);
  Value negate(Value condition);
  Value select(Value condition, Value ifTrue, Value ifFalse);

  /// Converts a value between element types, which may be unsigned.
  Value convert(Value value, Type from, Type to);
  Value combine(Combiner combiner, Value lhs, Value rhs);
  Value identity(Combiner combiner, Type type);

  void when(Value condition, function_ref<void()> body);
  using Branch = function_ref<SmallVector<Value>()>;
  SmallVector<Value> branch(Value condition, Branch ifTrue, Branch ifFalse);
  void loop(Value begin, Value end, Value step, function_ref<void(Value)> body);
  /// A `tile.parallel` over `shape`.
  ParallelOp parallel(ArrayRef<int64_t> shape, function_ref<void(ValueRange)> body,
                      ValueRange dynamic = {});

  /// A scalar local buffer, which `promoteVariables` turns into values.
  Value variable(Type type, const Twine &name);
  Value read(Value variable) { return LoadOp::create(*this, variable, ValueRange()); }
  void write(Value variable, Value value) { StoreOp::create(*this, value, variable, ValueRange()); }

private:
  template <typename Op, typename... Attributes>
  Value widened(Value lhs, Value rhs, Attributes... attributes);
};

} // namespace mlir::tile

#endif // TILE_DIALECT_BUILDER_H
