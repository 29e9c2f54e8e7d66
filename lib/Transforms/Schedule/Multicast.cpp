// In a persistent kernel, tiles 2m and 2m + 1 run at the same time. Where they load the same data,
// their blocks form a cluster, and each fetches half of it for both:
//
//   for n: tma_load A(n)     =>     for n: tma_load A(n)
//          tma_load B(n)                   tma_load B(n) shared if B(n) = B(n xor 1)
//
// How the addresses are computed suggests which loads to try. Whether two tiles really make the
// same load is tested as the kernel runs, so a wrong guess costs only time.

#include "tile/Analysis/Cycles.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Analysis/Sharing.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEMULTICAST
#include "tile/Transforms/Passes.h.inc"

/// Adds the values that `body` computes once for each tile, from which `value` follows.
static void addTileValues(Value value, Block *body, SetVector<Value> &found,
                          DenseSet<Value> &seen) {
  Operation *op = value.getDefiningOp();
  if (!op || !body->findAncestorOpInBlock(*op) || !seen.insert(value).second)
    return;
  if (op->getBlock() == body && value.getType().isIntOrIndex())
    found.insert(value);
  else
    for (Value operand : op->getOperands())
      addTileValues(operand, body, found, seen);
}

/// `value` as the other tile has it.
static Value mirror(ScalarBuilder &b, Value value, Block *body, IRMapping &other) {
  Operation *op = value.getDefiningOp();
  if (other.contains(value) || !op || op->getBlock() != body)
    return other.lookupOrDefault(value);
  bool differs = false;
  for (Value operand : op->getOperands())
    differs |= mirror(b, operand, body, other) != operand;
  if (differs)
    b.clone(*op, other);
  else
    other.map(op->getResults(), op->getResults());
  return other.lookup(value);
}

/// Builds the test of whether `load` is the same for another tile, whose number `other` maps to.
/// `body` is that of the producer's loop over tiles.
static Value buildIsSameLoad(ScalarBuilder &b, TmaLoadOp load, Block *body, IRMapping &other) {
  SetVector<Value> values;
  DenseSet<Value> seen;
  addTileValues(load.getSource(), body, values, seen);
  Value isSame;
  for (Value value : values)
    if (Value theirs = mirror(b, value, body, other); theirs != value)
      isSame = b.both(isSame, b.equal(value, theirs));
  return isSame;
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

/// The block index that changes from one tile to the next in the order of their numbers, or null.
static Value fastestIndex(scf::ForOp tiles) {
  auto places = llvm::to_vector(tiles.getOps<RasterizeOp>());
  if (places.empty())
    return tiles.getInductionVar();
  RasterizeOp place = places.back();
  bool hasRows = !isOneInteger(place.getRows()), hasColumns = !isOneInteger(place.getColumns());
  if (hasRows && (!hasColumns || !isOneInteger(place.getGroup())))
    return place.getRow();
  return hasColumns ? place.getColumn() : Value();
}

/// Whether neighbours may well have nothing in common, in a kernel that would gain little if they
/// had. Small gemms are written for a few rows, and are not bound by L2.
static bool isLikelyInVain(KernelOp kernel, Value index) {
  auto place = index.getDefiningOp<RasterizeOp>();
  auto isSmall = [](GemmOp gemm) { return gemm.getMma() && !gemm.getMma()->isAsynchronous(); };
  return place && llvm::all_of(collect<GemmOp>(kernel), isSmall) &&
         !getConstantIntValue(index == place.getRow() ? place.getRows() : place.getColumns());
}

/// Whether L2 does not limit the consumers, since they multiply for long on each load or compute
/// much between their gemms.
static bool isBoundByCompute(scf::ForOp tiles, ArrayRef<TmaLoadOp> loads) {
  constexpr double kShareOfL2 = 0.5, kMuchArithmetic = 0.25;
  return llvm::any_of(tiles.getOps<scf::ForOp>(), [&](scf::ForOp loop) {
    Cycles iteration;
    for (Operation &op : *loop.getBody())
      iteration += Cycles::of(&op);
    return iteration.arithmetic() > kMuchArithmetic * iteration.tensorCores ||
           static_cast<double>(bytesLoadedBy(loads)) <
               kShareOfL2 * kLoadBytesPerCycle * tensorCyclesOf(loop);
  });
}

static LogicalResult multicast(KernelOp kernel, const Chip &chip) {
  // A cluster takes longer to start, which a single round of tiles does not repay.
  if (!kernel.getPersistent() || kernel.getClusterSize() > 1 || !chip.has(Feature::TmaMulticast) ||
      hasOption(kernel, "disable_multicast") || fitsInOneRound(kernel, chip))
    return success();
  auto loops = llvm::filter_to_vector(collect<scf::ForOp>(kernel), [](scf::ForOp loop) {
    return loop.getStep().getDefiningOp<NumBlocksOp>() != nullptr;
  });
  SmallVector<TmaLoadOp> loads = onlyTmaLoads(loadsAcrossRoles(kernel));
  if (loops.size() != 2 || loads.empty() ||
      !llvm::all_of(loads, [&](TmaLoadOp load) { return loops[0]->isAncestor(load); }))
    return success();
  Value index = fastestIndex(loops[0]);
  SmallVector<TmaLoadOp> shared = index ? sharedAlong(index, loads) : SmallVector<TmaLoadOp>();
  // The blocks of a pair wait for each other, which a small saving does not repay.
  if (3 * bytesLoadedBy(shared) < bytesLoadedBy(loads) || isLikelyInVain(kernel, index) ||
      isBoundByCompute(loops[1], loads))
    return success();

  pairBlocks(kernel, shared, loops[0], loops[1]);
  kernel.setCluster(ArrayRef<int64_t>{2, 1, 1});
  ScalarBuilder b(kernel);
  kernel.getGridMutable()[0].set(b.mul(b.div(b.add(kernel.getGrid()[0], 1), 2), 2));
  return success();
}

namespace {
struct Multicast : impl::TileMulticastBase<Multicast> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), multicast)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
