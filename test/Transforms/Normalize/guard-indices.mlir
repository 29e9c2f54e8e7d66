// RUN: tile-opt %s --tile-guard-indices | FileCheck %s

!row = memref<64xf32, #tile.shared>
!slots = memref<3x64xf32, #tile.shared>
!region = !tile.region<64xf32>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: @elements(
// CHECK: %[[READS:.*]] = arith.cmpi ule, %arg0, %c63
// CHECK-NEXT: tile.load %s [%arg0] if %[[READS]]
// CHECK: %[[WRITES:.*]] = arith.cmpi ule, %arg0, %c63
// CHECK-NEXT: scf.if %[[WRITES]] {
// CHECK-NEXT: tile.store
// EXAMPLE: --tile-guard-indices
func.func @elements(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !row
    %v = tile.load %s[%n] : !row
    tile.store %v, %s[%n] : !row
  }
  return
}

// CHECK-LABEL: @the_second_warpgroup_counts_from_128(
// CHECK-NOT: ule
// CHECK: return
func.func @the_second_warpgroup_counts_from_128(%v: f32, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 384 {
    %s = tile.alloc "s" : memref<128xf32, #tile.shared>
    %thread = tile.thread_id
    %group = arith.floordivsi %thread, %c128 : i32
    %second = arith.cmpi eq, %group, %c1 : i32
    scf.if %second {
      %own = arith.subi %thread, %c128 : i32
      tile.store %v, %s[%own] : memref<128xf32, #tile.shared>
    }
  }
  return
}

// CHECK-LABEL: @a_copy_keeps_its_form_inside(
// CHECK: scf.if
// CHECK-NEXT: tile.copy {{.*}}engine = #tile.engine<tma>
// CHECK-NEXT: else
// CHECK-NOT: engine
// CHECK: tile.parallel
// CHECK: scf.if
// CHECK-NEXT: tile.store
func.func @a_copy_keeps_its_form_inside(%A: memref<64xf32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !slots
    %slot = tile.slice %s[%n, %c0] dims [1] : !slots -> !region
    tile.copy %A to %slot {engine = #tile.engine<tma>} : memref<64xf32> to !region
  }
  return
}

// CHECK-LABEL: @asynchronous_work_is_asserted_and_clamped(
// CHECK: tile.assert %[[FITS:.*]], "an index is outside 's'"
// CHECK: %[[STAGE:.*]] = arith.select %[[FITS]], %arg1
// CHECK: %[[SLOT:.*]] = tile.slice %s [%[[STAGE]],
// CHECK: tile.assert %[[EXISTS:.*]], "an index is outside 'full'"
// CHECK: %[[INDEX:.*]] = arith.select %[[EXISTS]], %arg1
// CHECK: tile.tma_load %arg0 to %[[SLOT]] on %full[%[[INDEX]]]
func.func @asynchronous_work_is_asserted_and_clamped(%A: memref<64xf32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !slots
    %full = tile.barriers "full" [1, 1, 1]
    %slot = tile.slice %s[%n, %c0] dims [1] : !slots -> !region
    tile.tma_load %A to %slot on %full[%n] : memref<64xf32> to !region
  }
  return
}

}
