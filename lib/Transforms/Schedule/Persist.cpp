// Starting a block, filling its multi-buffers and storing its result all leave the tensor cores
// idle. So a block stays and loops over the tiles instead, and the producer loads for the next one
// while the consumers finish the last:
//
//   roles { loads(bx, by) }      =>      roles { for n = block to tiles step blocks: loads(n) }
//         { gemms(bx, by) }                    { for n = block to tiles step blocks: gemms(n) }
//
// Tiles of unequal work are not dealt out like this, but drawn from a queue, the longest first.

#include "tile/Analysis/Epilogue.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Sharing.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Launch/BlockOrder.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/MultiBuffers.h"
#include "tile/Transforms/Schedule/Tiles.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPERSIST
#include "tile/Transforms/Passes.h.inc"

/// Whether all blocks run `load` equally often.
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

static void dealTiles(KernelOp kernel, Block *role, Value tiles) {
  auto statements = llvm::to_vector(llvm::make_pointer_range(*role));
  ScalarBuilder b(kernel.getLoc(), statements.front());
  b.loop(kernel.getBody()->getArgument(0), tiles, NumBlocksOp::create(b),
         [&](Value number) { workForTile(b, kernel, statements, number); });
}

static void drawTiles(KernelOp kernel, Block *producer, Block *consumer, Value tiles,
                      std::optional<unsigned> reversed) {
  TileQueue queue(kernel, tiles, threadsOf(&producer->front()), threadsOf(&consumer->front()));
  for (Block *role : {producer, consumer}) {
    auto statements = llvm::to_vector(llvm::make_pointer_range(*role));
    ScalarBuilder b(kernel.getLoc(), statements.front());
    auto loop =
        scf::WhileOp::create(b, b.getI32Type(), kernel.getBody()->getArgument(0), nullptr, nullptr);
    b.setInsertionPointToStart(loop.getBeforeBody());
    scf::ConditionOp::create(b, b.less(loop.getBeforeArguments()[0], tiles),
                             loop.getBeforeArguments());
    b.setInsertionPointToStart(loop.getAfterBody());
    workForTile(b, kernel, statements, loop.getAfterArguments()[0], reversed);
    if (role == producer)
      queue.draw(b);
    scf::YieldOp::create(b, queue.take(b));
  }
}

static LogicalResult persist(KernelOp kernel, const Chip &chip) {
  SmallVector<ProduceOp> loads = loadsAcrossRoles(kernel);
  auto roles = loads.empty() ? RolesOp() : dyn_cast<RolesOp>(kernel.getBody()->back());
  if (!roles || roles.getNumRegions() != 2 || !(chip.hasWarpgroupMma() || chip.hasTensorMemory()) ||
      kernel.getPersistent() || collect<GemmOp>(kernel).empty() ||
      llvm::all_of(kernel.getGrid(), isOneInteger))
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
  bool isEven =
      llvm::all_of(loads, [&](ProduceOp load) { return runsAlikeInAllBlocks(load, dependence); });
  // The launch that clears the queue would keep a dependent one from starting early.
  if (!isEven && (hasOption(kernel, "disable_tile_queue") || fitsInOneRound(kernel, chip) ||
                  containsOp(kernel, llvm::IsaPred<AwaitPredecessorOp>)))
    return decline("uneven-loads", "some blocks may load more than others");
  SmallVector<ProduceOp> leading = leadingLoadsOf(consumer);
  Effects effects = Effects::of(kernel);
  if (!llvm::all_of(leading, [&](ProduceOp load) { return canHandOver(load, consumer, effects); }))
    return decline("unpipelined-load",
                   "each tile starts with a load that the producer cannot make");
  // Past this depth, a stage is worth less than persistence.
  constexpr int64_t kDeepEnough = 4;
  SharedBudget budget = SharedBudget::of(kernel, chip);
  // The hardware balances unequal blocks too, and a second one on the processor fills the gaps.
  if (!isEven && budget.bytes < chip.sharedBytes)
    return decline("two-blocks", "they differ in work, and two of them share a processor");
  budget.bytes -= isEven ? 0 : TileQueue::kSharedBytes;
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
               "kernel: persistent; each block loads for its next tile while it finishes one"
               "[, and draws that from {source}]",
               {{"source", isEven ? "" : "a queue"}});
  std::optional<unsigned> reversed;
  if (!isEven && !kernel.getRasterGroup() && !hasOption(kernel, "disable_block_reordering"))
    reversed = orderLongestFirst(kernel);
  if (!kernel.getRasterGroup() && !reversed)
    chooseTileOrder(kernel, onlyTmaLoads(loads));
  for (ProduceOp load : leading)
    handOver(load, producer->findAncestorOpInBlock(*loads.front()));
  if (!leading.empty())
    eraseUnusedBuffers(kernel);
  Value tiles = countTiles(kernel);
  if (isEven) {
    dealTiles(kernel, producer, tiles);
    dealTiles(kernel, consumer, tiles);
  } else {
    drawTiles(kernel, producer, consumer, tiles, reversed);
  }
  makePersistent(kernel, tiles);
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
