#include "tile/Analysis/Neighbours.h"

#include "llvm/Support/CheckedArithmetic.h"

namespace mlir::tile {

/// An index as a value, which may be null, plus a constant.
static std::pair<Value, int64_t> splitOffset(Value index) {
  if (std::optional<int64_t> known = getConstantIntValue(index))
    return {Value(), *known};
  if (auto add = index.getDefiningOp<arith::AddIOp>())
    if (std::optional<int64_t> known = getConstantIntValue(add.getRhs()))
      return {add.getLhs(), *known};
  return {index, 0};
}

std::optional<int64_t> distanceAlongRow(const ElementAccess &from, const ElementAccess &to) {
  if (from.buffer != to.buffer || from.indices.empty() ||
      !llvm::equal(from.indices.drop_back(), to.indices.drop_back()))
    return std::nullopt;
  auto [base, start] = splitOffset(from.indices.back());
  auto [otherBase, end] = splitOffset(to.indices.back());
  return base == otherBase ? llvm::checkedSub(end, start) : std::nullopt;
}

} // namespace mlir::tile
