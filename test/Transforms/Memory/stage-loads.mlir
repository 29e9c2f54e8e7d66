// RUN: tile-opt %s --tile-stage-loads | FileCheck %s --implicit-check-not='(staged)'

!tiles = memref<64x65536xf32>
!tile = memref<64x64xf32, #tile.shared>
!sums = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_80"} {

// CHECK-LABEL: @short(
// CHECK: %[[S:.*]] = tile.alloc "argument 1 (staged)" : memref<512xf32, #tile.shared>
// CHECK: tile.copy %{{.*}} to %[[S]]
// CHECK: scf.for
// CHECK:   %[[AT:.*]] = arith.addi
// CHECK:   tile.load %[[S]] [
// EXAMPLE: --tile-stage-loads
func.func @short(%A: !tiles {tile.aligned}, %W: memref<65536xf32> {tile.aligned}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel "k" (%x, %y, %z) in (%c1, %c1, %c1) threads 128 {
    %a = tile.alloc "a" : !tile
    %sums = tile.alloc "sums" : !sums
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      %start = arith.muli %k, %c64 : i32
      %part = tile.slice %A[%c0, %start] dims [0, 1] : !tiles -> !tile.region<64x64xf32>
      tile.copy %part to %a : !tile.region<64x64xf32> to !tile
      tile.parallel (%i, %j) in (64, 64) {
        %at = arith.addi %start, %j : i32
        %w = tile.load %W[%at] : memref<65536xf32>
        tile.store %w, %sums[%i, %j] : !sums
      }
    } {tile.num_stages = 2}
  }
  return
}

// The first load would need too much memory for the whole loop. The second differs among threads.
// CHECK-LABEL: @long(
// CHECK: scf.for
// CHECK:   %[[S:.*]] = tile.alloc "argument 1 (staged)" : memref<64xf32, #tile.shared>
// CHECK:   tile.copy %{{.*}} to %[[S]]
// CHECK:   tile.parallel (%{{.*}}, %[[J:.*]]) in
// CHECK:     tile.load %[[S]] [%[[J]]]
// CHECK:     tile.load %arg1
func.func @long(%A: !tiles {tile.aligned}, %W: memref<65536xf32> {tile.aligned}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c1024 = arith.constant 1024 : i32
  tile.kernel "k" (%x, %y, %z) in (%c1, %c1, %c1) threads 128 {
    %a = tile.alloc "a" : !tile
    %sums = tile.alloc "sums" : !sums
    %thread = tile.thread_id
    %own = arith.muli %thread, %c64 : i32
    scf.for %k = %c0 to %c1024 step %c1 : i32 {
      %start = arith.muli %k, %c64 : i32
      %part = tile.slice %A[%c0, %start] dims [0, 1] : !tiles -> !tile.region<64x64xf32>
      tile.copy %part to %a : !tile.region<64x64xf32> to !tile
      tile.parallel (%i, %j) in (64, 64) {
        %at = arith.addi %start, %j : i32
        %w = tile.load %W[%at] : memref<65536xf32>
        %there = arith.addi %at, %own : i32
        %v = tile.load %W[%there] : memref<65536xf32>
        %sum = arith.addf %w, %v : f32
        tile.store %sum, %sums[%i, %j] : !sums
      }
    } {tile.num_stages = 2}
  }
  return
}

}
