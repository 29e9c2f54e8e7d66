// RUN: tile-opt %s --tile-initialize | FileCheck %s --implicit-check-not=tile.fill

!tensor = memref<64xf32>
!row = memref<64xf32, #tile.shared>
!fragment = !tile.fragment<64xf32>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: @the_fill_comes_as_late_as_it_can(
// CHECK: tile.copy %arg0 to %first
// CHECK: tile.fill %second
// CHECK-NEXT: scf.for
// EXAMPLE: --tile-initialize
func.func @the_fill_comes_as_late_as_it_can(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %first = tile.alloc "first" : !row
    %second = tile.alloc "second" : !row
    tile.copy %A to %first : !tensor to !row
    scf.for %k = %x to %n step %n : i32 {
      tile.copy %second to %A : !row to !tensor
      tile.copy %first to %second : !row to !row
    }
  }
  return
}

// CHECK-LABEL: @each_side_clears_its_own_registers(
// CHECK: scf.if
// CHECK: tile.fill %f
// CHECK: else
// CHECK: tile.fill %f
func.func @each_side_clears_its_own_registers(%A: !tensor, %B: !tensor, %n: i32) {
  %c128 = arith.constant 128 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %f = tile.alloc "f" : !fragment
    %thread = tile.thread_id
    %first = arith.cmpi slt, %thread, %c128 : i32
    scf.if %first {
      tile.copy %f to %A : !fragment to !tensor
    } else {
      tile.copy %f to %B : !fragment to !tensor
    }
  }
  return
}

// CHECK-LABEL: @no_block_writes_to_another_before_that_has_cleared(
// CHECK: tile.fill %s
// CHECK-NEXT: tile.fence
// CHECK-NEXT: tile.cluster_arrive
// CHECK-NEXT: tile.cluster_wait
// CHECK: tile.peer_store
func.func @no_block_writes_to_another_before_that_has_cleared(%A: !tensor, %v: f32, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : !row
    tile.peer_store %v, %s[%c0] at %c0 : !row
    tile.cluster_arrive
    tile.cluster_wait
    tile.copy %s to %A : !row to !tensor
  }
  return
}

}
