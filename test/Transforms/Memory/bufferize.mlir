// RUN: tile-opt %s --tile-bufferize --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=.copy --implicit-check-not="tensor<"

!whole = memref<64x64xf16>
!large = memref<256x256xf16>
!region = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>
!swizzled = memref<64x64xf16, #tile.shared<swizzle = 128>>
!strided = memref<64x64xf16, strided<[256, 1]>>

// CHECK-LABEL: @identity_layouts_give_memref_copy(
// CHECK-NEXT: memref.copy %arg0, %arg1
func.func @identity_layouts_give_memref_copy(%A: !whole, %s: !shared) {
  tile.copy %A to %s : !whole to !shared
  return
}

// CHECK-LABEL: @a_swizzle_gives_linalg_copy(
// CHECK-NEXT: linalg.copy ins(%arg0 : {{.*}}) outs(%arg1 :
func.func @a_swizzle_gives_linalg_copy(%A: !whole, %s: !swizzled) {
  tile.copy %A to %s : !whole to !swizzled
  return
}

// CHECK-LABEL: @a_slice_in_bounds_becomes_a_subview(
// CHECK-NOT: tile.slice
// CHECK: %[[VIEW:.*]] = memref.subview %arg0[64, 128] [64, 64] [2, 1]
// CHECK-NEXT: linalg.copy ins(%[[VIEW]] : memref<64x64xf16, strided<[512, 1], offset: 16512>>) outs(%arg1 :
// EXAMPLE: --tile-bufferize
func.func @a_slice_in_bounds_becomes_a_subview(%A: !large, %s: !shared) {
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %r = tile.slice %A[%c64, %c128] dims [0, 1] steps [2, 1] : !large -> !region
  tile.copy %r to %s : !region to !shared
  return
}

// CHECK-LABEL: @a_fixed_index_drops_its_dimension(
// CHECK: memref.subview %arg0[1, 0, 0] [1, 64, 64] [1, 1, 1] : memref<2x64x64xf16> to memref<64x64xf16,
// CHECK-NEXT: linalg.copy
func.func @a_fixed_index_drops_its_dimension(%A: memref<2x64x64xf16>, %s: !shared) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %r = tile.slice %A[%c1, %c0, %c0] dims [1, 2] : memref<2x64x64xf16> -> !region
  tile.copy %r to %s : !region to !shared
  return
}

// CHECK-LABEL: @memref_copy_stays_only_without_a_layout(
// CHECK-NEXT: memref.copy %arg0, %arg2
// CHECK-NEXT: linalg.copy ins(%arg1 : {{.*}}) outs(%arg2 :
// CHECK-NEXT: linalg.copy ins(%arg2 : {{.*}}) outs(%arg1 :
func.func @memref_copy_stays_only_without_a_layout(%A: !whole, %B: !strided, %C: !whole) {
  memref.copy %A, %C : !whole to !whole
  memref.copy %B, %C : !strided to !whole
  memref.copy %C, %B : !whole to !strided
  return
}

// CHECK-LABEL: @hints_survive(
// CHECK-NEXT: linalg.copy {disable_tma, engine = #tile.engine<cp_async>, max_vector = 4 : i64}
func.func @hints_survive(%A: !strided, %s: !shared) {
  tile.copy %A to %s {engine = #tile.engine<cp_async>, max_vector = 4, disable_tma}
      : !strided to !shared
  return
}

// CHECK-LABEL: @overhangs_reversals_conversions_and_fragments_stay(
// CHECK-COUNT-4: tile.copy
func.func @overhangs_reversals_conversions_and_fragments_stay(
    %A: !large, %s: !shared, %wide: memref<64x64xf32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %anywhere = tile.slice %A[%n, %c0] dims [0, 1] : !large -> !region
  tile.copy %anywhere to %s : !region to !shared
  %reversed = tile.slice %A[%c128, %c0] dims [0, 1] steps [-1, 1] : !large -> !region
  tile.copy %reversed to %s : !region to !shared
  tile.copy %wide to %s : memref<64x64xf32> to !shared
  %f = tile.alloc "f" : !tile.fragment<64x64xf16>
  tile.copy %s to %f : !shared to !tile.fragment<64x64xf16>
  return
}

// -----

!tile = tensor<8x8xf32>
!large = tensor<64x64xf32>

// CHECK-LABEL: @whole_tensors_are_copied_in_place(
// CHECK-SAME: %arg0: memref<8x8xf32>, %arg1: memref<8x8xf32>
// CHECK-NEXT: memref.copy %arg0, %arg1
func.func @whole_tensors_are_copied_in_place(%a: !tile, %b: !tile) -> !tile {
  %0 = tile.copy %a to %b : !tile to !tile -> !tile
  return %0 : !tile
}

// CHECK-LABEL: @a_slice_of_a_tensor_gives_linalg_copy(
// CHECK-NOT: memref.alloc
// CHECK: %[[VIEW:.*]] = memref.subview %arg0[8, 16] [8, 8]
// CHECK-NEXT: linalg.copy ins(%[[VIEW]] : {{.*}}strided{{.*}}) outs(%arg1 :
func.func @a_slice_of_a_tensor_gives_linalg_copy(%a: !large, %b: !tile) -> !tile {
  %slice = tensor.extract_slice %a[8, 16] [8, 8] [1, 1] : !large to !tile
  %0 = tile.copy %slice to %b : !tile to !tile -> !tile
  return %0 : !tile
}

// CHECK-LABEL: @so_do_the_copies_that_bufferization_adds(
// CHECK: %[[VIEW:.*]] = memref.subview %arg1[8, 16] [8, 8]
// CHECK-NEXT: linalg.copy ins(%arg0 : {{.*}}) outs(%[[VIEW]] :
func.func @so_do_the_copies_that_bufferization_adds(%a: !tile, %b: !large) -> !large {
  %0 = tensor.insert_slice %a into %b[8, 16] [8, 8] [1, 1] : !tile into !large
  return %0 : !large
}

// The copy overwrites all of the new buffer, so the old values need not move there first.
// CHECK-LABEL: @a_destination_that_is_still_needed_is_not_overwritten(
// CHECK: %[[NEW:.*]] = memref.alloc
// CHECK-NEXT: memref.copy %arg0, %[[NEW]]
// CHECK: return %[[NEW]], %arg1
func.func @a_destination_that_is_still_needed_is_not_overwritten(%a: !tile, %b: !tile)
    -> (!tile, !tile) {
  %0 = tile.copy %a to %b : !tile to !tile -> !tile
  return %0, %b : !tile, !tile
}
