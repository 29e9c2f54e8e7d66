#include "tile/Conversion/Common/Emitter.h"

namespace mlir::tile {

bool Emitter::isEmulated(Type type) const { return isa<FloatType>(type) && bytesOf(type) == 1; }

Type Emitter::lowered(Type type) {
  if (type.isIndex())
    return b.getI64Type();
  return isEmulated(type) ? b.getIntegerType(type.getIntOrFloatBitWidth()) : type;
}

Value Emitter::lowered(TypedAttr constant) {
  Type type = lowered(constant.getType());
  if (type == constant.getType())
    return b.constant(constant);
  auto real = dyn_cast<FloatAttr>(constant);
  return b.constant(b.getIntegerAttr(type, real ? real.getValue().bitcastToAPInt()
                                                : cast<IntegerAttr>(constant).getValue()));
}

Value Emitter::addExactly(Value lhs, Value rhs) {
  Type type = bytesOf(lhs.getType()) >= bytesOf(rhs.getType()) ? lhs.getType() : rhs.getType();
  return b.createOrFold<arith::AddIOp>(b.resize(lhs, type), b.resize(rhs, type),
                                       arith::IntegerOverflowFlags::nsw);
}

Value Emitter::divide(Operation *op, Value lhs, Value rhs) {
  Type type = lhs.getType();
  Value zero = b.zero(type), one = b.integer(type, 1);
  // The ranges hold for instances that run; idle ones divide too, so only constants are trusted.
  std::optional<int64_t> known = getConstantIntValue(rhs);
  if (!known || *known == 0)
    rhs = b.select(b.equal(rhs, zero), one, rhs);
  if (isa<arith::DivUIOp>(op))
    return b.createOrFold<arith::DivUIOp>(lhs, rhs);
  if (isa<arith::RemUIOp>(op))
    return b.createOrFold<arith::RemUIOp>(lhs, rhs);

  bool roundsUp = isa<arith::CeilDivSIOp>(op), truncates = isa<arith::DivSIOp, arith::RemSIOp>(op);
  if (known && *known > 0 && llvm::isPowerOf2_64(*known) && !roundsUp && !truncates) {
    if (isa<ModOp>(op))
      return b.createOrFold<arith::AndIOp>(lhs, b.integer(type, *known - 1));
    return b.createOrFold<arith::ShRSIOp>(lhs, b.integer(type, llvm::Log2_64(*known)));
  }
  if (facts.rangeOf(op->getOperand(0)).lo >= 0 && facts.rangeOf(op->getOperand(1)).lo >= 0) {
    if (isa<ModOp, arith::RemSIOp>(op))
      return b.createOrFold<arith::RemUIOp>(lhs, rhs);
    return b.createOrFold<arith::DivUIOp>(roundsUp ? b.add(lhs, b.sub(rhs, one)) : lhs, rhs);
  }

  // What is left is a division of magnitudes, which cannot trap, and which is done in 32 bits when
  // they are small.
  auto flip = [&](Value x, Value y) { return b.createOrFold<arith::XOrIOp>(x, y); };
  auto mask = [&](Value condition) { return b.createOrFold<arith::ExtSIOp>(type, condition); };
  auto negateIf = [&](Value x, Value signs) { return b.sub(flip(x, signs), signs); };
  Value negates = mask(b.less(rhs, zero)), divisor = negateIf(rhs, negates), quotient;
  if (truncates) {
    Value signs = mask(b.less(lhs, zero));
    quotient = negateIf(b.div(negateIf(lhs, signs), divisor), flip(signs, negates));
  } else {
    // Rounding down, x / y is ~(~x / y) for a negative x, and x / -y is ~((x - 1) / y).
    Value inverts = mask(b.less(lhs, b.sub(zero, negates)));
    quotient = flip(b.div(flip(b.add(lhs, negates), inverts), divisor), flip(inverts, negates));
  }
  Value rest = b.sub(lhs, b.mul(quotient, rhs));
  if (roundsUp)
    return b.select(b.equal(rest, zero), quotient, b.add(quotient, 1));
  return isa<ModOp, arith::RemSIOp>(op) ? rest : quotient;
}

Value Emitter::callMath(Operation *op, ValueRange operands) {
  Type original = operands.front().getType();
  Type type = original.isF64() ? original : b.getF32Type();
  auto arguments =
      llvm::map_to_vector(operands, [&](Value value) { return b.convert(value, original, type); });
  // The library's remainder is exact, where NVPTX's own loses large quotients.
  StringRef stem = isa<math::PowFOp>(op)    ? "pow"
                   : isa<arith::RemFOp>(op) ? "fmod"
                                            : op->getName().stripDialect();
  std::string name = mathFunction((stem + (type.isF64() ? "" : "f")).str());
  if (name.empty()) {
    Value root = math::SqrtOp::create(b, arguments.front());
    return b.convert(arith::DivFOp::create(b, b.constant(b.getFloatAttr(type, 1)), root), type,
                     original);
  }

  LLVM::LLVMFuncOp callee = declare(name, type, SmallVector<Type>(arguments.size(), type));
  return b.convert(LLVM::CallOp::create(b, callee, arguments).getResult(), type, original);
}

/// A GPU converts at a quarter of the rate at which it adds. Near 1.5 * 2^23, the low bits of a
/// float count in ones.
static Value smallIntegerToFloat(ScalarBuilder &b, Value value, bool isUnsigned) {
  constexpr float kMiddle = 12582912;
  Value wide = isUnsigned ? arith::ExtUIOp::create(b, b.getI32Type(), value)
                          : b.resize(value, b.getI32Type());
  Value shifted =
      arith::BitcastOp::create(b, b.getF32Type(), b.add(wide, llvm::bit_cast<int32_t>(kMiddle)));
  return arith::SubFOp::create(b, shifted, b.constant(b.getF32FloatAttr(kMiddle)));
}

/// LLVM leaves a float that does not fit undefined, and chips differ. Here it gives the nearest
/// integer, and NaN gives zero.
static Value saturateToInteger(ScalarBuilder &b, Value value, Type type, bool isUnsigned) {
  Type real = value.getType().isF64() ? value.getType() : b.getF32Type();
  value = b.convert(value, value.getType(), real);
  auto number = [&](double x) { return b.constant(b.getFloatAttr(real, x)); };
  unsigned bits = type.getIntOrFloatBitWidth();
  double end = std::ldexp(1.0, static_cast<int>(isUnsigned ? bits : bits - 1));
  Value raised = arith::MaxNumFOp::create(b, value, number(isUnsigned ? 0 : -end));
  Value result;
  if (bits < 32) {
    Value clamped = arith::MinNumFOp::create(b, raised, number(end - 1));
    result = b.resize(arith::FPToSIOp::create(b, b.getI32Type(), clamped), type);
  } else {
    // The largest integer may have no float of its own to clamp to.
    APInt largest = isUnsigned ? APInt::getMaxValue(bits) : APInt::getSignedMaxValue(bits);
    Value isTooBig = arith::CmpFOp::create(b, arith::CmpFPredicate::OGE, value, number(end));
    result = isUnsigned ? Value(arith::FPToUIOp::create(b, type, raised))
                        : Value(arith::FPToSIOp::create(b, type, raised));
    result = b.select(isTooBig, b.constant(b.getIntegerAttr(type, largest)), result);
  }
  if (isUnsigned)
    return result;
  Value isNumber = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, value, value);
  return b.select(isNumber, result, b.zero(type));
}

Value Emitter::computeScalar(Operation *op, SmallVector<Value> operands) {
  Type result = op->getResult(0).getType();
  bool onlyMovesBits = isa<arith::SelectOp, arith::BitcastOp>(op);
  bool narrows = isEmulated(result) && !onlyMovesBits;
  Type type = narrows ? b.getF32Type() : lowered(result);
  for (auto [operand, original] : llvm::zip(operands, op->getOperandTypes()))
    if (isEmulated(original) && !onlyMovesBits)
      operand = widen(operand, original);

  auto compute = [&]() -> Value {
    if (isa<arith::ExtFOp, arith::TruncFOp>(op))
      return b.convert(operands[0], operands[0].getType(), type);
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op) && chip.isGpu() &&
        bytesOf(operands[0].getType()) <= 2 && bytesOf(type) <= 4)
      return b.convert(smallIntegerToFloat(b, operands[0], isa<arith::UIToFPOp>(op)),
                       b.getF32Type(), type);
    // Some chips can only go through float32, and so round twice. All do that, as torch does.
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op) && type.isBF16()) {
      Type f32 = b.getF32Type();
      Value single = isa<arith::SIToFPOp>(op) ? Value(arith::SIToFPOp::create(b, f32, operands[0]))
                                              : arith::UIToFPOp::create(b, f32, operands[0]);
      return b.convert(single, f32, type);
    }
    if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
      return saturateToInteger(b, operands[0], type, isa<arith::FPToUIOp>(op));
    if (isa<arith::IndexCastOp>(op))
      return b.resize(operands[0], type);
    if (isa<arith::FloorDivSIOp, arith::CeilDivSIOp, arith::DivSIOp, arith::RemSIOp, arith::DivUIOp,
            arith::RemUIOp, ModOp>(op))
      return divide(op, operands[0], operands[1]);
    if (isa<math::ExpOp, math::Exp2Op, math::ExpM1Op, math::LogOp, math::Log2Op, math::Log10Op,
            math::Log1pOp, math::SinOp, math::CosOp, math::TanOp, math::TanhOp, math::SinhOp,
            math::CoshOp, math::AsinOp, math::AcosOp, math::AtanOp, math::Atan2Op, math::ErfOp,
            math::PowFOp, math::RsqrtOp, arith::RemFOp>(op))
      return callMath(op, operands);
    if (isa<arith::AddIOp>(op) &&
        facts.rangeOf(op->getResult(0)).lo > llvm::minIntN(8 * bytesOf(type)) && !type.isInteger(1))
      return addExactly(operands[0], operands[1]);

    // The place of a packed element in its byte is such a product, and later ops look for it.
    if (isa<arith::MulIOp>(op) && getConstantIntValue(operands[0]) &&
        getConstantIntValue(operands[1]))
      return b.createOrFold<arith::MulIOp>(operands[0], operands[1]);

    Operation *copy = b.cloneWithoutRegions(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(type);
    using Flags = arith::FastMathFlags;
    // No flag ever lets LLVM fuse or reorder: `contractProducts` has decided that.
    if (isa<arith::DivFOp, math::SqrtOp>(op) && chip.isGpu() && hasOption(kernel, "fast_math"))
      copy->setAttr("fastmath", b.getAttr<arith::FastMathFlagsAttr>(Flags::afn | Flags::arcp));
    return copy->getResult(0);
  };
  return narrows ? narrow(compute(), result) : compute();
}

void Emitter::emitScalar(Operation *op, Instance &instance) {
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIntOrIndexOrFloat())
    return fail(op, "does not compute one scalar, so it cannot stand in a kernel");
  Value value;
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    value = lowered(constant.getValue());
  } else if (auto dim = dyn_cast<memref::DimOp>(op)) {
    if (!dim.getConstantIndex() || dim.getSource().getDefiningOp<memref::SubViewOp>())
      return fail(op, "needs a constant dimension of a whole buffer");
    value = sizeOf(dim.getSource(), *dim.getConstantIndex(), instance);
  } else {
    value = computeScalar(op, valuesOf(op->getOperands(), instance));
  }
  instance.values[op->getResult(0)] = value;
}

} // namespace mlir::tile
