#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Layout/Pins.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEINFERLAYOUTS
#include "tile/Transforms/Passes.h.inc"

void setLayout(Value fragment, const Layout &layout) {
  auto type = cast<FragmentType>(fragment.getType());
  MLIRContext *context = type.getContext();
  fragment.setType(FragmentType::get(context, type.getShape(), type.getElementType(),
                                     LayoutAttr::get(context, layout)));
}

void setLayout(ParallelOp loop, const Layout &layout) {
  loop.setLayoutAttr(LayoutAttr::get(loop.getContext(), layout));
}

SmallVector<ElementAccess> fragmentAccessesIn(Operation *op) {
  SmallVector<ElementAccess> accesses = elementAccessesIn(op);
  llvm::erase_if(accesses, [](const ElementAccess &access) {
    return spaceOf(access.buffer) != Space::Fragment;
  });
  return accesses;
}

bool isTooLongToUnroll(ParallelOp loop) {
  uint64_t iterations = 1;
  for (int64_t extent : loop.getExtents())
    iterations = llvm::SaturatingMultiply<uint64_t>(iterations, std::max<int64_t>(extent, 1));
  return std::cmp_greater(iterations, kMostUnrolledIterations * threadsOf(loop).size());
}

bool isServedByRegisters(ParallelOp loop, const Layout &loopLayout, const ElementAccess &access) {
  return describeAccess(loop, access).isServed(loopLayout, *layoutOf(access.buffer));
}

/// Leaves gemms, reductions and element accesses as the only ops that touch fragments.
static void expandFragmentOps(KernelOp kernel, const Chip &chip) {
  auto isFragment = [](Value tile) { return spaceOf(tile) == Space::Fragment; };
  for (Operation *op : collectAny<CopyOp, FillOp, GemmOp>(kernel)) {
    if (isCopy(op) && llvm::any_of(op->getOperands(), isFragment)) {
      expandCopy(op);
    } else if (auto fill = dyn_cast<FillOp>(op); fill && isFragment(fill.getDest())) {
      expandFill(fill);
    } else if (auto gemm = dyn_cast<GemmOp>(op)) {
      std::string reason = mmaRefusal(gemm, chip);
      if (reason.empty() || gemm.getIsAsync() || gemm.isOnTensorMemory())
        continue;
      remarkMissed(gemm, "scalar-gemm", "gemm: one multiply-add at a time, as {reason}",
                   {{"reason", reason}});
      std::optional<Layout> layout = scalarGemmLayout(gemm, chip);
      ParallelOp loop = expandGemm(gemm);
      if (layout)
        setLayout(loop, *layout);
    }
  }
}

/// The back end spills what does not fit the registers to the thread's local memory. A gemm into
/// such a fragment has already declined wgmma, which cannot spill.
static LogicalResult checkRegisters(KernelOp kernel, const Chip &chip) {
  // What comes from tensor memory can pass through the registers a piece at a time.
  int64_t streamed = containsOp(kernel, llvm::IsaPred<TmemCopyOp>) ? kTmemColumns : 0;
  for (AllocOp alloc : collect<AllocOp>(kernel)) {
    if (spaceOf(alloc) != Space::Fragment)
      continue;
    int64_t limit = registerBudgetAt(alloc->use_empty() ? alloc : *alloc->user_begin(), chip);
    int64_t needed = registersOf(alloc), elements = layoutOf(alloc)->numRegisters();
    if (needed < limit || needed <= streamed)
      continue;
    // Each element has its own instructions, so a larger fragment would take minutes to compile.
    if (elements > kMostUnrolledIterations)
      return emitError(alloc.getLoc())
             << "fragment " << nameOf(alloc) << " gives each thread " << elements
             << " elements, and the most is " << kMostUnrolledIterations
             << "; use more threads, or loop over smaller tiles";
    remarkMissed(alloc, "fragment-spills",
                 "{buffer} needs {registers} registers in each thread, which has {limit}, so it "
                 "spills to local memory; a smaller tile would be faster",
                 {{"buffer", alloc.getResult()}, {"registers", needed}, {"limit", limit}});
  }
  return success();
}

namespace {
struct InferLayouts : impl::TileInferLayoutsBase<InferLayouts> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<FragmentType>)) {
        emitError(function.getLoc(), "an argument cannot get a layout; run "
                                     "--convert-linalg-to-tile first, which inlines calls");
        return signalPassFailure();
      }
    auto infer = [](KernelOp kernel, const Chip &chip) {
      if (!chip.isGpu())
        return success();
      kernel.setThreads(llvm::alignTo(kernel.getThreads(), chip.lanes()));
      if (failed(pinMemory(kernel, chip)) || failed(pinLoops(kernel, chip)) ||
          failed(splitFloat32Gemms(kernel, chip)) || failed(anchorTensorMemory(kernel, chip)))
        return failure();
      expandFragmentOps(kernel, chip);
      if (failed(confineFragmentsToRoles(kernel)) || failed(anchorGemms(kernel, chip)) ||
          failed(pinFragments(kernel, chip)))
        return failure();
      peelEdges(kernel, chip, /*withFragments=*/true);
      solveFragmentLayouts(kernel, chip);
      foldPartials(kernel);
      fillSectors(kernel, chip);
      if (failed(checkRegisters(kernel, chip)) || failed(repairFragmentUses(kernel, chip)))
        return failure();
      splitScans(kernel, chip);
      inferSharedLayouts(kernel, chip);
      return success();
    };
    if (failed(forEachKernel(getOperation(), infer)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
