// Passes that change nothing, and report the answers of an analysis as remarks.

#ifndef TILE_ANALYSIS_PASSES_TD
#define TILE_ANALYSIS_PASSES_TD

include "tile/Dialect/PassBase.td"

def TilePrintAliases : Tile_Pass<"tile-print-aliases"> {
  let summary = "Reports the other buffers that each write may change";
}

def TilePrintChannels : Tile_Pass<"tile-print-channels"> {
  let summary = "Reports what each channel carries, and how many slots a consumer holds at once";
}

def TilePrintCollisions : Tile_Pass<"tile-print-collisions"> {
  let summary = "Reports whether the iterations of each parallel loop meet in an element";
}

def TilePrintContiguity : Tile_Pass<"tile-print-contiguity"> {
  let summary = "Reports how each access of a parallel loop moves along each of its dimensions";
}

def TilePrintDivergence : Tile_Pass<"tile-print-divergence"> {
  let summary = "Reports the values and paths that may differ between threads";
}

def TilePrintEffects : Tile_Pass<"tile-print-effects"> {
  let summary = "Reports what each op reads and writes, and what its interfaces say";
}

def TilePrintEpilogue : Tile_Pass<"tile-print-epilogue"> {
  let summary = "Reports the results that leave through shared memory, and their subtiles";
}

def TilePrintFootprints : Tile_Pass<"tile-print-footprints"> {
  let summary = "Reports the bytes that each op may touch";
}

def TilePrintHazards : Tile_Pass<"tile-print-hazards"> {
  let summary = "Reports what must separate each outermost statement from the earlier ones";
}

def TilePrintInitialization : Tile_Pass<"tile-print-initialization"> {
  let summary = "Reports the first op that may read each on-chip buffer before it is written";
}

def TilePrintIntegers : Tile_Pass<"tile-print-integers"> {
  let summary = "Reports the range and the alignment of each index of an element access";
}

def TilePrintLayoutObservers : Tile_Pass<"tile-print-layout-observers"> {
  let summary = "Reports the buffers, loops and copies on whose layouts a result may depend";
}

def TilePrintLiveness : Tile_Pass<"tile-print-liveness"> {
  let summary = "Reports the buffers that are alive together with each on-chip buffer";
}

def TilePrintMma : Tile_Pass<"tile-print-mma"> {
  let summary = "Reports the matrix instruction that suits each gemm, or why none does";
}

def TilePrintOwnership : Tile_Pass<"tile-print-ownership"> {
  let summary = "Reports the registers that each access of a fragment uses in a parallel loop";
}

def TilePrintRectangles : Tile_Pass<"tile-print-rectangles"> {
  let summary = "Reports the accesses of parallel loops that sweep a rectangle";
}

def TilePrintResources : Tile_Pass<"tile-print-resources"> {
  let summary = "Reports the registers, shared memory and occupancy that each kernel may count on";
}

def TilePrintSharing : Tile_Pass<"tile-print-sharing"> {
  let summary = "Reports the TMA loads that neighbouring blocks may have in common";
}

def TilePrintTensorMaps : Tile_Pass<"tile-print-tensor-maps"> {
  let summary = "Reports the tensor map of each op that uses TMA";
}

def TilePrintTensorMemory : Tile_Pass<"tile-print-tensor-memory"> {
  let summary = "Reports the columns of tensor memory in use, and which gemms can accumulate there";
}

def TilePrintTransfers : Tile_Pass<"tile-print-transfers"> {
  let summary = "Reports what each transfer moves, and the engines that could carry it out";
}

def TilePrintUpdates : Tile_Pass<"tile-print-updates"> {
  let summary = "Reports the stores of parallel loops that combine a value into their element";
}

def TilePrintWaves : Tile_Pass<"tile-print-waves"> {
  let summary = "Reports how AMD's waves share each gemm, and which buffers they can fill in order";
}

#endif // TILE_ANALYSIS_PASSES_TD
