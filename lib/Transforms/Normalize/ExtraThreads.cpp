// A program that never asks which thread does what gives the same results with any number of them.
// So where its fragments do not fit the registers of the threads that it asks for, it gets more:
// first within its block, and then in the other blocks of a cluster.

#include "tile/Analysis/LayoutObservers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Normalize/Threads.h"

namespace mlir::tile {

/// The largest cluster that every chip with clusters can launch.
constexpr int64_t kMostBlocks = 8;

/// Whether the author has counted on the number of threads, or has tuned the kernel for it.
static bool countsThreads(KernelOp kernel) {
  if (isThreadLevel(kernel) || kernel.getMinBlocks() || kernel.getProducerRegisters() ||
      kernel.getConsumerRegisters())
    return true;
  ThreadObservers observers(kernel);
  return containsOp(kernel, [&](Operation *op) {
    return isa<RolesOp, BarriersOp>(op) || syncScopeOf(op) > SyncScope::Role ||
           isLeftInFlight(op) || isObservable(op) || op->hasAttr("pin") ||
           (isa<ParallelOp>(op) && observers.ofStatement(op));
  });
}

void addThreads(KernelOp kernel, const Chip &chip) {
  // Accumulators in tensor memory take no registers.
  if (!chip.isGpu() || hasOption(kernel, "disable_extra_threads") ||
      (chip.hasTensorMemory() && containsOp(kernel, llvm::IsaPred<GemmOp>)))
    return;
  auto asked = static_cast<int64_t>(kernel.getThreads()), threads = asked;
  int64_t needed = peakFragmentRegisters(kernel);
  // If `total` threads hold the fragments, and each processor runs `resident` of those.
  auto fits = [&](int64_t total, int64_t resident) {
    return withHeadroom(llvm::divideCeilSigned(needed * asked, total), Headroom::Least) <=
           chip.registersPerThread(resident);
  };
  if (fits(threads, threads) || countsThreads(kernel))
    return;

  // Past this, more threads only divide the same registers among them.
  auto hasSpareRegisters = [&] {
    return chip.registersPerThread(2 * threads) == chip.registersPerThread(threads);
  };
  while (!fits(threads, threads) && hasSpareRegisters())
    threads *= 2;
  kernel.setThreads(threads);
  if (threads > asked)
    remarkPassed(kernel, "extra-threads",
                 "kernel: {threads} threads, as its fragments do not fit the registers of {asked}",
                 {{"threads", threads}, {"asked", asked}});
  if (fits(threads, threads) || !chip.hasClusters())
    return;

  // With two blocks on a processor, one can load while the other computes.
  int64_t blocks = 2;
  while (blocks < kMostBlocks && !fits(blocks * threads, 2 * threads))
    blocks *= 2;
  if (succeeded(spreadOverCluster(kernel, blocks)))
    remarkPassed(kernel, "spread-over-cluster",
                 "kernel: a cluster of {blocks} blocks shares the fragments, which one cannot hold",
                 {{"blocks", blocks}});
}

} // namespace mlir::tile
