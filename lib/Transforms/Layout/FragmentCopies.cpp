#include "tile/Transforms/Layout/FragmentCopies.h"

#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"

namespace mlir::tile {

Value FragmentCopies::find(Value fragment, const Layout *layout, Operation *statement) const {
  auto known = copies.find(fragment);
  if (known == copies.end())
    return {};
  for (auto [copy, earlier] : llvm::reverse(known->second)) {
    const Layout *its = layoutOf(copy);
    if ((its && layout ? *its != *layout : its != layout) ||
        earlier->getBlock() != statement->getBlock() || !earlier->isBeforeInBlock(statement))
      continue;
    bool isStale =
        llvm::any_of(llvm::make_range(earlier->getIterator(), statement->getIterator()),
                     [&](Operation &op) { return Effects::of(&op).writes.contains(fragment); });
    return isStale ? Value() : copy;
  }
  return {};
}

Value allocScratch(ScalarBuilder &b, Value fragment, ArrayRef<int64_t> shape) {
  return allocShared(b, shape, getElementTypeOrSelf(fragment), bareNameOf(fragment) + " (scratch)");
}

void remarkThroughSharedMemory(Operation *op, Value fragment, StringRef cause, StringRef reason) {
  remarkMissed(op, "through-shared-memory", "{buffer} passes through shared memory, as {reason}",
               {{"buffer", fragment}, {"cause", cause}, {"reason", reason}});
}

} // namespace mlir::tile
