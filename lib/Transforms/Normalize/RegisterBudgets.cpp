// A warpgroup that asks for more registers than others have given up waits for ever.

#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// The outermost role that has the same threads as `op`.
static Region *roleOf(Operation *op) {
  Region *role = nullptr;
  for (Operation *inner = op; !isa<KernelOp>(inner); inner = inner->getParentOp())
    if (isa<RolesOp>(inner->getParentOp()) && threadsOf(inner) == threadsOf(op))
      role = inner->getParentRegion();
  return role;
}

/// Whether each thread of the role enters it exactly once.
static bool runsOnce(Region *role) {
  for (Operation *op = role->getParentOp(); !isa<KernelOp>(op); op = op->getParentOp())
    if (!isa<RolesOp>(op))
      return false;
  return true;
}

LogicalResult assignRegisters(KernelOp kernel, const Chip &chip) {
  SmallVector<RegistersOp> requests = collect<RegistersOp>(kernel);
  auto threads = static_cast<int64_t>(kernel.getThreads());
  int64_t atLaunch = chip.registersPerThread(threads);
  auto grows = [&](RegistersOp request) {
    return std::min(static_cast<int64_t>(request.getCount()), chip.registersPerThread(1)) >
           atLaunch;
  };
  bool areNeeded = chip.has(Feature::RegisterBudgets) && llvm::any_of(requests, grows);
  SmallVector<int64_t> budgets(llvm::divideCeilSigned(threads, chip.warpgroupSize), 0);
  for (RegistersOp request : requests) {
    if (!areNeeded) {
      remarkAnalysis(request, "registers-kept",
                     "registers: each thread keeps the {registers} that it has",
                     {{"registers", atLaunch}});
      continue;
    }
    ThreadRange range = threadsOf(request);
    Region *role = roleOf(request);
    auto count = static_cast<int64_t>(request.getCount());
    if (!role || !runsOnce(role) || range.begin % chip.warpgroupSize != 0 ||
        range.size() % chip.warpgroupSize != 0 || count % chip.processor.registerGranule != 0)
      return emitError(request.getLoc(),
                       "a register budget, a multiple of 8, is for some whole warpgroups; put it "
                       "under T.ws or a test of the thread, outside loops and other branches");
    for (int64_t first = range.begin; first < range.end; first += chip.warpgroupSize)
      if (std::exchange(budgets[first / chip.warpgroupSize], count) != 0)
        return emitError(request.getLoc(), "a warpgroup can change its register budget only once");
    auto roles = cast<RolesOp>(role->getParentOp());
    SmallVector<int64_t> registers(roles.getRegisters());
    registers[role->getRegionNumber()] = count;
    roles.setRegisters(registers);
  }
  int64_t total = 0, pool = atLaunch * std::ssize(budgets);
  for (int64_t budget : budgets)
    total += budget ? budget : atLaunch;
  if (total > pool)
    return emitError(llvm::find_if(requests, grows)->getLoc())
           << "the warpgroups' register budgets add up to " << total << ", but each starts with "
           << atLaunch << ", which makes " << pool << "; lower one, or the kernel would hang";
  llvm::for_each(requests, [](RegistersOp request) { request.erase(); });
  return success();
}

} // namespace mlir::tile
