#include "tile/Dialect/Builder.h"

namespace mlir::tile {

Value ScalarBuilder::constant(TypedAttr value) { return arith::ConstantOp::create(*this, value); }

Value ScalarBuilder::resize(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (type.isIndex() || value.getType().isIndex())
    return createOrFold<arith::IndexCastOp>(type, value);
  if (type.getIntOrFloatBitWidth() > value.getType().getIntOrFloatBitWidth())
    return createOrFold<arith::ExtSIOp>(type, value);
  return createOrFold<arith::TruncIOp>(type, value);
}

template <typename Op, typename... Attributes>
Value ScalarBuilder::widened(Value lhs, Value rhs, Attributes... attributes) {
  Type type = bytesOf(lhs.getType()) >= bytesOf(rhs.getType()) ? lhs.getType() : rhs.getType();
  lhs = resize(lhs, type);
  rhs = resize(rhs, type);
  return createOrFold<Op>(attributes..., lhs, rhs);
}

Value ScalarBuilder::add(Value lhs, Value rhs) { return widened<arith::AddIOp>(lhs, rhs); }
Value ScalarBuilder::sub(Value lhs, Value rhs) { return widened<arith::SubIOp>(lhs, rhs); }
Value ScalarBuilder::mul(Value lhs, Value rhs) { return widened<arith::MulIOp>(lhs, rhs); }
Value ScalarBuilder::min(Value lhs, Value rhs) { return widened<arith::MinSIOp>(lhs, rhs); }
Value ScalarBuilder::max(Value lhs, Value rhs) { return widened<arith::MaxSIOp>(lhs, rhs); }

Value ScalarBuilder::compare(arith::CmpIPredicate predicate, Value lhs, Value rhs) {
  return widened<arith::CmpIOp>(lhs, rhs, predicate);
}

Value ScalarBuilder::add(Value lhs, int64_t rhs) {
  return rhs == 0 ? lhs : add(lhs, integer(lhs.getType(), rhs));
}

Value ScalarBuilder::mul(Value lhs, int64_t rhs) {
  return rhs == 1 ? lhs : mul(lhs, integer(lhs.getType(), rhs));
}

Value ScalarBuilder::div(Value lhs, int64_t rhs) {
  return rhs == 1 ? lhs : createOrFold<arith::DivUIOp>(lhs, integer(lhs.getType(), rhs));
}

Value ScalarBuilder::rem(Value lhs, int64_t rhs) {
  return createOrFold<arith::RemUIOp>(lhs, integer(lhs.getType(), rhs));
}

Value ScalarBuilder::both(Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return createOrFold<arith::AndIOp>(lhs, rhs);
}

Value ScalarBuilder::all(ValueRange conditions) {
  Value result;
  for (Value condition : conditions)
    result = both(result, condition);
  return result;
}

Value ScalarBuilder::negate(Value condition) {
  return createOrFold<arith::XOrIOp>(condition, constant(getBoolAttr(true)));
}

Value ScalarBuilder::select(Value condition, Value ifTrue, Value ifFalse) {
  return condition ? createOrFold<arith::SelectOp>(condition, ifTrue, ifFalse) : ifTrue;
}

Value ScalarBuilder::convert(Value value, Type from, Type to) {
  if (from == to)
    return value;
  Type type = getValueType(to), source = getElementTypeOrSelf(from),
       lane = getElementTypeOrSelf(to);
  auto through = [&](Type wide) {
    if (auto vector = dyn_cast<VectorType>(to))
      wide = vector.clone(wide);
    return convert(convert(value, from, wide), wide, to);
  };
  bool fromUnsigned = source.isUnsignedInteger() || source.isInteger(1);
  unsigned fromBits = source.getIntOrFloatBitWidth(), toBits = lane.getIntOrFloatBitWidth();
  bool roundsUp = isa<Float8E8M0FNUType>(lane);
  if (isa<FloatType>(source)) {
    // No instruction converts between two narrow formats, or from 8 bits to a non-float.
    bool direct = isa<FloatType>(lane) ? std::max(fromBits, toBits) >= 32 : fromBits >= 16;
    if (!direct)
      return through(getF32Type());
    if (lane.isInteger(1))
      return arith::CmpFOp::create(*this, arith::CmpFPredicate::UNE, value, zero(from));
    if (lane.isUnsignedInteger())
      return arith::FPToUIOp::create(*this, type, value);
    if (isa<IntegerType>(lane))
      return arith::FPToSIOp::create(*this, type, value);
    if (toBits > fromBits)
      return arith::ExtFOp::create(*this, type, value);
    auto narrowed = arith::TruncFOp::create(*this, type, value);
    if (roundsUp)
      narrowed.setRoundingmode(arith::RoundingMode::upward);
    return narrowed;
  }
  if (isa<FloatType>(lane)) {
    if (toBits < 16)
      return through(roundsUp && fromBits > 16 ? getF64Type() : getF32Type());
    if (fromUnsigned)
      return arith::UIToFPOp::create(*this, type, value);
    return arith::SIToFPOp::create(*this, type, value);
  }
  if (lane.isInteger(1))
    return compare(arith::CmpIPredicate::ne, value, zero(value.getType()));
  if (toBits == fromBits)
    return value;
  if (toBits < fromBits)
    return createOrFold<arith::TruncIOp>(type, value);
  return fromUnsigned ? arith::ExtUIOp::create(*this, type, value)
                      : createOrFold<arith::ExtSIOp>(type, value);
}

static arith::AtomicRMWKind arithKind(Combiner combiner, Type type) {
  using Kind = arith::AtomicRMWKind;
  bool isFloat = isa<FloatType>(type);
  switch (combiner) {
  case Combiner::Add:
    return isFloat ? Kind::addf : Kind::addi;
  case Combiner::Mul:
    return isFloat ? Kind::mulf : Kind::muli;
  case Combiner::Max:
    return isFloat ? Kind::maxnumf : Kind::maxs;
  case Combiner::Min:
    return isFloat ? Kind::minnumf : Kind::mins;
  case Combiner::UnsignedMax:
    return Kind::maxu;
  case Combiner::UnsignedMin:
    return Kind::minu;
  case Combiner::PropagatingMax:
    return Kind::maximumf;
  case Combiner::PropagatingMin:
    return Kind::minimumf;
  case Combiner::And:
    return Kind::andi;
  case Combiner::Or:
    return Kind::ori;
  case Combiner::Xor:
    return Kind::xori;
  }
  llvm_unreachable("unknown combiner");
}

Value ScalarBuilder::combine(Combiner combiner, Value lhs, Value rhs) {
  return arith::getReductionOp(arithKind(combiner, lhs.getType()), *this, getLoc(), lhs, rhs);
}

Value ScalarBuilder::identity(Combiner combiner, Type type) {
  return arith::getIdentityValue(arithKind(combiner, type), type, *this, getLoc());
}

void ScalarBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  body();
}

SmallVector<Value> ScalarBuilder::branch(Value condition, Branch ifTrue, Branch ifFalse) {
  if (!condition)
    return ifTrue();
  // The result types are known only once a side has been built.
  Region sides[2];
  SmallVector<Type> types;
  {
    InsertionGuard guard(*this);
    for (auto [side, build] : llvm::zip(sides, std::array{ifTrue, ifFalse})) {
      createBlock(&side);
      types = llvm::to_vector(scf::YieldOp::create(*this, build()).getOperandTypes());
    }
  }
  auto op = scf::IfOp::create(*this, types, condition, /*addThenBlock=*/false,
                              /*addElseBlock=*/false);
  op.getThenRegion().takeBody(sides[0]);
  op.getElseRegion().takeBody(sides[1]);
  return op.getResults();
}

void ScalarBuilder::loop(Value begin, Value end, Value step, function_ref<void(Value)> body) {
  auto op = scf::ForOp::create(*this, begin, end, step);
  InsertionGuard guard(*this);
  setInsertionPoint(op.getBody()->getTerminator());
  body(op.getInductionVar());
}

ParallelOp ScalarBuilder::parallel(ArrayRef<int64_t> shape, function_ref<void(ValueRange)> body,
                                   ValueRange dynamic) {
  auto op = ParallelOp::create(*this, shape, dynamic);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  body(op.getIndices());
  return op;
}

Value ScalarBuilder::variable(Type type, const Twine &name) {
  auto local = MemRefType::get({}, type, AffineMap(), LocalAttr::get(getContext()));
  return AllocOp::create(*this, local, name);
}

} // namespace mlir::tile
