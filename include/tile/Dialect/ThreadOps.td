// Ops of programs that are written in terms of threads.

def Tile_ThreadIdOp : Tile_Op<"thread_id", [Pure, Tile_ThreadVarying]> {
  let summary = "The thread's number within its block";
  let description = [{
    A statement that depends on it, by its operands or by the path that leads to it, is carried out
    by each thread for itself.

    ```mlir
    %thread = tile.thread_id
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_WarpSizeOp : Tile_Op<"warp_size", [Pure]> {
  let summary = "The number of lanes in a warp, which folds once the module names its chip";
  let description = [{
    ```mlir
    %lanes = tile.warp_size
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
  let hasFolder = 1;
}

def Tile_ClockOp : Tile_FixedOp<"clock", [Tile_ThreadVarying, Tile_Internal]> {
  let summary = "The cycles that the block's processor has counted";
  let description = [{
    ```mlir
    %now = tile.clock
    ```
  }];
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ShuffleOp : Tile_FixedOp<"shuffle", [
    AllTypesMatch<["value", "result"]>, Tile_Collective<"Warp">, Tile_ThreadVarying]> {
  let summary = "The value that another lane of the warp has";
  let description = [{
    Lanes work in groups of `width`, by default the whole warp. One that would look up or down past
    its group keeps its own.

    ```mlir
    %theirs = tile.shuffle <xor> %mine, %lane width 32 : f32
    ```
  }];
  let arguments = (ins Tile_ShuffleMode:$mode, AnyTypeOf<[AnySignlessInteger, AnyFloat]>:$value,
                       I32:$lane,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPowerOf2, IntMaxValue<64>]>>:$width);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$mode $value `,` $lane (`width` $width^)? attr-dict `:` type($result)";
}

def Tile_BallotOp : Tile_FixedOp<"ballot", [Tile_Collective<"Warp">, Tile_ThreadVarying]> {
  let summary = "A bit for each lane of the warp, set where its predicate holds";
  let description = [{
    ```mlir
    %votes = tile.ballot %inside
    ```
  }];
  let arguments = (ins I1:$predicate);
  let results = (outs I64:$result);
  let assemblyFormat = "$predicate attr-dict";
}

def Tile_WarpBarrierOp : Tile_FixedOp<"warp_barrier", [
    Tile_Collective<"Warp">, Tile_Synchronizes<"Warp">]> {
  let summary = "Waits for all the lanes of the warp";
  let description = [{
    ```mlir
    tile.warp_barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_NamedBarrierOp : Tile_FixedOp<"named_barrier", [Tile_SynchronizingOpInterface]> {
  let summary = "Waits until `threads` threads have reached a barrier of the same `id`";
  let description = [{
    The ids are the program's own, and cannot meet those that the compiler takes. With
    `only_arrives`, the threads are counted and go on.

    ```mlir
    tile.named_barrier 1 threads 64
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$id,
                       ConfinedAttr<I64Attr, [IntPositive]>:$threads, UnitAttr:$only_arrives);
  let assemblyFormat = "$id `threads` $threads attr-dict";
  let extraClassDeclaration = [{
    Synchronization getSynchronization() {
      return {SyncScope::Block, getOnlyArrives() ? SyncKind::Signal : SyncKind::Barrier};
    }
  }];
}

def Tile_GridBarrierOp : Tile_FixedOp<"grid_barrier", [
    Tile_Collective<>, Tile_Synchronizes<"Device">]> {
  let summary = "Waits for all the blocks of the grid";
  let description = [{
    `counter` is global, starts at zero and serves one launch, which becomes cooperative. On
    NVIDIA's chips the driver's own counter takes its place.

    ```mlir
    tile.grid_barrier %arrivals : memref<1xi32>
    ```
  }];
  let arguments = (ins Arg<MemRefRankOf<[I32], [1]>, "", [MemRead, MemWrite]>:$counter);
  let assemblyFormat = "$counter attr-dict `:` type($counter)";
}

def Tile_PrintOp : Tile_FixedOp<"print", [Tile_Observable]> {
  let summary = "Prints a line, as `printf` would";
  let description = [{
    The fields are `%lld` and `%llu` for i64, and `%.9g` and `%.17g` for f64. Like a store, it
    happens once if all the threads agree on it.

    ```mlir
    tile.print "votes: %llu" (%votes : i64)
    ```
  }];
  let arguments = (ins StrAttr:$format, Variadic<AnyTypeOf<[I64, F64]>>:$values);
  let assemblyFormat = "$format (` ` `(` $values^ `:` type($values) `)`)? attr-dict";
  let hasVerifier = 1;
}

def Tile_AssertOp : Tile_FixedOp<"assert", [Tile_Observable]> {
  let summary = "Stops the kernel where a condition is false";
  let description = [{
    ```mlir
    tile.assert %inside, "the row is outside the tensor"
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}
