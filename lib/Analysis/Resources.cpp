#include "tile/Analysis/Resources.h"

#include "tile/Analysis/TensorMemory.h"

namespace mlir::tile {

int64_t registersOf(Value fragment) {
  const Layout *layout = layoutOf(fragment);
  return layout ? llvm::divideCeilSigned(layout->numRegisters() * elementBytes(fragment), 4) : 0;
}

/// For a fragment that has no layout yet. A reduction's partial will shrink to a few registers.
static int64_t evenShareOf(AllocOp alloc) {
  bool isPartial = llvm::any_of(alloc->getUsers(), llvm::IsaPred<AccumulateOp>);
  return spaceOf(alloc) != Space::Fragment || isPartial
             ? 0
             : llvm::divideCeilSigned(totalBytes(alloc), 4 * threadsOf(alloc).size());
}

int64_t peakFragmentRegisters(KernelOp kernel) {
  Liveness liveness(kernel);
  DenseMap<int64_t, int64_t> loopBegins;
  for (Operation *loop : collectAny<ParallelOp, CopyOp>(kernel))
    loopBegins[liveness.spanOf(loop).end] = liveness.spanOf(loop).begin;
  std::map<int64_t, int64_t> changes;
  kernel.walk([&](AllocOp alloc) {
    if (int64_t registers = layoutOf(alloc) ? registersOf(alloc) : evenShareOf(alloc)) {
      Span lifetime = liveness.lifetimeOf(alloc);
      changes[lifetime.begin] += registers;
      // A parallel loop frees the registers that it uses last as fast as it fills others.
      changes[loopBegins.lookup_or(lifetime.end, lifetime.end)] -= registers;
    }
  });
  int64_t live = 0, peak = 0;
  for (auto [position, change] : changes)
    peak = std::max(peak, live += change);
  return peak;
}

bool movesRegisters(Operation *op) {
  auto roles = dyn_cast<RolesOp>(op);
  return roles && llvm::any_of(roles.getRegisters(), [](int64_t count) { return count != 0; });
}

int64_t registerBudgetAt(Operation *op, const Chip &chip) {
  auto kernel = op->getParentOfType<KernelOp>();
  int64_t budget = chip.registersPerThread(static_cast<int64_t>(kernel.getThreads()));
  kernel.walk<WalkOrder::PreOrder>([&](Operation *earlier) {
    if (auto roles = dyn_cast<RolesOp>(earlier))
      for (auto [begin, end, registers] :
           llvm::zip(roles.getBegins(), roles.getEnds(), roles.getRegisters()))
        if (registers && ThreadRange{begin, end}.contains(threadsOf(op)))
          budget = registers;
    return earlier == op ? WalkResult::interrupt() : WalkResult::advance();
  });
  return budget;
}

bool hasRoomForAccumulator(GemmOp gemm, const Chip &chip) {
  int64_t sums = gemm.getM() * gemm.getN() / threadsOf(gemm).size();
  return withHeadroom(sums, Headroom::Gemm) <= registerBudgetAt(gemm, chip);
}

BlockUsage estimateUsage(KernelOp kernel, int64_t sharedBytes, const Chip &chip) {
  auto threads = static_cast<int64_t>(kernel.getThreads());
  // The assembler spills what would keep the resident blocks from fitting.
  int64_t most = chip.registersPerThread(threads * static_cast<int64_t>(kernel.getResident()));
  return {.threads = threads,
          .registers = std::min(most, withHeadroom(peakFragmentRegisters(kernel), Headroom::Least)),
          .sharedBytes = sharedBytes,
          .tmemColumns = tmemColumnsToAllocate(kernel)};
}

int64_t sharedLimitFor(KernelOp kernel, int64_t sharedBytes, const Chip &chip) {
  int64_t half = chip.sharedBytesAmong(2);
  bool fitsTwice = sharedBytes <= half &&
                   Occupancy::of(chip, estimateUsage(kernel, sharedBytes, chip)).blocks >= 2;
  return fitsTwice ? half : chip.sharedBytes;
}

bool fitsInOneRound(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  double tiles = 1;
  for (Value extent : kernel.getGrid())
    tiles *= static_cast<double>(facts.rangeOf(extent).hi);
  return tiles <= static_cast<double>(chip.processors);
}

int64_t deepestMultiBuffer(KernelOp kernel) {
  int64_t depth = 1;
  kernel.walk([&](ChannelOp channel) {
    if (isMultiBuffered(channel))
      depth = std::max(depth, static_cast<int64_t>(channel.getDepth()));
  });
  return depth;
}

SharedBudget SharedBudget::of(KernelOp kernel, const Chip &chip) {
  // No slot is smaller than its alignment, which bounds the search.
  int64_t depth = std::min(deepestMultiBuffer(kernel), chip.sharedBytes / kSmallestAlignment);
  Liveness liveness(kernel);
  int64_t bytes = SharedPlan::of(kernel, liveness, depth).bytes;
  while (bytes > chip.sharedBytes && depth > 1)
    bytes = SharedPlan::of(kernel, liveness, --depth).bytes;
  return {depth, sharedLimitFor(kernel, bytes, chip)};
}

/// A full and an empty barrier.
constexpr int64_t kBarrierBytesPerSlot = 2 * kBarrierBytes;

/// With the most padding that can follow it. Buffers are placed from the largest down, and none
/// needs more alignment than it has bytes.
static int64_t padded(int64_t bytes) {
  auto unit =
      std::clamp<uint64_t>(llvm::bit_floor<uint64_t>(bytes), kSmallestAlignment, kLargestAlignment);
  return static_cast<int64_t>(llvm::alignTo(bytes, unit));
}

static SmallVector<AllocOp> sharedBuffersOf(KernelOp kernel) {
  return llvm::filter_to_vector(collect<AllocOp>(kernel),
                                [](AllocOp buffer) { return spaceOf(buffer) == Space::Shared; });
}

int64_t spareSharedBytesAt(Operation *op, const Chip &chip) {
  constexpr int64_t kNegligible = 16 * int64_t{1024};
  auto kernel = op->getParentOfType<KernelOp>();
  Liveness liveness(kernel);
  int64_t dead = 0, live = barrierBytesOf(kernel);
  for (AllocOp buffer : sharedBuffersOf(kernel)) {
    int64_t slots = 1;
    for (Operation *accessor : accessorsOf(buffer)) {
      // Any statement that writes the buffer may become a load with a channel.
      if (!Effects::of(accessor).writes.contains(buffer))
        continue;
      auto stages = accessor->getParentOp()->getAttrOfType<IntegerAttr>(kStagesAttr);
      int64_t depth = stages && overwrites(accessor, buffer) ? stages.getInt() : 1;
      slots = std::max(slots, depth);
      live += depth * kBarrierBytesPerSlot;
    }
    bool isDead = liveness.lifetimeOf(buffer).end <= liveness.spanOf(op).begin;
    (isDead ? dead : live) += padded(totalBytes(buffer)) * slots;
  }
  // The new buffer may need padding too.
  live += kLargestAlignment;
  if (!op->getParentOfType<LoopLikeOpInterface>())
    return std::min(std::max(dead, kNegligible), chip.sharedBytes - live);
  // In a loop no multi-buffer is ever dead.
  return sharedLimitFor(kernel, dead + live, chip) - dead - live;
}

int64_t sharedBytesWithProducers(KernelOp kernel, int64_t maxDepth) {
  SharedPlan plan = SharedPlan::of(kernel, Liveness(kernel, /*loadsRunAhead=*/true), maxDepth);
  auto bytes = static_cast<int64_t>(llvm::alignTo(plan.bytes, kBarrierBytes));
  for (ChannelOp channel : collect<ChannelOp>(kernel))
    if (isMultiBuffered(channel) && !usesBarriers(channel))
      bytes += kBarrierBytesPerSlot * depthWithin(channel, maxDepth);
  return bytes;
}

int64_t sharedBytesSideBySide(KernelOp kernel, int64_t maxDepth, ArrayRef<AllocOp> leftOut) {
  int64_t bytes = barrierBytesOf(kernel, maxDepth);
  for (AllocOp buffer : sharedBuffersOf(kernel))
    if (!llvm::is_contained(leftOut, buffer))
      bytes += padded(slotBytes(buffer) * numSlots(buffer, maxDepth));
  return bytes;
}

} // namespace mlir::tile
