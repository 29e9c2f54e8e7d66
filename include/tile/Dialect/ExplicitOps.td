// Ops with which an author takes over the ordering of asynchronous work, and of a cluster's blocks.

def Tile_BarriersOp : Tile_Op<"barriers", [
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Mbarriers, initialised when the kernel starts";
  let description = [{
    A phase of barrier `i` ends after `counts[i]` arrivals, once all announced bytes have landed.
    Other blocks can reach only `cluster` barriers. `offset` is their place in shared memory, once
    allocated. `generated` barriers stand for a channel, and are not the author's.

    ```mlir
    %full = tile.barriers "full" [1, 1] {cluster}
    ```
  }];
  let arguments = (ins StrAttr:$name, DenseI64ArrayAttr:$counts, UnitAttr:$cluster,
                       OptionalAttr<I64Attr>:$offset, UnitAttr:$generated);
  let results = (outs Res<Tile_BarriersType, "", [MemAlloc]>:$barriers);
  let assemblyFormat = "$name $counts attr-dict";
  let hasVerifier = 1;
}

def Tile_ArriveOp : Tile_FixedOp<"arrive", [
    AttrSizedOperandSegments, Tile_Synchronizes<"Block", "Signal">, Tile_CollectiveOpInterface,
    Tile_ClusterOpInterface]> {
  let summary = "Arrives at an mbarrier, of this block or of the one with that `rank`";
  let description = [{
    | `who` | Meaning |
    |---|---|
    | `each` | Each thread arrives, after announcing `bytes` |
    | `once` | One thread arrives for all those of the role |
    | `nobody` | Each thread only announces `bytes` |
    | `copies` | Each thread arrives when its `cp.async` copies have landed |
    | `warps` | One lane of each warp arrives |
    | `pair_warps` | The same at this block, and at the one with `rank` too |
    | `gemms` | One arrival when the gemms issued on tensor memory have finished |
    | `pair_gemms` | The same at both blocks of a pair, by the first |

    ```mlir
    tile.arrive <each> %full[%slot] at %rank
    ```
  }];
  let arguments = (ins Tile_Arrival:$who, Tile_BarriersType:$barriers, I32:$index,
                       Optional<I32>:$rank, Optional<I32>:$bytes);
  let assemblyFormat = [{
    $who $barriers `` `[` $index `]` (`at` $rank^)? (`expecting` $bytes^)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Participants getParticipants() {
      return llvm::is_contained({Arrival::Once, Arrival::Gemms, Arrival::PairGemms}, getWho())
                 ? Participants::Elected : Participants::Each;
    }
    bool isPaired() { return getWho() == Arrival::PairGemms; }
    bool reachesPeer() { return getRank() || isPaired(); }
  }];
}

def Tile_AwaitOp : Tile_FixedOp<"await", [Tile_Synchronizes<"Block", "Wait">]> {
  let summary = "Waits for the end of an mbarrier's phase of that parity";
  let description = [{
    ```mlir
    tile.await %full[%slot] parity %parity
    ```
  }];
  let arguments = (ins Tile_BarriersType:$barriers, I32:$index, I32:$parity);
  let assemblyFormat = "$barriers `` `[` $index `]` `parity` $parity attr-dict";
  let hasVerifier = 1;
}

def Tile_CommitOp : Tile_FixedOp<"commit", [Tile_AsyncGroupOpInterface]> {
  let summary = "Closes a group of the thread's `cp.async` copies or TMA stores";
  let description = [{
    ```mlir
    tile.commit <tma>
    ```
  }];
  let arguments = (ins Tile_Engine:$engine);
  let assemblyFormat = "$engine attr-dict";
}

def Tile_GroupWaitOp : Tile_FixedOp<"group_wait", [
    Tile_AsyncGroupOpInterface, Tile_Synchronizes<"Thread", "Wait">]> {
  let summary = "Waits until at most `pending` of those groups are in flight";
  let description = [{
    With `only_read`, a TMA store counts as done once its source has been read.

    ```mlir
    tile.group_wait <tma> 0 {only_read}
    ```
  }];
  let arguments = (ins Tile_Engine:$engine, ConfinedAttr<I64Attr, [IntNonNegative]>:$pending,
                       UnitAttr:$only_read);
  let assemblyFormat = "$engine $pending attr-dict";
}

def Tile_TmaGatherOp : Tile_Op<"tma_gather4", [Tile_Async<"Tma">, Tile_ClusterOpInterface]> {
  let summary = "Starts a TMA load of four rows of a matrix, from a column on";
  let description = [{
    It credits the mbarrier but announces nothing. `barrier_rank` is as for `tile.tma_load`.

    ```mlir
    tile.tma_gather4 %A[%r, %r, %r, %r] column %c to %four on %full[%slot]
        : memref<?x64xf16> to memref<4x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$source, Arg<AnyMemRef, "", [MemWrite]>:$dest,
                       Variadic<I32>:$rows, I32:$column, Tile_BarriersType:$barriers, I32:$index,
                       OptionalAttr<Tile_Eviction>:$eviction, OptionalAttr<I64Attr>:$barrier_rank);
  let assemblyFormat = [{
    $source `` `[` $rows `]` `column` $column `to` $dest `on` $barriers `` `[` $index `]` attr-dict
    `:` type($source) `to` type($dest)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool reachesPeer() { return getBarrierRank().has_value(); }
  }];
}

def Tile_TmaScatterOp : Tile_Op<"tma_scatter4", [Tile_Async<"Tma">]> {
  let summary = "Starts a TMA store to four rows of a matrix, from a column on";
  let description = [{
    ```mlir
    tile.tma_scatter4 %four to %A[%r, %r, %r, %r] column %c
        : memref<4x64xf16, #tile.shared> to memref<?x64xf16>
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$source, Arg<AnyMemRef, "", [MemWrite]>:$dest,
                       Variadic<I32>:$rows, I32:$column, OptionalAttr<Tile_Eviction>:$eviction);
  let assemblyFormat = [{
    $source `to` $dest `` `[` $rows `]` `column` $column attr-dict `:` type($source) `to` type($dest)
  }];
  let hasVerifier = 1;
}

def Tile_RegistersOp : Tile_FixedOp<"registers", [Tile_Collective<>]> {
  let summary = "Asks for a register budget, which becomes that of the role around it";
  let description = [{
    ```mlir
    tile.registers 240
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntMinValue<24>, IntMaxValue<256>]>:$count);
  let assemblyFormat = "$count attr-dict";
}

def Tile_ClusterRankOp : Tile_Op<"cluster_rank", [Pure]> {
  let summary = "The block's number within its cluster";
  let description = [{
    ```mlir
    %rank = tile.cluster_rank
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ClusterArriveOp : Tile_FixedOp<"cluster_arrive", [
    Tile_Synchronizes<"Cluster", "Signal">]> {
  let summary = "Arrives at the barrier over all the threads of the cluster";
  let description = [{
    ```mlir
    tile.cluster_arrive
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_ClusterWaitOp : Tile_FixedOp<"cluster_wait", [Tile_Synchronizes<"Cluster", "Wait">]> {
  let summary = "Waits until all the threads of the cluster have arrived";
  let description = [{
    ```mlir
    tile.cluster_wait
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_PeerStoreOp : Tile_Op<"peer_store", [
    Tile_ElementOf<"buffer", "value">, Tile_ElementAccessOpInterface, Tile_Async<"Peer">,
    Tile_ClusterOpInterface]> {
  let summary = "Writes one element of a shared buffer of the block with that `rank`";
  let description = [{
    The rank must be the same for all the iterations of a parallel loop.

    ```mlir
    tile.peer_store %x, %four[%r, %c] at %rank : memref<4x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins AnyType:$value, Arg<AnyMemRef, "", [MemWrite]>:$buffer,
                       Variadic<Tile_Coordinate>:$indices, I32:$rank);
  let assemblyFormat = [{
    $value `,` $buffer custom<Coordinates>($indices, type($indices)) `at` $rank attr-dict
    `:` type($buffer)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool reachesPeer() { return true; }
  }];
}

def Tile_TmemCopyOp : Tile_Op<"tmem_copy", [Tile_Collective<>, Tile_Internal]> {
  let summary = "Moves a matrix between tensor memory and a fragment in the layout that suits it";
  let description = [{
    Layout inference makes it from a `tile.copy`.

    ```mlir
    tile.tmem_copy %sums to %acc : memref<128x64xf32, #tile.tmem> to !tile.fragment<128x64xf32>
    ```
  }];
  let arguments = (ins Arg<Tile_Tile, "", [MemRead]>:$source,
                       Arg<Tile_Tile, "", [Tile_Overwrite]>:$dest);
  let assemblyFormat = "$source `to` $dest attr-dict `:` type($source) `to` type($dest)";
  let hasVerifier = 1;
}

def Tile_ScaleCopyOp : Tile_Op<"scale_copy", [
    Tile_Collective<"Elected">, Tile_Async<"TensorCore">, Tile_ClusterOpInterface]> {
  let summary = "Starts a copy of scale factors to tensor memory, in order with the gemms";
  let description = [{
    Each 128 words of `source` are 32 rows of four, which go to four columns of every quarter of the
    lanes. With `pair`, the first block of a pair copies for both.

    ```mlir
    tile.scale_copy %words to %factors
        : memref<128xui32, #tile.shared> to memref<128x4xui32, #tile.tmem>
    ```
  }];
  let arguments = (ins Arg<Tile_Tile, "", [MemRead]>:$source, Arg<Tile_Tile, "", [MemWrite]>:$dest,
                       UnitAttr:$pair);
  let assemblyFormat = "$source `to` $dest attr-dict `:` type($source) `to` type($dest)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isPaired() { return getPair(); }
  }];
}
