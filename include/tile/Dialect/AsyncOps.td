// Ops that start work and wait for it.

def Tile_ChannelOp : Tile_Op<"channel", [HasParent<"KernelOp">, Tile_Internal]> {
  let summary = "A queue of loads with `depth` slots, from its producers to its consumers";
  let description = [{
    `tile.produce` fills the slots in turn, `tile.wait` takes them in the same order and
    `tile.release` hands them back. Indices, parities and counts follow from where these ops stand,
    so a schedule only moves them.

    The producers and the consumers are ranges of threads: the kernel's, or those of roles. Every
    producer fills its part of every slot. Every consumer takes every slot, unless they take them
    `in_turns`: then one takes each slot, and the others pass it by `tile.advance`. In a `paired`
    channel, the two blocks of a cluster may fill each other's slots. `offset` is the place of its
    barriers in shared memory, once allocated.

    ```mlir
    %loads = tile.channel <tma> depth 3 from [0, 128) to [0, 128)
    ```
  }];
  let arguments = (ins Tile_Engine:$engine, ConfinedAttr<I64Attr, [IntPositive]>:$depth,
                       DenseI64ArrayAttr:$producers, DenseI64ArrayAttr:$consumers,
                       UnitAttr:$in_turns, UnitAttr:$paired, OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<Tile_ChannelType, "", [MemAlloc]>:$channel);
  // With one slot, which the same threads fill and take.
  let builders = [OpBuilder<(ins "Engine":$engine, "ThreadRange":$threads), [{
    int64_t bounds[] = {threads.begin, threads.end};
    build($_builder, $_state, engine, 1, bounds, bounds, false, false, IntegerAttr());
  }]>];
  let assemblyFormat = [{
    $engine `depth` $depth `from` custom<ThreadRanges>($producers)
    `to` custom<ThreadRanges>($consumers) attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    SmallVector<ThreadRange> getProducerThreads();
    SmallVector<ThreadRange> getConsumerThreads();
  }];
}

def Tile_ProduceOp : Tile_Op<"produce", [RecursiveMemoryEffects, SingleBlock, NoTerminator,
    MemoryEffects<[MemRead, MemWrite]>, Tile_Collective<>, Tile_Internal,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "Takes a channel's next free slot and starts the loads that fill it";
  let description = [{
    The slot is the argument of the body, and needs no name if the body does not use it.

    ```mlir
    tile.produce %loads into %free {
    }
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel);
  let regions = (region SizedRegion<1>:$body_region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "Value":$channel)>];
  let assemblyFormat = "$channel attr-dict-with-keyword custom<SlotRegion>($body_region)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    BlockArgument getSlot() { return getBody()->getArgument(0); }
  }];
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
  let hasVerifier = 1;
}

def Tile_WaitOp : Tile_FixedOp<"wait", [Tile_Collective<>, Tile_Internal,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Waits until a channel's next slot is full, and gives that slot";
  let description = [{
    Loops and branches can carry the slot, so a consumer may hold several at once.
    `ahead` promises that at least so many produces or skips of the same engine have followed
    that slot's, which lets an engine that only counts its work leave them in flight.

    ```mlir
    %taken = tile.wait %loads ahead 1
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel, DefaultValuedAttr<I64Attr, "0">:$ahead);
  let results = (outs Tile_SlotType:$slot);
  let assemblyFormat = "$channel (`ahead` $ahead^)? attr-dict";
  let hasVerifier = 1;
}

def Tile_AdvanceOp : Tile_FixedOp<"advance", [Tile_Collective<>, Tile_Internal]> {
  let summary = "Passes the next `count` slots of a channel, which other consumers take";
  let description = [{
    A barrier can tell only one phase from the next. So the consumers must keep in step by other
    means: none may wait for a slot before that slot's previous phase has been filled.

    ```mlir
    tile.advance %turns by %count
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel, I32:$count);
  let assemblyFormat = "$channel `by` $count attr-dict";
  let hasVerifier = 1;
}

def Tile_NoSlotOp : Tile_Op<"no_slot", [Pure, Tile_Internal]> {
  let summary = "What a loop carries until it has a slot";
  let description = [{
    It must be neither addressed nor released.

    ```mlir
    %none = tile.no_slot
    ```
  }];
  let results = (outs Tile_SlotType:$slot);
  let assemblyFormat = "attr-dict";
}

def Tile_ReleaseOp : Tile_FixedOp<"release", [Tile_Internal]> {
  let summary = "Hands a slot back to the producers of its channel";
  let description = [{
    In a `paired` channel, a slot is free once both blocks have handed it back. `partner` is then
    the rank of the other block, or the block's own while it works alone.

    ```mlir
    tile.release %loads[%taken]
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel, Tile_SlotType:$slot, Optional<I32>:$partner);
  let assemblyFormat = "$channel `` `[` $slot `]` (`with` $partner^)? attr-dict";
  let hasVerifier = 1;
}

def Tile_DrainOp : Tile_FixedOp<"drain", [Tile_Internal]> {
  let summary = "Waits, as a channel's producer, until every slot has been handed back";
  let description = [{
    A block of a `paired` channel may end only after that, as its partner's releases reach it.

    ```mlir
    tile.drain %paired
    ```
  }];
  let arguments = (ins Tile_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict";
  let hasVerifier = 1;
}

def Tile_ElectOp : Tile_Op<"elect", [RecursiveMemoryEffects, SingleBlock, NoTerminator,
                                     NoRegionArguments, Tile_Collective<>, Tile_Internal]> {
  let summary = "Runs its body in one of the threads that reach it";
  let description = [{
    That thread issues whatever one thread issues for all, such as a TMA load.

    ```mlir
    tile.elect {
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = "attr-dict-with-keyword $body_region";
}

def Tile_CounterWaitOp : Tile_FixedOp<"counter_wait", [Tile_Synchronizes<"Thread", "Wait">, Tile_Internal]> {
  let summary = "Waits until at most `pending` of an AMD wave's memory instructions are in flight";
  let description = [{
    ```mlir
    tile.counter_wait 4
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<63>]>:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Tile_TmaLoadOp : Tile_Op<"tma_load", [
    AttrSizedOperandSegments, Tile_Async<"Tma">, Tile_CollectiveOpInterface,
    Tile_ClusterOpInterface]> {
  let summary = "Starts a copy from global to shared memory by the tensor memory accelerator";
  let description = [{
    It completes on the channel of the `tile.produce` around it, or else on the mbarrier that it
    names. It announces its bytes there, unless an arrival has `announced` them.
    `multicast` is a set of ranks, whose lowest loads for them all. With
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
                       OptionalAttr<I64Attr>:$barrier_rank, Optional<I1>:$shared,
                       UnitAttr:$announced);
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
    bool reachesPeer() { return getMulticast() || getBarrierRank() || getShared(); }
  }];
}

def Tile_TmaIm2colOp : Tile_Op<"tma_im2col", [
    AttrSizedOperandSegments, Tile_Async<"Tma">, Tile_CollectiveOpInterface, Tile_Internal]> {
  let summary = "Starts a `tile.im2col` by the tensor memory accelerator";
  let description = [{
    `corner` is the image and the top and left of the first row's window. Each column of swizzle
    atoms in `dest` has a tap: how far down and right in the window it lies, and its first channel.
    It completes on the channel of the `tile.produce` around it, or else on an mbarrier that
    expects its bytes.

    ```mlir
    tile.tma_im2col %image[%n, %top, %left] taps [%down, %right, %channel] to %tile
        window <size = 3, stride = 1, dilation = 1, pad = 1>
        : memref<?x8x8x64xf16> to memref<64x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins Arg<Tile_Image, "", [MemRead]>:$image,
                       Arg<Tile_Tile, "", [Tile_Overwrite]>:$dest,
                       Variadic<I32>:$corner, Variadic<I32>:$taps, Tile_WindowAttr:$window,
                       OptionalAttr<Tile_Eviction>:$eviction,
                       Optional<Tile_BarriersType>:$barriers, Optional<I32>:$index);
  let assemblyFormat = [{
    $image `[` $corner `]` `taps` `[` $taps `]` `to` $dest (`on` $barriers^ `` `[` $index `]`)?
    `window` $window attr-dict
    `:` type($image) `to` type($dest)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLeftInFlight() { return getBarriers() != nullptr; }
    Participants getParticipants() {
      return isLeftInFlight() ? Participants::Elected : Participants::Each;
    }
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

def Tile_TurnOp : Tile_FixedOp<"turn", [Tile_Collective<>, Tile_Internal]> {
  let summary = "Makes the warpgroups of a role take turns";
  let description = [{
    `open` gives the turn to the first warpgroup. Each then waits for it at `take`, and hands it to
    the next at `pass`. `close` ends the round that has come back to the first. No access of memory
    relies on this order.

    ```mlir
    tile.turn <take>
    ```
  }];
  let arguments = (ins Tile_TurnStep:$step);
  let assemblyFormat = "$step attr-dict";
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
