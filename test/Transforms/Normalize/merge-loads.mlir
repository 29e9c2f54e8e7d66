// RUN: tile-opt %s --tile-merge-loads | FileCheck %s

// CHECK-LABEL: @loads_merge_until_something_writes(
// CHECK: %[[FIRST:.*]] = tile.load
// CHECK-NEXT: arith.addf %[[FIRST]], %[[FIRST]]
// CHECK-NEXT: tile.store
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
// EXAMPLE: --tile-merge-loads
func.func @loads_merge_until_something_writes(%A: memref<64xf32>, %B: memref<64xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %i = arith.addi %x, %n : i32
    %a = tile.load %A[%i] : memref<64xf32>
    %j = arith.addi %x, %n : i32
    %b = tile.load %A[%j] : memref<64xf32>
    %sum = arith.addf %a, %b : f32
    tile.store %sum, %B[%x] : memref<64xf32>
    %c = tile.load %A[%i] : memref<64xf32>
    tile.barrier
    %d = tile.load %A[%i] : memref<64xf32>
  }
  return
}
