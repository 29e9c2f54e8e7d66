// Upstream's passes see the ops through their memory effects and folders.

// RUN: tile-opt %s --canonicalize --cse | FileCheck %s

!shared = memref<64xf32, #tile.shared>

// CHECK-LABEL: @unused_reads_views_and_buffers_go
// CHECK-NEXT: return
func.func @unused_reads_views_and_buffers_go(%A: memref<64xf32>, %i: i32) {
  %s = tile.alloc "s" : !shared
  %view = tile.view %A : memref<64xf32> -> memref<8x8xf32>
  %slice = tile.slice %A[%i] dims [0] : memref<64xf32> -> !tile.region<8xf32>
  tile.parallel (%j) in (64) {
    %x = tile.load %A[%j] : memref<64xf32>
  }
  return
}

// CHECK-LABEL: @equal_loads_merge
// CHECK-NEXT: %[[X:.*]] = tile.load
// CHECK-NEXT: return %[[X]], %[[X]]
func.func @equal_loads_merge(%s: !shared, %i: i32) -> (f32, f32) {
  %x = tile.load %s[%i] : !shared
  %y = tile.load %s[%i] : !shared
  return %x, %y : f32, f32
}

// CHECK-LABEL: @loads_do_not_merge_across_writes_or_waits
// CHECK-COUNT-5: tile.load
func.func @loads_do_not_merge_across_writes_or_waits(
    %A: memref<64xf32>, %s: !shared, %i: i32, %one: f32)
    -> (f32, f32, f32, f32, f32) {
  %0 = tile.load %s[%i] : !shared
  tile.copy %A to %s : memref<64xf32> to !shared
  %1 = tile.load %s[%i] : !shared
  tile.fill %s, %one : !shared
  %2 = tile.load %s[%i] : !shared
  tile.barrier
  %3 = tile.load %s[%i] : !shared
  tile.group_wait <cp_async> 0
  %4 = tile.load %s[%i] : !shared
  return %0, %1, %2, %3, %4 : f32, f32, f32, f32, f32
}

// CHECK-LABEL: @nor_across_the_wait_for_a_channel
// CHECK: tile.load
// CHECK: tile.wait
// CHECK: tile.load
func.func @nor_across_the_wait_for_a_channel(%A: memref<64xf32>, %i: i32) {
  tile.kernel "k" (%x, %y, %z) in (%i, %i, %i) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    %0 = tile.load %s[%i] : !shared
    tile.wait %loads
    %1 = tile.load %s[%i] : !shared
    %sum = arith.addf %0, %1 : f32
    tile.store %sum, %A[%i] : memref<64xf32>
  }
  return
}

// CHECK-LABEL: @equal_allocations_stay_apart
// CHECK-COUNT-2: tile.alloc
func.func @equal_allocations_stay_apart() -> (!shared, !shared) {
  %0 = tile.alloc "s" : !shared
  %1 = tile.alloc "s" : !shared
  return %0, %1 : !shared, !shared
}

// CHECK-LABEL: @mod_folds_as_in_python
// CHECK-DAG: %[[TWO:.*]] = arith.constant 2 : i32
// CHECK-DAG: %[[ZERO:.*]] = arith.constant 0 : i32
// CHECK: %[[KEPT:.*]] = tile.mod %{{.*}}, %[[ZERO]]
// CHECK: return %[[TWO]], %[[ZERO]], %[[KEPT]]
func.func @mod_folds_as_in_python(%n: i32) -> (i32, i32, i32) {
  %minus7 = arith.constant -7 : i32
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %0 = tile.mod %minus7, %c3 : i32
  %1 = tile.mod %n, %c1 : i32
  %2 = tile.mod %c3, %c0 : i32
  return %0, %1, %2 : i32, i32, i32
}
