// Channels, and the ops at their two ends. Where a slot comes from is checked by
// `tile-verify-scheduled`, since that follows values through loops.

#include "tile/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::tile;

static SmallVector<ThreadRange> rangesOf(ArrayRef<int64_t> bounds) {
  SmallVector<ThreadRange> ranges;
  for (; bounds.size() >= 2; bounds = bounds.drop_front(2))
    ranges.push_back({bounds[0], bounds[1]});
  return ranges;
}

SmallVector<ThreadRange> ChannelOp::getProducerThreads() { return rangesOf(getProducers()); }

SmallVector<ThreadRange> ChannelOp::getConsumerThreads() { return rangesOf(getConsumers()); }

bool tile::crossesRoles(ChannelOp channel) {
  return channel.getProducers().size() > 2 || channel.getProducers() != channel.getConsumers();
}

static std::string describe(ThreadRange threads) {
  return llvm::formatv("[{0}, {1})", threads.begin, threads.end);
}

static LogicalResult verifyRanges(ChannelOp channel, ArrayRef<int64_t> bounds, StringRef side) {
  if (bounds.empty() || bounds.size() % 2 != 0)
    return channel.emitOpError("needs a range of threads for each ") << side << ", and has none";
  SmallVector<ThreadRange> ranges = rangesOf(bounds);
  for (auto [index, range] : llvm::enumerate(ranges)) {
    if (range.size() < 1 || !threadsOf(channel).contains(range))
      return channel.emitOpError("has the ")
             << side << " " << describe(range) << ", which is not among the kernel's threads";
    for (ThreadRange other : ArrayRef(ranges).take_front(index))
      if (range.begin < other.end && other.begin < range.end)
        return channel.emitOpError("has overlapping ") << side << "s";
  }
  return success();
}

/// The barriers expect an arrival from each of `ends`, so if one of them runs an `Op`, all must.
template <typename Op>
static LogicalResult verifyAllTakePart(ChannelOp channel, ArrayRef<ThreadRange> ends) {
  std::set<ThreadRange> active;
  for (Operation *user : channel->getUsers())
    if (isa<Op>(user) && llvm::is_contained(ends, threadsOf(user)))
      active.insert(threadsOf(user));
  for (ThreadRange end : ends)
    if (!active.empty() && !active.contains(end))
      return channel.emitOpError("would wait for ever, as the threads ")
             << describe(end) << " have no '" << Op::getOperationName() << "' on it";
  return success();
}

LogicalResult ChannelOp::verify() {
  if (failed(verifyRanges(*this, getProducers(), "producer")) ||
      failed(verifyRanges(*this, getConsumers(), "consumer")))
    return failure();
  SmallVector<ThreadRange> consumers = getConsumerThreads();
  if (getInTurns() && (consumers.size() < 2 || !llvm::all_equal(llvm::map_range(
                                                   consumers, std::mem_fn(&ThreadRange::size)))))
    return emitOpError("can be taken in turns only by several consumers of the same size");
  if (getPaired() && (!crossesRoles(*this) || getEngine() != Engine::Tma ||
                      cast<KernelOp>((*this)->getParentOp()).getClusterSize() != 2))
    return emitOpError("can be paired only if TMA fills it for another role, in a cluster of two");
  return failure(failed(verifyAllTakePart<ProduceOp>(*this, getProducerThreads())) ||
                 failed(verifyAllTakePart<WaitOp>(*this, consumers)) ||
                 failed(verifyAllTakePart<ReleaseOp>(*this, consumers)));
}

/// The channel of `op`, if the threads that run `op` are declared on that side of it.
static FailureOr<ChannelOp> verifyEnd(Operation *op) {
  auto channel = op->getOperand(0).getDefiningOp<ChannelOp>();
  if (!channel)
    return op->emitOpError("needs the result of a 'tile.channel'");
  bool produces = isa<ProduceOp, SkipOp, DrainOp>(op);
  if (!llvm::is_contained(produces ? channel.getProducerThreads() : channel.getConsumerThreads(),
                          threadsOf(op)))
    return op->emitOpError("is run by the threads ")
           << describe(threadsOf(op)) << ", which are not a "
           << (produces ? "producer" : "consumer") << " of its channel";
  return channel;
}

void ProduceOp::build(OpBuilder &builder, OperationState &state, Value channel) {
  state.addOperands(channel);
  state.addRegion()->emplaceBlock().addArgument(builder.getType<SlotType>(), state.location);
}

void ProduceOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  for (Value slot : region.getArguments())
    setName(slot, "slot");
}

LogicalResult ProduceOp::verify() {
  FailureOr<ChannelOp> channel = verifyEnd(*this);
  if (failed(channel))
    return failure();
  if (getBody()->getNumArguments() != 1 || !isa<SlotType>(getSlot().getType()))
    return emitOpError("needs a slot as the argument of its body");
  auto isTmaLoad = llvm::IsaPred<TmaLoadOp, TmaIm2colOp>;
  if (channel->getEngine() != Engine::Tma && llvm::any_of(*getBody(), isTmaLoad))
    return emitOpError("holds a TMA load, but its channel has another engine");
  // One thread runs the body, and the slot is full once the bytes of its loads have landed.
  if (channel->getEngine() == Engine::Tma && llvm::any_of(*getBody(), [&](Operation &op) {
        return !isTmaLoad(&op) && !isMemoryEffectFree(&op);
      }))
    return emitOpError("can reach memory only by TMA loads, as that is its channel's engine");
  return success();
}

LogicalResult SkipOp::verify() { return verifyEnd(*this); }

void WaitOp::getAsmResultNames(OpAsmSetValueNameFn setName) { setName(getSlot(), "slot"); }

LogicalResult WaitOp::verify() { return verifyEnd(*this); }

LogicalResult AdvanceOp::verify() {
  FailureOr<ChannelOp> channel = verifyEnd(*this);
  if (succeeded(channel) && !channel->getInTurns())
    return emitOpError("needs a channel whose consumers take its slots in turns");
  return channel;
}

LogicalResult ReleaseOp::verify() {
  FailureOr<ChannelOp> channel = verifyEnd(*this);
  if (succeeded(channel) && channel->getPaired() == !getPartner())
    return emitOpError("has a partner exactly if its channel is paired");
  return channel;
}

LogicalResult DrainOp::verify() {
  FailureOr<ChannelOp> channel = verifyEnd(*this);
  if (succeeded(channel) && !channel->getPaired())
    return emitOpError("needs a paired channel");
  return channel;
}

LogicalResult SlotViewOp::verify() {
  auto buffer = getBuffer().getDefiningOp<AllocOp>();
  if (!buffer || !buffer.isMultiBuffer())
    return emitOpError("needs a multi-buffer");
  if (isa<SlotType>(getSlot().getType()) == !buffer.getChannel())
    return emitOpError("takes a slot while its buffer has a channel, and an index after that");
  return success();
}
