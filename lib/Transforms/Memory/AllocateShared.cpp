#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Analysis/Workspace.h"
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

/// The most times that a pipelined loop fills a slot of the channel, as far as `limit`.
static int64_t mostLoadsOf(ChannelOp channel, int64_t limit) {
  IntegerFacts facts;
  int64_t loads = 0;
  for (ProduceOp produce : usersOf<ProduceOp>(channel)) {
    auto loop = produce->getParentOfType<scf::ForOp>();
    if (!loop || !loop->hasAttr(kStagesAttr))
      continue;
    Interval first = facts.rangeOf(loop.getLowerBound());
    int64_t end = facts.rangeOf(loop.getUpperBound()).hi;
    loads = std::max(loads, first.lo < 0 ? limit : std::max(end, first.lo) - first.lo);
  }
  return std::min(loads, limit);
}

/// Where each block has a processor to itself, no other block needs the spare shared memory, or
/// hides the latency of the loads. So multi-buffers get more slots than `num_stages`.
static void addStages(KernelOp kernel, ArrayRef<ChannelOp> channels, const Chip &chip) {
  constexpr int64_t kMostStages = 8, kBytesInFlight = int64_t{128} << 10;
  // Blocks that wait for each other must all fit, on a card with fewer processors too.
  auto mayWait = [](Operation *op) {
    return !countsInWorkspace(op) && (isHandshake(op) || (isa<AtomicOp>(op) && !onlyAdds(op)));
  };
  // Code for earlier chips also runs on their relatives, which have less shared memory.
  if (hasOption(kernel, "disable_extra_stages") || !chip.has(Feature::Tma) ||
      !fitsInOneRound(kernel, chip) || kernel.getMinBlocks() || kernel.getClusterSize() > 2 ||
      containsOp(kernel, mayWait))
    return;
  Liveness liveness(kernel);
  for (int64_t stages = 2; stages <= kMostStages; ++stages) {
    int64_t inFlight = 0;
    SmallVector<ChannelOp> shallow;
    for (ChannelOp channel : channels) {
      auto depth = static_cast<int64_t>(channel.getDepth());
      for (AllocOp buffer : usersOf<AllocOp>(channel))
        inFlight += (depth - 1) * slotBytes(buffer);
      if (depth + 1 == stages && mostLoadsOf(channel, 2 * stages) == 2 * stages)
        shallow.push_back(channel);
    }
    if (inFlight >= kBytesInFlight)
      return;
    auto setDepths = [&](int64_t depth) {
      llvm::for_each(shallow, [&](ChannelOp channel) { channel.setDepth(depth); });
    };
    setDepths(stages);
    if (!shallow.empty() && SharedPlan::of(kernel, liveness).bytes > chip.sharedBytes)
      return setDepths(stages - 1);
  }
}

static LogicalResult allocate(KernelOp kernel, const Chip &chip) {
  if (!chip.isGpu())
    return success();
  SmallVector<ChannelOp> channels = collect<ChannelOp>(kernel);
  llvm::erase_if(channels, [](ChannelOp channel) { return !isMultiBuffered(channel); });
  auto asked = llvm::map_to_vector(channels, [](ChannelOp channel) { return channel.getDepth(); });
  addStages(kernel, channels, chip);
  int64_t depth = SharedBudget::of(kernel, chip).depth;
  SharedPlan plan = SharedPlan::of(kernel, Liveness(kernel), depth);
  if (plan.bytes > chip.sharedBytes)
    return reportOverflow(plan, chip);

  for (auto [channel, stages] : llvm::zip(channels, asked)) {
    channel.setDepth(depthWithin(channel, depth));
    remarkPassed(
        channel, "pipelined",
        "loop: {stages} stages of {buffers}[, as no more fit in {limit}]"
        "[, not {asked}, as each block has a processor to itself]",
        {{"stages", channel.getDepth()},
         {"buffers", effectsOf(channel).writes.getArrayRef()},
         {"limit", channel.getDepth() < stages ? "shared memory" : ""},
         {"asked", channel.getDepth() > stages ? std::optional<int64_t>(stages) : std::nullopt}});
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
