// RUN: tile-opt %s --split-input-file --tile-lower-block-order --canonicalize | FileCheck %s
// A second run changes nothing.
// RUN: tile-opt %s --split-input-file --tile-lower-block-order --tile-lower-block-order --canonicalize | FileCheck %s

!tensor = memref<?x?xi32>

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @the_order_of_the_hardware(
// CHECK-NEXT: tile.kernel
// CHECK-NEXT: tile.store %bz, %arg0{{ ?}}[%by, %bx]
func.func @the_order_of_the_hardware(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    tile.store %z, %A[%y, %x] : !tensor
  }
  return
}

// Neighbours store side by side.
// CHECK-LABEL: @a_transpose(
// CHECK: %[[Y:.*]] = arith.minui %{{.*}}, %c15_i32
// CHECK: %[[X:.*]] = arith.minui %{{.*}}, %c5_i32
// CHECK: tile.store %{{.*}}, %arg1{{ ?}}[%[[X]], %[[Y]]]
func.func @a_transpose(%A: !tensor, %B: !tensor, %n: i32) {
  %c6 = arith.constant 6 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "k" (%x, %y, %z) in (%c6, %c16, %n) threads 32 {
    %v = tile.load %A[%y, %x] : !tensor
    tile.store %v, %B[%x, %y] : !tensor
  }
  return
}

// CHECK-LABEL: @groups_of_rows(
// CHECK: tile.kernel {{.*}} threads 32 {{{$}}
// CHECK-NEXT: %[[ABOVE:.*]] = arith.muli %by, %c6_i32
// CHECK-NEXT: arith.addi %[[ABOVE]], %bx
// CHECK: %[[Y:.*]] = arith.minui %{{.*}}, %c15_i32
// CHECK-NEXT: %[[X:.*]] = arith.minui %{{.*}}, %c5_i32
// CHECK-NEXT: tile.store %bz, %arg0{{ ?}}[%[[Y]], %[[X]]]
func.func @groups_of_rows(%A: !tensor, %n: i32) {
  %c6 = arith.constant 6 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "k" (%x, %y, %z) in (%c6, %c16, %n) threads 32 attributes {raster_group = 4} {
    tile.store %z, %A[%y, %x] : !tensor
  }
  return
}

// A launch has at most 65535 blocks along y. Each part then covers one step along z.
// CHECK-LABEL: @a_long_grid_is_launched_in_parts(
// CHECK-NOT: tile.grid_origin 0
// CHECK: %[[FIRST:.*]] = tile.grid_origin 1
// CHECK-NEXT: arith.addi %by, %[[FIRST]]
// CHECK-NOT: tile.grid_origin 1
// CHECK: tile.grid_origin 2
// CHECK-NOT: tile.grid_origin
// CHECK: tile.store %{{[0-9]+}}, %arg0{{ ?}}[%{{[0-9]+}}, %bx]
// EXAMPLE: --tile-lower-block-order
func.func @a_long_grid_is_launched_in_parts(%A: !tensor, %n: i32) {
  %long = arith.constant 65536 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %long, %n) threads 32 {
    tile.store %z, %A[%y, %x] : !tensor
  }
  return
}
}

// -----

// CHECK-LABEL: @the_cpu_takes_any_grid(
// CHECK-NOT: tile.grid_origin
module attributes {tile.target = "cpu"} {
func.func @the_cpu_takes_any_grid(%A: memref<?xi32>, %n: i32) {
  %long = arith.constant 65536 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %long, %n) threads 32 {
    tile.store %z, %A[%y] : memref<?xi32>
  }
  return
}
}
