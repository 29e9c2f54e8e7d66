#include "tile/Analysis/Channels.h"

#include "tile/Analysis/Carried.h"

namespace mlir::tile {

ChannelOp multiBufferChannelOf(Value tile) {
  auto alloc = rootOf(tile).getDefiningOp<AllocOp>();
  return alloc && alloc.getChannel() ? channelOf(alloc.getChannel()) : ChannelOp();
}

Effects effectsOf(ChannelOp channel) {
  Effects all;
  for (ProduceOp produce : usersOf<ProduceOp>(channel)) {
    Effects effects = Effects::of(produce);
    all.reads.insert_range(effects.reads);
    all.writes.insert_range(effects.writes);
  }
  return all;
}

WaitOp matchingWait(ProduceOp produce) {
  ChannelOp channel = channelOf(produce.getChannel());
  SmallVector<WaitOp> waits = usersOf<WaitOp>(channel);
  bool isOnePair = waits.size() == 1 && usersOf<ProduceOp>(channel).size() == 1;
  return isOnePair && waits.front()->getBlock() == produce->getBlock() ? waits.front() : WaitOp();
}

/// Adds the values from which loops and branches pass something on to those in `slots`.
static void addPredecessors(SetVector<Value> &slots) {
  for (size_t next = 0; next < slots.size(); ++next)
    slots.insert_range(incomingValuesOf(slots[next]));
}

SmallVector<Value> originsOf(Value slot) {
  SetVector<Value> slots;
  slots.insert(slot);
  addPredecessors(slots);
  return llvm::filter_to_vector(slots, [](Value each) { return incomingValuesOf(each).empty(); });
}

/// Whether `slot` exists before `point`, and may be used after it.
static bool isLiveAt(Value slot, Operation *point) {
  Block *scope = slot.getParentBlock();
  Operation *statement = scope->findAncestorOpInBlock(*point), *definition = slot.getDefiningOp();
  if (!statement || (definition && !definition->isBeforeInBlock(statement)))
    return false;
  return llvm::any_of(accessorsOf(slot), [&](Operation *use) {
    for (Operation *op = point;; op = op->getParentOp()) {
      Operation *sibling = op->getBlock()->findAncestorOpInBlock(*use);
      if (sibling && op->isBeforeInBlock(sibling))
        return true;
      if (op == statement)
        return false;
      if (isa<LoopLikeOpInterface>(op->getParentOp()) && op->getParentOp()->isProperAncestor(use))
        return true;
    }
  });
}

int64_t slotsHeldAtOnce(ChannelOp channel) {
  SetVector<Value> slots;
  for (ReleaseOp release : usersOf<ReleaseOp>(channel))
    slots.insert(release.getSlot());
  for (AllocOp buffer : usersOf<AllocOp>(channel))
    for (Operation *user : buffer->getUsers())
      if (auto view = dyn_cast<SlotViewOp>(user))
        slots.insert(view.getSlot());
  addPredecessors(slots);
  slots.remove_if([](Value slot) { return slot.getDefiningOp<NoSlotOp>(); });
  int64_t others = 0;
  for (WaitOp wait : usersOf<WaitOp>(channel))
    others = std::max<int64_t>(
        others, llvm::count_if(slots, [&](Value slot) { return isLiveAt(slot, wait); }));
  return others + 1;
}

int64_t depthWithin(ChannelOp channel, int64_t maxDepth) {
  auto depth = static_cast<int64_t>(channel.getDepth());
  return depth <= maxDepth ? depth : std::min(depth, std::max(maxDepth, slotsHeldAtOnce(channel)));
}

} // namespace mlir::tile
