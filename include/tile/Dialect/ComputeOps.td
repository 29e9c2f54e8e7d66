// Ops that compute.

def Tile_GemmOp : Tile_Op<"gemm", [
    AttrSizedOperandSegments, Tile_CollectiveOpInterface, Tile_AsyncOpInterface,
    Tile_ClusterOpInterface]> {
  let summary = "Adds a matrix product to an accumulator";
  let description = [{
    `c += op(a) op(b)`, or `c = op(a) op(b)` where `clear` is true. `mma` is the instruction that
    layout inference chose. `precision` is the least that float32 operands get: one TF32 product,
    three of them, or plain multiply-adds. By default it is `tf32x3`, or `tf32` under fast math.
    An `async` gemm is only issued: its operands belong to it until a `tile.gemm_wait`, or with `c`
    in tensor memory until a `tile.arrive <gemms>` has been awaited. Where the compiler does that
    waiting, `offset` is the place of its mbarriers in shared memory, and a `tile.gemm_wait` serves.

    With `pair`, two blocks multiply as one: each holds its own rows of `a` and `c`, and half of
    `b`'s columns. `scales` are tensor-memory buffers for `a` and `b`, with an E8M0 factor for each
    `granularity` elements of K, and the tile's offset along K. There, `ui8` operands hold two
    4-bit floats each.

    With `metadata`, `a` is 2:4 sparse along K, and holds only two of each group of four elements,
    or for float32 one of each two. Each i16 of `metadata` describes four groups of a row, from its
    lowest bits up, with two bits for the position of each kept quarter of a group.

    ```mlir
    tile.gemm %a, %b, %c {transpose_b} : memref<64x32xf16, #tile.shared>,
        memref<64x32xf16, #tile.shared>, !tile.fragment<64x64xf32>
    ```
  }];
  let arguments = (ins Arg<Tile_Tile, "", [MemRead]>:$a, Arg<Tile_Tile, "", [MemRead]>:$b,
                       Arg<Tile_Tile, "", [MemRead, MemWrite]>:$c, Optional<I1>:$clear,
                       Arg<Variadic<Tile_Tile>, "", [MemRead]>:$scales, Optional<I32>:$scale_start,
                       Arg<Optional<Tile_Tile>, "", [MemRead]>:$metadata,
                       UnitAttr:$transpose_a, UnitAttr:$transpose_b,
                       OptionalAttr<Tile_Precision>:$precision,
                       DefaultValuedAttr<Tile_WarpPolicy, "WarpPolicy::Square">:$policy,
                       OptionalAttr<Tile_MmaAttr>:$mma, UnitAttr:$is_async, UnitAttr:$pair,
                       OptionalAttr<DenseI64ArrayAttr>:$granularity, OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = [{
    (`async` $is_async^)? $a `,` $b `,` $c (`clear` $clear^)?
    (`scales` `(` $scales^ `:` type($scales) `)`)? (`from` $scale_start^)?
    (`sparse` `(` $metadata^ `:` type($metadata) `)`)? attr-dict
    `:` type($a) `,` type($b) `,` type($c)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getM() { return getC().getType().getDimSize(0); }
    int64_t getN() { return getC().getType().getDimSize(1); }
    int64_t getK() { return getB().getType().getDimSize(getTransposeB() ? 1 : 0); }
    /// The elements of K for each one that A holds.
    int64_t getSparsity() { return getMetadata() ? 2 : 1; }
    int64_t getSparseGroup() { return getA().getType().getElementType().isF32() ? 2 : 4; }
    bool isOnTensorMemory() { return isInTensorMemory(getC()); }
    bool isPaired() { return getPair(); }
    bool isLeftInFlight() { return getIsAsync() && isOnTensorMemory(); }
    Participants getParticipants() {
      return isLeftInFlight() ? Participants::Elected : Participants::Role;
    }
    AsyncUnit getAsyncUnit() {
      return getMma() && getMma()->isAsynchronous() ? AsyncUnit::TensorCore : AsyncUnit::None;
    }
  }];
}

def Tile_ReduceOp : Tile_Op<"reduce", [Tile_Collective<>]> {
  let summary = "Combines a fragment's elements along one dimension";
  let description = [{
    `dest` has the shape of `source` with `dim` shortened to the number of partial results. The
    tracer asks for one. Layout inference asks for one per group of threads that cannot exchange
    values by shuffles, and combines those through shared memory.

    ```mlir
    tile.reduce <max> %scores into %peak dim 1
        : !tile.fragment<64x64xf32>, !tile.fragment<64x1xf32>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Arg<Tile_FragmentType, "", [MemRead]>:$source,
                       Arg<Tile_FragmentType, "", [Tile_Overwrite]>:$dest, I64Attr:$dim);
  let assemblyFormat = [{
    $combiner $source `into` $dest `dim` $dim attr-dict
    `:` qualified(type($source)) `,` qualified(type($dest))
  }];
  let hasVerifier = 1;
}

def Tile_ScanOp : Tile_Op<"scan", [Tile_Collective<>]> {
  let summary = "Combines each element of a fragment with those before it along one dimension";
  let description = [{
    With `reverse` it takes those after it. Layout inference sets `segment` where a line leaves its
    warp: each run of so many elements is then scanned by itself, and other ops join the runs.

    ```mlir
    tile.scan <add> %decay dim 1 {reverse} : !tile.fragment<16x64xf32>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner,
                       Arg<Tile_FragmentType, "", [MemRead, MemWrite]>:$fragment, I64Attr:$dim,
                       UnitAttr:$reverse, OptionalAttr<I64Attr>:$segment);
  let assemblyFormat = "$combiner $fragment `dim` $dim attr-dict `:` qualified(type($fragment))";
  let hasVerifier = 1;
}

def Tile_ConvertLayoutOp : Tile_Op<"convert_layout", [
    AllShapesMatch<["source", "dest"]>, AllElementTypesMatch<["source", "dest"]>, Tile_Collective<>,
    Tile_Internal]> {
  let summary = "Copies a fragment to one with another layout";
  let description = [{
    Both fragments have layouts over the same threads. Layout inference makes this op where a loop
    needs elements that its threads do not hold. `tile-lower-layout-conversions` expands those
    that go through shared memory, and the emitters turn the others into selects and shuffles.

    ```mlir
    tile.convert_layout %packed to %striped
      : !tile.fragment<64xf32, #tile.layout<registers = [d0(2, 1)], threads = [d0(32, 2)]>>
      to !tile.fragment<64xf32, #tile.layout<registers = [d0(2, 32)], threads = [d0(32, 1)]>>
    ```
  }];
  let arguments = (ins Arg<Tile_FragmentType, "", [MemRead]>:$source,
                       Arg<Tile_FragmentType, "", [Tile_Overwrite]>:$dest);
  let assemblyFormat = [{
    $source `to` $dest attr-dict `:` qualified(type($source)) `to` qualified(type($dest))
  }];
  let hasVerifier = 1;
}

def Tile_AccumulateOp : Tile_Op<"accumulate", [Tile_ElementAccessOpInterface]> {
  let summary = "Combines a value into an element that other iterations may update too";
  let description = [{
    It stands in a `tile.parallel`, which uses the buffer in no other way than by such ops with the
    same combiner. Each value counts once, in no fixed order, however many threads run its
    iteration. The value may be wider than the element, and the arithmetic is then in its type.

    After `tile-lower-reductions` the op is left only on a GPU's partial results, where all the
    iterations that update an element run in the threads that hold it.

    ```mlir
    tile.accumulate <add> %sums[%i], %x : f16 into !tile.fragment<64xf16>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Arg<Tile_Buffer, "", [MemRead, MemWrite]>:$buffer,
                       Variadic<Tile_Coordinate>:$indices,
                       AnyTypeOf<[AnySignlessInteger, AnyFloat]>:$value);
  let assemblyFormat = [{
    $combiner $buffer custom<Coordinates>($indices, type($indices)) `,` $value attr-dict
    `:` type($value) `into` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_ModOp : Tile_Op<"mod", [Pure, SameOperandsAndResultType]> {
  let summary = "The remainder of a division that rounds down, as Python's `%`";
  let description = [{
    ```mlir
    %column = tile.mod %n, %width : i32
    ```
  }];
  let arguments = (ins SignlessIntegerLike:$lhs, SignlessIntegerLike:$rhs);
  let results = (outs SignlessIntegerLike:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
  let hasFolder = 1;
}
