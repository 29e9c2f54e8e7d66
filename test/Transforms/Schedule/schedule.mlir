// RUN: tile-opt %s --tile-schedule \
// RUN:   | FileCheck %s --implicit-check-not=tile.stage --implicit-check-not=tile.order

!tensor = memref<?xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>
!regs = !tile.fragment<64xf32>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: @an_early_load_is_left_to_a_multi_buffer(
// CHECK: tile.alloc "s"
// CHECK-NOT: tile.alloc
// CHECK: scf.for %{{.*}} to %arg2 step
// CHECK-NOT: scf.if
// CHECK: tile.copy %{{.*}} to %s
// CHECK: tile.copy %s to
// CHECK-NEXT: } {tile.num_stages = 3 : i64}
// EXAMPLE: --tile-schedule
func.func @an_early_load_is_left_to_a_multi_buffer(%A: !tensor, %B: !tensor, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %from = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.copy %from to %s : !region to !shared
      %to = tile.slice %B[%k] dims [0] : !tensor -> !region
      tile.copy %s to %to : !shared to !region
    } {tile.stage = array<i64: 0, 2>, tile.order = array<i64: 0, 1>}
  }
  return
}

// CHECK-LABEL: @a_fragment_gets_a_version_for_each_stage(
// CHECK: %[[END:.*]] = arith.addi %arg2, %c1
// CHECK: scf.for %{{.*}} to %[[END]] step
// CHECK:   scf.if
// CHECK:     tile.copy %{{.*}} to %[[NEW:[^ ]+]] : !tile.region<64xf32> to !tile.fragment
// CHECK:   scf.if
// CHECK:     tile.copy %[[OLD:[^ ]+]] to %{{.*}} : !tile.fragment<64xf32> to !tile.region
// CHECK:   tile.copy %[[NEW]] to %[[OLD]]
func.func @a_fragment_gets_a_version_for_each_stage(%A: !tensor, %B: !tensor, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !regs
    scf.for %k = %c0 to %n step %c1 : i32 {
      %from = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.copy %from to %f : !region to !regs
      %to = tile.slice %B[%k] dims [0] : !tensor -> !region
      tile.copy %f to %to : !regs to !region
    } {tile.stage = array<i64: 0, 1>, tile.order = array<i64: 0, 1>}
  }
  return
}

// CHECK-LABEL: @unless_its_reader_goes_first(
// CHECK: tile.alloc "f"
// CHECK-NOT: {{tile.alloc|tile.copy}}
// CHECK: tile.copy %f to
// CHECK-NOT: tile.copy %f
// CHECK: tile.copy %{{.*}} to %f
// CHECK-NOT: tile.copy
func.func @unless_its_reader_goes_first(%A: !tensor, %B: !tensor, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !regs
    scf.for %k = %c0 to %n step %c1 : i32 {
      %from = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.copy %from to %f : !region to !regs
      %to = tile.slice %B[%k] dims [0] : !tensor -> !region
      tile.copy %f to %to : !regs to !region
    } {tile.stage = array<i64: 0, 1>, tile.order = array<i64: 1, 0>}
  }
  return
}

}
