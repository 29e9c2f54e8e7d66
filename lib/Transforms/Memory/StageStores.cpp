// In an accumulator's layout each thread holds two neighbouring elements, which makes narrow
// global stores. At the end of a kernel the pipeline's buffers are free, so the tile can go there
// and leave by TMA or in whole rows:
//
//   parallel (i, j): C[r + i, c + j] = f(acc[i, j])      parallel (i, j): S[i, j] = f(acc[i, j])
//                                                    =>  copy S to C[r :, c :]
//
// Atomic additions, and stores in a loop, are staged only where TMA can then take them off the
// threads' hands. The store moves past the rest of its loop, so nothing there may depend on it.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Rectangles.h"
#include "tile/Analysis/Resources.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESTAGESTORES
#include "tile/Transforms/Passes.h.inc"

/// Whether nothing else in the kernel would have to wait for a TMA copy in place of `store`.
static bool canBeLeftToTma(KernelOp kernel, const ElementAccess &store) {
  return !hasOption(kernel, "disable_async_stores") &&
         dependentsOf(store.op, store.buffer, kernel).empty();
}

static void stage(KernelOp kernel, ParallelOp loop, const ElementAccess &access, const Chip &chip) {
  const Layout &layout = loop.getLayoutAttr().getValue();
  Operation *store = access.op;
  Value tensor = access.buffer;
  bool needsTma = onlyAdds(store) || loop->getParentOfType<LoopLikeOpInterface>();
  if (needsTma && !(chip.hasTma() && canBeLeftToTma(kernel, access)))
    return;
  Type element = getElementTypeOrSelf(tensor);
  unsigned swizzle = widestSwizzle(loop.getExtents(), element);
  Digit lanes = layout.threads().front();
  bool isScattered = lanes.dim == 1 && lanes.radix < 8 &&
                     lanes.radix * lanes.weight < loop.getExtents()[1] &&
                     lanes.weight * bytesOf(element) < chip.vectorBytes;
  if (!isScattered || swizzle == 0 || !hasUnitInnerStride(tensor) ||
      !dependentsOf(store, tensor, loop).empty() ||
      ShapedType::getNumElements(loop.getExtents()) * bytesOf(element) >
          spareSharedBytesAt(loop, chip))
    return;

  std::optional<Rectangle> rectangle = Rectangle::of(loop, tensor, access.indices);
  auto guard = dyn_cast<scf::IfOp>(store->getParentOp());
  if (!rectangle || (guard && !rectangle->restrictTo(loop, guard.getCondition())))
    return;
  ScalarBuilder b(loop);
  b.setLoc(store->getLoc());
  Value staging =
      allocShared(b, loop.getExtents(), element, bareNameOf(tensor) + " (staged)", swizzle);
  Operation *next = loop->getNextNode();
  b.setInsertionPointAfter(loop);
  auto copy = CopyOp::create(b, staging, rectangle->buildSlice(b));
  copy.setEvictionAttr(loop.getEvictionAttr());
  copy.setAdds(onlyAdds(store));
  IntegerFacts facts;
  if (needsTma && !Transfer::of(copy, facts, chip)->refusal(Engine::Tma, facts, chip).empty()) {
    eraseBetween(loop, next);
    return staging.getDefiningOp()->erase();
  }
  // What the guard leaves out may be staged all the same, as the slice's end keeps it back.
  if (guard) {
    moveStatements(guard.getThenRegion(), guard->getBlock(), guard->getIterator());
    guard.erase();
  }
  b.setInsertionPoint(store);
  StoreOp::create(b, onlyAdds(store) ? cast<AtomicOp>(store).getValue() : store->getOperand(0),
                  staging, loop.getIndices());
  store->erase();
}

/// Whether the store is directly in the loop, or is all that has an effect under a guard that is.
static bool standsAlone(Operation *store, ParallelOp loop) {
  auto guard = dyn_cast<scf::IfOp>(store->getParentOp());
  auto needsNoGuard = [&](Operation &op) {
    auto load = dyn_cast<LoadOp>(op);
    return load ? spaceOf(load.getBuffer()) == Space::Fragment &&
                      shapedTypeOf(load.getBuffer()).getShape() == loop.getExtents() &&
                      llvm::equal(load.getIndices(), loop.getIndices())
                : &op == store || (op.getNumRegions() == 0 && isMemoryEffectFree(&op));
  };
  return guard ? guard->getParentOp() == loop && !guard.elseBlock() &&
                     llvm::all_of(*guard.thenBlock(), needsNoGuard)
               : store->getParentOp() == loop;
}

static bool isStoreOrAddition(const ElementAccess &access) {
  return spaceOf(access.buffer) == Space::Global &&
         (isa<StoreOp>(access.op) ||
          (onlyAdds(access.op) && canAddInBulk(getElementTypeOrSelf(access.buffer))));
}

namespace {
struct StageStores : impl::TileStageStoresBase<StageStores> {
  void runOnOperation() override {
    auto stageAll = [](KernelOp kernel, const Chip &chip) {
      for (ParallelOp loop : collect<ParallelOp>(kernel))
        if (loop.getLayout() && loop.getExtents().size() == 2 && !loop.getEngine() &&
            !loop.getPin())
          for (const ElementAccess &access : elementAccessesIn(loop))
            if (isStoreOrAddition(access) && standsAlone(access.op, loop))
              stage(kernel, loop, access, chip);
      return success();
    };
    if (failed(forEachKernel(getOperation(), stageAll)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
