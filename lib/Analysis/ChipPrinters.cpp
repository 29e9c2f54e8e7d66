// The printing passes of the analyses whose answers depend on the chip.

#include "tile/Analysis/Epilogue.h"
#include "tile/Analysis/Passes.h"
#include "tile/Analysis/Report.h"
#include "tile/Analysis/TensorMaps.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Analysis/Waves.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPRINTEPILOGUE
#define GEN_PASS_DEF_TILEPRINTMMA
#define GEN_PASS_DEF_TILEPRINTRESOURCES
#define GEN_PASS_DEF_TILEPRINTTENSORMAPS
#define GEN_PASS_DEF_TILEPRINTTENSORMEMORY
#define GEN_PASS_DEF_TILEPRINTTRANSFERS
#define GEN_PASS_DEF_TILEPRINTWAVES
#include "tile/Analysis/Passes.h.inc"

static void printEpilogue(KernelOp kernel, const Chip &chip) {
  Epilogue epilogue(kernel);
  bool fits = epilogue.fitIn(SharedBudget::of(kernel, chip));
  for (const StagedResult &result : epilogue.results) {
    Report report(result.buffer);
    report.add("is a staged result");
    if (fits)
      report.add(
          llvm::formatv("leaves in {0} subtiles, {1} at a time", result.subtiles, result.buffers));
    else
      report.add("the results do not fit beside the other buffers");
  }
}

static void printMma(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  for (GemmOp gemm : collect<GemmOp>(kernel)) {
    Report report(gemm);
    if (std::string reason = mmaRefusal(gemm, chip); !reason.empty()) {
      report.add("no instruction, as " + reason);
      continue;
    }
    auto [mma, reason] = chooseMma(gemm, chip, facts, /*wholeRows=*/false);
    report.add(llvm::formatv("{0} instruction, on {1}x{2} warps", stringifyMmaKind(mma.getKind()),
                             mma.getWarpsM(), mma.getWarpsN()));
    report.addIf(!reason.empty(), "not wgmma, as " + reason);
  }
}

static void printResources(KernelOp kernel, const Chip &chip) {
  SharedBudget budget = SharedBudget::of(kernel, chip);
  int64_t bytes = SharedPlan::of(kernel, Liveness(kernel), budget.depth).bytes;
  BlockUsage usage = estimateUsage(kernel, bytes, chip);
  Report report(kernel);
  report.add(llvm::formatv("{0} registers, {1} for fragments", usage.registers,
                           peakFragmentRegisters(kernel)));
  report.add(llvm::formatv("{0} shared bytes, which may grow to {1}", bytes, budget.bytes));
  report.addIf(budget.depth < deepestMultiBuffer(kernel),
               llvm::formatv("multi-buffers shrink to {0} slots", budget.depth));
  report.addIf(usage.tmemColumns != 0,
               llvm::formatv("{0} columns of tensor memory", usage.tmemColumns));
  report.add(Occupancy::of(chip, usage).describe(chip));
}

static void printTensorMaps(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  for (Operation *op : collectIf(kernel, usesTma))
    if (FailureOr<HostValue> map = tensorMapOf(op, facts, chip); succeeded(map))
      Report(op).add(llvm::formatv("{0}", *map));
}

static void printTensorMemory(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  if (int64_t columns = tmemColumnsToAllocate(kernel))
    Report(kernel).add(llvm::formatv("allocates {0} columns", columns));
  for (AllocOp buffer : collect<AllocOp>(kernel))
    if (isInTensorMemory(buffer))
      Report(buffer).add(llvm::formatv("takes {0} columns", tmemColumnsOf(buffer)));
  for (GemmOp gemm : collect<GemmOp>(kernel)) {
    if (std::string reason = tmemGemmRefusal(gemm, chip, facts); !reason.empty())
      Report(gemm).add("cannot accumulate in tensor memory, as " + reason);
    else
      Report(gemm).add(llvm::formatv("can accumulate in tensor memory; instructions along N: {0}",
                                     tmemPiecesAlongN(gemm)));
  }
}

static void printTransfers(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  for (Operation *op : collect<Operation *>(kernel)) {
    std::optional<Transfer> transfer = Transfer::of(op, facts, chip);
    if (!transfer)
      continue;
    InFlightDiagnostic remark = emitRemark(op->getLoc());
    remark << (onlyAdds(op) ? "add " : "copy ") << nameOf(transfer->source) << " to "
           << nameOf(transfer->dest) << ": " << spaceName(spaceOf(transfer->source)) << " to "
           << spaceName(spaceOf(transfer->dest)) << ", " << transfer->elements
           << " elements in runs of " << transfer->vector
           << (transfer->converts ? ", converts" : "") << (transfer->masked ? ", masked" : "")
           << (transfer->guarded ? ", guarded" : "") << "; engines:";
    for (Engine engine : {Engine::Tma, Engine::AsyncCopy, Engine::Threads})
      if (transfer->refusal(engine, facts, chip).empty())
        remark << " " << stringifyEngine(engine);
  }
}

static void printWaves(KernelOp kernel, const Chip &chip) {
  if (chip.vendor != Vendor::Amd)
    return;
  for (AllocOp buffer : collect<AllocOp>(kernel))
    if (spaceOf(buffer) == Space::Shared &&
        contiguousLanding(buffer, threadsOf(buffer).size(), chip))
      Report(buffer).add("each wave can fill it in contiguous pieces");
  IntegerFacts facts;
  for (GemmOp gemm : collect<GemmOp>(kernel)) {
    if (!mmaRefusal(gemm, chip).empty())
      continue;
    WaveGemm shape(gemm, chooseMma(gemm, chip, facts, /*wholeRows=*/false).mma);
    Report report(gemm);
    report.add(llvm::formatv("K: {0} for each lane, {1} at a time", shape.depthPerLane, shape.run));
    for (auto [name, side] : {std::pair("M", shape.m), std::pair("N", shape.n)})
      report.add(llvm::formatv("{0}: {1} waves of {2} tiles, {3} at a time", name, side.waves,
                               side.tiles, side.spread));
  }
}

/// The CPU has none of what these analyses describe.
static LogicalResult printForGpu(ModuleOp module, void (*print)(KernelOp, const Chip &)) {
  const Chip *chip = chipOf(module);
  if (!chip || !chip->isGpu())
    return success(chip != nullptr);
  for (KernelOp kernel : collect<KernelOp>(module)) {
    for (GemmOp gemm : collect<GemmOp>(kernel))
      if (threadsOf(gemm).size() < chip->warpSize)
        return emitError(gemm.getLoc(),
                         "a gemm needs whole warps; run --tile-assign-threads first");
    print(kernel, *chip);
  }
  return success();
}

namespace {
struct PrintEpilogue : impl::TilePrintEpilogueBase<PrintEpilogue> {
  void runOnOperation() override {
    if (failed(printForGpu(getOperation(), printEpilogue)))
      signalPassFailure();
  }
};

struct PrintMma : impl::TilePrintMmaBase<PrintMma> {
  void runOnOperation() override {
    if (failed(printForGpu(getOperation(), printMma)))
      signalPassFailure();
  }
};

struct PrintResources : impl::TilePrintResourcesBase<PrintResources> {
  void runOnOperation() override {
    if (failed(printForGpu(getOperation(), printResources)))
      signalPassFailure();
  }
};

struct PrintTensorMaps : impl::TilePrintTensorMapsBase<PrintTensorMaps> {
  void runOnOperation() override {
    if (failed(printForGpu(getOperation(), printTensorMaps)))
      signalPassFailure();
  }
};

struct PrintTensorMemory : impl::TilePrintTensorMemoryBase<PrintTensorMemory> {
  void runOnOperation() override {
    if (failed(printForGpu(getOperation(), printTensorMemory)))
      signalPassFailure();
  }
};

struct PrintTransfers : impl::TilePrintTransfersBase<PrintTransfers> {
  void runOnOperation() override {
    if (failed(printForGpu(getOperation(), printTransfers)))
      signalPassFailure();
  }
};

struct PrintWaves : impl::TilePrintWavesBase<PrintWaves> {
  void runOnOperation() override {
    if (failed(printForGpu(getOperation(), printWaves)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
