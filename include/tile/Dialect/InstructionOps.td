// Ops with which an author asks for particular instructions of NVIDIA's chips.

def Tile_LoadMatrixOp : Tile_Op<"load_matrix", [Tile_Collective<"Warp">, Tile_ThreadVarying]> {
  let summary = "Deals 8 by 8 matrices of 16-bit elements out among the lanes, as `ldmatrix` does";
  let description = [{
    Each lane names a row of 16 bytes in shared memory, and lanes `8 * i` to `8 * i + 7` give matrix
    `i`. Its result `i` holds elements `2 * (lane % 4)` and the next of row `lane / 4`, or with
    `transposed` of that column. There are one, two or four matrices.

    ```mlir
    %words:2 = tile.load_matrix %row : !tile.region<8xf16> -> i32, i32
    ```
  }];
  let arguments = (ins Arg<Tile_RegionType, "", [MemRead]>:$row, UnitAttr:$transposed);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = "$row attr-dict `:` qualified(type($row)) `->` type($words)";
  let hasVerifier = 1;
}

def Tile_WarpMmaOp : Tile_FixedOp<"warp_mma", [
    AttrSizedOperandSegments, Tile_Collective<"Warp">, Tile_ThreadVarying]> {
  let summary = "One `mma.sync`, on registers that the author has filled";
  let description = [{
    It adds the product of A and B to C. `shape` is M, N and K, and the formats are spelt as in PTX.
    The operands are the lane's registers in PTX's order: f32 or f64 where the format is one of
    those, and otherwise words. With `metadata` it is `mma.sp`, and A holds two of each four
    elements.

    ```mlir
    %sums:2 = tile.warp_mma [16, 8, 8] "f16" "f16" "f16" (%word, %word) (%word) (%word, %word)
        : (i32, i32) (i32) (i32, i32) -> i32, i32
    ```
  }];
  let arguments = (ins ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>:$shape,
                       StrAttr:$a_format, StrAttr:$b_format, StrAttr:$c_format,
                       Variadic<AnyTypeOf<[I32, F64]>>:$a, Variadic<AnyTypeOf<[I32, F64]>>:$b,
                       Variadic<AnyTypeOf<[I32, F32, F64]>>:$c, Optional<I32>:$metadata,
                       DefaultValuedAttr<I64Attr, "0">:$selector, UnitAttr:$saturates);
  let results = (outs Variadic<AnyTypeOf<[I32, F32, F64]>>:$sums);
  let assemblyFormat = [{
    $shape $a_format $b_format $c_format ` ` `(` $a `)` ` ` `(` $b `)` ` ` `(` $c `)`
    (`sparse` $metadata^)? attr-dict
    `:` `(` type($a) `)` ` ` `(` type($b) `)` ` ` `(` type($c) `)` `->` type($sums)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool takesFp8() { return getAFormat().starts_with("e"); }
  }];
}

def Tile_PrefetchOp : Tile_FixedOp<"prefetch"> {
  let summary = "Asks for the cache line at an address of global memory";
  let description = [{
    `level` is that of the cache. It changes no result, and other chips than NVIDIA's leave it out.

    ```mlir
    tile.prefetch %address level 2 {eviction = #tile.eviction<evict_last>}
    ```
  }];
  let arguments = (ins I64:$address, ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<2>]>:$level,
                       OptionalAttr<Tile_Eviction>:$eviction);
  let assemblyFormat = "$address `level` $level attr-dict";
  let hasVerifier = 1;
}

def Tile_AwaitPredecessorOp : Tile_FixedOp<"await_predecessor", [
    Tile_Synchronizes<"Thread", "Wait">]> {
  let summary = "Waits until the stream's earlier kernels have ended, and their writes are visible";
  let description = [{
    A kernel that has this op is launched so that it may start before then. On a chip with no
    programmatic dependent launch it starts afterwards, and the op does nothing.

    ```mlir
    tile.await_predecessor
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_LaunchSuccessorOp : Tile_FixedOp<"launch_successor"> {
  let summary = "Lets the stream's next kernel start, if that has a `tile.await_predecessor`";
  let description = [{
    It starts once every block has come here or has ended.

    ```mlir
    tile.launch_successor
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_CallExternOp : Tile_FixedOp<"call_extern", [
    AttrSizedOperandSegments, Tile_ThreadVarying, Tile_Observable,
    Tile_SynchronizingOpInterface]> {
  let summary = "Runs an author's CUDA C++ in each thread, or in each iteration of a parallel loop";
  let description = [{
    The tracer gives `source`, the C++ statements of the call. Before the pipeline, the Python
    package compiles those to `ptx`, which is inlined. In that text `$0` and up stand for the
    results, the inputs, and the generic addresses at which the `pointers` start. `reads` and
    `writes` are the buffers that it reaches through those. `synchronizes` says that it has
    barriers, fences or atomics.

    ```mlir
    %twice = tile.call_extern "twice" (%x : f32) -> f32 {ptx = "add.f32 $0, $1, $1;"}
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyTypeOf<[I16, I32, I64, F32]>>:$inputs,
                       Variadic<Tile_RegionType>:$pointers,
                       Arg<Variadic<AnyMemRef>, "", [MemRead]>:$reads,
                       Arg<Variadic<AnyMemRef>, "", [MemRead, MemWrite]>:$writes,
                       OptionalAttr<StrAttr>:$source, OptionalAttr<StrAttr>:$ptx,
                       UnitAttr:$synchronizes);
  let results = (outs Variadic<AnyTypeOf<[I16, I32, I64, F32]>>:$outputs);
  let assemblyFormat = [{
    $callee (` ` `(` $inputs^ `:` type($inputs) `)`)?
    (`pointers` `(` $pointers^ `:` qualified(type($pointers)) `)`)?
    (`reads` `(` $reads^ `:` type($reads) `)`)? (`writes` `(` $writes^ `:` type($writes) `)`)?
    (`->` type($outputs)^)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Synchronization getSynchronization() {
      return {getSynchronizes() ? SyncScope::Device : SyncScope::None};
    }
  }];
}
