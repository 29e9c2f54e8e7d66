#include "tile/Analysis/Aliases.h"

#include "tile/Analysis/Transfer.h"
#include "tile/Analysis/Workspace.h"

namespace mlir::tile {

namespace {
/// How much is known about the memory behind a root.
enum class Provenance : uint8_t { Allocation, Argument, AliasedArgument, Unknown };
} // namespace

static Provenance provenanceOf(Value root) {
  if (Operation *op = root.getDefiningOp(); op && isAllocation(op))
    return Provenance::Allocation;
  auto argument = dyn_cast<BlockArgument>(root);
  auto function = dyn_cast<func::FuncOp>(root.getParentBlock()->getParentOp());
  if (!argument || !function)
    return Provenance::Unknown;
  return function.getArgAttr(argument.getArgNumber(), kAliasedAttr) ? Provenance::AliasedArgument
                                                                    : Provenance::Argument;
}

bool mayAlias(Value first, Value second) {
  first = rootOf(first);
  second = rootOf(second);
  if (first == second)
    return true;
  if (spaceOf(first) != spaceOf(second))
    return false;
  Provenance a = provenanceOf(first), b = provenanceOf(second);
  return a == Provenance::Unknown || b == Provenance::Unknown ||
         (a == Provenance::AliasedArgument && b == Provenance::AliasedArgument);
}

SmallVector<Operation *> dependentsOf(Operation *write, Value tile, Operation *scope) {
  SmallVector<Operation *> dependents;
  scope->walk([&](Operation *op) {
    // A loop or a branch counts through its body. The body of a linalg.copy names no buffer.
    if (op == write || (op->hasTrait<OpTrait::HasRecursiveMemoryEffects>() && !isCopy(op)))
      return;
    Effects effects = Effects::of(op);
    bool commutes = onlyAdds(write) && onlyAdds(op) && effects.writes.contains(rootOf(tile));
    bool publishes =
        isHandshake(op) && (!countsInWorkspace(op) || !contentsOfWorkspace(tile).empty());
    if (publishes || (effects.touches(tile) && !commutes))
      dependents.push_back(op);
  });
  return dependents;
}

bool acquires(Operation *op) {
  if (auto call = dyn_cast<CallExternOp>(op))
    return call.getSynchronizes();
  auto atomic = dyn_cast<AtomicOp>(op);
  return atomic && spaceOf(atomic.getBuffer()) == Space::Global && !countsInWorkspace(op) &&
         atomic.getKind() != AtomicKind::Store &&
         !llvm::is_contained({MemoryOrder::Relaxed, MemoryOrder::Release}, atomic.getOrder());
}

bool isTmaStoreInFlight(Operation *op) {
  return usesTma(op) && isLeftInFlight(op) && llvm::any_of(Effects::of(op).writes, [](Value root) {
           return spaceOf(root) == Space::Global;
         });
}

} // namespace mlir::tile
