// RUN: tile-opt %s --tile-async-gemm | FileCheck %s --implicit-check-not=tile.gemm_wait

#wgmma = #tile.mma<warpgroup, warps = [4, 1]>
!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<64x64xf32>

// CHECK-LABEL: @each_result_is_awaited_at_its_first_use(
// CHECK: tile.gemm async %arg0, %arg0, %arg1
// CHECK-NEXT: tile.gemm async %arg0, %arg0, %arg2
// CHECK-NEXT: tile.gemm_wait 1 retires {{.*}}%arg1 :
// CHECK-NEXT: tile.copy %arg1
// CHECK-NEXT: tile.gemm_wait 0 retires {{.*}}%arg2 :
// CHECK-NEXT: tile.copy %arg2
// EXAMPLE: --tile-async-gemm
func.func @each_result_is_awaited_at_its_first_use(%s: !shared, %c: !acc, %d: !acc, %C: !tensor) {
  tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
  tile.gemm %s, %s, %d {mma = #wgmma} : !shared, !shared, !acc
  tile.copy %c to %C : !acc to !tensor
  tile.copy %d to %C : !acc to !tensor
  return
}

// CHECK-LABEL: @an_operand_may_be_read_meanwhile_but_not_written(
// CHECK-COUNT-2: tile.gemm async
// CHECK-NEXT: tile.copy %arg0 to %arg2
// CHECK-NEXT: tile.gemm_wait 0 retires %arg0
// CHECK-NEXT: tile.copy %arg2 to %arg0
func.func @an_operand_may_be_read_meanwhile_but_not_written(%s: !shared, %c: !acc, %C: !tensor) {
  tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
  tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
  tile.copy %s to %C : !shared to !tensor
  tile.copy %C to %s : !tensor to !shared
  return
}

// CHECK-LABEL: @the_warp_instruction_is_synchronous(
// CHECK: tile.gemm %arg0
func.func @the_warp_instruction_is_synchronous(%s: !shared, %c: !acc) {
  tile.gemm %s, %s, %c {mma = #tile.mma<warp, warps = [4, 1]>} : !shared, !shared, !acc
  return
}

// CHECK-LABEL: @a_loop_releases_each_slot_one_iteration_late(
// CHECK: } threads [0, 128) {
// CHECK: %[[NONE:.*]] = tile.no_slot
// CHECK-NEXT: %[[FINAL:.*]] = scf.for %[[K:.*]] = %[[BEGIN:.*]] to %[[END:.*]] step {{.*}} iter_args(%[[LAST:.*]] = %[[NONE]])
// CHECK-NEXT: %[[SLOT:.*]] = tile.wait
// CHECK:   tile.gemm async
// CHECK-NEXT: tile.gemm_wait 1
// CHECK-NEXT: %[[LATER:.*]] = arith.cmpi slt, %[[BEGIN]], %[[K]]
// CHECK-NEXT: scf.if %[[LATER]]
// CHECK-NEXT:   tile.release %{{.*}}[%[[LAST]]]
// CHECK-NOT: tile.release
// CHECK:   scf.yield %[[SLOT]]
// CHECK: tile.gemm_wait 0 retires %s, %c
// CHECK-NEXT: %[[RAN:.*]] = arith.cmpi slt, %[[BEGIN]], %[[END]]
// CHECK-NEXT: scf.if %[[RAN]]
// CHECK-NEXT:   tile.release %{{.*}}[%[[FINAL]]]
func.func @a_loop_releases_each_slot_one_iteration_late(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %x to %n step %n : i32 {
        tile.produce %loads into %free {
          %s_free = tile.slot_view %s[%free] : !shared
          tile.tma_load %A to %s_free : !tensor to !shared
        }
      }
    } threads [0, 128) {
      %c = tile.alloc "c" : !acc
      scf.for %k = %x to %n step %n : i32 {
        %slot = tile.wait %loads
        %s_full = tile.slot_view %s[%slot] : !shared
        tile.gemm %s_full, %s_full, %c {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
      }
    }
  }
  return
}

// CHECK-LABEL: @with_one_slot_that_would_deadlock(
// CHECK: tile.gemm async
// CHECK-NEXT: tile.gemm_wait 0
// CHECK-NEXT: tile.release
func.func @with_one_slot_that_would_deadlock(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    %loads = tile.channel <tma> depth 1 from [128, 160) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %x to %n step %n : i32 {
        tile.produce %loads into %free {
          %s_free = tile.slot_view %s[%free] : !shared
          tile.tma_load %A to %s_free : !tensor to !shared
        }
      }
    } threads [0, 128) {
      %c = tile.alloc "c" : !acc
      scf.for %k = %x to %n step %n : i32 {
        %slot = tile.wait %loads
        %s_full = tile.slot_view %s[%slot] : !shared
        tile.gemm %s_full, %s_full, %c {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
      }
    }
  }
  return
}

// CHECK-LABEL: @a_loop_that_uses_its_accumulator_waits_each_time(
// CHECK: tile.gemm async
// CHECK-NEXT: tile.gemm_wait 0
// CHECK-NEXT: tile.copy %c
func.func @a_loop_that_uses_its_accumulator_waits_each_time(%C: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    scf.for %k = %x to %n step %n : i32 {
      tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
      tile.copy %c to %C : !acc to !tensor
    }
  }
  return
}

// CHECK-LABEL: @a_buffer_on_the_same_bytes_counts_as_the_operand(
// CHECK: tile.gemm async
// CHECK-NEXT: tile.gemm_wait 0
// CHECK-NEXT: tile.fill %reused
func.func @a_buffer_on_the_same_bytes_counts_as_the_operand(%v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" {offset = 0} : !shared
    %reused = tile.alloc "reused" {offset = 0} : !shared
    %c = tile.alloc "c" : !acc
    tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
    tile.fill %reused, %v : !shared
  }
  return
}

// CHECK-LABEL: @operands_that_no_one_changes_stay_in_flight(
// CHECK: tile.gemm async
// CHECK-NEXT: tile.gemm_wait 1
// CHECK-NEXT: }
// CHECK-NEXT: tile.gemm_wait 0 retires %arg0, %arg1
func.func @operands_that_no_one_changes_stay_in_flight(%s: !shared, %c: !acc, %m: i32, %n: i32) {
  scf.for %k = %m to %n step %m : i32 {
    tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
  }
  return
}

// CHECK-LABEL: @a_wait_for_stores_leaves_gemms_in_flight(
// CHECK: tile.gemm async
// CHECK-NEXT: tile.group_wait <tma> 0
// CHECK-NEXT: tile.gemm async
// CHECK-NEXT: tile.gemm_wait 0
func.func @a_wait_for_stores_leaves_gemms_in_flight(%s: !shared, %c: !acc, %d: !acc) {
  tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
  tile.group_wait <tma> 0 {only_read}
  tile.gemm %s, %s, %d {mma = #wgmma} : !shared, !shared, !acc
  return
}
