// Where a block's work grows with its index, as in causal attention, the longest blocks would start
// last, and keep a few processors busy after the others have finished. So the index is reversed.
// Neighbours along the next dimension start together, or the last of them would still start late.

#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Launch/BlockOrder.h"

namespace mlir::tile {

namespace {
enum class Trend : uint8_t { Steady, Rises, Unknown };
} // namespace

/// A guess at how `value` changes as `index` goes up.
static Trend trendOf(Value value, Value index, DenseMap<Value, Trend> &known) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return value == index ? Trend::Rises : Trend::Steady;
  if (auto found = known.find(value); found != known.end())
    return found->second;
  SmallVector<Value> inputs = op->getOperands();
  visitUsedValuesDefinedAbove(op->getRegions(),
                              [&](OpOperand *use) { inputs.push_back(use->get()); });
  auto trends =
      llvm::map_to_vector(inputs, [&](Value input) { return trendOf(input, index, known); });
  Trend trend = trends.empty() ? Trend::Steady : *llvm::max_element(trends);
  // A loop here mostly searches for the edge of a mask.
  bool keeps = isa<arith::AddIOp, arith::MinSIOp, arith::MaxSIOp, arith::ExtSIOp, arith::TruncIOp,
                   scf::ForOp>(op);
  if (isa<arith::SubIOp>(op))
    keeps = trends[1] == Trend::Steady;
  else if (isa<arith::MulIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(op))
    keeps = getConstantIntValue(op->getOperand(1)).value_or(0) > 0;
  return known[value] = trend == Trend::Rises && !keeps ? Trend::Unknown : trend;
}

std::optional<unsigned> orderLongestFirst(KernelOp kernel) {
  for (scf::ForOp loop : collect<scf::ForOp>(kernel)) {
    if (!containsOp(loop, llvm::IsaPred<GemmOp>))
      continue;
    for (BlockArgument index : kernel.getBody()->getArguments()) {
      DenseMap<Value, Trend> known;
      Trend begin = trendOf(loop.getLowerBound(), index, known);
      Trend end = trendOf(loop.getUpperBound(), index, known);
      // A loop whose start rises with its end is mostly a share of the same length.
      bool hasClampedStart = llvm::any_of(llvm::make_first_range(known), [](Value value) {
        return value.getDefiningOp<arith::MaxSIOp>() != nullptr;
      });
      bool grows = end == Trend::Rises && (begin == Trend::Steady || hasClampedStart);
      if (!grows && (begin != Trend::Rises || end != Trend::Steady))
        continue;
      // The data of so many neighbours still fits L2.
      constexpr int64_t kTogether = 8;
      if (index.getArgNumber() == 0 && !isOneInteger(kernel.getGrid()[1]))
        kernel.setRasterGroup(kTogether);
      remarkPassed(kernel, "longest-first", "kernel: the blocks with the most work start first");
      return grows ? std::optional(index.getArgNumber()) : std::nullopt;
    }
  }
  return std::nullopt;
}

} // namespace mlir::tile
