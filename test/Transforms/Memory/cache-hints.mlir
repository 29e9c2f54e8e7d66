// RUN: tile-opt %s --tile-cache-hints | FileCheck %s --implicit-check-not=tile.prefetch \
// RUN:   --implicit-check-not=eviction

!rows = memref<?x65536xf32>
!row = !tile.fragment<4096xf32>

module attributes {tile.target = "sm_90a"} {

// A line holds 32 elements, so 128 prefetches cover a step. The second loop waits for no other
// thread, and reads the row for the last time.
// CHECK-LABEL: @two_sweeps(
// CHECK: scf.for %[[K:.*]] = %c0{{.*}} to %c16
// CHECK:   %[[NEXT:.*]] = arith.addi %[[K]], %c1
// CHECK:   tile.parallel (%{{.*}}) in (128)
// CHECK:     arith.muli %[[NEXT]], %c4096
// CHECK:     tile.prefetch %{{.*}} level 2
// CHECK:   tile.reduce
// CHECK: scf.for
// CHECK:   tile.parallel (%{{.*}}) in (4096) attributes {eviction = #tile.eviction<evict_first>}
// EXAMPLE: --tile-cache-hints
func.func @two_sweeps(%X: !rows, %Y: !rows, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %c4096 = arith.constant 4096 : i32
  tile.kernel "k" (%r, %y, %z) in (%n, %c1, %c1) threads 128 {
    %x = tile.alloc "x" : !row
    %top = tile.alloc "top" : !tile.fragment<1xf32>
    scf.for %k = %c0 to %c16 step %c1 : i32 {
      %start = arith.muli %k, %c4096 : i32
      tile.parallel (%j) in (4096) {
        %at = arith.addi %start, %j : i32
        %v = tile.load %X[%r, %at] : !rows
        tile.store %v, %x[%j] : !row
      }
      tile.reduce <max> %x into %top dim 0 : !row, !tile.fragment<1xf32>
    }
    scf.for %k = %c0 to %c16 step %c1 : i32 {
      %start = arith.muli %k, %c4096 : i32
      tile.parallel (%j) in (4096) {
        %at = arith.addi %start, %j : i32
        %v = tile.load %X[%r, %at] : !rows
        tile.store %v, %Y[%r, %at] : !rows
      }
    }
  }
  return
}

// CHECK-LABEL: @an_index_from_data_is_not_known_ahead(
func.func @an_index_from_data_is_not_known_ahead(%X: !rows, %I: memref<16xi32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "k" (%r, %y, %z) in (%n, %c1, %c1) threads 128 {
    %x = tile.alloc "x" : !row
    %top = tile.alloc "top" : !tile.fragment<1xf32>
    scf.for %k = %c0 to %c16 step %c1 : i32 {
      %from = tile.load %I[%k] : memref<16xi32>
      tile.parallel (%j) in (4096) {
        %v = tile.load %X[%from, %j] : !rows
        tile.store %v, %x[%j] : !row
      }
      tile.reduce <max> %x into %top dim 0 : !row, !tile.fragment<1xf32>
    }
  }
  return
}

}
