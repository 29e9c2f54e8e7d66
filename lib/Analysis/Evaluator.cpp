#include "tile/Analysis/Evaluator.h"
#include "tile/Dialect/ElementTypes.h"

#include "tile/Dialect/Target.h"

#include "llvm/Support/SaveAndRestore.h"

namespace mlir::tile {

/// What lies further back in a chain of operands counts as unknown.
constexpr int kLongestChain = 32;

static APInt asBits(int64_t number, Value value) {
  return {scalarBitsOf(value), static_cast<uint64_t>(number), /*isSigned=*/true,
          /*implicitTrunc=*/true};
}

static std::optional<APInt> foldBits(Operation *op, const APInt &x, const APInt &y) {
  using Result = std::optional<APInt>;
  auto quotient = [&](APInt::Rounding rounding) -> Result {
    return y.isStrictlyPositive() ? Result(llvm::APIntOps::RoundingSDiv(x, y, rounding)) : Result();
  };
  bool isShortShift = y.ult(x.getBitWidth());
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](arith::AddIOp) { return x + y; })
      .Case([&](arith::SubIOp) { return x - y; })
      .Case([&](arith::MulIOp) { return x * y; })
      .Case([&](arith::FloorDivSIOp) { return quotient(APInt::Rounding::DOWN); })
      .Case([&](ModOp) {
        Result whole = quotient(APInt::Rounding::DOWN);
        return whole ? Result(x - *whole * y) : Result();
      })
      .Case([&](arith::CmpIOp test) {
        return APInt(1, arith::applyCmpPredicate(test.getPredicate(), x, y));
      })
      .Case([&](arith::AndIOp) { return x & y; })
      .Case([&](arith::OrIOp) { return x | y; })
      .Case([&](arith::XOrIOp) { return x ^ y; })
      .Case([&](arith::CeilDivSIOp) { return quotient(APInt::Rounding::UP); })
      .Case([&](arith::DivSIOp) { return quotient(APInt::Rounding::TOWARD_ZERO); })
      .Case([&](arith::RemSIOp) { return y.isStrictlyPositive() ? x.srem(y) : Result(); })
      .Case([&](arith::DivUIOp) { return y.isZero() ? Result() : x.udiv(y); })
      .Case([&](arith::RemUIOp) { return y.isZero() ? Result() : x.urem(y); })
      .Case([&](arith::ShLIOp) { return isShortShift ? x.shl(y) : Result(); })
      .Case([&](arith::ShRSIOp) { return isShortShift ? x.ashr(y) : Result(); })
      .Case([&](arith::ShRUIOp) { return isShortShift ? x.lshr(y) : Result(); })
      .Case([&](arith::MinSIOp) { return llvm::APIntOps::smin(x, y); })
      .Case([&](arith::MaxSIOp) { return llvm::APIntOps::smax(x, y); })
      .Case([&](arith::MinUIOp) { return llvm::APIntOps::umin(x, y); })
      .Case([&](arith::MaxUIOp) { return llvm::APIntOps::umax(x, y); })
      .Case([&](arith::ExtUIOp) { return x.zext(scalarBitsOf(op->getResult(0))); })
      .Case<arith::ExtSIOp, arith::TruncIOp, arith::IndexCastOp>(
          [&](auto) { return x.sextOrTrunc(scalarBitsOf(op->getResult(0))); })
      .Default(Result());
}

std::optional<int64_t> foldIntegers(Operation *op, int64_t x, int64_t y) {
  Value operand = op->getOperand(0);
  std::optional<APInt> result = foldBits(op, asBits(x, operand), asBits(y, operand));
  return result ? std::optional(result->getSExtValue()) : std::nullopt;
}

SmallVector<Value> inputsOf(Value result) {
  unsigned number = cast<OpResult>(result).getResultNumber();
  if (auto branch = result.getDefiningOp<scf::IfOp>())
    return {branch.getCondition(), branch.thenYield().getOperand(number),
            branch.elseYield().getOperand(number)};
  return result.getDefiningOp()->getOperands();
}

bool advance(MutableArrayRef<int64_t> point, ArrayRef<int64_t> extents) {
  for (size_t dim = point.size(); dim-- > 0; point[dim] = 0)
    if (++point[dim] < extents[dim])
      return true;
  return false;
}

void Evaluator::bind(Value argument, std::optional<Number> number) {
  if (number)
    bound[argument] = *number;
  else
    bound.erase(argument);
  computed.clear();
}

void Evaluator::setThread(std::optional<int64_t> number) {
  thread = number;
  computed.clear();
}

Number Evaluator::evaluate(OpFoldResult given) {
  auto value = dyn_cast<Value>(given);
  if (!value)
    return {{}, *getConstantIntValue(given)};
  for (const DenseMap<Value, Number> *known : {&bound, &computed})
    if (auto found = known->find(value); found != known->end())
      return found->second;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (depth > kLongestChain || !value.getDefiningOp() || !value.getType().isIntOrIndex())
    return {value};
  Number number = compute(value);
  return computed[value] = number;
}

Number Evaluator::compute(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return {{}, cast<IntegerAttr>(constant.getValue()).getValue().getSExtValue()};
  if (isa<ThreadIdOp>(op) && thread)
    return {{}, *thread};
  if (const Chip *chip = isa<WarpSizeOp>(op) ? findChip(op) : nullptr)
    return {{}, chip->lanes()};
  if (!isa_and_present<arith::ArithDialect>(op->getDialect()) && !isa<ModOp, scf::IfOp>(op))
    return {representativeOf(value)};

  Number x = evaluate(op->getOperand(0));
  if (isa<arith::SelectOp, scf::IfOp>(op) && !x.unknown)
    return evaluate(inputsOf(value)[x.offset ? 1 : 2]);
  if (op->getNumOperands() == 1 && !x.unknown)
    if (std::optional<int64_t> result = foldIntegers(op, x.offset, 0))
      return {{}, *result};
  if (op->getNumOperands() != 2 || !op->getOperand(0).getType().isIntOrIndex())
    return {representativeOf(value)};

  Number y = evaluate(op->getOperand(1));
  auto test = dyn_cast<arith::CmpIOp>(op);
  bool cancels = isa<arith::SubIOp>(op) ||
                 (test && llvm::is_contained({arith::CmpIPredicate::eq, arith::CmpIPredicate::ne},
                                             test.getPredicate()));
  if (cancels && x.unknown == y.unknown)
    x.unknown = y.unknown = nullptr;
  bool onlyMoves =
      isa<arith::AddIOp>(op) ? !x.unknown || !y.unknown : isa<arith::SubIOp>(op) && !y.unknown;
  std::optional<int64_t> result;
  if (onlyMoves || (!x.unknown && !y.unknown))
    result = foldIntegers(op, x.offset, y.offset);
  if (!result)
    return {representativeOf(value)};
  return {x.unknown ? x.unknown : y.unknown, *result};
}

Value Evaluator::representativeOf(Value value) {
  if (Value known = representatives.lookup(value))
    return known;
  Operation *op = value.getDefiningOp();
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (!op || depth > kLongestChain || op->getNumResults() != 1 || op->getNumRegions() != 0 ||
      !isMemoryEffectFree(op))
    return value;
  SmallVector<const void *> definition{op->getName().getAsOpaquePointer(),
                                       op->getAttrDictionary().getAsOpaquePointer(),
                                       value.getType().getAsOpaquePointer()};
  for (Value operand : op->getOperands())
    definition.push_back(representativeOf(operand).getAsOpaquePointer());
  Value first = byDefinition.try_emplace(definition, value).first->second;
  return representatives[value] = first;
}

} // namespace mlir::tile
