#include "tile/Analysis/Channels.h"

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

bool crossesRoles(ChannelOp channel) {
  auto producers = usersOf<ProduceOp>(channel);
  auto consumers = usersOf<WaitOp>(channel);
  return !producers.empty() && !consumers.empty() &&
         threadsOf(producers.front()) != threadsOf(consumers.front());
}

} // namespace mlir::tile
