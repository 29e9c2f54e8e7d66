//   if t < n: S[t] = x;  y = S[n - 1 - t]    =>    if t < n: S[t] = x
//                                                  if t < n: y = S[n - 1 - t]

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Footprints.h"
#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

void replaceResults(scf::IfOp branch) {
  ScalarBuilder b(branch);
  for (OpResult result : branch.getResults()) {
    SmallVector<Value, 2> values;
    for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()}) {
      b.setInsertionPoint(branch);
      Value variable = b.variable(result.getType(), "result");
      b.write(variable, b.zero(result.getType()));
      b.setInsertionPoint(yield);
      b.write(variable, yield.getOperand(result.getResultNumber()));
      b.setInsertionPointAfter(branch);
      values.push_back(b.read(variable));
    }
    b.setInsertionPointAfterValue(values.front());
    result.replaceAllUsesWith(b.select(branch.getCondition(), values[0], values[1]));
  }
}

void moveStatements(Region &side, Block *to, Block::iterator before) {
  if (!side.empty())
    to->getOperations().splice(before, side.front().getOperations(), side.front().begin(),
                               std::prev(side.front().end()));
}

bool isExchangedThrough(Value root, const Divergence &divergence) {
  if (spaceOf(root) != Space::Fragment)
    return spaceOf(root) == Space::Shared;
  return llvm::any_of(root.getUsers(), [&](Operation *user) {
    auto store = dyn_cast<StoreOp>(user);
    return store && !user->getParentOfType<ParallelOp>() && divergence.varies(store.getIndices());
  });
}

/// The statements of a side that must come after other threads' earlier ones.
static SmallVector<Operation *> exchangesIn(Region &side, const Divergence &divergence) {
  IntegerFacts facts;
  SmallVector<Operation *> exchanges;
  SmallVector<Footprint> earlier;
  for (Operation &op : side.getOps()) {
    SmallVector<Footprint> own = statementFootprints(&op, facts, divergence);
    llvm::erase_if(own,
                   [](const Footprint &access) { return spaceOf(access.root) != Space::Shared; });
    // A fragment that will move to shared memory has no addresses yet, so it counts as one element.
    for (const ElementAccess &access : elementAccessesIn(&op))
      if (spaceOf(access.buffer) == Space::Fragment &&
          isExchangedThrough(access.buffer, divergence))
        own.push_back({access.buffer, {0, 1}, access.isWrite});
    if (llvm::any_of(own, [&](const Footprint &later) {
          return llvm::any_of(earlier, [&](const Footprint &a) { return a.conflictsWith(later); });
        })) {
      exchanges.push_back(&op);
      earlier.clear();
    }
    llvm::append_range(earlier, own);
  }
  return exchanges;
}

/// Moves `first` and what follows it to a branch of their own.
static void splitBefore(Operation *first) {
  auto branch = cast<scf::IfOp>(first->getParentOp());
  ScalarBuilder b(branch);
  b.setInsertionPointAfter(branch);
  auto rest = scf::IfOp::create(b, branch.getCondition(), /*withElseRegion=*/false);
  Block *from = branch.thenBlock(), *to = rest.thenBlock();
  to->getOperations().splice(to->begin(), from->getOperations(), first->getIterator(),
                             std::prev(from->end()));
  // Values cross over in variables, and whatever names a buffer is repeated.
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*from))) {
    auto isLater = [&](OpOperand &use) { return !branch->isAncestor(use.getOwner()); };
    for (Value value : op.getResults()) {
      if (llvm::none_of(value.getUses(), isLater))
        continue;
      if (isa<AllocOp>(op)) {
        op.moveBefore(branch);
        continue;
      }
      b.setInsertionPointToStart(to);
      Value again;
      if (isMemoryEffectFree(&op) && op.getNumRegions() == 0) {
        again = b.clone(op)->getResult(cast<OpResult>(value).getResultNumber());
      } else {
        b.setInsertionPoint(branch);
        Value variable = b.variable(value.getType(), "value");
        b.write(variable, b.zero(value.getType()));
        b.setInsertionPoint(from->getTerminator());
        b.write(variable, value);
        b.setInsertionPointToStart(to);
        again = b.read(variable);
      }
      value.replaceUsesWithIf(again, isLater);
    }
  }
}

void splitBranch(scf::IfOp branch, const std::array<SmallVector<Operation *>, 2> &cuts) {
  if (cuts[0].empty() && cuts[1].empty())
    return;
  replaceResults(branch);
  ScalarBuilder b(branch);
  for (auto [side, region] : llvm::enumerate(branch->getRegions())) {
    if (region.empty())
      continue;
    auto alone = scf::IfOp::create(
        b, side == 0 ? branch.getCondition() : b.negate(branch.getCondition()), false);
    moveStatements(region, alone.thenBlock(), alone.thenBlock()->begin());
    llvm::for_each(llvm::reverse(cuts[side]), splitBefore);
  }
  branch.erase();
}

void splitBranchesAtExchanges(KernelOp kernel) {
  Divergence divergence(kernel);
  // A branch on `thread == n` has only one thread, so it needs no barrier.
  auto picksOneThread = [&](scf::IfOp branch) {
    auto test = branch.getCondition().getDefiningOp<arith::CmpIOp>();
    return test && test.getPredicate() == arith::CmpIPredicate::eq && !branch.elseBlock() &&
           test.getLhs().getDefiningOp<ThreadIdOp>() && !divergence.varies(test.getRhs());
  };
  auto branches = llvm::filter_to_vector(collect<scf::IfOp>(kernel), [&](scf::IfOp branch) {
    return (divergence.splitsThreads(branch) || divergence.splitAround(branch)) &&
           !branch->getParentOfType<ParallelOp>() && !synchronizes(branch) &&
           !picksOneThread(branch);
  });
  for (scf::IfOp branch : llvm::reverse(branches))
    splitBranch(branch, {exchangesIn(branch.getThenRegion(), divergence),
                         exchangesIn(branch.getElseRegion(), divergence)});
}

} // namespace mlir::tile
