// Tells LLVM which serial loops to unroll. Its own limits are a CPU's. On a GPU, a loop that stays
// rolled sends the private arrays that it indexes to local memory, and waits for each load in turn.

#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Subscripts.h"
#include "tile/Conversion/Common/Emitter.h"

namespace mlir::tile {

constexpr StringLiteral kAnnotation = "loop_annotation";

/// How many copies of its body an emitted loop will have.
static int64_t copiesOf(scf::ForOp loop) {
  auto annotation = loop->getAttrOfType<LLVM::LoopAnnotationAttr>(kAnnotation);
  if (!annotation)
    return 1;
  IntegerAttr count = annotation.getUnroll().getCount();
  return count ? count.getInt() : static_cast<int64_t>(loop.getStaticTripCount()->getZExtValue());
}

/// Roughly how many instructions an emitted op will become.
static int64_t lengthOf(Operation *op) {
  int64_t length = 0;
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      length += lengthOf(&nested);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return length * copiesOf(loop);
  bool onlyNames = isa<arith::ConstantOp, LLVM::UndefOp, LLVM::InsertElementOp,
                       LLVM::ExtractElementOp, LLVM::BitcastOp, LoadOp, StoreOp>(op);
  return length + (onlyNames ? 0 : 1);
}

/// Whether the iterations load from global memory, and nothing keeps them from doing so together.
static bool couldOverlapLoads(scf::ForOp loop) {
  // Loads can pass the barrier that rejoins a warp.
  auto ordersLoads = [](Operation *op) {
    return isa<GemmOp>(op) || (syncScopeOf(op) != SyncScope::None && !isa<WarpBarrierOp>(op));
  };
  return !containsOp(loop, ordersLoads) && llvm::any_of(collect<LoadOp>(loop), [](LoadOp load) {
    return spaceOf(load.getBuffer()) == Space::Global;
  });
}

void Emitter::requestUnrolling(scf::ForOp original, scf::ForOp emitted) {
  constexpr int64_t kMostIterations = 256, kLongestAsked = 16384, kLongestForArrays = 4096,
                    kLongestForLoads = 2048;
  auto factor = original->getAttrOfType<IntegerAttr>(kUnrollAttr);
  std::optional<APInt> trips = emitted.getStaticTripCount();
  if (!factor && !trips)
    return;
  int64_t longest = original->hasAttr(kUnrollAttr)                        ? kLongestAsked
                    : selectsIn(Space::Local, original.getInductionVar()) ? kLongestForArrays
                    : couldOverlapLoads(original)                         ? kLongestForLoads
                                                                          : 0;
  uint64_t copies = factor ? factor.getInt() : trips->getLimitedValue();
  if (copies > kMostIterations || static_cast<int64_t>(copies) * lengthOf(emitted) > longest) {
    if (longest > kLongestForLoads)
      remarkMissed(original, "not-unrolled", "loop: not unrolled, as the code would be too long");
    return;
  }
  MLIRContext *context = b.getContext();
  auto unroll = LLVM::LoopUnrollAttr::get(context, {},
                                          factor ? b.getI32IntegerAttr(factor.getInt()) : nullptr,
                                          {}, factor ? nullptr : b.getBoolAttr(true), {}, {}, {});
  emitted->setAttr(kAnnotation, LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, unroll, {}, {},
                                                              {}, {}, {}, {}, {}, {}, {}, {}, {}));
}

} // namespace mlir::tile
