// Finds the loads that neighbouring tiles have in common. What the indices suggest decides the
// order of the tiles; whether two tiles really make the same load is tested as the kernel runs.

#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/Persist.h"

namespace mlir::tile {

unsigned BlockDependence::of(Value value) {
  // Blocks that load equally often are at the same slot.
  if (!kernel.getBodyRegion().isAncestor(value.getParentRegion()) || isa<SlotType>(value.getType()))
    return 0;
  if (auto cached = known.find(value); cached != known.end())
    return cached->second;
  Operation *op = value.getDefiningOp();
  SmallVector<Value> inputs;
  unsigned bits = 0;
  if (scf::ForOp loop = loopCountedBy(value))
    inputs = {loop.getLowerBound(), loop.getStep()};
  else if (!op && value.getParentBlock() == kernel.getBody())
    bits = 1U << cast<BlockArgument>(value).getArgNumber();
  else if (!op || op->getNumRegions() != 0)
    bits = kOpaque;
  else
    inputs = op->getOperands();
  for (Value input : inputs)
    bits |= of(input);
  return known[value] = bits;
}

/// Whether `value` changes with `index` by sums and products, and so differs between neighbours.
static bool followsDirectly(Value value, Value index, DenseSet<Value> &seen) {
  Operation *op = value.getDefiningOp();
  return value == index ||
         (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp,
                          arith::ExtSIOp, arith::IndexCastOp, LoadOp, ViewLikeOpInterface>(op) &&
          seen.insert(value).second && llvm::any_of(op->getOperands(), [&](Value operand) {
            return followsDirectly(operand, index, seen);
          }));
}

/// The loads that may stay the same from one tile to the next along `dim`.
static SmallVector<TmaLoadOp> sharedAlong(KernelOp kernel, ArrayRef<ProduceOp> loads,
                                          unsigned dim) {
  SmallVector<TmaLoadOp> shared;
  if (isOneInteger(kernel.getGrid()[dim]))
    return shared;
  BlockDependence dependence(kernel);
  for (ProduceOp produce : loads) {
    for (TmaLoadOp load : collect<TmaLoadOp>(produce)) {
      DenseSet<Value> seen;
      unsigned bits = dependence.of(load.getSource()) | dependence.of(load.getDest());
      if (!(bits & BlockDependence::kOpaque) && dependence.of(load.getDest()) == 0 &&
          !followsDirectly(load.getSource(), kernel.getBody()->getArgument(dim), seen))
        shared.push_back(load);
    }
  }
  return shared;
}

static int64_t bytesLoadedBy(ArrayRef<TmaLoadOp> loads) {
  int64_t bytes = 0;
  for (TmaLoadOp load : loads)
    bytes += totalBytes(load.getDest());
  return bytes;
}

SmallVector<TmaLoadOp> orderForSharing(KernelOp kernel, ArrayRef<ProduceOp> loads) {
  // The tiles in flight then cover a roughly square part of the result.
  constexpr int64_t kRasterGroup = 16;
  // Loads of other kinds vary more in time, and then a pair loses more by waiting than it saves.
  SmallVector<TmaLoadOp> all;
  for (ProduceOp produce : loads) {
    if (engineOf(produce) != Engine::Tma || containsOp(produce, llvm::IsaPred<TmaIm2colOp>))
      return {};
    llvm::append_range(all, collect<TmaLoadOp>(produce));
  }
  std::array along{sharedAlong(kernel, loads, 0), sharedAlong(kernel, loads, 1)};
  if (!kernel.getRasterGroup() && !along[1].empty() &&
      (!along[0].empty() || !isOneInteger(kernel.getGrid()[0]))) {
    kernel.setRasterGroup(kRasterGroup);
    kernel.setRasterColumns(bytesLoadedBy(along[0]) > bytesLoadedBy(along[1]));
    remarkPassed(
        kernel, "rasterized", "kernel: tiles are visited in raster groups of {size} {along}",
        {{"size", kRasterGroup}, {"along", kernel.getRasterColumns() ? "columns" : "rows"}});
  }
  unsigned fastest = kernel.getRasterGroup() && !kernel.getRasterColumns() ? 1 : 0;
  SmallVector<TmaLoadOp> &shared =
      along[isOneInteger(kernel.getGrid()[fastest]) ? 1 - fastest : fastest];
  return 3 * bytesLoadedBy(shared) >= bytesLoadedBy(all) ? shared : SmallVector<TmaLoadOp>();
}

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

Value buildIsSameLoad(ScalarBuilder &b, TmaLoadOp load, Block *body, IRMapping &other) {
  SetVector<Value> values;
  DenseSet<Value> seen;
  addTileValues(load.getSource(), body, values, seen);
  Value isSame;
  for (Value value : values)
    if (Value theirs = mirror(b, value, body, other); theirs != value)
      isSame = b.both(isSame, b.equal(value, theirs));
  return isSame;
}

} // namespace mlir::tile
