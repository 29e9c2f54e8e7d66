#include "tile/Analysis/Residency.h"

#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"

namespace mlir::tile {

/// Why so many blocks cannot share a processor, or the empty string.
static StringRef obstacleTo(int64_t blocks, KernelOp kernel, const Chip &chip) {
  auto threads = static_cast<int64_t>(kernel.getThreads());
  if (blocks > chip.processor.blocks || blocks * threads > chip.processor.warps * chip.warpSize)
    return "a processor holds too few threads";
  if (std::cmp_greater(kernel.getSharedBytes().value_or(0), chip.sharedBytesAmong(blocks)))
    return "their shared memory would not fit";
  if (containsOp(kernel, movesRegisters))
    return "the register budgets of its roles count on fewer";
  int64_t registers = chip.registersPerThread(blocks * threads);
  if (llvm::any_of(collect<GemmOp>(kernel), [&](GemmOp gemm) {
        return gemm.getMmaAttr() && registersAtLaunchFor(gemm, gemm.getMmaAttr()) > registers;
      }))
    return "a gemm would have too few registers";
  return "";
}

/// A static grid that is a few blocks for each processor was sized to run in one round. A block
/// that has to wait for another would double the time.
static std::optional<int64_t> blocksOfOneRound(KernelOp kernel, const Chip &chip) {
  constexpr int64_t kMostBlocks = 8;
  int64_t tiles = 1;
  for (Value extent : kernel.getGrid()) {
    std::optional<int64_t> known = getConstantIntValue(extent);
    if (!known || *known < 1 || (tiles *= *known) > kMostBlocks * chip.processors)
      return std::nullopt;
  }
  int64_t blocks = llvm::divideCeilSigned(tiles, chip.processors);
  int64_t registers = peakFragmentRegisters(kernel);
  for (AllocOp alloc : collect<AllocOp>(kernel))
    registers += spaceOf(alloc) == Space::Local ? totalBytes(alloc) / 4 : 0;
  bool fits = withHeadroom(registers, Headroom::Least) <=
              chip.registersPerThread(blocks * static_cast<int64_t>(kernel.getThreads()));
  return blocks == 1 || (fits && obstacleTo(blocks, kernel, chip).empty()) ? std::optional(blocks)
                                                                           : std::nullopt;
}

std::optional<int64_t> residentBlocksOf(KernelOp kernel, const Chip &chip) {
  auto planned = static_cast<int64_t>(kernel.getResident());
  if (auto asked = static_cast<int64_t>(kernel.getMinBlocks().value_or(0)); asked > 0) {
    StringRef obstacle = asked > planned ? obstacleTo(asked, kernel, chip) : "";
    if (obstacle.empty())
      return std::max(asked, planned);
    remarkMissed(kernel, "min-blocks-declined",
                 "kernel: registers are not kept for {blocks} blocks, as {reason}",
                 {{"blocks", asked}, {"reason", obstacle}});
  }
  // Without a bound ptxas ignores setmaxnreg, and spills accumulators to make room for blocks.
  if (planned > 1 || containsOp(kernel, movesRegisters) ||
      containsOp(kernel, llvm::IsaPred<GemmOp, WarpMmaOp, CallExternOp>))
    return planned;
  return blocksOfOneRound(kernel, chip);
}

} // namespace mlir::tile
