// Ops that say which threads run what.

def Tile_KernelOp : Tile_Op<"kernel", [RecursiveMemoryEffects, SingleBlock, NoTerminator,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "Launches a grid of blocks";
  let description = [{
    The body is the program of one block, and its arguments are the block's coordinates.
    `raster_group` is a hint to visit the grid in groups of that many rows (or columns), for L2 reuse.
    `resident` blocks must fit the registers of a multiprocessor. `cluster` is the blocks of a
    cluster along each dimension. `scratch` is the place in shared memory of the conversion's own
    words, once allocated: the address of tensor memory, or the counters that stand in for barriers.
    A `persistent` kernel is launched with no more blocks than run at once, whatever its grid.

    ```mlir
    tile.kernel "scale" (%bx, %by, %bz) in (%gx, %gy, %gz) threads 128 {
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, Variadic<I32>:$grid,
                       ConfinedAttr<I64Attr, [IntPositive]>:$threads,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$raster_group,
                       UnitAttr:$raster_columns,
                       OptionalAttr<I64Attr>:$shared_bytes,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$resident,
                       OptionalAttr<DenseI64ArrayAttr>:$cluster,
                       OptionalAttr<I64Attr>:$scratch, UnitAttr:$persistent);
  let regions = (region SizedRegion<1>:$body_region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getClusterSize() {
      return ShapedType::getNumElements(getCluster().value_or(ArrayRef<int64_t>()));
    }
  }];
}

def Tile_NumBlocksOp : Tile_Op<"num_blocks", [Pure]> {
  let summary = "How many blocks of a persistent kernel were launched";
  let description = [{
    ```mlir
    %launched = tile.num_blocks
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ParallelOp : Tile_Op<"parallel", [RecursiveMemoryEffects, SingleBlock, NoTerminator,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "Spreads independent iterations over the threads";
  let description = [{
    `layout` says which thread runs each iteration. Where several threads share one, they all
    update their fragments, and one of them writes to memory. Along a dynamic extent the layout
    repeats as often as needed.

    ```mlir
    tile.parallel (%i, %j) in (64, %n) {
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$extents, Variadic<I32>:$dynamic_extents,
                       OptionalAttr<Tile_LayoutAttr>:$layout,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$max_vector,
                       OptionalAttr<Tile_Engine>:$engine,
                       OptionalAttr<Tile_Eviction>:$eviction);
  let regions = (region SizedRegion<1>:$body_region);
  let builders = [OpBuilder<(ins "ArrayRef<int64_t>":$extents, CArg<"ValueRange", "{}">:$dynamic)>];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Block::BlockArgListType getIndices() { return getBody()->getArguments(); }
  }];
}

def Tile_RolesOp : Tile_Op<"roles", [RecursiveMemoryEffects, SingleBlock, NoTerminator,
                                     NoRegionArguments]> {
  let summary = "Gives disjoint ranges of warps a program each";
  let description = [{
    The regions run at the same time. Tile operations and barriers inside one involve only its
    threads. A role may ask for a number of registers per thread.

    ```mlir
    tile.roles threads [256, 384) registers 24 {
    } threads [0, 256) registers 240 {
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$begins, DenseI64ArrayAttr:$ends,
                       DenseI64ArrayAttr:$registers);
  let regions = (region VariadicRegion<SizedRegion<1>>:$roles);
  // With an empty program for each range.
  let builders = [OpBuilder<(ins "ArrayRef<std::pair<int64_t, int64_t>>":$ranges,
                                 CArg<"ArrayRef<int64_t>", "{}">:$registers)>];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Tile_BarrierOp : Tile_Op<"barrier", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Waits for all the threads of the enclosing role or block";
  let description = [{
    ```mlir
    tile.barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
}
