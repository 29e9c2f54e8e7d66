// What a channel carries, and who stands at its two ends.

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

/// For a channel that has one wait.
inline WaitOp waitOf(ProduceOp produce) {
  return usersOf<WaitOp>(channelOf(produce.getChannel())).front();
}

inline Engine engineOf(ProduceOp produce) { return channelOf(produce.getChannel()).getEngine(); }

/// What the channel's produce ops read and write.
Effects effectsOf(ChannelOp channel);

inline bool isMultiBuffered(ChannelOp channel) { return !usersOf<AllocOp>(channel).empty(); }

/// Whether the threads that fill the channel are not those that wait on it.
bool crossesRoles(ChannelOp channel);

/// Whether the two blocks of a pair release each other's slots.
inline bool isPairedChannel(ChannelOp channel) {
  return llvm::any_of(usersOf<ReleaseOp>(channel), [](ReleaseOp op) { return !!op.getPartner(); });
}

/// Whether loads complete on barriers in shared memory, and not by each thread's own count.
inline bool usesBarriers(ChannelOp channel) {
  return channel.getEngine() == Engine::Tma || crossesRoles(channel);
}

} // namespace mlir::tile

#endif // TILE_ANALYSIS_CHANNELS_H
