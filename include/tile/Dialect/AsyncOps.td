// Ops that start work and wait for it.

def Tile_ChannelOp : Tile_Op<"channel", [Tile_Internal]> {
  let summary = "A queue of loads with `depth` slots";
  let description = [{
    `tile.produce` fills the slots in turn, `tile.wait` takes them in the same order and
    `tile.release` hands them back. The channel keeps a cursor for each of the three, so a
    schedule only moves these ops; slots, parities and counts follow from where they stand.
    `offset` is the place of its barriers in shared memory, once allocated.

    ```mlir
    %loads = tile.channel <tma> depth 3
    ```
  }];
  let arguments = (ins Tile_Engine:$engine, ConfinedAttr<I64Attr, [IntPositive]>:$depth,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<Tile_ChannelType, "", [MemAlloc]>:$channel);
  let assemblyFormat = "$engine `depth` $depth attr-dict";
}

def Tile_ProduceOp : Tile_Op<"produce", [
    RecursiveMemoryEffects, SingleBlock, NoTerminator, NoRegionArguments,
    MemoryEffects<[MemRead, MemWrite]>, Tile_Collective<>, Tile_Internal]> {
  let summary = "Takes a channel's next free slot and starts the loads that fill it";
  let description = [{
    ```mlir
    tile.produce %loads {
    }
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = "$channel attr-dict-with-keyword $body_region";
  let hasVerifier = 1;
}

def Tile_SkipOp : Tile_FixedOp<"skip", [Tile_Internal]> {
  let summary = "Stands for a `tile.produce` on a path that has none";
  let description = [{
    It takes no slot, but counts towards the `ahead` of a wait.

    ```mlir
    tile.skip %loads
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict";
}

def Tile_WaitOp : Tile_FixedOp<"wait", [Tile_Collective<>, Tile_Internal]> {
  let summary = "Waits until a channel's oldest load has landed";
  let description = [{
    `ahead` promises that at least so many produces or skips of the same engine have followed
    that load, which lets an engine that only counts its work leave them in flight.

    ```mlir
    tile.wait %loads ahead 1
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel, DefaultValuedAttr<I64Attr, "0">:$ahead);
  let assemblyFormat = "$channel (`ahead` $ahead^)? attr-dict";
}

def Tile_ReleaseOp : Tile_FixedOp<"release", [Tile_Internal]> {
  let summary = "Hands a channel's oldest slot back to its producer";
  let description = [{
    Where a pair of blocks fill each other's slots, a slot is free once both have handed it back.
    `partner` is then the rank of the other block, or the block's own while it works alone.

    ```mlir
    tile.release %loads
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel, Optional<I32>:$partner);
  let assemblyFormat = "$channel (`with` $partner^)? attr-dict";
}

def Tile_DrainOp : Tile_FixedOp<"drain", [Tile_Internal]> {
  let summary = "Waits, as a channel's producer, until every slot has been handed back";
  let description = [{
    A block whose slots a partner releases may end only after that.

    ```mlir
    tile.drain %loads
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict";
}

def Tile_TmaLoadOp : Tile_Op<"tma_load", [
    AttrSizedOperandSegments, Tile_Async<"Tma">, Tile_CollectiveOpInterface,
    Tile_ClusterOpInterface]> {
  let summary = "Starts a copy from global to shared memory by the tensor memory accelerator";
  let description = [{
    It completes on the channel of the `tile.produce` around it, or else announces its bytes to the
    mbarrier that it names. `multicast` is a set of ranks, whose lowest loads for them all. With
    `barrier_rank` 0, both blocks of a pair credit the first one's barrier, and that block announces
    the bytes of both. Where `shared` is true, the other block of a pair makes the same load into
    its own slot, and each fetches half for both.

    ```mlir
    tile.tma_load %rows to %tile : !tile.region<16x64xf16> to memref<16x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins Arg<Tile_Tile, "", [MemRead]>:$source,
                       Arg<Tile_Tile, "", [Tile_Overwrite]>:$dest,
                       Optional<Tile_BarriersType>:$barriers, Optional<I32>:$index,
                       OptionalAttr<Tile_Eviction>:$eviction, OptionalAttr<I64Attr>:$multicast,
                       OptionalAttr<I64Attr>:$barrier_rank, Optional<I1>:$shared);
  let assemblyFormat = [{
    $source `to` $dest (`on` $barriers^ `` `[` $index `]`)? (`shared` $shared^)? attr-dict
    `:` type($source) `to` type($dest)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLeftInFlight() { return getBarriers() != nullptr; }
    Participants getParticipants() {
      return isLeftInFlight() ? Participants::Elected : Participants::Each;
    }
    bool reachesPeer() { return getMulticast() || getBarrierRank(); }
  }];
}

def Tile_TmaIm2colOp : Tile_Op<"tma_im2col", [
    HasParent<"ProduceOp">, AttrSizedOperandSegments, Tile_Async<"Tma">, Tile_Internal]> {
  let summary = "Starts a `tile.im2col` by the tensor memory accelerator";
  let description = [{
    `corner` is the image and the top and left of the first row's window. Each column of swizzle
    atoms in `dest` has a tap: how far down and right in the window it lies, and its first channel.

    ```mlir
    tile.tma_im2col %image[%n, %top, %left] taps [%down, %right, %channel] to %tile
        window <size = 3, stride = 1, dilation = 1, pad = 1>
        : memref<?x8x8x64xf16> to memref<64x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins Arg<Tile_Image, "", [MemRead]>:$image,
                       Arg<Tile_Tile, "", [Tile_Overwrite]>:$dest,
                       Variadic<I32>:$corner, Variadic<I32>:$taps, Tile_WindowAttr:$window,
                       OptionalAttr<Tile_Eviction>:$eviction);
  let assemblyFormat = [{
    $image `[` $corner `]` `taps` `[` $taps `]` `to` $dest `window` $window attr-dict
    `:` type($image) `to` type($dest)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLeftInFlight() { return false; }
  }];
}

def Tile_TmaStoreOp : Tile_Op<"tma_store", [Tile_Async<"Tma">, Tile_CollectiveOpInterface]> {
  let summary = "Copies from shared to global memory by the tensor memory accelerator";
  let description = [{
    One thread starts the copy and waits until the source has been read. With `drain` it waits
    until the destination has been written, which a later access by the same block needs. With
    `is_async` it only starts the copy, for `tile.commit` and `tile.group_wait`. `adds` is as for
    `tile.copy`.

    ```mlir
    tile.tma_store %tile to %rows : memref<16x64xf16, #tile.shared> to !tile.region<16x64xf16>
    ```
  }];
  let arguments = (ins Arg<Tile_Tile, "", [MemRead]>:$source, Arg<Tile_Tile, "", [MemWrite]>:$dest,
                       OptionalAttr<Tile_Eviction>:$eviction, UnitAttr:$drain,
                       UnitAttr:$is_async, UnitAttr:$adds);
  let assemblyFormat = "$source `to` $dest attr-dict `:` type($source) `to` type($dest)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLeftInFlight() { return getIsAsync(); }
    Participants getParticipants() {
      return isLeftInFlight() ? Participants::Elected : Participants::Each;
    }
  }];
}

def Tile_AsyncLoadOp : Tile_Op<"async_load", [
    AttrSizedOperandSegments, Tile_Async<"AsyncCopy">, Tile_ElementAccessOpInterface]> {
  let summary = "Starts the copy of one element from global to shared memory";
  let description = [{
    It stands in a parallel loop, whose neighbouring iterations merge into one instruction. Outside
    the tensor, or where `mask` is false, it writes zero. With `width` it is an instruction by
    itself, of so many elements, which its author promises to be aligned.

    ```mlir
    tile.async_load %A[%r, %c] to %tile[%i, %j] : memref<?x64xf16> to memref<16x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$source,
                       Variadic<Tile_Coordinate>:$source_indices,
                       Arg<AnyMemRef, "", [MemWrite]>:$dest,
                       Variadic<Tile_Coordinate>:$dest_indices, Optional<I1>:$mask,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$width);
  let assemblyFormat = [{
    $source custom<Coordinates>($source_indices, type($source_indices)) `to`
    $dest custom<Coordinates>($dest_indices, type($dest_indices)) (`if` $mask^)? attr-dict
    `:` type($source) `to` type($dest)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLeftInFlight();
    void getElementAccesses(SmallVectorImpl<ElementAccess> &accesses) {
      accesses.push_back({*this, getSource(), getSourceIndices(), false});
      accesses.push_back({*this, getDest(), getDestIndices(), true});
    }
  }];
  let extraClassDefinition = [{
    bool $cppClass::isLeftInFlight() { return !(*this)->getParentOfType<ProduceOp>(); }
  }];
}

def Tile_GemmWaitOp : Tile_FixedOp<"gemm_wait", [Tile_Collective<>]> {
  let summary = "Waits until at most `pending` async gemms are in flight";
  let description = [{
    `retired` lists the buffers that the finished gemms give back.

    ```mlir
    tile.gemm_wait 0 retires %c : !tile.fragment<64x64xf32>
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending,
                       Variadic<Tile_Buffer>:$retired);
  let assemblyFormat = "$pending attr-dict (`retires` $retired^ `:` type($retired))?";
}

def Tile_FenceOp : Tile_FixedOp<"fence"> {
  let summary = "Orders a thread's ordinary accesses before those of the asynchronous units";
  let description = [{
    It covers shared memory, and with `global` also global memory.

    ```mlir
    tile.fence
    ```
  }];
  let arguments = (ins UnitAttr:$covers_global);
  let assemblyFormat = "(`global` $covers_global^)? attr-dict";
}
