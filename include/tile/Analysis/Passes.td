// Passes that change nothing, and report the answers of an analysis as remarks.

#ifndef TILE_ANALYSIS_PASSES_TD
#define TILE_ANALYSIS_PASSES_TD

include "tile/Dialect/PassBase.td"

def TilePrintAliases : Tile_Pass<"tile-print-aliases"> {
  let summary = "Reports the other buffers that each write may change";
  let description = [{
    Expects a kernel at any stage. It reads `tile.aliased`, and not the offsets of shared buffers.
    It does not need `tile.target`.
  }];
}

def TilePrintChannels : Tile_Pass<"tile-print-channels"> {
  let summary = "Reports what each channel carries, and how many slots a consumer holds at once";
  let description = [{
    Expects channels, which exist from `--tile-async-copy` until `--tile-lower-channels`. It does
    not need `tile.target`.
  }];
}

def TilePrintCollisions : Tile_Pass<"tile-print-collisions"> {
  let summary = "Reports whether the iterations of each parallel loop meet in an element";
  let description = [{
    Expects equal indices to be the same value, as `--cse` makes them. It shows what
    `--tile-find-reductions` will see. It does not need `tile.target`.
  }];
}

def TilePrintContiguity : Tile_Pass<"tile-print-contiguity"> {
  let summary = "Reports how each access of a parallel loop moves along each of its dimensions";
  let description = [{
    Expects a kernel at any stage. A copy has no accesses to report until it has become a loop. It
    does not need `tile.target`.
  }];
}

def TilePrintDivergence : Tile_Pass<"tile-print-divergence"> {
  let summary = "Reports the values and paths that may differ between threads";
  let description = [{
    Expects a kernel at any stage. Nothing varies unless it is written in terms of threads. It does
    not need `tile.target`.
  }];
}

def TilePrintEffects : Tile_Pass<"tile-print-effects"> {
  let summary = "Reports what each op reads and writes, and what its interfaces say";
  let description = [{
    Expects a kernel at any stage. It does not need `tile.target`.
  }];
}

def TilePrintEpilogue : Tile_Pass<"tile-print-epilogue"> {
  let summary = "Reports the results that leave through shared memory, and their subtiles";
  let description = [{
    Expects results that a loop with a layout writes to shared memory, as after
    `--tile-stage-stores` and `--tile-async-copy`. It needs `tile.target`, and reports nothing for
    the CPU.
  }];
}

def TilePrintFootprints : Tile_Pass<"tile-print-footprints"> {
  let summary = "Reports the bytes that each op may touch";
  let description = [{
    Expects a kernel at any stage. Bytes count from the start of each buffer, in the layout that it
    has so far. It does not need `tile.target`.
  }];
}

def TilePrintHazards : Tile_Pass<"tile-print-hazards"> {
  let summary = "Reports what must separate each outermost statement from the earlier ones";
  let description = [{
    Expects the input of `--tile-insert-barriers`. Without the offsets of `--tile-allocate-shared`
    it takes all buffers to lie apart. It does not need `tile.target`.
  }];
}

def TilePrintInitialization : Tile_Pass<"tile-print-initialization"> {
  let summary = "Reports the first op that may read each on-chip buffer before it is written";
  let description = [{
    Expects the statements in the order in which they run, as `--tile-initialize` does. It does not
    need `tile.target`.
  }];
}

def TilePrintIntegers : Tile_Pass<"tile-print-integers"> {
  let summary = "Reports the range and the alignment of each index of an element access";
  let description = [{
    Expects a kernel at any stage. It does not need `tile.target`, but may find narrower ranges with
    it.
  }];
}

def TilePrintLayoutObservers : Tile_Pass<"tile-print-layout-observers"> {
  let summary = "Reports the buffers, loops and copies on whose layouts a result may depend";
  let description = [{
    Expects a kernel before `--tile-infer-layouts`, which asks this when it cannot honour a pin. It
    does not need `tile.target`. `disable_barriers` can change the answers.
  }];
}

def TilePrintLiveness : Tile_Pass<"tile-print-liveness"> {
  let summary = "Reports the buffers that are alive together with each on-chip buffer";
  let description = [{
    Expects a kernel at any stage. Roles and asynchronous ops lengthen lifetimes as the passes add
    them. It does not need `tile.target`.
  }];
}

def TilePrintMma : Tile_Pass<"tile-print-mma"> {
  let summary = "Reports the matrix instruction that suits each gemm, or why none does";
  let description = [{
    Expects the threads of each gemm to be whole warps, as `--tile-assign-threads` makes them. It
    needs `tile.target`, and reports nothing for the CPU. `disable_wgmma`, `ieee_gemm` and
    `fast_math` change the answers.
  }];
}

def TilePrintOwnership : Tile_Pass<"tile-print-ownership"> {
  let summary = "Reports the registers that each access of a fragment uses in a parallel loop";
  let description = [{
    Expects the layouts of `--tile-infer-layouts`, and skips a loop or a fragment that has none. It
    does not need `tile.target`.
  }];
}

def TilePrintRectangles : Tile_Pass<"tile-print-rectangles"> {
  let summary = "Reports the accesses of parallel loops that sweep a rectangle";
  let description = [{
    Expects a kernel at any stage. It shows what `--tile-simplify` and `--tile-stage-stores` can
    turn into copies. It does not need `tile.target`.
  }];
}

def TilePrintResources : Tile_Pass<"tile-print-resources"> {
  let summary = "Reports the registers, shared memory and occupancy that each kernel may count on";
  let description = [{
    Expects a kernel at any stage. A fragment that has no layout yet counts as spread evenly over
    its threads. It needs `tile.target`, and reports nothing for the CPU.
  }];
}

def TilePrintSharing : Tile_Pass<"tile-print-sharing"> {
  let summary = "Reports the TMA loads that neighbouring blocks may have in common";
  let description = [{
    Expects TMA loads whose channels cross roles, as `--tile-warp-specialize` leaves them, before
    `--tile-persist` replaces the block's indices. It does not need `tile.target`.
  }];
}

def TilePrintTensorMaps : Tile_Pass<"tile-print-tensor-maps"> {
  let summary = "Reports the tensor map of each op that uses TMA";
  let description = [{
    Expects ops that use TMA, from the author or from `--tile-async-copy`. It needs `tile.target`,
    and reports nothing for the CPU.
  }];
}

def TilePrintTensorMemory : Tile_Pass<"tile-print-tensor-memory"> {
  let summary = "Reports the columns of tensor memory in use, and which gemms can accumulate there";
  let description = [{
    Expects a kernel before or after `--tile-infer-layouts`, which moves accumulators to tensor
    memory. It needs `tile.target`, and reports nothing for the CPU.
  }];
}

def TilePrintTransfers : Tile_Pass<"tile-print-transfers"> {
  let summary = "Reports what each transfer moves, and the engines that could carry it out";
  let description = [{
    Expects copies and loops that have no engine yet, as `--tile-async-copy` does. The answers
    depend on the swizzles of `--tile-infer-layouts`, and on `disable_tma`. It needs `tile.target`,
    and reports nothing for the CPU.
  }];
}

def TilePrintUpdates : Tile_Pass<"tile-print-updates"> {
  let summary = "Reports the stores of parallel loops that combine a value into their element";
  let description = [{
    Expects equal indices to be the same value, as `--cse` makes them, and stores that
    `--tile-find-reductions` has not yet replaced. It does not need `tile.target`.
  }];
}

def TilePrintWaves : Tile_Pass<"tile-print-waves"> {
  let summary = "Reports how AMD's waves share each gemm, and which buffers they can fill in order";
  let description = [{
    Expects the threads of each gemm to be whole waves, as `--tile-assign-threads` makes them. It
    needs `tile.target`, and reports only for AMD's chips.
  }];
}

#endif // TILE_ANALYSIS_PASSES_TD
