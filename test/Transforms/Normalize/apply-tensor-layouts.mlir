// RUN: tile-opt %s --tile-apply-tensor-layouts --split-input-file --cse --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.tensor_layout

// CHECK-LABEL: @an_element_goes_to_its_place(
// CHECK: %[[STORAGE:.*]] = tile.view {{.*}} -> memref<8x8x8xf32>
// CHECK: tile.parallel (%[[I:.*]], %[[J:.*]]) in (8, 64)
// CHECK-NEXT: %[[BLOCK:.*]] = arith.floordivsi %[[J]],
// CHECK-NEXT: %[[LANE:.*]] = tile.mod %[[J]],
// CHECK-NEXT: tile.store %{{.*}}, %[[STORAGE]] [%[[BLOCK]], %[[I]], %[[LANE]]]
func.func @an_element_goes_to_its_place(%A: memref<8x64xf32>, %v: f32, %n: i32) {
  %eight = arith.constant 8 : i32
  %blocks = tile.view %A : memref<8x64xf32> -> memref<8x8x8xf32>
  tile.tensor_layout %A in %blocks : memref<8x64xf32> in memref<8x8x8xf32> {
  ^bb0(%i: i32, %j: i32):
    %block = arith.floordivsi %j, %eight : i32
    %lane = tile.mod %j, %eight : i32
    tile.place [%block, %i, %lane]
  }
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.fill %A, %v : memref<8x64xf32>
  }
  return
}

// -----

// CHECK-LABEL: @an_index_outside_the_tensor_stays_outside(
// CHECK: %[[PLACE:.*]] = arith.xori
// CHECK: %[[TESTED:.*]] = arith.select %{{.*}}, %[[PLACE]], %c-1_i32
// CHECK: tile.store %{{.*}} [%[[TESTED]]]
func.func @an_index_outside_the_tensor_stays_outside(%A: memref<64xf32>, %v: f32, %n: i32) {
  tile.tensor_layout %A in %A : memref<64xf32> in memref<64xf32> {
  ^bb0(%i: i32):
    %place = arith.xori %i, %n : i32
    tile.place [%place]
  }
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.store %v, %A[%x] : memref<64xf32>
  }
  return
}

// -----

// CHECK-LABEL: @permuted_dimensions_keep_a_tile_whole(
// CHECK: %[[STORAGE:.*]] = tile.view {{.*}} -> memref<4x16x32xf32>
// CHECK: tile.kernel "k" (%[[X:.*]], %[[Y:.*]], %[[Z:.*]]) in
// CHECK: tile.slice %[[STORAGE]] [%[[Y]], %[[X]], %[[Z]]] dims [1, 2]
// CHECK-NEXT: tile.copy
// EXAMPLE: --tile-apply-tensor-layouts --cse
func.func @permuted_dimensions_keep_a_tile_whole(%A: memref<16x4x32xf32>, %n: i32) {
  %heads = tile.view %A : memref<16x4x32xf32> -> memref<4x16x32xf32>
  tile.tensor_layout %A in %heads : memref<16x4x32xf32> in memref<4x16x32xf32> {
  ^bb0(%row: i32, %head: i32, %column: i32):
    tile.place [%head, %row, %column]
  }
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<8x32xf32, #tile.shared>
    %part = tile.slice %A[%x, %y, %z] dims [0, 2] : memref<16x4x32xf32> -> !tile.region<8x32xf32>
    tile.copy %part to %s : !tile.region<8x32xf32> to memref<8x32xf32, #tile.shared>
  }
  return
}

// -----

// CHECK-LABEL: @the_last_layout_counts(
// CHECK-SAME: %[[A:.*]]: memref<8x8xf32>
// CHECK: tile.kernel "k" (%[[X:.*]], %[[Y:.*]], %{{.*}}) in
// CHECK-NEXT: tile.store %{{.*}}, %[[A]] [%[[X]], %[[Y]]]
func.func @the_last_layout_counts(%A: memref<8x8xf32>, %v: f32, %n: i32) {
  tile.tensor_layout %A in %A : memref<8x8xf32> in memref<8x8xf32> {
  ^bb0(%i: i32, %j: i32):
    tile.place [%j, %i]
  }
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.store %v, %A[%x, %y] : memref<8x8xf32>
  }
  tile.tensor_layout %A in %A : memref<8x8xf32> in memref<8x8xf32> {
  ^bb0(%i: i32, %j: i32):
    tile.place [%i, %j]
  }
  return
}

// -----

func.func @a_layout_for_each_block(%A: memref<64xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{holds for the whole function, so it can depend only on indices and arguments}}
    tile.tensor_layout %A in %A : memref<64xf32> in memref<64xf32> {
    ^bb0(%i: i32):
      %place = arith.xori %i, %x : i32
      tile.place [%place]
    }
  }
  return
}

// -----

func.func @a_view_of_another_width(%A: memref<8x8xf32>, %v: f16, %n: i32) {
  tile.tensor_layout %A in %A : memref<8x8xf32> in memref<8x8xf32> {
  ^bb0(%i: i32, %j: i32):
    tile.place [%j, %i]
  }
  %halves = tile.view %A : memref<8x8xf32> -> memref<128xf16>
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{cannot be viewed in elements of another width}}
    tile.store %v, %halves[%x] : memref<128xf16>
  }
  return
}
