#include "tile/Analysis/ThreadSets.h"

namespace mlir::tile {

/// What `value` is in one thread, or null unless it follows from that thread's number alone.
static Attribute valueIn(int64_t thread, Value value, DenseMap<Value, Attribute> &known) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<ThreadIdOp>(op))
    return IntegerAttr::get(value.getType(), thread);
  if (!op || (!isa_and_present<arith::ArithDialect>(op->getDialect()) && !isa<ModOp>(op)))
    return {};
  if (auto found = known.find(value); found != known.end())
    return found->second;
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return valueIn(thread, operand, known); });
  SmallVector<OpFoldResult> folded;
  if (llvm::is_contained(operands, Attribute()) || failed(op->fold(operands, folded)) ||
      folded.size() != 1)
    return known[value] = Attribute();
  auto same = dyn_cast<Value>(folded.front());
  Attribute result = same ? valueIn(thread, same, known) : cast<Attribute>(folded.front());
  return known[value] = result;
}

bool dependsOnThreadAlone(Value condition) {
  DenseMap<Value, Attribute> known;
  return valueIn(0, condition, known) != nullptr;
}

LogicalResult keepWhere(SmallVector<int64_t> &threads, Value condition, bool outcome) {
  bool isKnown = true;
  llvm::erase_if(threads, [&](int64_t thread) {
    DenseMap<Value, Attribute> known;
    auto result = dyn_cast_if_present<IntegerAttr>(valueIn(thread, condition, known));
    isKnown &= result != nullptr;
    return result && result.getValue().getBoolValue() != outcome;
  });
  return success(isKnown);
}

std::optional<ThreadRange> asRange(ArrayRef<int64_t> threads) {
  ThreadRange range =
      threads.empty() ? ThreadRange{0, 0} : ThreadRange{threads.front(), threads.back() + 1};
  return range.size() == std::ssize(threads) ? std::optional(range) : std::nullopt;
}

SmallVector<int64_t> listOf(ThreadRange threads) {
  return llvm::to_vector(llvm::seq(threads.begin, threads.end));
}

std::optional<ThreadRange> threadsWhere(Value condition, bool outcome, ThreadRange among) {
  SmallVector<int64_t> threads = listOf(among);
  return succeeded(keepWhere(threads, condition, outcome)) ? asRange(threads) : std::nullopt;
}

} // namespace mlir::tile
