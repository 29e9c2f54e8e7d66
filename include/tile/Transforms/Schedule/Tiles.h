// What the passes that give one block several tiles have in common.

#ifndef TILE_TRANSFORMS_SCHEDULE_TILES_H
#define TILE_TRANSFORMS_SCHEDULE_TILES_H

#include "tile/Analysis/Channels.h"

namespace mlir::tile {

/// Whether `op` needs a block for each tile, as it may wait for another or keeps its own count.
bool needsItsOwnBlock(Operation *op);

/// The blocks of the kernel's grid, computed before the kernel.
Value countTiles(KernelOp kernel);

/// Moves `statements` to the builder's place, to work for the tile with this number. That counts in
/// the kernel's order, but backwards along the dimension `reversed`.
void workForTile(ScalarBuilder &b, KernelOp kernel, ArrayRef<Operation *> statements, Value number,
                 std::optional<unsigned> reversed = std::nullopt);

/// Gives the kernel a flat grid of at most `blocks`, in place of the grid of its tiles.
void makePersistent(KernelOp kernel, Value blocks);

/// Hands out the tiles past the first round in their order, each to the block that asks first.
class TileQueue {
public:
  /// The most shared memory that it takes.
  static constexpr int64_t kSharedBytes = 256;

  TileQueue(KernelOp kernel, Value tiles, ThreadRange producers, ThreadRange consumers);
  /// The producers draw the block's next tile.
  void draw(ScalarBuilder &b) const;
  /// Each role learns its number, which is past the last if none is left.
  Value take(ScalarBuilder &b) const;

private:
  Value tiles, counter, channel, next;
};

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_TILES_H
