// Starting a block, filling its multi-buffers and storing its result all leave the tensor cores
// idle. Where every tile is the same amount of work, a block stays and takes every so-manyth tile
// instead, so that the producer loads for the next one while the consumers finish the last:
//
//   roles { loads(bx, by) }      =>      roles { for n = block to tiles step blocks: loads(n) }
//         { gemms(bx, by) }                    { for n = block to tiles step blocks: gemms(n) }
//
// Tiles 2m and 2m + 1 run at the same time, so their blocks can fetch common loads together.

#include "tile/Transforms/Schedule/Persist.h"

#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPERSIST
#include "tile/Transforms/Passes.h.inc"

/// Whether `op` could tell that blocks are not as they were written, or wait for one that is late.
static bool needsItsOwnBlock(Operation *op) {
  return isHandshake(op) || isLeftInFlight(op) ||
         isa<ClusterRankOp, scf::WhileOp, CommitOp, GroupWaitOp, GemmWaitOp>(op) ||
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

/// Whether the consumers begin by waiting for a load that they issue themselves.
static bool startsWithOwnLoad(Block *consumer) {
  for (Operation &op : *consumer)
    if (SmallVector<WaitOp> waits = collect<WaitOp>(&op); !waits.empty())
      return !crossesRoles(channelOf(waits.front().getChannel()));
  return false;
}

static bool fitsInOneRound(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  double tiles = 1;
  for (Value extent : kernel.getGrid())
    tiles *= static_cast<double>(facts.rangeOf(extent).hi);
  return tiles <= static_cast<double>(chip.processors);
}

/// The results that must leave in subtiles, or nothing if the buffers cannot all stay beside the
/// multi-buffers.
static std::optional<SmallVector<StagedResult>> planResults(KernelOp kernel, SharedBudget budget) {
  constexpr int64_t kBarriers = 512;
  SmallVector<StagedResult> results;
  int64_t spare = budget.bytes - kBarriers;
  for (AllocOp buffer : collect<AllocOp>(kernel)) {
    if (spaceOf(buffer) != Space::Shared)
      continue;
    if (std::optional<StagedResult> result = StagedResult::of(buffer))
      results.push_back(*result);
    else
      spare -= static_cast<int64_t>(
          llvm::alignTo(slotBytes(buffer) * numSlots(buffer, budget.depth), kLargestAlignment));
  }
  for (ChannelOp channel : collect<ChannelOp>(kernel))
    spare -= 16 * depthWithin(channel, budget.depth);
  auto fits = [&](StagedResult &result) { return result.fitIn(spare / std::ssize(results)); };
  return spare >= 0 && llvm::all_of(results, fits) ? std::optional(results) : std::nullopt;
}

/// The indices of the block that had the tile with this number.
static SmallVector<Value> indicesOfTile(ScalarBuilder &b, KernelOp kernel, Value number) {
  ValueRange grid = kernel.getGrid();
  Value layer = b.mul(grid[0], grid[1]);
  SmallVector<Value> indices = rasterize(b, isOneInteger(grid[2]) ? number : b.rem(number, layer),
                                         grid, kernel.getRasterGroup(), kernel.getRasterColumns());
  indices.push_back(b.div(number, layer));
  // The clamp changes nothing, but tells the analyses what they knew of the block's index.
  for (auto [index, extent] : llvm::zip(indices, grid))
    index = isOneInteger(extent) ? b.i32(0) : b.max(b.min(index, b.add(extent, -1)), b.i32(0));
  return indices;
}

static scf::ForOp repeatForTiles(KernelOp kernel, Block *role, Value tiles) {
  auto statements = llvm::to_vector(llvm::make_pointer_range(*role));
  ScalarBuilder b(kernel.getLoc(), kernel.getContext());
  b.setInsertionPointToStart(role);
  auto loop =
      scf::ForOp::create(b, kernel.getBody()->getArgument(0), tiles, NumBlocksOp::create(b));
  b.setInsertionPointToStart(loop.getBody());
  SmallVector<Value> indices = indicesOfTile(b, kernel, loop.getInductionVar());
  for (Operation *op : statements)
    op->moveBefore(loop.getBody()->getTerminator());
  for (auto [old, index] : llvm::zip(kernel.getBody()->getArguments(), indices))
    old.replaceUsesWithIf(index,
                          [&](OpOperand &use) { return loop->isProperAncestor(use.getOwner()); });
  return loop;
}

/// Makes the blocks of each pair fetch those of `loads` together that are the same for their tiles.
static void pairBlocks(KernelOp kernel, ArrayRef<TmaLoadOp> loads, scf::ForOp producer,
                       scf::ForOp consumer) {
  ScalarBuilder b(kernel);
  // With an odd number of tiles, the last has no partner.
  auto partnerOf = [&](scf::ForOp loop) {
    b.setInsertionPointToStart(loop.getBody());
    Value tile = arith::XOrIOp::create(b, loop.getInductionVar(), b.i32(1));
    return b.select(b.less(tile, loop.getUpperBound()), tile, loop.getInductionVar());
  };
  Value theirTile = partnerOf(producer);
  Value hasPartner = b.negate(b.equal(theirTile, producer.getInductionVar()));
  IRMapping other;
  other.map(producer.getInductionVar(), theirTile);
  SetVector<ChannelOp> channels;
  Block *body = producer.getBody();
  for (TmaLoadOp load : loads) {
    // Each test builds its own values, as its loop may come before that of an earlier one.
    IRMapping mapping = other;
    b.setInsertionPoint(body->findAncestorOpInBlock(*load));
    load.getSharedMutable().assign(b.both(hasPartner, buildIsSameLoad(b, load, body, mapping)));
    channels.insert(channelOf(cast<ProduceOp>(load->getParentOp()).getChannel()));
    remarkPassed(load, "multicast",
                 "the load of {buffer} is multicast to a pair of blocks, where both need the same "
                 "tile",
                 {{"buffer", load.getDest()}});
  }
  Value partner = b.rem(partnerOf(consumer), 2);
  b.setInsertionPointAfter(producer);
  for (ChannelOp channel : channels) {
    channel.setPaired(true);
    for (ReleaseOp release : usersOf<ReleaseOp>(channel))
      release.getPartnerMutable().assign(partner);
    DrainOp::create(b, channel);
  }
}

static LogicalResult persist(KernelOp kernel, const Chip &chip) {
  SmallVector<ProduceOp> loads = collect<ProduceOp>(kernel);
  llvm::erase_if(loads, [](ProduceOp load) { return !crossesRoles(channelOf(load.getChannel())); });
  auto roles = loads.empty() ? RolesOp() : dyn_cast<RolesOp>(kernel.getBody()->back());
  if (!roles || roles.getNumRegions() != 2 || !chip.hasWarpgroupMma() || kernel.getPersistent() ||
      collect<GemmOp>(kernel).empty() || llvm::all_of(kernel.getGrid(), isOneInteger))
    return success();
  Block *producer = &loads.front()->getParentOfType<RolesOp>().getRoles().front().front();
  Block *consumer = roles.getBody(1);
  auto isOutside = [&](ProduceOp load) { return !producer->findAncestorOpInBlock(*load); };
  if (llvm::any_of(loads, isOutside) || !llvm::all_of(*kernel.getBody(), [&](Operation &op) {
        return &op == roles || isa<ChannelOp, AllocOp, BarriersOp>(op);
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
  if (startsWithOwnLoad(consumer))
    return decline(
        "unpipelined-load",
        "each tile starts with a load outside the pipeline, which no multi-buffer would hide");
  // Past this depth, a stage is worth less than persistence.
  constexpr int64_t kDeepEnough = 4;
  SharedBudget budget = SharedBudget::of(kernel, chip);
  int64_t fitting = budget.depth;
  std::optional<SmallVector<StagedResult>> results = planResults(kernel, budget);
  while (!results && budget.depth > kDeepEnough && !fitsInOneRound(kernel, chip)) {
    --budget.depth;
    results = planResults(kernel, budget);
  }
  if (!results)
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
  llvm::for_each(*results, std::mem_fn(&StagedResult::cutIntoSubtiles));
  SmallVector<TmaLoadOp> shared = orderForSharing(kernel, loads);
  ScalarBuilder b(kernel);
  ValueRange grid = kernel.getGrid();
  // The host multiplies without overflow, and launches nothing unless all three are positive.
  Value tiles = b.i32(1);
  for (Value extent : grid)
    tiles = b.mul(tiles, b.max(extent, b.i32(0)));
  // A cluster takes longer to start, which a single round of tiles does not repay.
  if (hasOption(kernel, "disable_multicast") || fitsInOneRound(kernel, chip))
    shared.clear();
  scf::ForOp producerLoop = repeatForTiles(kernel, producer, tiles);
  scf::ForOp consumerLoop = repeatForTiles(kernel, consumer, tiles);
  if (!shared.empty()) {
    pairBlocks(kernel, shared, producerLoop, consumerLoop);
    kernel.setCluster(ArrayRef<int64_t>{2, 1, 1});
    tiles = b.mul(b.div(b.add(tiles, 1), 2), 2);
  }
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
