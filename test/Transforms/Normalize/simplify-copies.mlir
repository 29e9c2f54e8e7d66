// RUN: tile-opt %s --tile-simplify --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.copy --implicit-check-not=tile.parallel

!tensor = memref<?x64xf16>
!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @a_loop_over_a_rectangle_becomes_a_copy(
// CHECK: %[[FROM:.*]] = tile.slice %arg0{{ ?}}[%bx, %{{.*}}] dims [0, 1] :
// CHECK: tile.copy %[[FROM]] to
func.func @a_loop_over_a_rectangle_becomes_a_copy(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.parallel (%i, %j) in (64, 64) {
      %row = arith.addi %x, %i : i32
      %v = tile.load %A[%row, %j] : !tensor
      tile.store %v, %s[%i, %j] : !shared
    }
  }
  return
}

// CHECK-LABEL: @a_bound_on_its_index_becomes_a_limit(
// CHECK: %[[END:.*]] = arith.maxsi %arg1, %bx
// CHECK: %[[LENGTH:.*]] = arith.subi %[[END]], %bx
// CHECK: %[[ROWS:.*]] = arith.minui %[[LENGTH]], %c64
// CHECK: tile.slice %arg0{{.*}} limits(%[[ROWS]],
// CHECK: tile.copy
func.func @a_bound_on_its_index_becomes_a_limit(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.parallel (%i, %j) in (64, 64) {
      %row = arith.addi %x, %i : i32
      %inside = arith.cmpi slt, %row, %n : i32
      %v = tile.load %A[%row, %j] if %inside : !tensor
      tile.store %v, %s[%i, %j] : !shared
    }
  }
  return
}

// CHECK-LABEL: @a_transpose_and_a_triangle_stay_loops(
// CHECK-COUNT-2: tile.parallel
func.func @a_transpose_and_a_triangle_stay_loops(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %A[%j, %i] : !tensor
      tile.store %v, %s[%i, %j] : !shared
    }
    tile.parallel (%i, %j) in (64, 64) {
      %below = arith.cmpi slt, %j, %i : i32
      %v = tile.load %A[%i, %j] if %below : !tensor
      tile.store %v, %s[%i, %j] : !shared
    }
  }
  return
}

// CHECK-LABEL: @an_im2col_is_expanded_unless_tma_can_do_it(
// CHECK: tile.im2col %arg0
// CHECK-NOT: tile.im2col
// CHECK: tile.parallel
// CHECK: tile.load %arg1
// CHECK-NOT: tile.im2col
func.func @an_im2col_is_expanded_unless_tma_can_do_it(
    %A: memref<?x8x8x64xf16> {tile.aligned, tile.name = "A"},
    %B: memref<?x8x8x24xf16> {tile.aligned, tile.name = "B"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.im2col %A[%x, %c0] to %s window <size = 3, stride = 1, dilation = 1, pad = 1>
        : memref<?x8x8x64xf16> to !shared
    // expected-remark @+1 {{[im2col-not-tma reason=the channels of 'B'}}
    tile.im2col %B[%x, %c0] to %s window <size = 3, stride = 1, dilation = 1, pad = 1>
        : memref<?x8x8x24xf16> to !shared
  }
  return
}

}
