// Registers can be named only by constants, so a loop whose index selects in a fragment is worth
// unrolling before layouts are inferred. Other loops are left to LLVM, which the emitter advises.
#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Subscripts.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEUNROLL
#include "tile/Transforms/Passes.h.inc"

/// Whether the loop holds parallel loops, all of which stay short for each thread when repeated.
static bool sweepsParts(scf::ForOp loop) {
  constexpr int64_t kMostInstructions = 4096;
  int64_t length = 0, threads = threadsOf(loop).size();
  for (ParallelOp inner : collect<ParallelOp>(loop)) {
    if (!inner.hasStaticExtents())
      return false;
    double points = 1;
    for (int64_t extent : inner.getExtents())
      points *= static_cast<double>(extent);
    auto share = static_cast<int64_t>(std::min<double>(points, 0x1p30));
    length += llvm::divideCeilSigned(share, threads) * std::ssize(elementAccessesIn(inner));
  }
  return length > 0 && !containsOp(loop, llvm::IsaPred<GemmOp>) &&
         length * loop.getStaticTripCount()->getSExtValue() <= kMostInstructions;
}

/// Whether all that the loop does is to load tiles part by part, for the pipelined loop around it.
static bool loadsParts(scf::ForOp loop) {
  constexpr int64_t kMostParts = 16;
  auto outer = dyn_cast<scf::ForOp>(loop->getParentOp());
  auto loads = [](Operation &op) {
    auto copy = dyn_cast<CopyOp>(op);
    return copy && spaceOf(copy.getSource()) == Space::Global &&
           spaceOf(copy.getDest()) == Space::Shared;
  };
  return outer && outer->hasAttr(kStagesAttr) && loop.getStaticTripCount()->ule(kMostParts) &&
         llvm::any_of(*loop.getBody(), loads) && llvm::all_of(*loop.getBody(), [&](Operation &op) {
           return loads(op) || isa<LoadOp>(op) || isMemoryEffectFree(&op);
         });
}

static bool isWorthUnrolling(scf::ForOp loop) {
  bool selects = selectsIn(Space::Fragment, loop.getInductionVar());
  if (loop->hasAttrOfType<UnitAttr>(kUnrollAttr) || loop->hasAttr(kVectorizeAttr))
    return !vectorLoopLength(loop) && (selects || !containsOp(loop, isCollective));
  if (selects && loop->getParentOfType<ParallelOp>())
    return true;
  return !loop->hasAttr(kStagesAttr) && ((selects && sweepsParts(loop)) || loadsParts(loop));
}

static void unroll(scf::ForOp loop) {
  constexpr int64_t kMostIterations = 128, kMostOps = 4096;
  std::optional<APInt> trips = loop.getStaticTripCount();
  std::optional<int64_t> first = getConstantIntValue(loop.getLowerBound()),
                         step = getConstantIntValue(loop.getStep());
  if (!trips || !first || !step || trips->ugt(kMostIterations) || !isWorthUnrolling(loop))
    return;
  auto count = static_cast<int64_t>(trips->getZExtValue());
  if (count * static_cast<int64_t>(collect<Operation *>(loop).size()) > kMostOps)
    return;
  ScalarBuilder b(loop);
  SmallVector<Value> carried = loop.getInitArgs();
  for (int64_t iteration = 0; iteration < count; ++iteration) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(),
                b.integer(loop.getStep().getType(), *first + iteration * *step));
    mapping.map(loop.getRegionIterArgs(), carried);
    for (Operation &op : loop.getBody()->without_terminator())
      b.clone(op, mapping);
    carried = llvm::map_to_vector(loop.getYieldedValues(),
                                  [&](Value value) { return mapping.lookupOrDefault(value); });
  }
  loop->replaceAllUsesWith(carried);
  loop.erase();
}

namespace {
struct Unroll : impl::TileUnrollBase<Unroll> {
  void runOnOperation() override {
    // Inner loops first, since an outer one copies them.
    SmallVector<scf::ForOp> loops = collect<scf::ForOp>(getOperation());
    llvm::for_each(llvm::reverse(loops), unroll);
  }
};
} // namespace

} // namespace mlir::tile
