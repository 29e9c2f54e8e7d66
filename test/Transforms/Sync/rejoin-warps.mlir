// Any warp barrier that is not listed here fails the test.

// RUN: tile-opt %s --split-input-file --tile-rejoin-warps | FileCheck %s --implicit-check-not=tile.warp_barrier
// A second run changes nothing.
// RUN: tile-opt %s --split-input-file --tile-rejoin-warps --tile-rejoin-warps | FileCheck %s --implicit-check-not=tile.warp_barrier

!tensor = memref<128xf32>

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @before_a_branch_with_a_barrier(
// CHECK: tile.atomic
// CHECK: tile.store
// CHECK-NEXT: tile.warp_barrier
// CHECK-NEXT: scf.if
func.func @before_a_branch_with_a_barrier(%A: !tensor, %x: f32, %n: i32, %flag: i1) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (128) {
      %old = tile.atomic <max> %A[%n], %x : f32 : !tensor
    }
    tile.store %x, %A[%bx] : !tensor
    scf.if %flag {
      tile.barrier
    }
    tile.barrier
  }
  return
}

// CHECK-LABEL: @outside_a_divergent_branch(
// CHECK: scf.if
// CHECK-NEXT: tile.await
// CHECK-NEXT: }
// CHECK-NEXT: tile.warp_barrier
// CHECK-NEXT: }
func.func @outside_a_divergent_branch(%n: i32) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    %full = tile.barriers "full" [1]
    %thread = tile.thread_id
    %is_chosen = arith.cmpi eq, %thread, %n : i32
    scf.for %i = %bx to %n step %n : i32 {
      scf.if %is_chosen {
        tile.await %full[%bx] parity %i
      }
    }
  }
  return
}

// CHECK-LABEL: @only_after_the_wait_of_one_lane(
// CHECK: tile.elect
// CHECK-NEXT: tile.await
// CHECK-NEXT: }
// CHECK-NEXT: tile.warp_barrier
// EXAMPLE: --tile-rejoin-warps
func.func @only_after_the_wait_of_one_lane(%n: i32) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    %full = tile.barriers "full" [1]
    tile.await %full[%bx] parity %n
    tile.elect {
      tile.await %full[%bx] parity %n
    }
    tile.barrier
  }
  return
}
}

// -----

module attributes {tile.target = "gfx942"} {
// CHECK-LABEL: @lanes_in_step(
func.func @lanes_in_step(%A: memref<128xf32>, %x: f32, %n: i32) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    %old = tile.atomic <max> %A[%n], %x : f32 : memref<128xf32>
    tile.barrier
  }
  return
}
}
