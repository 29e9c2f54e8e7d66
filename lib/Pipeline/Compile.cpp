// The order of the passes.

#include "tile/Pipeline/Compile.h"
#include "tile/Conversion/Passes.h"
#include "tile/Pipeline/Progress.h"
#include "tile/Transforms/Normalize/Input.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILECOMPILE
#include "tile/Pipeline/Passes.h.inc"

SmallVector<std::unique_ptr<Pass>> pipelineFor(const Chip &chip) {
  SmallVector<std::unique_ptr<Pass>> passes;
  passes.push_back(createTileCheckInput());
  passes.push_back(createTileLowerRasterize());
  passes.push_back(createTileApplyTensorLayouts());
  passes.push_back(createTilePromoteVariables());
  passes.push_back(createTileExpandSparseGemms());
  // Each of these can leave work for the next, and no later pass need know of what they remove.
  passes.push_back(createTileLowerVectors());
  passes.push_back(createTileLowerViews());
  passes.push_back(createTileEmulateNarrowTypes());
  // While each statement still stands in the order in which it runs.
  passes.push_back(createTileInitialize());
  // Before anything merges the statements that a schedule counts.
  passes.push_back(createTileSchedule());
  if (chip.isGpu())
    passes.push_back(createTileUnroll());
  passes.push_back(createCanonicalizerPass());
  passes.push_back(createTileMergeLoads());
  passes.push_back(createCSEPass());
  // Equal indices are now the same value.
  passes.push_back(createTileFindReductions());
  passes.push_back(createTileLowerReductions());
  passes.push_back(createTileSimplify());
  passes.push_back(createTileGuardIndices());
  passes.push_back(createTileVerifyNormalized());
  if (!chip.isGpu()) {
    passes.push_back(createTileBufferize());
    passes.push_back(createTileLowerBlockOrder());
    passes.push_back(createTilePlanLaunch());
    passes.push_back(createConvertTileToCPU());
    return passes;
  }
  passes.push_back(createTileAssignThreads());
  passes.push_back(createTileSkipMaskedTiles());
  passes.push_back(createTileStreamK());
  passes.push_back(createTileSplitAccumulator());
  // Layouts come first, because whether TMA can move a tile depends on them.
  passes.push_back(createTileInferLayouts());
  passes.push_back(createTileLowerLayoutConversions());
  passes.push_back(createTileStageLoads());
  passes.push_back(createTileStageStores());
  passes.push_back(createTileBufferize());
  passes.push_back(createTileVerifyLayouts());
  passes.push_back(createTileAsyncCopy());
  passes.push_back(createTilePipeline());
  passes.push_back(createTileWarpSpecialize());
  passes.push_back(createTilePersist());
  passes.push_back(createTileSubtileEpilogue());
  passes.push_back(createTileMulticast());
  // Multicast has read the order of the tiles, and the later passes want the indices' ranges.
  passes.push_back(createTileLowerRasterize());
  passes.push_back(createTileAsyncStore());
  // Allocation settles the depth of the multi-buffers, which the two schedules below depend on.
  passes.push_back(createTileAllocateShared());
  passes.push_back(createTilePrefetch());
  passes.push_back(createTileOverlap());
  passes.push_back(createTileSkipMasks());
  passes.push_back(createTileAsyncGemm());
  passes.push_back(createTileCacheHints());
  passes.push_back(createTileDistributeCopies());
  passes.push_back(createTileInsertBarriers());
  passes.push_back(createTileTakeTurns());
  passes.push_back(createTileVerifyScheduled());
  // Last, since the passes above learn from channels what is ordered already.
  passes.push_back(createTileLowerChannels());
  passes.push_back(createTileRejoinWarps());
  passes.push_back(createTileVerifyLowered());
  passes.push_back(createTileInstrument());
  passes.push_back(createTileLowerBlockOrder());
  passes.push_back(createTilePlanLaunch());
  passes.push_back(chip.isSpirv()               ? createConvertTileToSPIRV()
                   : chip.vendor == Vendor::Amd ? createConvertTileToROCDL()
                                                : createConvertTileToNVVM());
  return passes;
}

namespace {
/// A pass, not a fixed pipeline, because the module says which chip to build it for.
struct Compile : impl::TileCompileBase<Compile> {
  using Base::Base;

  LogicalResult compile(ModuleOp module) {
    if (!target.empty() && failed(setTarget(module, target)))
      return failure();
    const Chip *chip = chipOf(module);
    if (!chip)
      return failure();
    SmallVector<std::unique_ptr<Pass>> passes = pipelineFor(*chip);
    FailureOr<size_t> first = countPassesDone(module, *chip);
    FailureOr<size_t> stop = passes.size();
    if (!stopAfter.empty())
      stop = countPassesUpTo(stopAfter, *chip, module.getLoc());
    if (failed(first) || failed(stop))
      return failure();
    if (*stop < *first || (*first > 0 && !tileSizes.empty()))
      return emitError(module.getLoc()) << "these options come too late for a module that is past "
                                        << module->getAttr(kAfterAttr);
    OpPassManager manager(ModuleOp::getOperationName());
    if (*first == 0)
      manager.addPass(createConvertLinalgToTile({"", llvm::to_vector(*tileSizes)}));
    for (size_t next = *first; next < *stop; ++next)
      manager.addPass(std::move(passes[next]));
    return runPipeline(manager, module);
  }

  void runOnOperation() override {
    if (failed(compile(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
