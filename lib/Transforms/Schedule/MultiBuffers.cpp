#include "tile/Transforms/Schedule/MultiBuffers.h"

namespace mlir::tile {

bool isPlainLoad(ProduceOp produce) {
  ChannelOp channel = channelOf(produce.getChannel());
  return matchingWait(produce) && !isMultiBuffered(channel) && usersOf<ReleaseOp>(channel).empty();
}

/// Makes the statements from `first` to the end of its block use the copy that `multiBuffer` has
/// for `slot`, in place of `buffer`.
static void useSlot(Operation *first, Value buffer, AllocOp multiBuffer, Value slot) {
  OpBuilder builder(first);
  IRMapping mapping;
  auto copyOf = [&](Value tile, auto &recurse) -> Value {
    // The buffer may already be a multi-buffer, of a loop further out.
    if (tile == buffer || tile.getDefiningOp<SlotViewOp>()) {
      if (!mapping.contains(buffer))
        mapping.map(buffer,
                    SlotViewOp::create(builder, first->getLoc(), multiBuffer, slot).getResult());
      return mapping.lookup(buffer);
    }
    // A view that precedes the statements is made anew.
    if (!mapping.contains(tile)) {
      Value source = tile.getDefiningOp<ViewLikeOpInterface>().getViewSource();
      mapping.map(source, recurse(source, recurse));
      builder.clone(*tile.getDefiningOp(), mapping);
    }
    return mapping.lookup(tile);
  };
  // Earlier views come first, so those among the statements have left `buffer` by their use.
  for (Operation *statement = first; statement; statement = statement->getNextNode())
    for (Operation *op : collect<Operation *>(statement))
      for (OpOperand &operand : op->getOpOperands())
        if (rootOf(operand.get()) == buffer)
          operand.set(copyOf(operand.get(), copyOf));
}

Operation *statementAfter(Operation *wait) {
  while (isa_and_present<WaitOp>(wait))
    wait = wait->getNextNode();
  return wait;
}

/// Makes `produce` fill a multi-buffer in place of `buffer`, and what follows its wait use that.
static void makeMultiBuffer(ProduceOp produce, AllocOp buffer) {
  OpBuilder builder(produce.getContext());
  builder.setInsertionPointAfterValue(produce.getChannel());
  auto multiBuffer = cast<AllocOp>(builder.clone(*buffer));
  multiBuffer.getChannelMutable().assign(produce.getChannel());
  WaitOp wait = matchingWait(produce);
  useSlot(&produce.getBody()->front(), buffer, multiBuffer, produce.getSlot());
  useSlot(statementAfter(wait), buffer, multiBuffer, wait);
}

static void placeRelease(ProduceOp produce) {
  Effects loads = Effects::of(produce);
  Operation *last = matchingWait(produce);
  for (Operation *op = last; op; op = op->getNextNode())
    if (llvm::any_of(loads.writes,
                     [&](Value multiBuffer) { return Effects::of(op).touches(multiBuffer); }))
      last = op;
  // Another load may fill the slot again, and is done with it only once it has landed.
  if (auto refill = dyn_cast<ProduceOp>(last); refill && matchingWait(refill))
    last = matchingWait(refill);
  OpBuilder builder(produce.getContext());
  builder.setInsertionPointAfter(last);
  ReleaseOp::create(builder, produce.getLoc(), produce.getChannel(), matchingWait(produce),
                    Value());
}

void makeMultiBuffers(ProduceOp produce) {
  for (Value buffer : Effects::of(produce).writes)
    makeMultiBuffer(produce, buffer.getDefiningOp<AllocOp>());
  placeRelease(produce);
}

void eraseUnusedBuffers(KernelOp kernel) {
  SmallVector<Operation *> buffers = collectAny<AllocOp, ViewLikeOpInterface>(kernel);
  for (Operation *op : llvm::reverse(buffers))
    if (op->use_empty())
      op->erase();
}

} // namespace mlir::tile
