#ifndef TILE_TRANSFORMS_PASSES_TD
#define TILE_TRANSFORMS_PASSES_TD

include "tile/Dialect/PassBase.td"

def TileCheckInput : Tile_Pass<"tile-check-input"> {
  let summary = "Refuses every op, type and attribute whose meaning the pipeline would not keep";
  let description = [{
    Expects any module that verifies, as the tracer or an author wrote it. It refuses what later
    passes add, such as layouts and channels, so it cannot run after them. It does not need
    `tile.target`.
  }];
}

def TileLowerRasterize : Tile_Pass<"tile-lower-rasterize"> {
  let summary = "Turns tile.rasterize into arithmetic";
  let description = [{
    Expects nothing of its input, but `--tile-multicast` can no longer read the order of a
    persistent kernel's tiles after it. It does not need `tile.target`.
  }];
}

def TileRejoinWarps : Tile_Pass<"tile-rejoin-warps"> {
  let summary = "Adds a warp barrier after each statement in which only some lanes may spin";
  let description = [{
    It stands before the next statement that needs the whole warp, or at the end of the block.
    AMD's lanes never run apart, so they need none.

    Expects every wait in its last form, as `--tile-lower-channels` leaves it. It needs
    `tile.target`, and acts only on NVIDIA's chips.
  }];
}

def TileInstrument : Tile_Pass<"tile-instrument"> {
  let summary = "Makes each kernel time its statements, if `tile.options` has `profile`";
  let description = [{
    The function gains an argument for each kernel's records, which the kernel's `profile`
    describes.

    Expects a GPU kernel that `--tile-verify-lowered` accepts, so that the clocks sway no choice,
    and that has no launch plan yet. It needs `tile.target`. It does nothing without the switch
    `profile`, or to a kernel that has a `profile` already.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileLowerBlockOrder : Tile_Pass<"tile-lower-block-order"> {
  let summary = "Computes a block's indices from those that the hardware gives it";
  let description = [{
    The two differ where the kernel has a `raster_group`, and where its grid is launched in parts.

    Expects the analyses to be done, since they know a block's index only as a plain argument. It
    needs `tile.target`. On a GPU, `split_grid` gives every index an origin, and
    `disable_block_reordering` keeps the blocks in the grid's order.
  }];
}

def TilePlanLaunch : Tile_Pass<"tile-plan-launch"> {
  let summary = "Decides each kernel's symbol, grid and parameters, with its tensor maps";
  let description = [{
    The plan becomes the kernel's `launch`. A conversion runs this pass and
    `--tile-lower-block-order` first if a kernel has no plan.

    Expects every use of an argument to be final, as after `--tile-lower-block-order`. It refuses a
    function that takes more than scalars and strided global memrefs, or that touches memory outside
    its kernels. It needs `tile.target`.
  }];
}

def TilePromoteVariables : Tile_Pass<"tile-promote-variables"> {
  let summary = "Turns scalar local buffers into values carried by loops and branches";
  let description = [{
    Expects nothing of its input. A buffer that cannot become a value stays. It does not need
    `tile.target`.
  }];
}

def TileApplyTensorLayouts : Tile_Pass<"tile-apply-tensor-layouts"> {
  let summary = "Sends each access of a tensor that has a layout to the element's place";
  let description = [{
    A layout that only permutes dimensions keeps tiles whole. Under any other, copies and fills
    become parallel loops, and an index that may be outside the tensor is tested.

    Expects input that `--tile-check-input` accepts, before any pass has drawn conclusions from a
    tensor's indices. It does not need `tile.target`. With `disable_bounds_checks` it tests no
    index.
  }];
}

def TileExpandSparseGemms : Tile_Pass<"tile-expand-sparse-gemms"> {
  let summary = "Fills in the zeros of a sparse gemm for which the chip has no instruction";
  let description = [{
    Expects gemms that have no instruction yet, since the loop that it writes needs the later
    passes. It needs `tile.target`, and keeps each sparse gemm that the chip can run.
  }];
}

def TileLowerVectors : Tile_Pass<"tile-lower-vectors"> {
  let summary = "Replaces vectors by their lanes, which are neighbours in a row of a buffer";
  let description = [{
    Expects input that `--tile-check-input` accepts, after `--tile-apply-tensor-layouts`. It may
    leave views and 4-bit lanes for the next two passes. It does not need `tile.target`.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileLowerViews : Tile_Pass<"tile-lower-views"> {
  let summary = "Turns the accesses through a view of a fragment into accesses of the fragment";
  let description = [{
    A fragment that a view writes in narrower elements is allocated in those. A gemm or a reduction
    gets a copy of the view. Views of global and shared memory stay, as they only change addresses.

    Expects fragments with no layouts yet, and no vectors, which `--tile-lower-vectors` removes. It
    does not need `tile.target`. With `disable_bounds_checks` it tests no index against a view.
  }];
}

def TileEmulateNarrowTypes : Tile_Pass<"tile-emulate-narrow-types"> {
  let summary = "Packs 4-bit elements into bytes, and spells out the conversions of storage types";
  let description = [{
    A loop whose neighbouring iterations store the halves of a byte is unrolled, and stores the
    byte. Any other store of half a byte is atomic. In registers each element has a byte to itself.

    Expects no vectors and no views of fragments, which `--tile-lower-vectors` and
    `--tile-lower-views` remove. It does not need `tile.target`.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileInitialize : Tile_Pass<"tile-initialize"> {
  let summary = "Clears the on-chip buffers that may be read before they are written";
  let description = [{
    Expects the statements in the order in which they run, so it comes before `--tile-schedule` and
    any pipelining. It does not need `tile.target`.
  }];
}

def TileSchedule : Tile_Pass<"tile-schedule"> {
  let summary = "Verifies and carries out the schedules that loops have in tile.stage and tile.order";
  let description = [{
    Expects the statements that the author counted, so it comes before `--canonicalize`,
    `--tile-merge-loads` and `--cse`. It needs `tile.target`. A loop without `tile.stage` keeps its
    order.
  }];
}

def TileUnroll : Tile_Pass<"tile-unroll"> {
  let summary = "Unrolls the short loops that ask for it, or whose index selects in a fragment";
  let description = [{
    Expects no manual schedule to be left, as after `--tile-schedule`. It unrolls only a loop with
    constant bounds and at most 128 iterations, which gives at most 4096 ops. It does not need
    `tile.target`, but the CPU's pipeline skips it.
  }];
}

def TileMergeLoads : Tile_Pass<"tile-merge-loads"> {
  let summary = "Merges the loads of one element that no write separates";
  let description = [{
    Expects nothing of its input, but finds more once `--canonicalize` has folded the indices. It
    does not need `tile.target`.
  }];
}

def TileFindReductions : Tile_Pass<"tile-find-reductions"> {
  let summary = "Finds the updates in which iterations of a parallel loop meet in one element";
  let description = [{
    Expects equal indices to be the same value, as `--tile-merge-loads` and `--cse` make them, and
    stores in the form that the author gave them, so it comes before `--tile-simplify`. It does not
    need `tile.target`.
  }];
}

def TileLowerReductions : Tile_Pass<"tile-lower-reductions"> {
  let summary = "Carries out each tile.accumulate in registers, or by atomics";
  let description = [{
    Expects the `tile.accumulate` ops of the author or of `--tile-find-reductions`, and fragments
    with no layouts yet. It needs `tile.target` if there is such an op, and does nothing otherwise.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileGuardIndices : Tile_Pass<"tile-guard-indices"> {
  let summary = "Guards the on-chip accesses that are not proved to be in range";
  let description = [{
    Outside a buffer a read gives zero and a write is dropped. An access that is certainly outside
    is refused. A barrier or an asynchronous operation cannot be skipped, and gets an assertion.

    Expects conditions in the form that `--tile-simplify` gives them, and no layouts yet. It needs
    `tile.target`. With `disable_bounds_checks` it adds no guard, but still refuses what is
    certainly outside.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileSimplify : Tile_Pass<"tile-simplify"> {
  let summary = "Checks a traced kernel and puts it in the form that the analyses expect";
  let description = [{
    Turns a guarded load into a masked one and a loop that loads a rectangle into a copy, expands
    the im2col ops that TMA cannot do, and folds the clearing of an accumulator into the gemm that
    follows it.

    Expects the iterations of each parallel loop to meet only as `--tile-find-reductions` and
    `--tile-lower-reductions` leave them, and no vector or storage-only type. It needs
    `tile.target`, and refuses an op that the chip lacks.
  }];
}

def TileAssignThreads : Tile_Pass<"tile-assign-threads"> {
  let summary = "Turns tests on the thread's number into roles, and fills up partial warps";
  let description = [{
    Expects a GPU kernel that `--tile-verify-normalized` accepts, with no layouts yet. It needs
    `tile.target`. With `disable_extra_threads`, fragments that would spill get no more threads.
  }];
}

def TileSkipMaskedTiles : Tile_Pass<"tile-skip-masked-tiles"> {
  let summary = "Narrows a loop's bounds to the tiles that its mask does not hide wholly";
  let description = [{
    It must be able to show that such an iteration changes nothing but by making a NaN.

    Expects a parallel loop and a gemm that stand directly in one serial loop, in a kernel that
    `--tile-verify-normalized` accepts. It does not need `tile.target`. It acts only with
    `fast_math`, and not with `disable_mask_skipping`.
  }];
}

def TileStreamK : Tile_Pass<"tile-stream-k"> {
  let summary = "Shares the steps of a badly filled last round among all the blocks";
  let description = [{
    The kernel becomes persistent, and its function gets arguments that are a `tile.workspace`.

    Expects one loop of gemms that only add to their sums, in a kernel that has no layouts yet. It
    needs `tile.target`. Without `always_stream_k` it acts only where static sizes promise a gain.
    It does nothing on a chip without TMA, or with `disable_stream_k` or `disable_persistence`.
  }];
}

def TileSplitAccumulator : Tile_Pass<"tile-split-accumulator"> {
  let summary = "Gives the scores of an accumulator that warpgroups split to the first of them";
  let description = [{
    Expects a loop with two gemms of 64 rows that can use `wgmma`, in a kernel that has no roles or
    layouts yet. The first has at most 64 columns and is reduced, and the second has over 256. It
    needs `tile.target`, and does nothing with `disable_split_accumulators`.
  }];
}

def TileInferLayouts : Tile_Pass<"tile-infer-layouts"> {
  let summary = "Chooses matrix instructions and the layouts of fragments and shared buffers";
  let description = [{
    Copies and fills of fragments become parallel loops. A use that a fragment's layout cannot
    serve gets a `tile.convert_layout`, or goes through shared memory if no layout could serve it.
    So inference does not fail on a valid program.

    An author's `pin` comes first. One that cannot be honoured is dropped with a remark if no result
    can depend on it, and is an error otherwise.

    Expects a kernel that `--tile-verify-normalized` accepts, with its roles from
    `--tile-assign-threads`. Each fragment must come from a `tile.alloc` in the kernel. It needs
    `tile.target`, and does nothing for the CPU. `disable_wgmma`, `ieee_gemm` and `fast_math` change
    its choice of instructions, and `disable_edge_peeling` that of loops.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::math::MathDialect"];
}

def TileLowerLayoutConversions : Tile_Pass<"tile-lower-layout-conversions"> {
  let summary = "Chooses registers, shuffles or shared memory for each change of layout";
  let description = [{
    A `tile.convert_layout` that needs shared memory becomes loops that store and load. The others
    stay for the emitter.

    Expects the layouts and the `tile.convert_layout` ops that `--tile-infer-layouts` gives, and
    shared memory that is not placed yet. It needs `tile.target`.
  }];
}

def TileStageLoads : Tile_Pass<"tile-stage-loads"> {
  let summary = "Sends the small plain loads of a pipelined loop through shared memory";
  let description = [{
    Expects the gemms to have their instructions, and copies into fragments to be loops, as after
    `--tile-infer-layouts`. The copy that it makes needs `--tile-async-copy` after it. It needs
    `tile.target`. It does nothing with `disable_load_staging`, `disable_bounds_checks` or
    `disable_barriers`.
  }];
}

def TileStageStores : Tile_Pass<"tile-stage-stores"> {
  let summary = "Sends accumulators to global memory through shared memory, where that is free";
  let description = [{
    Expects parallel loops with layouts, from `--tile-infer-layouts`, and skips the others. The copy
    that it makes needs `--tile-async-copy` after it. It needs `tile.target`. A store in a serial
    loop, or an addition, is staged only if TMA can take it, and not with `disable_async_stores`.
  }];
}

def TileBufferize : Tile_Pass<"tile-bufferize"> {
  let summary = "Bufferizes tensors, and turns plain copies into linalg.copy or memref.copy";
  let description = [{
    A copy between memories that converts nothing and stays in bounds becomes `linalg.copy` if
    either side has a layout other than the identity, and `memref.copy` otherwise.

    Expects the swizzles of shared buffers to be final, as on a GPU they are after
    `--tile-infer-layouts`. It does not need `tile.target`.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::linalg::LinalgDialect",
                           "::mlir::bufferization::BufferizationDialect"];
}

def TileAsyncCopy : Tile_Pass<"tile-async-copy"> {
  let summary = "Chooses the engine of each transfer between global and shared memory";
  let description = [{
    Each asynchronous load gets a channel of one slot, and a wait before its first use.

    Expects a kernel that `--tile-verify-layouts` accepts, since the engines that can move a tile
    depend on its layout. It needs `tile.target`, and does nothing for the CPU. With `disable_tma`
    it chooses among the other engines.
  }];
}

def TilePipeline : Tile_Pass<"tile-pipeline"> {
  let summary = "Multi-buffers the loads of pipelined loops";
  let description = [{
    The loop stays sequential. Warp specialization or prefetching then runs the loads ahead.

    Expects the channels of one slot that `--tile-async-copy` makes, and leaves a plain copy alone.
    It changes only a loop whose `tile.num_stages` is positive. It does not need `tile.target`, but
    reads it to keep one slot for a load that AMD's chips stage in registers.
  }];
}

def TileWarpSpecialize : Tile_Pass<"tile-warp-specialize"> {
  let summary = "Moves the loads of pipelined loops to producer warps";
  let description = [{
    Expects the multi-buffers that `--tile-pipeline` makes, and shared memory that is not placed
    yet. It needs `tile.target`. It does nothing on a chip without TMA, to a kernel with roles that
    load, wait or have budgets, or with `disable_warp_specialization`.
  }];
}

def TilePersist : Tile_Pass<"tile-persist"> {
  let summary = "Makes each resident block work through many tiles, with its loads running on";
  let description = [{
    Unless the author has, it also chooses an order in which neighbouring tiles load the same data.
    It declines if the result cannot fit beside the multi-buffers, even in subtiles. Tiles of unequal
    work are drawn from a counter in a `tile.workspace`, unless `disable_tile_queue` is set.

    Expects a kernel with a gemm and more than one block, whose body is its buffers and the two
    roles that `--tile-warp-specialize` makes. It needs `tile.target`. It does nothing on a chip
    without `wgmma` or `tcgen05`, or with `disable_persistence`.
  }];
}

def TileSubtileEpilogue : Tile_Pass<"tile-subtile-epilogue"> {
  let summary = "Sends a persistent kernel's results out in subtiles, which fit beside its stages";
  let description = [{
    Expects a kernel that `--tile-persist` has made persistent, whose results go from a loop with a
    layout through shared memory, as after `--tile-stage-stores`. It leaves any other alone. It
    needs `tile.target`.
  }];
}

def TileMulticast : Tile_Pass<"tile-multicast"> {
  let summary = "Pairs the blocks of a persistent kernel, so that each fetches half of a common load";
  let description = [{
    Expects the loops over tiles that `--tile-persist` makes, with their `tile.rasterize` not yet
    lowered. It needs `tile.target`. It does nothing on a chip without clusters, to a kernel that
    has a cluster or whose grid runs in one round, or with `disable_multicast`.
  }];
}

def TileAsyncStore : Tile_Pass<"tile-async-store"> {
  let summary = "Leaves the TMA stores of a loop in flight until their source is written again";
  let description = [{
    Expects the `tile.tma_store` ops that `--tile-async-copy` makes, and shared memory that is not
    placed yet, since it lengthens lifetimes. It needs `tile.target`. It does nothing to a kernel
    that has handshakes or groups of copies of its own, or with `disable_async_stores`.
  }];
}

def TileAllocateShared : Tile_Pass<"tile-allocate-shared"> {
  let summary = "Places buffers and barriers in shared memory, shrinking multi-buffers until they fit";
  let description = [{
    Expects every shared buffer and channel to exist with its last lifetime, as after
    `--tile-async-store`. It needs `tile.target`, and does nothing for the CPU. With
    `disable_extra_stages` it deepens no multi-buffer.
  }];
}

def TilePrefetch : Tile_Pass<"tile-prefetch"> {
  let summary = "Issues the loads of later iterations early, where no producer warp does";
  let description = [{
    Expects multi-buffers from `--tile-pipeline`, whose depths `--tile-allocate-shared` has settled.
    It skips a channel that crosses roles. It does not need `tile.target`, but stages loads in
    registers only if that names one of AMD's chips.
  }];
}

def TileOverlap : Tile_Pass<"tile-overlap"> {
  let summary = "Puts a loop's last gemms off by an iteration, to run during the next one's arithmetic";
  let description = [{
    Expects a loop of `wgmma` or `tcgen05` whose loads producer warps make, with depths from
    `--tile-allocate-shared`. It skips a kernel that has a `tile.gemm_wait`, so it comes before
    `--tile-async-gemm`. It needs `tile.target`. It does nothing with `disable_overlap`,
    `disable_async_gemms` or `overlap_was_slow`.
  }];
}

def TileSkipMasks : Tile_Pass<"tile-skip-masks"> {
  let summary = "Leaves out a mask in the iterations in which it hides no element of the tile";
  let description = [{
    Expects a parallel loop and a gemm that stand directly in one serial loop. It skips a kernel
    that is written in terms of threads, or that has a `tile.gemm_wait`, so it comes before
    `--tile-async-gemm`. It does not need `tile.target`, and does nothing with
    `disable_mask_skipping`.
  }];
}

def TileAsyncGemm : Tile_Pass<"tile-async-gemm"> {
  let summary = "Leaves gemms in flight until their results or operands are needed";
  let description = [{
    Expects gemms for which `--tile-infer-layouts` has chosen `wgmma` or `tcgen05`, and the offsets of
    `--tile-allocate-shared`. Without those it takes all buffers to lie apart, and skips `tcgen05`. It does not need
    `tile.target`. With `disable_async_gemms`, or in a kernel that has waits of its own, it only
    finds what those waits retire.
  }];
}

def TileCacheHints : Tile_Pass<"tile-cache-hints"> {
  let summary = "Prefetches a serial loop's plain loads, and marks the loads whose lines are not needed again";
  let description = [{
    Expects the loads that engines make to have left their loops, as after `--tile-async-copy`. The
    loops that it adds get their layouts from `--tile-distribute-copies`. It needs `tile.target`. It
    acts only on NVIDIA's chips, and not with `disable_cache_hints`.
  }];
}

def TileDistributeCopies : Tile_Pass<"tile-distribute-copies"> {
  let summary = "Spreads the remaining copies, fills and loops over the threads";
  let description = [{
    Expects each statement in the role that will run it, as after `--tile-warp-specialize`, and the
    copies of fragments to be loops already, as `--tile-infer-layouts` makes them. It needs
    `tile.target`, and chooses no layouts for the CPU. With `disable_edge_peeling` it peels no rows.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::linalg::LinalgDialect"];
}

def TileInsertBarriers : Tile_Pass<"tile-insert-barriers"> {
  let summary = "Inserts the barriers and proxy fences that memory hazards need";
  let description = [{
    Expects every access to be final, as after `--tile-distribute-copies`, and channels that are not
    yet lowered. Without the offsets of `--tile-allocate-shared` it takes all buffers to lie apart.
    It does not need `tile.target`. `disable_barriers` drops only the barriers that could deadlock.
  }];
}

def TileTakeTurns : Tile_Pass<"tile-take-turns"> {
  let summary = "Makes a role's warpgroups issue their gemms in turns, so that the others compute meanwhile";
  let description = [{
    Expects a loop in which at least two warpgroups issue `wgmma`, with its waits from
    `--tile-async-gemm` and any barriers from `--tile-insert-barriers`. It needs `tile.target`. It
    does nothing on a chip without `wgmma`, to a kernel that is written in terms of threads, or with
    `disable_turns`.
  }];
}

def TileLowerChannels : Tile_Pass<"tile-lower-channels"> {
  let summary = "Turns channels into barriers, and slots into indices";
  let description = [{
    A channel that crosses roles, or that TMA fills, becomes mbarriers. The others become commit
    groups, or waits on AMD's counter. The gemms on tensor memory that a role waits for get their
    mbarriers here too.

    Expects a kernel that `--tile-verify-scheduled` accepts, after `--tile-insert-barriers`, which
    learns from the channels. It fails if `--tile-allocate-shared` has not placed the mbarriers, or
    if the chip has none and a channel needs them. It needs `tile.target`.
  }];
}

def TileVerifyNormalized : Tile_Pass<"tile-verify-normalized"> {
  let summary = "Checks that no reduction, schedule, vector, narrow type or fragment view is left";
  let description = [{
    Expects what the passes up to `--tile-guard-indices` leave, and reports the first op of a kernel
    that breaks their promise. It does not need `tile.target`.
  }];
}

def TileVerifyLayouts : Tile_Pass<"tile-verify-layouts"> {
  let summary = "Checks that fragments, their loops and gemms have layouts, and no tensor is left";
  let description = [{
    Expects what a GPU's passes up to `--tile-bufferize` leave. It also runs the ops' own verifiers
    and the checks of `--tile-verify-normalized`. It does not need `tile.target`.
  }];
}

def TileVerifyScheduled : Tile_Pass<"tile-verify-scheduled"> {
  let summary = "Checks that all work has threads, all buffers places, and slots are used rightly";
  let description = [{
    Expects what a GPU's passes up to `--tile-take-turns` leave. It repeats the checks of the two
    earlier stages. It does not need `tile.target`.
  }];
}

def TileVerifyLowered : Tile_Pass<"tile-verify-lowered"> {
  let summary = "Checks that no channel or slot is left for the emitters";
  let description = [{
    Expects what a GPU's passes up to `--tile-rejoin-warps` leave. It repeats the checks of the
    three earlier stages. It does not need `tile.target`.
  }];
}

#endif // TILE_TRANSFORMS_PASSES_TD
