// RUN: tile-opt %s --tile-unroll | FileCheck %s --implicit-check-not=scf.for

!regs = !tile.fragment<64x3xf32>

// CHECK-LABEL: @an_inner_index_that_selects_in_a_fragment(
// CHECK-COUNT-3: tile.load
// CHECK-NOT: tile.load
// CHECK: scf.for
// EXAMPLE: --tile-unroll
func.func @an_inner_index_that_selects_in_a_fragment(%f: !regs, %A: memref<64x3xf32>, %v: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  tile.kernel "k" (%x, %y, %z) in (%c1, %c1, %c1) threads 128 {
    tile.parallel (%i) in (64) {
      %sum = scf.for %k = %c0 to %c3 step %c1 iter_args(%total = %v) -> f32 : i32 {
        %e = tile.load %f[%i, %k] : !regs
        %next = arith.addf %total, %e : f32
        scf.yield %next : f32
      }
      scf.for %k = %c0 to %c3 step %c1 : i32 {
        tile.store %sum, %A[%i, %k] : memref<64x3xf32>
      }
    }
  }
  return
}

// CHECK-LABEL: @a_hint_needs_a_short_static_loop(
// CHECK-COUNT-2: tile.store
// CHECK-COUNT-3: scf.for
func.func @a_hint_needs_a_short_static_loop(%A: memref<?xf32>, %v: f32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %many = arith.constant 1000 : i32
  tile.kernel "k" (%x, %y, %z) in (%c1, %c1, %c1) threads 128 {
    scf.for %k = %c0 to %c2 step %c1 : i32 {
      tile.store %v, %A[%k] : memref<?xf32>
    } {tile.unroll}
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.store %v, %A[%k] : memref<?xf32>
    } {tile.unroll}
    scf.for %k = %c0 to %many step %c1 : i32 {
      tile.store %v, %A[%k] : memref<?xf32>
    } {tile.unroll}
    // The emitter makes vectors of this one.
    scf.for %k = %c0 to %c2 step %c1 : i32 {
      tile.store %v, %A[%k] : memref<?xf32>
    } {tile.vectorize}
  }
  return
}
