#include "tile/Transforms/Normalize/Features.h"

#include "tile/Analysis/Buffers.h"
#include "tile/Analysis/Explicit.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// Whether it is m16n8k8 on float16, which every chip with mma.sync has.
static bool isShallow(WarpMmaOp mma) { return mma.getAFormat() == "f16" && mma.getShape()[2] == 8; }

static StringRef missingInShaders(Operation *op) {
  auto atomic = dyn_cast<AtomicOp>(op);
  if (isa<ShuffleOp, BallotOp, WarpBarrierOp>(op))
    return "warps that run together";
  if (isa<NamedBarrierOp>(op))
    return "barriers for a part of a block";
  if (isa<GridBarrierOp>(op) || (atomic && atomic.getOrder() != MemoryOrder::Relaxed))
    return "an order of accesses among blocks";
  if (isa<FromAddressOp, AddressOp>(op))
    return "addresses";
  if (isa<ClockOp>(op))
    return "a clock";
  return isa<PrintOp>(op) ? "printing" : "";
}

/// Shaders emulate 64-bit integers, for the sake of indices, but only inside a kernel.
static LogicalResult checkWidths(KernelOp kernel, const Chip &chip) {
  for (Operation *op : collect<Operation *>(kernel))
    for (Value operand : op->getOperands()) {
      Type element = getElementTypeOrSelf(getElementTypeOrSelf(operand));
      bool isTensor = isa<MemRefType>(operand.getType()) && spaceOf(operand) == Space::Global;
      if (element.isF64() || (isTensor && element.isInteger(64)))
        return emitError(op->getLoc())
               << "this needs " << (element.isF64() ? "float64" : "a tensor of 64-bit integers")
               << ", and " << chip.name << " has no 64-bit types; use "
               << (element.isF64() ? "float32" : "int32 or uint32");
    }
  return success();
}

/// What `op` needs that the chip lacks, and the first chip that has it.
static std::optional<std::pair<StringRef, const Chip *>> missingFeature(Operation *op,
                                                                        const Chip &chip) {
  auto arrive = dyn_cast<ArriveOp>(op);
  auto kernel = dyn_cast<KernelOp>(op);
  auto group = dyn_cast<AsyncGroupOpInterface>(op);
  auto lacks = [&](Feature feature) { return !chip.has(feature); };
  if (lacks(Feature::Tcgen05) && ((isa<AllocOp>(op) && isInTensorMemory(op->getResult(0))) ||
                                  (arrive && arrive.getWho() >= Arrival::Gemms)))
    return {{"tensor memory", &Chip::firstWith(Feature::Tcgen05)}};
  if (lacks(Feature::TmaGather) && isa<TmaGatherOp, TmaScatterOp>(op))
    return {{"TMA's gather and scatter", &Chip::firstWith(Feature::TmaGather)}};
  if (lacks(Feature::Clusters) &&
      (reachesPeer(op) || syncScopeOf(op) == SyncScope::Cluster || isa<ClusterRankOp>(op) ||
       (kernel && kernel.getClusterSize() > 1)))
    return {{"clusters", &Chip::firstWith(Feature::Clusters)}};
  if (lacks(Feature::Tma) &&
      (usesTma(op) || (arrive && arrive.getBytes()) || (group && group.getEngine() == Engine::Tma)))
    return {{"TMA", &Chip::firstWith(Feature::Tma)}};
  if (lacks(Feature::Wgmma) && isa<GemmWaitOp>(op))
    return {{"wgmma", &Chip::firstWith(Feature::Wgmma)}};
  if (lacks(Feature::Mbarriers) && (isa<BarriersOp>(op) || group || isLeftInFlight(op)))
    return {{"mbarriers or cp.async", &Chip::firstWith(Feature::Mbarriers)}};
  if (auto mma = dyn_cast<WarpMmaOp>(op); mma && mma.takesFp8() && lacks(Feature::MmaSyncFp8))
    return {{"mma.sync on fp8", &Chip::firstWith(Feature::MmaSyncFp8)}};
  if (auto mma = dyn_cast<WarpMmaOp>(op); mma && !isShallow(mma) && lacks(Feature::MmaSyncDeep))
    return {{"a form of mma.sync", &Chip::firstWith(Feature::MmaSyncDeep)}};
  if (lacks(Feature::MmaSync) && isa<WarpMmaOp, LoadMatrixOp>(op))
    return {{"mma.sync and ldmatrix", &Chip::firstWith(Feature::MmaSync)}};
  if (chip.vendor != Vendor::Nvidia && isa<CallExternOp>(op))
    return {{"a compiler of CUDA C++", &Chip::firstWith(Feature::MmaSync)}};
  if (StringRef lacking = chip.isSpirv() ? missingInShaders(op) : ""; !lacking.empty())
    return {{lacking, &Chip::firstWith(Feature::MmaSync)}};
  if (auto shuffle = dyn_cast<ShuffleOp>(op);
      shuffle && static_cast<int64_t>(shuffle.getWidth().value_or(0)) > chip.warpSize)
    return {
        {"warps of 64 lanes", Chip::first([](const Chip &other) { return other.warpSize == 64; })}};
  return std::nullopt;
}

LogicalResult checkFeatures(KernelOp kernel, const Chip &chip) {
  if (static_cast<int64_t>(kernel.getThreads()) > chip.maxThreads)
    return emitError(kernel.getLoc()) << "a block can have at most " << chip.maxThreads
                                      << " threads, but this one asks for " << kernel.getThreads();
  for (Operation *op : collect<Operation *>(kernel))
    if (auto missing = missingFeature(op, chip))
      return emitError(op->getLoc()) << "this needs " << missing->first << ", which " << chip.name
                                     << " does not have; compile for " << missing->second->name
                                     << ", or use plain tile operations";
  if (chip.isSpirv() && failed(checkWidths(kernel, chip)))
    return failure();
  for (GemmOp gemm : collect<GemmOp>(kernel)) {
    Type element = getElementTypeOrSelf(gemm.getA());
    StringRef format = isa<Float8E5M2Type>(element) ? "e5m2" : "e4m3";
    if (chip.has(Feature::MfmaFnuz) && isa<Float8E4M3FNType, Float8E5M2Type>(element))
      return emitError(gemm.getLoc())
             << "the matrix units of " << chip.name << " take the FNUZ types, unlike "
             << nameOf(gemm.getA()) << "; use float8_" << format << "fnuz";
  }
  return success();
}

} // namespace mlir::tile
