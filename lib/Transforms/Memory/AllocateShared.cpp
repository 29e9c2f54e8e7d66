#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEALLOCATESHARED
#include "tile/Transforms/Passes.h.inc"

static LogicalResult reportOverflow(const SharedPlan &plan, const Chip &chip) {
  SmallVector<AllocOp> buffers;
  for (Operation *op : llvm::make_first_range(plan.offsets))
    if (auto buffer = dyn_cast<AllocOp>(op))
      buffers.push_back(buffer);
  InFlightDiagnostic error = emitError(plan.offsets.front().first->getLoc());
  error << "the kernel needs " << plan.bytes << " bytes of shared memory even with one stage, and "
        << chip.name << " has " << chip.sharedBytes << " (";
  llvm::interleaveComma(buffers, error, [&](AllocOp buffer) {
    error << nameOf(buffer) << " takes " << totalBytes(buffer);
  });
  return error << "); use smaller tiles";
}

static LogicalResult allocateTensorMemory(KernelOp kernel) {
  int64_t columns = 0;
  for (AllocOp buffer : collect<AllocOp>(kernel)) {
    if (!isInTensorMemory(buffer))
      continue;
    buffer.setOffset(columns);
    columns += tmemColumnsOf(buffer);
    if (columns > kTmemColumns)
      return emitError(buffer.getLoc()) << "with " << nameOf(buffer) << " the kernel needs "
                                        << columns << " columns of tensor memory, and there are "
                                        << kTmemColumns << "; use smaller tiles";
    columns = static_cast<int64_t>(llvm::alignTo(columns, kTmemAlignment));
  }
  return success();
}

static LogicalResult allocate(KernelOp kernel, const Chip &chip) {
  if (!chip.isGpu())
    return success();
  SmallVector<ChannelOp> channels = collect<ChannelOp>(kernel);
  llvm::erase_if(channels, [](ChannelOp channel) { return !isMultiBuffered(channel); });
  int64_t depth = SharedBudget::of(kernel, chip).depth;
  SharedPlan plan = SharedPlan::of(kernel, Liveness(kernel), depth);
  if (plan.bytes > chip.sharedBytes)
    return reportOverflow(plan, chip);

  for (ChannelOp channel : channels) {
    bool isLowered = depthWithin(channel, depth) < static_cast<int64_t>(channel.getDepth());
    channel.setDepth(depthWithin(channel, depth));
    remarkPassed(channel, "pipelined",
                 "loop: {stages} stages of {buffers}[, as no more fit in {limit}]",
                 {{"stages", channel.getDepth()},
                  {"buffers", effectsOf(channel).writes.getArrayRef()},
                  {"limit", isLowered ? "shared memory" : ""}});
  }
  Builder builder(kernel.getContext());
  for (auto [op, offset] : plan.offsets)
    op->setAttr("offset", builder.getI64IntegerAttr(offset));
  kernel.setSharedBytes(plan.bytes);
  kernel.setScratch(plan.scratch);
  remarkAnalysis(kernel, "shared-memory", "kernel: {bytes} bytes of shared memory",
                 {{"bytes", plan.bytes}});
  return allocateTensorMemory(kernel);
}

namespace {
struct AllocateShared : impl::TileAllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), allocate)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
