// What a channel carries, and which of its slots are held.

#ifndef TILE_ANALYSIS_CHANNELS_H
#define TILE_ANALYSIS_CHANNELS_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

inline ChannelOp channelOf(Value channel) { return channel.getDefiningOp<ChannelOp>(); }

/// The channel of a multi-buffer, or null.
ChannelOp multiBufferChannelOf(Value tile);

template <typename Op>
SmallVector<Op> usersOf(ChannelOp channel) {
  SmallVector<Op> users;
  for (Operation *user : channel->getUsers())
    if (auto op = dyn_cast<Op>(user))
      users.push_back(op);
  return users;
}

/// The wait that takes what `produce` fills, if those two are the channel's only ends and stand in
/// one block. Otherwise null.
WaitOp matchingWait(ProduceOp produce);

inline Engine engineOf(ProduceOp produce) { return channelOf(produce.getChannel()).getEngine(); }

/// What the channel's produce ops read and write.
Effects effectsOf(ChannelOp channel);

inline bool isMultiBuffered(ChannelOp channel) { return !usersOf<AllocOp>(channel).empty(); }

/// The values that `slot` may be, seen through the loops and branches that carry it.
SmallVector<Value> originsOf(Value slot);

/// The most slots that a consumer may hold at once, counting one that it is waiting for.
int64_t slotsHeldAtOnce(ChannelOp channel);

/// The channel's depth, lowered towards `maxDepth` as far as its consumers can bear.
int64_t depthWithin(ChannelOp channel, int64_t maxDepth);

/// Whether loads complete on barriers in shared memory, and not by each thread's own count.
inline bool usesBarriers(ChannelOp channel) {
  return channel.getEngine() == Engine::Tma || crossesRoles(channel);
}

} // namespace mlir::tile

#endif // TILE_ANALYSIS_CHANNELS_H
