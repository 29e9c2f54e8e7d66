// A fragment lives in the registers of one range of threads. Where several ranges use it, the first
// of these that applies makes that so:
//  1. a role that starts by overwriting it, and leaves nothing to others, gets its own;
//  2. statements of the whole block join the one role that uses it;
//  3. it moves to shared memory.
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Layout/Pins.h"

namespace mlir::tile {

static bool isUsedByOneRole(Value fragment) {
  return llvm::all_equal(llvm::map_range(accessorsOf(fragment), threadsOf));
}

static Operation *statementOf(Operation *use) {
  auto loop = use->getParentOfType<ParallelOp>();
  return loop ? loop : use;
}

static void giveRolesTheirOwn(KernelOp kernel, AllocOp fragment) {
  for (RolesOp roles : collect<RolesOp>(kernel)) {
    for (Region &role : roles.getRoles()) {
      auto isInside = [&](Operation *op) { return role.isAncestor(op->getParentRegion()); };
      auto passesValue = [&](Operation *use) {
        return Effects::of(use).reads.contains(fragment) && maySee(use, roles, fragment);
      };
      if (llvm::any_of(accessorsOf(fragment), passesValue) || isInside(fragment) ||
          llvm::any_of(fragment->getUsers(),
                       [&](Operation *user) { return isa<SliceOp>(user) && !isInside(user); }))
        continue;
      Value own = OpBuilder::atBlockBegin(&role.front()).clone(*fragment)->getResult(0);
      fragment.getBuffer().replaceUsesWithIf(
          own, [&](OpOperand &use) { return isInside(use.getOwner()); });
      if (own.use_empty())
        own.getDefiningOp()->erase();
    }
  }
}

/// One that comes from tensor memory, or belongs to a gemm that has its instruction already.
static bool isTiedToItsThreads(Value root) {
  return layoutOf(root) ||
         (spaceOf(root) == Space::Fragment && llvm::any_of(root.getUsers(), [](Operation *user) {
            return isa<GemmOp>(user) && cast<GemmOp>(user).getMmaAttr();
          }));
}

static bool joinNarrowestRole(Value fragment) {
  SetVector<Operation *> statements;
  statements.insert_range(llvm::map_range(accessorsOf(fragment), statementOf));
  ThreadRange narrowest = threadsOf(*llvm::min_element(statements, [](Operation *a, Operation *b) {
    return threadsOf(a).size() < threadsOf(b).size();
  }));
  statements.remove_if([&](Operation *op) { return threadsOf(op) == narrowest; });
  auto canJoin = [&](Operation *op) {
    Effects effects = Effects::of(op);
    return isCollective(op) && threadsOf(op).contains(narrowest) && !op->hasAttr("layout") &&
           llvm::none_of(effects.reads, isTiedToItsThreads) &&
           llvm::none_of(effects.writes, [](Value root) {
             return spaceOf(root) == Space::Local || isTiedToItsThreads(root);
           });
  };
  if (!llvm::all_of(statements, canJoin))
    return false;
  for (Operation *op : statements) {
    ScalarBuilder b(op);
    Block *role = RolesOp::create(b, std::pair(narrowest.begin, narrowest.end)).getBody(0);
    op->moveBefore(role, role->end());
  }
  return true;
}

static void moveToShared(AllocOp fragment) {
  remarkMissed(fragment, "fragment-in-shared-memory",
               "{buffer} is kept in shared memory, as different threads use it",
               {{"buffer", fragment.getResult()}});
  ScalarBuilder b(fragment);
  Type element = getElementTypeOrSelf(fragment);
  Value shared = allocShared(b, shapedTypeOf(fragment).getShape(), element, fragment.getName());
  for (OpOperand &use : llvm::make_early_inc_range(fragment->getUses())) {
    Operation *user = use.getOwner();
    if (!isa<ReduceOp, ScanOp>(user)) {
      use.set(shared);
      continue;
    }
    b.setInsertionPoint(user);
    use.set(allocFragment(b, shared, element, fragment.getName()));
    Effects effects = Effects::of(user);
    if (effects.reads.contains(use.get()))
      buildCopyLoop(b, shared, use.get());
    b.setInsertionPointAfter(user);
    if (effects.writes.contains(use.get()))
      buildCopyLoop(b, use.get(), shared);
  }
  fragment.erase();
}

LogicalResult confineFragmentsToRoles(KernelOp kernel) {
  auto unsettled = [&] {
    return llvm::filter_to_vector(collect<AllocOp>(kernel), [](AllocOp alloc) {
      return spaceOf(alloc) == Space::Fragment && !isUsedByOneRole(alloc);
    });
  };
  for (AllocOp fragment : unsettled())
    giveRolesTheirOwn(kernel, fragment);
  while (llvm::any_of(unsettled(), [](AllocOp fragment) { return joinNarrowestRole(fragment); })) {
  }
  for (AllocOp fragment : unsettled()) {
    if (fragment.getPin() && failed(unpinFragment(fragment, "different ranges of threads use it")))
      return failure();
    moveToShared(fragment);
  }
  return success();
}

} // namespace mlir::tile
