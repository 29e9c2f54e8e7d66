#include "tile/Transforms/Schedule/Tiles.h"

#include "tile/Analysis/Workspace.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Rasterize.h"

namespace mlir::tile {

bool needsItsOwnBlock(Operation *op) {
  return isHandshake(op) || isLeftInFlight(op) ||
         isa<ClusterRankOp, scf::WhileOp, AsyncGroupOpInterface, GemmWaitOp>(op) ||
         (isa<AtomicOp>(op) && !op->use_empty());
}

Value countTiles(KernelOp kernel) {
  ScalarBuilder b(kernel);
  // The host multiplies without overflow, and launches nothing unless all three are positive.
  Value tiles = b.i32(1);
  for (Value extent : kernel.getGrid())
    tiles = b.mul(tiles, b.max(extent, b.i32(0)));
  return tiles;
}

void workForTile(ScalarBuilder &b, KernelOp kernel, ArrayRef<Operation *> statements, Value number,
                 std::optional<unsigned> reversed) {
  ValueRange grid = kernel.getGrid();
  auto layer = RasterizeOp::create(b, number, grid[2], b.mul(grid[0], grid[1]), b.i32(1),
                                   /*in_bounds=*/true);
  auto [x, y] = placeInGrid(b, kernel, layer.getColumn());
  std::array<Value, 3> indices{x, y, layer.getRow()};
  if (reversed)
    indices[*reversed] = countBackwards(b, indices[*reversed], grid[*reversed]);
  for (Operation *statement : statements) {
    statement->moveBefore(b.getBlock(), b.getInsertionPoint());
    for (Operation *op : collect<Operation *>(statement))
      for (auto [old, index] : llvm::zip(kernel.getBody()->getArguments(), indices))
        op->replaceUsesOfWith(old, index);
  }
}

void makePersistent(KernelOp kernel, Value blocks) {
  ScalarBuilder b(kernel);
  kernel.getGridMutable().assign({blocks, b.i32(1), b.i32(1)});
  kernel.removeRasterGroupAttr();
  kernel.setRasterColumns(false);
  kernel.setPersistent(true);
}

TileQueue::TileQueue(KernelOp kernel, Value tiles, ThreadRange producers, ThreadRange consumers)
    : tiles(tiles) {
  ScalarBuilder b(kernel);
  counter = addWorkspace(kernel, MemRefType::get(1, b.getI32Type()), "tile queue", kTickets);
  b.setInsertionPointToStart(kernel.getBody());
  auto op = ChannelOp::create(b, Engine::Threads, producers);
  op.setConsumers({consumers.begin, consumers.end, producers.begin, producers.end});
  channel = op;
  next = allocShared(b, 1, b.getI32Type(), "next tile");
}

void TileQueue::draw(ScalarBuilder &b) const {
  auto produce = ProduceOp::create(b, channel);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(produce.getBody());
  Value launched = NumBlocksOp::create(b);
  b.parallel(1, [&](ValueRange first) {
    auto ticket = [&] {
      Value drawn = AtomicOp::create(b, AtomicKind::Add, counter, first, b.i32(1));
      return SmallVector<Value>{b.add(launched, drawn)};
    };
    // A single round needs no counter, and so no launch that clears one.
    Value number =
        b.branch(b.less(launched, tiles), ticket, [&] { return SmallVector<Value>{tiles}; })[0];
    StoreOp::create(b, number, next, first);
  });
}

Value TileQueue::take(ScalarBuilder &b) const {
  Value slot = WaitOp::create(b, channel);
  Value number = LoadOp::create(b, next, b.i32(0));
  ReleaseOp::create(b, channel, slot, Value());
  return number;
}

} // namespace mlir::tile
