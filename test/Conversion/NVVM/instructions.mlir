// RUN: tile-opt %s --tile-compile="target=sm_90a" --emit=ptx | FileCheck %s
// RUN: tile-opt %s --tile-compile="target=sm_90a" | FileCheck %s --check-prefix=PLAN
// RUN: tile-opt %s --tile-compile="target=sm_80" | FileCheck %s --check-prefix=OLDER \
// RUN:     --implicit-check-not=griddepcontrol --implicit-check-not=starts_early

// CHECK: griddepcontrol.launch_dependents;
// CHECK: prefetch.global.L2 [
// CHECK: griddepcontrol.wait;
// CHECK: ld.global.b32
// CHECK: shl.b32 [[TWICE:%r[0-9]+]], %r{{[0-9]+}}, 1; // by hand
// CHECK: mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {{.*}}{[[TWICE]]}
// CHECK: bar.arrive 1, 32;

// PLAN: starts_early
// OLDER: prefetch.global.L2
func.func @by_hand(%A: memref<32xi32>, %B: memref<32xi32>) {
  %one = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%one, %one, %one) threads 32 {
    %lane = tile.thread_id
    tile.launch_successor
    %address = tile.address %A[%lane] : memref<32xi32>
    tile.prefetch %address level 2
    tile.await_predecessor
    %word = tile.load %A[%lane] : memref<32xi32>
    %twice = tile.call_extern "twice" (%word : i32) -> i32 {ptx = "shl.b32 $0, $1, 1; // by hand"}
    %sums:2 = tile.warp_mma [16, 8, 8] "f16" "f16" "f16" (%word, %word) (%twice) (%lane, %lane)
        : (i32, i32) (i32) (i32, i32) -> i32, i32
    tile.store %sums#0, %B[%lane] : memref<32xi32>
    tile.named_barrier 1 threads 32 {only_arrives}
  }
  return
}
