#include "tile/Analysis/LinearForms.h"

#include "tile/Analysis/HostValues.h"

namespace mlir::tile {

namespace {
/// An index, modulo 2^32, as a sum of multiples of some values, and a rest.
struct LinearForm {
  llvm::SmallMapVector<Value, int64_t, 4> terms;
  Interval rest{0, 0};

  /// There is none if the numbers grow too large to mean anything.
  static std::optional<LinearForm> of(Value index, function_ref<bool(Value)> isTerm,
                                      IntegerFacts &facts) {
    LinearForm form;
    return form.add(index, 1, isTerm, facts, 0) ? std::optional(form) : std::nullopt;
  }

private:
  bool add(Value value, int64_t factor, function_ref<bool(Value)> isTerm, IntegerFacts &facts,
           int depth) {
    constexpr int kDeepest = 8;
    if (!llvm::isInt<32>(factor))
      return false;
    if (!getConstantIntValue(value) && isTerm(value))
      return llvm::isInt<31>(terms[value] += factor);
    Operation *op = value.getDefiningOp();
    auto addOperand = [&](unsigned number, int64_t times) {
      return add(op->getOperand(number), factor * times, isTerm, facts, depth + 1);
    };
    if (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ExtSIOp>(op) &&
        depth < kDeepest && bytesOf(op->getOperand(0).getType()) >= 4) {
      if (isa<arith::ExtSIOp>(op))
        return addOperand(0, 1);
      if (!isa<arith::MulIOp>(op))
        return addOperand(0, 1) && addOperand(1, isa<arith::AddIOp>(op) ? 1 : -1);
      if (std::optional<int64_t> times = getConstantIntValue(op->getOperand(1));
          times && llvm::isInt<32>(*times))
        return addOperand(0, *times);
    }
    auto [lo, hi] = facts.rangeOf(value);
    if (!llvm::isInt<32>(lo) || !llvm::isInt<32>(hi))
      return false;
    rest = {rest.lo + std::min(lo * factor, hi * factor),
            rest.hi + std::max(lo * factor, hi * factor)};
    return llvm::isInt<32>(rest.lo) && llvm::isInt<32>(rest.hi);
  }
};
} // namespace

bool sweepTogether(scf::ForOp loop, const ElementAccess &first, const ElementAccess &second,
                   IntegerFacts &facts) {
  Value counter = loop.getInductionVar();
  Interval counts = facts.rangeOf(counter);
  int64_t step = std::clamp<int64_t>(facts.rangeOf(loop.getStep()).lo, 1, llvm::maxIntN(32));
  if (first.buffer != second.buffer || !loop.isDefinedOutsideOfLoop(first.buffer) ||
      !llvm::isInt<32>(counts.lo) || !llvm::isInt<32>(counts.hi))
    return false;
  auto isTerm = [&](Value value) { return value == counter || loop.isDefinedOutsideOfLoop(value); };
  return llvm::any_of(llvm::zip(first.indices, second.indices), [&](auto indices) {
    std::optional<LinearForm> a = LinearForm::of(std::get<0>(indices), isTerm, facts),
                              b = LinearForm::of(std::get<1>(indices), isTerm, facts);
    if (!a || !b || !llvm::equal(a->terms, b->terms))
      return false;
    int64_t pace = std::abs(a->terms.lookup(counter));
    int64_t spread = std::max(a->rest.hi, b->rest.hi) - std::min(a->rest.lo, b->rest.lo);
    bool comesRound = !llvm::isUInt<32>(pace * (counts.hi - counts.lo) + spread);
    return spread < pace * step && !comesRound;
  });
}

/// The run-time number that a block's index or a loop's stays below, or null.
static Value endOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *owner = argument ? argument.getOwner()->getParentOp() : nullptr;
  Value end;
  if (auto kernel = dyn_cast_if_present<KernelOp>(owner))
    end = kernel.getGrid()[argument.getArgNumber()];
  else if (auto loop = dyn_cast_if_present<ParallelOp>(owner))
    end = dyn_cast<Value>(loop.getMixedExtents()[argument.getArgNumber()]);
  else if (scf::ForOp loop = loopCountedBy(value))
    end = loop.getUpperBound();
  return end && !getConstantIntValue(end) ? end : Value();
}

static bool isSizeOf(Value buffer, int64_t dim, Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  auto size = cast ? cast.getIn().getDefiningOp<memref::DimOp>() : nullptr;
  return size && size.getConstantIndex() && isa<BlockArgument>(size.getSource()) &&
         isa<BlockArgument>(buffer) &&
         *hostSizeOf(size.getSource(), *size.getConstantIndex()) == *hostSizeOf(buffer, dim);
}

Value ownBoundsCheck(Operation *access, Value buffer, int64_t dim, Value index,
                     IntegerFacts &facts) {
  if (!shapedTypeOf(buffer).isDynamicDim(dim) || facts.rangeOf(index).lo < 0)
    return {};
  for (Region *side = access->getParentRegion(); side; side = side->getParentRegion()) {
    auto branch = dyn_cast<scf::IfOp>(side->getParentOp());
    auto test = branch ? branch.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
    if (!test || side != &branch.getThenRegion())
      continue;
    auto orders = [&](arith::CmpIPredicate order, Value low, Value high) {
      return test.getPredicate() == order && low == index && isSizeOf(buffer, dim, high);
    };
    if (orders(arith::CmpIPredicate::slt, test.getLhs(), test.getRhs()) ||
        orders(arith::CmpIPredicate::sgt, test.getRhs(), test.getLhs()))
      return test;
  }
  return {};
}

bool isWithinSize(Value buffer, int64_t dim, Value index, IntegerFacts &facts) {
  if (!shapedTypeOf(buffer).isDynamicDim(dim))
    return facts.isInBounds(buffer, dim, facts.rangeOf(index));
  std::optional<LinearForm> form =
      LinearForm::of(index, [](Value value) { return !!endOf(value); }, facts);
  if (!form || form->terms.size() != 1 || form->rest.lo < 0)
    return false;
  auto [counter, pace] = form->terms.front();
  Value size = endOf(counter);
  // Each count stands for `share` elements. If the end is rounded up, the last may have only one.
  int64_t share = 1, sure = 1;
  if (Operation *op = size.getDefiningOp();
      isa_and_present<arith::FloorDivSIOp, arith::CeilDivSIOp>(op)) {
    share = getConstantIntValue(op->getOperand(1)).value_or(0);
    sure = isa<arith::FloorDivSIOp>(op) ? share : 1;
    size = op->getOperand(0);
  }
  // Nothing wraps on the way to a value below a size, if that is computed in 32 bits.
  return size.getType().isInteger(32) && facts.rangeOf(counter).lo >= 0 && pace > 0 &&
         pace <= share && form->rest.hi < sure && isSizeOf(buffer, dim, size);
}

} // namespace mlir::tile
