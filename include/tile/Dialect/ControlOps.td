// Ops that say which threads run what.

def Tile_KernelOp : Tile_Op<"kernel", [RecursiveMemoryEffects, SingleBlock, NoTerminator,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "Launches a grid of blocks";
  let description = [{
    The body is the program of one block, and its arguments are the block's coordinates.
    `raster_group` is a hint to visit the grid in groups of so many rows, or with `raster_columns`
    columns, for L2 reuse.
    `resident` blocks must fit the registers of a multiprocessor. `cluster` is the blocks of a
    cluster along each dimension. `scratch` is the place in shared memory of the conversion's own
    words, once allocated: the address of tensor memory, or the counters that stand in for barriers.
    `min_blocks`, `producer_registers` and `consumer_registers` are the author's wishes for the
    blocks on a multiprocessor and for the budgets of automatic roles. A budget of zero asks for none.
    A `persistent` kernel is launched with no more blocks than run at once, whatever its grid.
    `launch` is the kernel's entry in the launch plan, once that is made. `profile` is the part of
    that entry which describes what an instrumented kernel records.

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
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$min_blocks,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$producer_registers,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$consumer_registers,
                       OptionalAttr<DenseI64ArrayAttr>:$cluster,
                       OptionalAttr<I64Attr>:$scratch, UnitAttr:$persistent,
                       OptionalAttr<DictionaryAttr>:$launch,
                       OptionalAttr<DictionaryAttr>:$profile);
  let regions = (region SizedRegion<1>:$body_region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getClusterSize() {
      return ShapedType::getNumElements(getCluster().value_or(ArrayRef<int64_t>()));
    }
  }];
}

def Tile_NumBlocksOp : Tile_Op<"num_blocks", [Pure, Tile_Internal]> {
  let summary = "How many blocks of a persistent kernel were launched";
  let description = [{
    ```mlir
    %launched = tile.num_blocks
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_GridOriginOp : Tile_Op<"grid_origin", [Pure, Tile_Internal]> {
  let summary = "Where this launch starts along one dimension of a grid that is launched in parts";
  let description = [{
    ```mlir
    %first = tile.grid_origin 1
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<2>]>:$dim);
  let results = (outs I32:$result);
  let assemblyFormat = "$dim attr-dict";
}

def Tile_RasterizeOp : Tile_Op<"rasterize", [Pure, SameOperandsAndResultType]> {
  let summary = "The row and the column of the tile that has this number";
  let description = [{
    The rows are taken in groups of `group`, the last of which may have fewer. Tiles are numbered
    down each column of a group, then across its columns, and then group by group. Tiles with
    near numbers so share rows and columns, and the blocks that run them share L2. Groups of one
    row give row-major order, and swapping rows and columns gives groups of columns.

    A number past the last tile gives a row past the last. `in_bounds` promises that there is no
    such number. Extents and groups below one count as one.

    ```mlir
    %row, %column = tile.rasterize %n in (%rows, %columns) group %eight : i32
    ```
  }];
  let arguments = (ins Tile_Coordinate:$number, Tile_Coordinate:$rows, Tile_Coordinate:$columns,
                       Tile_Coordinate:$group, UnitAttr:$in_bounds);
  let results = (outs Tile_Coordinate:$row, Tile_Coordinate:$column);
  let assemblyFormat = [{
    $number `in` ` ` `(` $rows `,` $columns `)` `group` $group attr-dict `:` type($number)
  }];
}

def Tile_ParallelOp : Tile_Op<"parallel", [
    RecursiveMemoryEffects, SingleBlock, NoTerminator,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>, Tile_Collective<>]> {
  let summary = "Spreads independent iterations over the threads";
  let description = [{
    `layout` says which thread runs each iteration. Where several threads share one, they all
    update their fragments, and one of them writes to memory. Along a dynamic extent the layout
    repeats as often as needed. `pin` is the author's layout.

    ```mlir
    tile.parallel (%i, %j) in (64, %n) {
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$extents, Variadic<I32>:$dynamic_extents,
                       OptionalAttr<Tile_LayoutAttr>:$layout,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$max_vector,
                       OptionalAttr<Tile_Engine>:$engine,
                       OptionalAttr<Tile_Eviction>:$eviction, OptionalAttr<Tile_PinAttr>:$pin);
  let regions = (region SizedRegion<1>:$body_region);
  let builders = [OpBuilder<(ins "ArrayRef<int64_t>":$extents, CArg<"ValueRange", "{}">:$dynamic)>];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Block::BlockArgListType getIndices() { return getBody()->getArguments(); }
    SmallVector<OpFoldResult> getMixedExtents() {
      return getMixedValues(getExtents(), getDynamicExtents(), getContext());
    }
    bool hasStaticExtents() { return getDynamicExtents().empty(); }
  }];
}

def Tile_RolesOp : Tile_Op<"roles", [
    RecursiveMemoryEffects, SingleBlock, NoTerminator, NoRegionArguments, Tile_Collective<>]> {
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

def Tile_BarrierOp : Tile_FixedOp<"barrier", [Tile_Collective<>, Tile_Synchronizes<"Role">]> {
  let summary = "Waits for all the threads of the enclosing role or block";
  let description = [{
    ```mlir
    tile.barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
}
