// Starting a block, filling its multi-buffers and storing its result all leave the tensor cores
// idle. Where every tile is the same amount of work, a block stays and loops over the tiles
// instead, so that the producer loads for the next one while the consumers finish the last:
//
//   roles { loads(bx, by) }      =>      roles { for n = block to tiles step blocks: loads(n) }
//         { gemms(bx, by) }                    { for n = block to tiles step blocks: gemms(n) }

#include "tile/Analysis/Epilogue.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Sharing.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Rasterize.h"
#include "tile/Transforms/Schedule/MultiBuffers.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPERSIST
#include "tile/Transforms/Passes.h.inc"

/// Whether `op` needs a block for each tile, as it may wait for another or keeps its own count.
static bool needsItsOwnBlock(Operation *op) {
  return isHandshake(op) || isLeftInFlight(op) ||
         isa<ClusterRankOp, scf::WhileOp, AsyncGroupOpInterface, GemmWaitOp>(op) ||
         (isa<AtomicOp>(op) && !op->use_empty());
}

/// Whether all blocks run `load` equally often. If not, the hardware balances them better.
static bool runsAlikeInAllBlocks(ProduceOp load, BlockDependence &dependence) {
  for (Operation *op = load->getParentOp(); !isa<RolesOp>(op); op = op->getParentOp())
    for (Value control : op->getOperands().take_front(3))
      if (dependence.of(control) != 0)
        return false;
  return true;
}

/// The loads that the consumers issue themselves, and wait for before any of the producer's.
static SmallVector<ProduceOp> leadingLoadsOf(Block *consumer) {
  SmallVector<ProduceOp> loads;
  for (Operation &op : *consumer)
    for (WaitOp wait : collect<WaitOp>(&op)) {
      if (crossesRoles(channelOf(wait.getChannel())))
        return loads;
      llvm::append_range(loads, usersOf<ProduceOp>(channelOf(wait.getChannel())));
    }
  return loads;
}

/// Whether the producer could make such a load, into a buffer that the consumers only read.
static bool canHandOver(ProduceOp load, Block *consumer, const Effects &ofKernel) {
  Effects effects = Effects::of(load);
  if (load->getBlock() != consumer || engineOf(load) != Engine::Tma || !isPlainLoad(load) ||
      effects.writes.size() != 1 || !overwrites(load, effects.writes.front()))
    return false;
  Value buffer = effects.writes.front();
  auto onlyReadsLater = [&](Operation *use) {
    Operation *statement = consumer->findAncestorOpInBlock(*use);
    return statement == load || (statement && matchingWait(load)->isBeforeInBlock(statement) &&
                                 !usesTma(use) && !Effects::of(use).mayWrite(buffer));
  };
  auto isRepeatable = [&](Operation *op) {
    Effects own = Effects::of(op);
    return (op == load || own.writes.empty()) && !containsOp(op, isThreadVarying) &&
           !containsOp(op, isObservable) && !containsOp(op, llvm::IsaPred<WaitOp>) &&
           llvm::all_of(own.reads, [&](Value root) {
             return spaceOf(root) == Space::Global && !ofKernel.mayWrite(root);
           });
  };
  return llvm::all_of(accessorsOf(buffer), onlyReadsLater) && isRepeatable(load) &&
         llvm::all_of(inputsWithin(consumer->getParentOp(), load), isRepeatable);
}

/// Makes the producer start the load before `next`, as soon as the consumers are done with the
/// buffer for their last tile.
static void handOver(ProduceOp load, Operation *next) {
  makeMultiBuffers(load);
  OpBuilder builder(next);
  IRMapping mapping;
  cloneWithInputs(builder, load->getParentOp(), load, mapping);
  ThreadRange threads = threadsOf(next);
  channelOf(load.getChannel()).setProducers({threads.begin, threads.end});
  load.erase();
}

/// Sets the order in which tiles are visited, so that neighbours load the same data.
static void chooseTileOrder(KernelOp kernel, ArrayRef<TmaLoadOp> loads) {
  // The tiles in flight then cover a roughly square part of the result.
  constexpr int64_t kRasterGroup = 16;
  if (llvm::any_of(kernel.getGrid().take_front(2), isOneInteger))
    return;
  auto bytesSharedAlong = [&](unsigned dim) {
    return bytesLoadedBy(sharedAlong(kernel.getBody()->getArgument(dim), loads));
  };
  if (bytesSharedAlong(1) == 0)
    return;
  kernel.setRasterGroup(kRasterGroup);
  kernel.setRasterColumns(bytesSharedAlong(0) > bytesSharedAlong(1));
  remarkPassed(kernel, "rasterized", "kernel: tiles are visited in raster groups of {size} {along}",
               {{"size", kRasterGroup}, {"along", kernel.getRasterColumns() ? "columns" : "rows"}});
}

/// The indices of the block that had the tile with this number.
static std::array<Value, 3> indicesOfTile(ScalarBuilder &b, KernelOp kernel, Value number) {
  ValueRange grid = kernel.getGrid();
  auto layer = RasterizeOp::create(b, number, grid[2], b.mul(grid[0], grid[1]), b.i32(1),
                                   /*in_bounds=*/true);
  auto [x, y] = placeInGrid(b, kernel, layer.getColumn());
  return {x, y, layer.getRow()};
}

static void repeatForTiles(KernelOp kernel, Block *role, Value tiles) {
  auto statements = llvm::to_vector(llvm::make_pointer_range(*role));
  ScalarBuilder b(kernel.getLoc(), kernel.getContext());
  b.setInsertionPointToStart(role);
  auto loop =
      scf::ForOp::create(b, kernel.getBody()->getArgument(0), tiles, NumBlocksOp::create(b));
  b.setInsertionPointToStart(loop.getBody());
  std::array indices = indicesOfTile(b, kernel, loop.getInductionVar());
  for (Operation *op : statements)
    op->moveBefore(loop.getBody()->getTerminator());
  for (auto [old, index] : llvm::zip(kernel.getBody()->getArguments(), indices))
    old.replaceUsesWithIf(index,
                          [&](OpOperand &use) { return loop->isProperAncestor(use.getOwner()); });
}

static LogicalResult persist(KernelOp kernel, const Chip &chip) {
  SmallVector<ProduceOp> loads = loadsAcrossRoles(kernel);
  auto roles = loads.empty() ? RolesOp() : dyn_cast<RolesOp>(kernel.getBody()->back());
  if (!roles || roles.getNumRegions() != 2 || !chip.hasWarpgroupMma() || kernel.getPersistent() ||
      collect<GemmOp>(kernel).empty() || llvm::all_of(kernel.getGrid(), isOneInteger))
    return success();
  Block *producer = &loads.front()->getParentOfType<RolesOp>().getRoles().front().front();
  Block *consumer = roles.getBody(1);
  auto isOutside = [&](ProduceOp load) { return !producer->findAncestorOpInBlock(*load); };
  if (llvm::any_of(loads, isOutside) || !llvm::all_of(*kernel.getBody(), [&](Operation &op) {
        return &op == roles || isAllocation(&op);
      }))
    return success();

  auto decline = [&](StringRef cause, StringRef reason) {
    remarkMissed(kernel, "not-persistent", "kernel: one tile for each block, as {reason}",
                 {{"cause", cause}, {"reason", reason}});
    return success();
  };
  BlockDependence dependence(kernel);
  if (hasOption(kernel, "disable_persistence"))
    return decline("disabled", "persistence is switched off");
  if (kernel.getClusterSize() > 1 || containsOp(kernel, needsItsOwnBlock))
    return decline("synchronizes",
                   "it may wait for other threads or blocks, or orders its own copies");
  if (!llvm::all_of(loads, [&](ProduceOp load) { return runsAlikeInAllBlocks(load, dependence); }))
    return decline("uneven-loads", "some blocks may load more than others");
  SmallVector<ProduceOp> leading = leadingLoadsOf(consumer);
  Effects effects = Effects::of(kernel);
  if (!llvm::all_of(leading, [&](ProduceOp load) { return canHandOver(load, consumer, effects); }))
    return decline("unpipelined-load",
                   "each tile starts with a load that the producer cannot make");
  // Past this depth, a stage is worth less than persistence.
  constexpr int64_t kDeepEnough = 4;
  SharedBudget budget = SharedBudget::of(kernel, chip);
  int64_t fitting = budget.depth;
  // The result has to fit beside the multi-buffers, if only in subtiles.
  Epilogue epilogue(kernel);
  bool fits = epilogue.fitIn(budget);
  while (!fits && budget.depth > kDeepEnough && !fitsInOneRound(kernel, chip)) {
    --budget.depth;
    fits = epilogue.fitIn(budget);
  }
  if (!fits)
    return decline("shared-memory", "its other buffers need the memory of its multi-buffers");
  for (ChannelOp channel : collect<ChannelOp>(kernel)) {
    if (budget.depth == fitting || static_cast<int64_t>(channel.getDepth()) <= budget.depth)
      continue;
    channel.setDepth(depthWithin(channel, budget.depth));
    remarkAnalysis(
        channel, "stages-limited-by-epilogue",
        "loop: num_stages is lowered, to leave the result room beside the multi-buffers");
  }

  remarkPassed(kernel, "persistent",
               "kernel: persistent; each block loads for its next tile while it finishes one");
  if (!kernel.getRasterGroup())
    chooseTileOrder(kernel, onlyTmaLoads(loads));
  for (ProduceOp load : leading)
    handOver(load, producer->findAncestorOpInBlock(*loads.front()));
  if (!leading.empty())
    eraseUnusedBuffers(kernel);
  ScalarBuilder b(kernel);
  ValueRange grid = kernel.getGrid();
  // The host multiplies without overflow, and launches nothing unless all three are positive.
  Value tiles = b.i32(1);
  for (Value extent : grid)
    tiles = b.mul(tiles, b.max(extent, b.i32(0)));
  repeatForTiles(kernel, producer, tiles);
  repeatForTiles(kernel, consumer, tiles);
  kernel.getGridMutable().assign({tiles, b.i32(1), b.i32(1)});
  kernel.removeRasterGroupAttr();
  kernel.setRasterColumns(false);
  kernel.setPersistent(true);
  return success();
}

namespace {
struct Persist : impl::TilePersistBase<Persist> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), persist)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
