#include "tile/Analysis/Hazards.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Workspace.h"

namespace mlir::tile {

/// Every byte of those of the roots that lie in shared memory.
template <typename Roots>
static AccessSet wholeShared(const Roots &roots, bool isWrite) {
  AccessSet accesses;
  for (Value root : roots)
    if (spaceOf(root) == Space::Shared)
      accesses.add(Footprint::ofWhole(rootOf(root), isWrite));
  return accesses;
}

/// Past a limit, a footprint widens an earlier one, so that time stays linear in unrolled code.
static bool addNew(SmallVectorImpl<Footprint> &footprints, const Footprint &added) {
  constexpr size_t kMostExact = 256;
  auto isLike = [&](Footprint other) {
    other.bytes = added.bytes;
    other.perThread = added.perThread;
    other.visit = added.visit;
    other.earlierIn = added.earlierIn;
    return other == added;
  };
  auto like = footprints.size() < kMostExact ? footprints.rend()
                                             : llvm::find_if(llvm::reverse(footprints), isLike);
  if (like == footprints.rend()) {
    footprints.push_back(added);
    return true;
  }
  Footprint before = *like;
  like->bytes = {std::min(before.bytes.begin, added.bytes.begin),
                 std::max(before.bytes.end, added.bytes.end)};
  like->perThread = like->visit = like->earlierIn = nullptr;
  return *like != before;
}

bool AccessSet::add(ArrayRef<Footprint> more) {
  bool isNew = false;
  for (const Footprint &footprint : more)
    isNew |= !llvm::is_contained(footprints, footprint) && addNew(footprints, footprint);
  return isNew;
}

AccessSet AccessSet::only(bool isWrite) const {
  return {llvm::filter_to_vector<4>(
      footprints, [&](const Footprint &footprint) { return footprint.isWrite == isWrite; })};
}

void AccessSet::assignTo(std::optional<ThreadRange> explicitRole) {
  for (Footprint &footprint : footprints)
    footprint.explicitRole = explicitRole;
}

bool AccessSet::conflictsWith(const AccessSet &other, Space space, Visitors *visitors) const {
  return llvm::any_of(footprints, [&](const Footprint &a) {
    return spaceOf(a.root) == space && llvm::any_of(other.footprints, [&](const Footprint &b) {
             return a.conflictsWith(b) &&
                    !(visitors && visitors->areApart(a.visit, b.visit, a.earlierIn));
           });
  });
}

bool PendingAccesses::join(const PendingAccesses &other) {
  bool changed = other.isWaiting && !std::exchange(isWaiting, true);
  changed |= unordered.add(other.unordered.footprints);
  return unfenced.add(other.unfenced.footprints) || changed;
}

void PendingAccesses::apply(MissingSync sync) {
  llvm::erase_if(unfenced.footprints, [&](const Footprint &footprint) {
    return sync.globalFence || (sync.fence && spaceOf(footprint.root) == Space::Shared);
  });
  if (sync.barrier)
    unordered = {};
}

Hazards::Hazards(KernelOp kernel)
    : divergence(kernel), explicitRoles(kernel), hasTma(containsOp(kernel, usesTma)) {
  Effects effects = Effects::of(kernel);
  for (Value root : containsOp(kernel, acquires) ? effects.reads : SetVector<Value>())
    effects.writes.insert(root);
  for (Value root : effects.writes)
    if (spaceOf(root) == Space::Global)
      published.add(Footprint::ofWhole(root, true));
  kernel.walk([&](Operation *op) { survey(op); });
}

void Hazards::survey(Operation *op) {
  AsyncUnit unit = asyncUnitOf(op);
  if (unit == AsyncUnit::None)
    return;
  if (unit == AsyncUnit::Peer)
    for (Value root : Effects::of(op).writes)
      received.add(Footprint::ofWhole(root, true));
  SmallVector<Footprint> footprints = footprintsOf(op, facts);
  if (unit == AsyncUnit::AsyncCopy && isLeftInFlight(op))
    copied.add(footprints);
  if (isTmaStoreInFlight(op))
    stored.add(footprints);
  if (!usesAsyncProxy(op))
    return;
  ofAsyncProxy.add(footprints);
  for (const Footprint &footprint : footprints)
    if (!footprint.isWrite && spaceOf(footprint.root) == Space::Shared)
      asyncReads.insert(footprint.root);
}

bool Hazards::feedsAsyncReads(const PendingAccesses &pending) const {
  return llvm::any_of(pending.unfenced.footprints, [&](const Footprint &footprint) {
    return footprint.isWrite && asyncReads.contains(footprint.root);
  });
}

bool Hazards::publishesToAsyncReads(const PendingAccesses &pending) const {
  AccessSet written = pending.unordered.only(true);
  return llvm::any_of(pending.unfenced.footprints, [&](const Footprint &footprint) {
    return footprint.isWrite && asyncReads.contains(footprint.root) &&
           llvm::any_of(written.footprints,
                        [&](const Footprint &other) { return other.root == footprint.root; });
  });
}

MissingSync Hazards::missingSyncOf(const StatementAccesses &statement,
                                   const PendingAccesses &pending) const {
  MissingSync missing;
  missing.barrier =
      pending.unordered.conflictsWith(statement.needsOrder, Space::Shared, &visitors) ||
      pending.unordered.conflictsWith(statement.needsOrder, Space::Global, &visitors) ||
      pending.unordered.conflictsWith(statement.needsOrder, Space::TensorMemory);
  missing.globalFence = pending.unfenced.conflictsWith(statement.needsFence, Space::Global);
  missing.fence = pending.unfenced.conflictsWith(statement.needsFence, Space::Shared);
  return missing;
}

AccessSet Hazards::accessesLeftBy(Operation *op) {
  if (isLeftInFlight(op) || syncScopeOf(op) == SyncScope::Thread)
    return describe(op).leaves.unordered;
  AccessSet accesses{llvm::to_vector<4>(footprintsOf(op, facts))};
  accesses.assignTo(explicitRoles.around(op));
  return accesses;
}

StatementAccesses Hazards::describeChannelOp(Operation *op, ChannelOp channel) {
  SetVector<Value> buffers = effectsOf(channel).writes;
  AccessSet filled = wholeShared(buffers, true), drained = wholeShared(buffers, false);
  bool isTma = channel.getEngine() == Engine::Tma;
  StatementAccesses statement;
  if (crossesRoles(channel)) {
    // The channel's own barriers order the two roles; only the proxies are left to reconcile.
    if (isa<WaitOp>(op) && !isTma)
      statement.leaves.unfenced = filled;
    if (isa<ReleaseOp>(op) && isTma)
      statement.needsFence = filled;
    return statement;
  }
  AccessSet load;
  for (ProduceOp produce : usersOf<ProduceOp>(channel))
    load.add(footprintsOf(produce, facts));
  if (isa<ProduceOp>(op)) {
    statement.needsOrder = load;
    statement.needsFence = isTma ? load : AccessSet();
    statement.leaves.unordered = load.only(false);
  } else if (isa<WaitOp>(op)) {
    // Every thread sees a TMA load land, but must have seen it before the barrier is armed again.
    statement.leaves = isTma ? PendingAccesses{drained, {}} : PendingAccesses{load, load};
  }
  return statement;
}

StatementAccesses Hazards::describe(Operation *op) {
  StatementAccesses statement = describeAlone(op);
  statement.needsOrder.assignTo(explicitRoles.around(op));
  statement.leaves.unordered.assignTo(explicitRoles.around(op));
  return statement;
}

StatementAccesses Hazards::describeAlone(Operation *op) {
  if (isa<ProduceOp, WaitOp, ReleaseOp>(op))
    return describeChannelOp(op, channelOf(op->getOperand(0)));
  if (auto wait = dyn_cast<GemmWaitOp>(op))
    return {.leaves = {wholeShared(wait.getRetired(), false), {}}};
  // Each thread waits only for its own groups.
  if (auto wait = dyn_cast<GroupWaitOp>(op))
    return {.leaves = wait.getEngine() == Engine::Tma
                          ? PendingAccesses{wait.getOnlyRead() ? stored.only(false) : stored, {}}
                          : PendingAccesses{copied, copied}};
  // Whoever waits for an arrival may go on to use the asynchronous units.
  Synchronization sync = synchronizationOf(op);
  if (auto arrive = dyn_cast<ArriveOp>(op); sync.kind == SyncKind::Signal)
    return {.needsFence = !arrive || arrive.getWho() <= Arrival::Once ? ofAsyncProxy : AccessSet()};
  if (sync.kind == SyncKind::Wait) {
    AccessSet landed = copied.only(true);
    landed.add(received.footprints);
    return {.leaves = {{}, landed}};
  }

  AccessSet accesses;
  accesses.add(statementFootprints(op, facts, divergence));
  if (containsOp(op, isOpaque))
    return {
        accesses, ofAsyncProxy.footprints.empty() ? AccessSet() : accesses, {accesses, accesses}};
  if (containsOp(op, [](Operation *o) { return syncScopeOf(o) == SyncScope::Device; })) {
    bool isOfWorkspace = containsOp(op, countsInWorkspace);
    for (const Footprint &footprint : published.footprints)
      if (!isOfWorkspace || !contentsOfWorkspace(footprint.root).empty())
        accesses.add(footprint);
    return {accesses, hasTma && !isOfWorkspace ? published : AccessSet(), {accesses, accesses}};
  }
  if (usesAsyncProxy(op))
    return {accesses, accesses, {isLeftInFlight(op) ? AccessSet() : accesses, {}}};
  return {accesses, {}, {accesses, accesses}};
}

} // namespace mlir::tile
