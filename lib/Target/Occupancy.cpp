#include "tile/Target/Occupancy.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::tile {

Occupancy Occupancy::of(const Chip &chip, const BlockUsage &usage) {
  const Processor &processor = chip.processor;
  int64_t warps = llvm::divideCeilSigned(usage.threads, chip.warpSize);
  auto howMany = [](int64_t total, int64_t each, int64_t granule) {
    return total / granule / llvm::divideCeilSigned(std::max<int64_t>(each, 1), granule);
  };
  int64_t warpsPerScheduler =
      howMany(processor.registersPerLane, usage.registers, processor.registerGranule);
  SmallVector<std::pair<StringRef, int64_t>> room{
      {"registers", warpsPerScheduler * processor.schedulers / warps},
      {"shared memory",
       howMany(chip.sharedBytes + processor.reservedBytes,
               usage.sharedBytes + processor.reservedBytes, processor.sharedGranule)},
      {"warps", processor.warps / warps},
      {"the count of blocks", processor.blocks}};
  if (processor.barriers != 0 && usage.barriers != 0)
    room.emplace_back("barriers", processor.barriers / usage.barriers);
  if (usage.tmemColumns != 0)
    room.emplace_back("tensor memory", kTmemColumns / usage.tmemColumns);

  int64_t blocks = llvm::min_element(room, llvm::less_second())->second;
  Occupancy occupancy{blocks, blocks * warps};
  for (auto [resource, count] : room)
    if (count == blocks)
      occupancy.limits.push_back(resource);
  return occupancy;
}

std::string Occupancy::describe(const Chip &chip) const {
  double share = static_cast<double>(warps) / static_cast<double>(chip.processor.warps);
  return llvm::formatv("{0} of {1} warps ({2:P0}) in {3} block{4}, limited by {5}", warps,
                       chip.processor.warps, share, blocks, blocks == 1 ? "" : "s",
                       llvm::join(limits, " and "));
}

} // namespace mlir::tile
