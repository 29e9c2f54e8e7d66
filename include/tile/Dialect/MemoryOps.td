// Ops that make, view, read and write buffers.

def Tile_AllocOp : Tile_Op<"alloc", [
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "A buffer on the chip";
  let description = [{
    `tile-initialize` clears it if it may be read before it is written.
    A buffer `for` a channel is a multi-buffer, with one copy of its type for each slot, and is
    reached through `tile.slot_view`. Once channels are lowered, `slots` counts the copies.
    `offset` is its place in shared memory, or its first column of tensor memory, once allocated.
    `pin` is the author's layout.

    ```mlir
    %tile = tile.alloc "tile" : memref<64x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins StrAttr:$name, Optional<Tile_ChannelType>:$channel,
                       OptionalAttr<I64Attr>:$offset, OptionalAttr<Tile_PinAttr>:$pin,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$slots);
  let results = (outs Res<Tile_Buffer, "", [MemAlloc]>:$buffer);
  let builders = [OpBuilder<(ins "Type":$type, "const Twine &":$name), [{
    build($_builder, $_state, type, $_builder.getStringAttr(name), Value(), IntegerAttr(),
          PinAttr(), IntegerAttr());
  }]>];
  let assemblyFormat = "$name (`for` $channel^)? attr-dict `:` type($buffer)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isMultiBuffer() { return getChannel() || getSlots(); }
  }];
}

def Tile_SlotViewOp : Tile_Op<"slot_view", [Pure, ViewLikeOpInterface, Tile_Internal,
                                            AllTypesMatch<["buffer", "result"]>]> {
  let summary = "The copy that a multi-buffer has for one slot";
  let description = [{
    Once channels are lowered, the slot is its index, as in `%staged[%index : i32]`.

    ```mlir
    %copy = tile.slot_view %staged[%taken] : memref<16x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins AnyMemRef:$buffer, AnyTypeOf<[Tile_SlotType, I32]>:$slot);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = [{
    $buffer `` `[` $slot `` custom<SlotType>(type($slot)) `]` attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Value getViewSource() { return getBuffer(); }
  }];
}

def Tile_ViewOp : Tile_Op<"view", [Pure, ViewLikeOpInterface]> {
  let summary = "The same bits under another shape or element type";
  let description = [{
    The source is a fragment or contiguous memory. Elements follow each other in row-major order,
    and the first has the lowest bits. `tile-lower-views` removes the views of fragments.

    ```mlir
    %flat = tile.view %image(%rows) : memref<?x8x64xf16> -> memref<?x64xf16>
    ```
  }];
  let arguments = (ins Tile_Buffer:$source, Variadic<Tile_Coordinate>:$dynamic_sizes);
  let results = (outs Tile_Buffer:$result);
  let assemblyFormat = [{
    $source (`(` custom<Sizes>($dynamic_sizes, type($dynamic_sizes))^ `)`)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Value getViewSource() { return getSource(); }
  }];
}

def Tile_FromAddressOp : Tile_Op<"from_address", [Pure, AttrSizedOperandSegments]> {
  let summary = "The global tensor that starts at an address";
  let description = [{
    Such a tensor may overlap any other. Only a strided type takes strides.

    ```mlir
    %pointed = tile.from_address %address sizes(%rows) : memref<?x64xf16>
    ```
  }];
  let arguments = (ins I64:$address, Variadic<Tile_Coordinate>:$dynamic_sizes,
                       Variadic<I64>:$dynamic_strides);
  let results = (outs AnyStridedMemRef:$result);
  let assemblyFormat = [{
    $address (`sizes` `(` custom<Sizes>($dynamic_sizes, type($dynamic_sizes))^ `)`)?
    (`strides` `(` $dynamic_strides^ `)`)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_TensorLayoutOp : Tile_Op<"tensor_layout", [MemoryEffects<[MemWrite]>]> {
  let summary = "Says where the elements of a global tensor lie";
  let description = [{
    `storage` is a view of the tensor's memory. The region computes, from the indices of an
    element, those of its place there. That holds in the whole function, for the tensor's other
    views too, until `tile-apply-tensor-layouts` rewrites the accesses. Of two layouts for one
    tensor, the last counts.

    ```mlir
    tile.tensor_layout %matrix in %columns : memref<8x64xf16> in memref<64x8xf16> {
    ^bb0(%row: i32, %column: i32):
      tile.place [%column, %row]
    }
    ```
  }];
  let arguments = (ins AnyMemRef:$tensor, AnyMemRef:$storage);
  let regions = (region SizedRegion<1>:$map);
  let assemblyFormat = [{
    $tensor `in` $storage attr-dict `:` type($tensor) `in` type($storage) $map
  }];
  let hasRegionVerifier = 1;
}

def Tile_PlaceOp : Tile_Op<"place", [Pure, Terminator, HasParent<"TensorLayoutOp">]> {
  let summary = "Ends a `tile.tensor_layout` with the indices of the place";
  let description = [{
    ```mlir
    tile.place [%column, %row]
    ```
  }];
  let arguments = (ins Variadic<Tile_Coordinate>:$indices);
  let assemblyFormat = "custom<Coordinates>($indices, type($indices)) attr-dict";
}

def Tile_AddressOp : Tile_Op<"address", [Pure]> {
  let summary = "The address of an element of a global tensor";
  let description = [{
    It serves to tell which way two tensors overlap. The element need not exist.

    ```mlir
    %where = tile.address %A[%i, %j] : memref<?x64xf16>
    ```
  }];
  let arguments = (ins AnyStridedMemRef:$buffer, Variadic<Tile_Coordinate>:$indices);
  let results = (outs I64:$result);
  let assemblyFormat = [{
    $buffer custom<Coordinates>($indices, type($indices)) attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [Pure, ViewLikeOpInterface, AttrSizedOperandSegments]> {
  let summary = "A window on a buffer";
  let description = [{
    Dimension `i` of the result runs along dimension `dims[i]` of the buffer, from `origin`, in
    steps of `steps[i]`. Elements outside the buffer are out of bounds, and so are those
    whose position in the window is not below `limits[i]`.

    ```mlir
    %rows = tile.slice %A[%b, %r, %c] dims [1, 2] : memref<8x?x64xf16> -> !tile.region<16x64xf16>
    ```
  }];
  let arguments = (ins Tile_Buffer:$buffer, Variadic<Tile_Coordinate>:$origin,
                       DenseI64ArrayAttr:$dims, OptionalAttr<DenseI64ArrayAttr>:$steps,
                       Variadic<I32>:$limits);
  let results = (outs Tile_RegionType:$result);
  let assemblyFormat = [{
    $buffer custom<Coordinates>($origin, type($origin)) `dims` $dims (`steps` $steps^)?
    (`limits` `(` $limits^ `)`)? attr-dict `:` type($buffer) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Value getViewSource() { return getBuffer(); }
  }];
}

class Tile_ElementOf<string buffer, string value> : TypesMatchWith<
    value # " is an element of " # buffer, buffer, value,
    "::mlir::tile::getValueType($_self)">;

def Tile_LoadOp : Tile_Op<"load", [
    AttrSizedOperandSegments, Tile_ElementOf<"buffer", "result">, Tile_ElementAccessOpInterface]> {
  let summary = "Reads one element";
  let description = [{
    Outside the buffer, or where `mask` is false, the result is `fill`, by default zero.
    Scalars are signless, as in `arith`; only buffers have unsigned element types.

    ```mlir
    %x = tile.load %A[%i, %j] if %inside : memref<?x64xf16>
    ```
  }];
  let arguments = (ins Arg<Tile_Buffer, "", [MemRead]>:$buffer,
                       Variadic<Tile_Coordinate>:$indices, Optional<I1>:$mask,
                       OptionalAttr<TypedAttrInterface>:$fill);
  let results = (outs AnyType:$result);
  let builders = [OpBuilder<(ins "Value":$buffer, "ValueRange":$indices), [{
    build($_builder, $_state, buffer, indices, Value(), TypedAttr());
  }]>];
  let assemblyFormat = [{
    $buffer custom<Coordinates>($indices, type($indices)) (`if` $mask^)? attr-dict
    `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [
    Tile_ElementOf<"buffer", "value">, Tile_ElementAccessOpInterface]> {
  let summary = "Writes one element";
  let description = [{
    A write outside the buffer is dropped.

    ```mlir
    tile.store %x, %A[%i, %j] : memref<?x64xf16>
    ```
  }];
  let arguments = (ins AnyType:$value, Arg<Tile_Buffer, "", [MemWrite]>:$buffer,
                       Variadic<Tile_Coordinate>:$indices);
  let assemblyFormat = [{
    $value `,` $buffer custom<Coordinates>($indices, type($indices)) attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_AtomicOp : Tile_Op<"atomic", [
    AttrSizedOperandSegments, Tile_ElementOf<"buffer", "result">, Tile_ElementAccessOpInterface,
    Tile_SynchronizingOpInterface]> {
  let summary = "Reads, writes or updates one element of global or shared memory, indivisibly";
  let description = [{
    The result is what the element held before. It is zero for a store, and outside the
    buffer, where nothing happens. Outside `tile.parallel` every thread makes the access.

    ```mlir
    %old = tile.atomic <add> %A[%i, %j], %x : f16 {order = #tile.order<release>} : memref<?x64xf16>
    ```
  }];
  let arguments = (ins Tile_AtomicKind:$kind, Arg<AnyMemRef, "", [MemRead, MemWrite]>:$buffer,
                       Variadic<Tile_Coordinate>:$indices, Optional<AnyType>:$value,
                       DefaultValuedAttr<Tile_MemoryOrder, "MemoryOrder::Relaxed">:$order);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $kind $buffer custom<Coordinates>($indices, type($indices)) (`,` $value^ `:` type($value))?
    attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Synchronization getSynchronization() {
      return {getOrder() == MemoryOrder::Relaxed ? SyncScope::None : SyncScope::Device};
    }
  }];
}

def Tile_CopyOp : Tile_Op<"copy", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>, Tile_Collective<>,
    Tile_AsyncOpInterface]> {
  let summary = "Copies a tile, converting its elements";
  let description = [{
    Elements that are out of bounds in the source become `fill`, by default zero, and those that
    are out of bounds in the destination are dropped. `engine` demands a way to move the bytes.
    With `is_async` the copy only starts, by `cp.async`, and a `tile.group_wait` must follow.
    With `adds`, each element is added to global memory as by a relaxed `tile.atomic`.
    `pin` is the author's word on which thread copies each element.
    With a tensor as destination, the result is the updated tensor.

    ```mlir
    tile.copy %rows to %tile : !tile.region<16x64xf16> to memref<16x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins AnyTypeOf<[Tile_Tile, AnyRankedTensor], "", "::mlir::ShapedType">:$source,
                       AnyTypeOf<[Tile_Tile, AnyRankedTensor], "", "::mlir::ShapedType">:$dest,
                       OptionalAttr<TypedAttrInterface>:$fill,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$max_vector,
                       OptionalAttr<Tile_Engine>:$engine,
                       OptionalAttr<Tile_Eviction>:$eviction, UnitAttr:$disable_tma,
                       UnitAttr:$is_async, UnitAttr:$adds, OptionalAttr<Tile_PinAttr>:$pin);
  let results = (outs Optional<AnyRankedTensor>:$result);
  let builders = [OpBuilder<(ins "Value":$source, "Value":$dest), [{
    $_state.addOperands({source, dest});
  }]>];
  let assemblyFormat = [{
    $source `to` $dest attr-dict `:` type($source) `to` type($dest) (`->` type($result)^)?
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    AsyncUnit getAsyncUnit() { return getIsAsync() ? AsyncUnit::AsyncCopy : AsyncUnit::None; }
    bool isLeftInFlight() { return getIsAsync(); }
  }];
}

def Tile_FillOp : Tile_Op<"fill", [Tile_ElementOf<"dest", "value">, Tile_Collective<>]> {
  let summary = "Sets every element of a tile";
  let description = [{
    ```mlir
    tile.fill %acc, %zero : !tile.fragment<64x64xf32>
    ```
  }];
  let arguments = (ins Arg<Tile_Tile, "", [Tile_Overwrite]>:$dest, AnyType:$value);
  let assemblyFormat = "$dest `,` $value attr-dict `:` type($dest)";
  let hasVerifier = 1;
}

def Tile_Im2colOp : Tile_Op<"im2col", [Tile_Collective<>]> {
  let summary = "Gathers a tile of the matrix that turns a convolution into a gemm";
  let description = [{
    `image` is [N, H, W, C]. The matrix has a row for each output pixel (n, y, x) and a column for
    each (window row, window column, channel), both in row-major order; `dest` gets the tile that
    starts at `row` and `column`. Whatever lies outside the image or the matrix is zero.

    ```mlir
    tile.im2col %image[%row, %column] to %tile window <size = 3, stride = 1, dilation = 1, pad = 1>
        : memref<?x8x8x64xf16> to memref<64x64xf16, #tile.shared>
    ```
  }];
  let arguments = (ins Arg<Tile_Image, "", [MemRead]>:$image,
                       Arg<Tile_Tile, "", [Tile_Overwrite]>:$dest,
                       I32:$row, I32:$column, Tile_WindowAttr:$window,
                       OptionalAttr<Tile_Eviction>:$eviction);
  let assemblyFormat = [{
    $image `[` $row `,` $column `]` `to` $dest `window` $window attr-dict
    `:` type($image) `to` type($dest)
  }];
  let hasVerifier = 1;
}
