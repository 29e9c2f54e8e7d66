#ifndef TILE_TRANSFORMS_PASSES_TD
#define TILE_TRANSFORMS_PASSES_TD

include "tile/Dialect/PassBase.td"

def TileCheckInput : Tile_Pass<"tile-check-input"> {
  let summary = "Refuses every op, type and attribute whose meaning the pipeline would not keep";
}

def TileLowerRasterize : Tile_Pass<"tile-lower-rasterize"> {
  let summary = "Turns tile.rasterize into arithmetic";
}

def TileRejoinWarps : Tile_Pass<"tile-rejoin-warps"> {
  let summary = "Adds a warp barrier after each statement in which only some lanes may spin";
  let description = [{
    It stands before the next statement that needs the whole warp, or at the end of the block.
    AMD's lanes never run apart, so they need none.
  }];
}

def TileInstrument : Tile_Pass<"tile-instrument"> {
  let summary = "Makes each kernel time its statements, if `tile.options` has `profile`";
  let description = [{
    The function gains an argument for each kernel's records, which the kernel's `profile`
    describes.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileLowerBlockOrder : Tile_Pass<"tile-lower-block-order"> {
  let summary = "Computes a block's indices from those that the hardware gives it";
  let description = [{
    The two differ where the kernel has a `raster_group`, and where its grid is launched in parts.
  }];
}

def TilePlanLaunch : Tile_Pass<"tile-plan-launch"> {
  let summary = "Decides each kernel's symbol, grid and parameters, with its tensor maps";
  let description = [{
    The plan becomes the kernel's `launch`. A conversion runs this pass and
    `--tile-lower-block-order` first if a kernel has no plan.
  }];
}

def TilePromoteVariables : Tile_Pass<"tile-promote-variables"> {
  let summary = "Turns scalar local buffers into values carried by loops and branches";
}

def TileApplyTensorLayouts : Tile_Pass<"tile-apply-tensor-layouts"> {
  let summary = "Sends each access of a tensor that has a layout to the element's place";
  let description = [{
    A layout that only permutes dimensions keeps tiles whole. Under any other, copies and fills
    become parallel loops, and an index that may be outside the tensor is tested.
  }];
}

def TileExpandSparseGemms : Tile_Pass<"tile-expand-sparse-gemms"> {
  let summary = "Fills in the zeros of a sparse gemm for which the chip has no instruction";
}

def TileLowerVectors : Tile_Pass<"tile-lower-vectors"> {
  let summary = "Replaces vectors by their lanes, which are neighbours in a row of a buffer";
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileLowerViews : Tile_Pass<"tile-lower-views"> {
  let summary = "Turns the accesses through a view of a fragment into accesses of the fragment";
  let description = [{
    A fragment that a view writes in narrower elements is allocated in those. A gemm or a reduction
    gets a copy of the view. Views of global and shared memory stay, as they only change addresses.
  }];
}

def TileEmulateNarrowTypes : Tile_Pass<"tile-emulate-narrow-types"> {
  let summary = "Packs 4-bit elements into bytes, and spells out the conversions of storage types";
  let description = [{
    A loop whose neighbouring iterations store the halves of a byte is unrolled, and stores the
    byte. Any other store of half a byte is atomic. In registers each element has a byte to itself.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileInitialize : Tile_Pass<"tile-initialize"> {
  let summary = "Clears the on-chip buffers that may be read before they are written";
}

def TileSchedule : Tile_Pass<"tile-schedule"> {
  let summary = "Verifies and carries out the schedules that loops have in tile.stage and tile.order";
}

def TileUnroll : Tile_Pass<"tile-unroll"> {
  let summary = "Unrolls the short loops that ask for it, or whose index selects in a fragment";
}

def TileMergeLoads : Tile_Pass<"tile-merge-loads"> {
  let summary = "Merges the loads of one element that no write separates";
}

def TileFindReductions : Tile_Pass<"tile-find-reductions"> {
  let summary = "Finds the updates in which iterations of a parallel loop meet in one element";
}

def TileLowerReductions : Tile_Pass<"tile-lower-reductions"> {
  let summary = "Carries out each tile.accumulate in registers, or by atomics";
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileGuardIndices : Tile_Pass<"tile-guard-indices"> {
  let summary = "Guards the on-chip accesses that are not proved to be in range";
  let description = [{
    Outside a buffer a read gives zero and a write is dropped. An access that is certainly outside
    is refused. A barrier or an asynchronous operation cannot be skipped, and gets an assertion.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileSimplify : Tile_Pass<"tile-simplify"> {
  let summary = "Checks a traced kernel and puts it in the form that the analyses expect";
  let description = [{
    Turns a guarded load into a masked one and a loop that loads a rectangle into a copy, expands
    the im2col ops that TMA cannot do, and folds the clearing of an accumulator into the gemm that
    follows it.
  }];
}

def TileAssignThreads : Tile_Pass<"tile-assign-threads"> {
  let summary = "Turns tests on the thread's number into roles, and fills up partial warps";
}

def TileInferLayouts : Tile_Pass<"tile-infer-layouts"> {
  let summary = "Chooses matrix instructions and the layouts of fragments and shared buffers";
  let description = [{
    Copies and fills of fragments become parallel loops. A use that a fragment's layout cannot
    serve gets a `tile.convert_layout`, or goes through shared memory if no layout could serve it.
    So inference does not fail on a valid program.

    An author's `pin` comes first. One that cannot be honoured is dropped with a remark if no result
    can depend on it, and is an error otherwise.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileLowerLayoutConversions : Tile_Pass<"tile-lower-layout-conversions"> {
  let summary = "Chooses registers, shuffles or shared memory for each change of layout";
  let description = [{
    A `tile.convert_layout` that needs shared memory becomes loops that store and load. The others
    stay for the emitter.
  }];
}

def TileStageStores : Tile_Pass<"tile-stage-stores"> {
  let summary = "Sends accumulators to global memory through shared memory, where that is free";
}

def TileBufferize : Tile_Pass<"tile-bufferize"> {
  let summary = "Bufferizes tensors, and turns plain copies into linalg.copy or memref.copy";
  let description = [{
    A copy between memories that converts nothing and stays in bounds becomes `linalg.copy` if
    either side has a layout other than the identity, and `memref.copy` otherwise.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::linalg::LinalgDialect",
                           "::mlir::bufferization::BufferizationDialect"];
}

def TileAsyncCopy : Tile_Pass<"tile-async-copy"> {
  let summary = "Chooses the engine of each transfer between global and shared memory";
  let description = [{
    Each asynchronous load gets a channel of one slot, and a wait before its first use.
  }];
}

def TilePipeline : Tile_Pass<"tile-pipeline"> {
  let summary = "Multi-buffers the loads of pipelined loops";
  let description = [{
    The loop stays sequential. Warp specialization or prefetching then runs the loads ahead.
  }];
}

def TileWarpSpecialize : Tile_Pass<"tile-warp-specialize"> {
  let summary = "Moves the loads of pipelined loops to producer warps";
}

def TilePersist : Tile_Pass<"tile-persist"> {
  let summary = "Makes each resident block work through many tiles, with its loads running on";
  let description = [{
    Unless the author has, it also chooses an order in which neighbouring tiles load the same data.
    It declines if the result cannot fit beside the multi-buffers, even in subtiles.
  }];
}

def TileSubtileEpilogue : Tile_Pass<"tile-subtile-epilogue"> {
  let summary = "Sends a persistent kernel's results out in subtiles, which fit beside its stages";
}

def TileMulticast : Tile_Pass<"tile-multicast"> {
  let summary = "Pairs the blocks of a persistent kernel, so that each fetches half of a common load";
}

def TileAsyncStore : Tile_Pass<"tile-async-store"> {
  let summary = "Leaves the TMA stores of a loop in flight until their source is written again";
}

def TileAllocateShared : Tile_Pass<"tile-allocate-shared"> {
  let summary = "Places buffers and barriers in shared memory, shrinking multi-buffers until they fit";
}

def TilePrefetch : Tile_Pass<"tile-prefetch"> {
  let summary = "Issues the loads of later iterations early, where no producer warp does";
}

def TileOverlap : Tile_Pass<"tile-overlap"> {
  let summary = "Puts a loop's last gemms off by an iteration, to run during the next one's arithmetic";
}

def TileSkipMasks : Tile_Pass<"tile-skip-masks"> {
  let summary = "Leaves out a mask in the iterations in which it hides no element of the tile";
}

def TileAsyncGemm : Tile_Pass<"tile-async-gemm"> {
  let summary = "Leaves warpgroup gemms in flight until their results or operands are needed";
}

def TileCacheHints : Tile_Pass<"tile-cache-hints"> {
  let summary = "Prefetches a serial loop's plain loads, and marks the last sweep of a long row";
}

def TileDistributeCopies : Tile_Pass<"tile-distribute-copies"> {
  let summary = "Spreads the remaining copies, fills and loops over the threads";
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::linalg::LinalgDialect"];
}

def TileInsertBarriers : Tile_Pass<"tile-insert-barriers"> {
  let summary = "Inserts the barriers and proxy fences that memory hazards need";
}

def TileTakeTurns : Tile_Pass<"tile-take-turns"> {
  let summary = "Makes a role's warpgroups issue their gemms in turns, so that the others compute meanwhile";
}

def TileLowerChannels : Tile_Pass<"tile-lower-channels"> {
  let summary = "Turns channels into barriers, and slots into indices";
  let description = [{
    A channel that crosses roles, or that TMA fills, becomes mbarriers. The others become commit
    groups, or waits on AMD's counter. A gemm on tensor memory that is waited for gets its mbarrier
    here too.
  }];
}

def TileVerifyNormalized : Tile_Pass<"tile-verify-normalized"> {
  let summary = "Checks that no reduction, schedule, vector, narrow type or fragment view is left";
}

def TileVerifyLayouts : Tile_Pass<"tile-verify-layouts"> {
  let summary = "Checks that fragments, their loops and gemms have layouts, and no tensor is left";
}

def TileVerifyScheduled : Tile_Pass<"tile-verify-scheduled"> {
  let summary = "Checks that all work has threads, all buffers places, and slots are used rightly";
}

def TileVerifyLowered : Tile_Pass<"tile-verify-lowered"> {
  let summary = "Checks that no channel or slot is left for the emitters";
}

#endif // TILE_TRANSFORMS_PASSES_TD
