// What the check lets through compiles for every kind of chip.

// RUN: tile-opt %s --split-input-file --tile-check-input \
// RUN:   | FileCheck %s --implicit-check-not=overflow --implicit-check-not=fastmath \
// RUN:       --implicit-check-not=exact --implicit-check-not=to_nearest_even
// RUN: tile-opt %s --split-input-file --tile-compile=target=cpu --emit=asm -o %t
// RUN: tile-opt %s --split-input-file --tile-compile=target=sm_90a --emit=asm -o %t
// RUN: tile-opt %s --split-input-file --tile-compile=target=gfx942 --emit=asm -o %t

// CHECK-LABEL: @flags_that_only_permit_are_dropped(
func.func @flags_that_only_permit_are_dropped(%A: memref<8xf16>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %sum = arith.addi %x, %n overflow<nsw, nuw> : i32
    %index = arith.divui %sum, %n exact : i32
    %square = arith.mulf %v, %v fastmath<fast> : f32
    %half = arith.truncf %square to_nearest_even : f32 to f16
    tile.store %half, %A[%index] : memref<8xf16>
  }
  return
}

// -----

!part = memref<4x8xi8, strided<[8, 1], offset: ?>>

// CHECK-LABEL: @upstream_copies(
func.func @upstream_copies(%A: memref<8x8xi8>, %B: memref<4x8xf32>, %row: index, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<4x8xi8, #tile.shared>
    %part = memref.subview %A[%row, 0] [4, 8] [1, 1] : memref<8x8xi8> to !part
    memref.copy %part, %s : !part to memref<4x8xi8, #tile.shared>
    linalg.copy {max_vector = 2} ins(%s : memref<4x8xi8, #tile.shared>) outs(%B : memref<4x8xf32>)
  }
  return
}

// -----

!swizzled = memref<8x32xf32, #tile.shared<swizzle = 128>>

// CHECK-LABEL: @a_tensor_as_a_source(
func.func @a_tensor_as_a_source(%t: tensor<16x32xf32>, %B: memref<8x32xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !swizzled
    %part = tensor.extract_slice %t[4, 0] [8, 32] [1, 1] : tensor<16x32xf32> to tensor<8x32xf32>
    tile.copy %part to %s : tensor<8x32xf32> to !swizzled
    tile.copy %s to %B : !swizzled to memref<8x32xf32>
  }
  return
}

// -----

// CHECK-LABEL: @scalar_ops_that_the_tracer_does_not_write(
func.func @scalar_ops_that_the_tracer_does_not_write(%A: memref<?xi32>, %B: memref<?xf32>, %n: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : i64
  %size = memref.dim %A, %c0 : memref<?xi32>
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    scf.for %k = %c0 to %size step %c1 {
      %i = arith.index_cast %k : index to i32
      %a = tile.load %A[%i] : memref<?xi32>
      %wide = arith.extui %a : i32 to i64
      %square = arith.muli %wide, %wide : i64
      %shifted = arith.shrui %square, %c32 : i64
      %high = arith.trunci %shifted : i64 to i32
      %quotient = arith.divsi %high, %a : i32
      %rest = arith.remsi %quotient, %n : i32
      %leading = math.ctlz %rest : i32
      %trailing = math.cttz %leading : i32
      %b = tile.load %B[%trailing] : memref<?xf32>
      %fused = math.fma %b, %b, %b : f32
      %whole = math.round %fused : f32
      tile.store %whole, %B[%i] : memref<?xf32>
    }
  }
  return
}
