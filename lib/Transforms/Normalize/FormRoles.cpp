// A test on the thread's number around tile operations becomes roles:
//
//   if thread < 32: A  else: B   =>   roles threads [0, 32) { A } threads [32, 128) { B }

#include "tile/Analysis/ThreadSets.h"
#include "tile/Transforms/Normalize/Threads.h"

namespace mlir::tile {

static bool gainsFromRole(Operation *op) {
  return isCollective(op) || isIssuedOnce(op) || isSplitBarrier(op);
}

/// Whether the threads of this side may pass data to each other, for which they need barriers.
static bool exchangesData(Region &side, const Divergence &divergence) {
  SetVector<Value> written;
  for (Operation &op : side.getOps()) {
    Effects effects = Effects::of(&op);
    if (llvm::any_of(effects.reads, [&](Value root) {
          return isExchangedThrough(root, divergence) &&
                 (written.contains(root) || (op.getNumRegions() && effects.writes.contains(root)));
        }))
      return true;
    written.insert_range(effects.writes);
  }
  return false;
}

/// Whether a statement of this side stores what all its threads agree on, which one can do for all.
static bool storesAsOne(Region &side, const Divergence &divergence) {
  return regionContains(side, [&](Operation *op) {
    return isa<StoreOp>(op) && !divergence.varies(op->getOperands()) &&
           llvm::is_contained({Space::Shared, Space::Global}, spaceOf(op->getOperand(1)));
  });
}

/// `if thread < 32 and c: A else: B` becomes `if thread < 32: (if c: A else: B) else: B`. Returns
/// the outer branch.
static scf::IfOp peelThreadTest(scf::IfOp branch) {
  Operation *both = branch.getCondition().getDefiningOp();
  auto select = dyn_cast_if_present<arith::SelectOp>(both);
  if (branch.getNumResults() != 0 || dependsOnThreadAlone(branch.getCondition()) ||
      !(isa_and_present<arith::AndIOp>(both) ||
        (select && matchPattern(select.getFalseValue(), m_Zero()))))
    return branch;
  for (unsigned side : {0, 1}) {
    if (!dependsOnThreadAlone(both->getOperand(side)))
      continue;
    ScalarBuilder b(branch);
    auto outer = scf::IfOp::create(b, both->getOperand(side), /*withElseRegion=*/false);
    IRMapping mapping;
    branch.getElseRegion().cloneInto(&outer.getElseRegion(), mapping);
    branch->moveBefore(outer.thenYield());
    branch.getConditionMutable().assign(both->getOperand(1 - side));
    return outer;
  }
  return branch;
}

/// Roles that follow each other and meet at barriers must run at the same time.
static void mergeWithPrevious(RolesOp roles) {
  Operation *op = roles->getPrevNode();
  while (op && (isa<AllocOp>(op) || (isMemoryEffectFree(op) && !isa<RolesOp>(op))))
    op = op->getPrevNode();
  auto previous = dyn_cast_if_present<RolesOp>(op);
  SmallVector<std::pair<int64_t, int64_t>> ranges;
  for (RolesOp each : {previous, roles}) {
    if (!each || !containsOp(each, isBlockHandshake))
      return;
    for (auto [begin, end] : llvm::zip(each.getBegins(), each.getEnds())) {
      if (llvm::any_of(ranges,
                       [&](auto other) { return begin < other.second && other.first < end; }))
        return;
      ranges.emplace_back(begin, end);
    }
  }
  ScalarBuilder b(roles);
  auto merged = RolesOp::create(b, ranges);
  for (auto [to, from] :
       llvm::zip(merged.getRoles(), llvm::concat<Region>(previous.getRoles(), roles.getRoles())))
    to.takeBody(from);
  previous.erase();
  roles.erase();
}

namespace {
class RoleFormer {
public:
  RoleFormer(KernelOp kernel, ActiveThreads &active) : asWritten(kernel), active(active) {}

  LogicalResult run(KernelOp kernel) {
    formRolesIn(kernel);
    llvm::for_each(collect<RolesOp>(kernel), mergeWithPrevious);
    return failure(hasFailed);
  }

private:
  /// Sides that share a warp run one after the other, so one that waits must come last.
  SmallVector<unsigned, 2> inTurn(scf::IfOp branch, SmallVector<unsigned, 2> sides) {
    auto waits = [&](unsigned side) {
      return regionContains(branch->getRegion(side), [](Operation *op) {
        return synchronizationOf(op) == Synchronization{SyncScope::Block, SyncKind::Wait};
      });
    };
    if (sides.size() == 2 && llvm::all_of(sides, waits) && !std::exchange(hasFailed, true))
      emitError(branch.getLoc())
          << "both sides of this test wait on barriers, but they have threads "
             "of the same warp; split the threads at a multiple of "
          << active.warpSize;
    if (sides.size() == 2 && waits(sides.front()))
      std::swap(sides.front(), sides.back());
    return sides;
  }

  void formRoles(scf::IfOp branch) {
    std::array<std::optional<ThreadRange>, 2> ranges;
    SmallVector<unsigned, 2> sides;
    for (auto [side, region] : llvm::enumerate(branch->getRegions())) {
      ranges[side] = threadsWhere(branch.getCondition(), side == 0, active.around(branch));
      if (!ranges[side])
        continue;
      bool isWhole = *ranges[side] == active.wholeWarps(*ranges[side]);
      bool cutsLanes = std::gcd(ranges[side]->begin, ranges[side]->end) % kLanesTogether != 0;
      if (regionContains(region, gainsFromRole) ||
          (cutsLanes && regionContains(region, isWarpCollective)) ||
          (regionContains(region, isBlockHandshake)
               ? isWhole
               : ranges[side]->size() > 1 &&
                     (exchangesData(region, asWritten) || storesAsOne(region, asWritten))))
        sides.push_back(side);
    }
    if (sides.empty())
      return;
    replaceResults(branch);
    ScalarBuilder b(branch);
    auto addRoles = [&](ArrayRef<unsigned> group) {
      auto roles = RolesOp::create(b, llvm::map_to_vector(group, [&](unsigned side) {
                                     ThreadRange warps = active.wholeWarps(*ranges[side]);
                                     return std::pair(warps.begin, warps.end);
                                   }));
      for (auto [side, role] : llvm::zip(group, roles.getRoles())) {
        moveStatements(branch->getRegion(side), &role.front(), role.front().end());
        active.byBlock[&role.front()] = *ranges[side];
      }
    };
    llvm::erase_if(sides, [&](unsigned side) {
      if (ranges[side]->size() == 0)
        branch->getRegion(side).getBlocks().clear();
      return ranges[side]->size() == 0;
    });
    if (sides.size() == 2 &&
        active.wholeWarps(*ranges[0]).size() + active.wholeWarps(*ranges[1]).size() ==
            threadsOf(branch).size())
      addRoles(sides);
    else
      llvm::for_each(inTurn(branch, sides), addRoles);
    for (auto [side, region] : llvm::enumerate(branch->getRegions())) {
      if (region.empty() || llvm::hasSingleElement(region.front()))
        continue;
      auto rest = scf::IfOp::create(
          b, side == 0 ? branch.getCondition() : b.negate(branch.getCondition()), false);
      moveStatements(region, rest.thenBlock(), rest.thenBlock()->begin());
    }
    branch.erase();
  }

  void formRolesIn(Operation *root) {
    for (Region &region : root->getRegions()) {
      for (Block &block : region) {
        for (scf::IfOp branch : llvm::to_vector(block.getOps<scf::IfOp>())) {
          scf::IfOp outer = containsOp(branch, gainsFromRole) ? peelThreadTest(branch) : branch;
          if (dependsOnThreadAlone(outer.getCondition()))
            formRoles(outer);
        }
        for (Operation &op : block)
          if (!isa<ParallelOp>(op))
            formRolesIn(&op);
      }
    }
  }

  /// Before any test has become a role.
  Divergence asWritten;
  ActiveThreads &active;
  bool hasFailed = false;
};
} // namespace

LogicalResult formRoles(KernelOp kernel, ActiveThreads &active) {
  return RoleFormer(kernel, active).run(kernel);
}

} // namespace mlir::tile
