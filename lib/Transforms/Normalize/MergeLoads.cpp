// Upstream's CSE merges loads too, but for each repetition it scans back to the first one, which
// takes time quadratic in the length of unrolled code. Value numbering does it in one sweep.

#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEMERGELOADS
#include "tile/Transforms/Passes.h.inc"

namespace {
/// Tells ops apart by their kind, attributes and operands.
struct SameComputation : DenseMapInfo<Operation *> {
  static unsigned getHashValue(Operation *op) {
    return OperationEquivalence::computeHash(op, OperationEquivalence::directHashValue,
                                             OperationEquivalence::ignoreHashValue,
                                             OperationEquivalence::IgnoreLocations);
  }

  static bool isEqual(Operation *a, Operation *b) {
    auto isMarker = [](Operation *op) { return op == getEmptyKey() || op == getTombstoneKey(); };
    return a == b ||
           (!isMarker(a) && !isMarker(b) &&
            OperationEquivalence::isEquivalentTo(a, b, OperationEquivalence::IgnoreLocations));
  }
};
} // namespace

static bool mayWrite(Operation *op) {
  std::optional<SmallVector<MemoryEffects::EffectInstance>> effects = getEffectsRecursively(op);
  return !effects || llvm::any_of(*effects, [](const MemoryEffects::EffectInstance &effect) {
    return isa<MemoryEffects::Write>(effect.getEffect());
  });
}

static void mergeIn(Block *block) {
  // Equal indices must be merged first, or the loads would not be equal.
  DenseSet<Operation *, SameComputation> scalars, loads;
  for (Operation &op : llvm::make_early_inc_range(*block)) {
    bool isScalar = op.getNumRegions() == 0 && op.getNumResults() != 0 && isMemoryEffectFree(&op);
    if (isScalar || isa<LoadOp>(op)) {
      if (auto [earlier, isNew] = (isScalar ? scalars : loads).insert(&op); !isNew) {
        op.replaceAllUsesWith(*earlier);
        op.erase();
      }
    } else if (mayWrite(&op)) {
      loads.clear();
    }
  }
}

namespace {
struct MergeLoads : impl::TileMergeLoadsBase<MergeLoads> {
  void runOnOperation() override { getOperation()->walk<WalkOrder::PreOrder>(mergeIn); }
};
} // namespace

} // namespace mlir::tile
