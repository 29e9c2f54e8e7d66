// An op that does not declare its effects may touch every buffer, so no pass moves an access past
// it. Each pass also runs without the calls, to show that nothing else holds it back.

// RUN: grep -v func.call %s > %t
// RUN: tile-opt %s --tile-initialize | FileCheck %s --check-prefix=INIT
// RUN: tile-opt %t --tile-initialize | FileCheck %s --check-prefix=INIT-FREE
// RUN: tile-opt %s --tile-merge-loads | FileCheck %s --check-prefix=MERGE
// RUN: tile-opt %t --tile-merge-loads | FileCheck %s --check-prefix=MERGE-FREE
// RUN: tile-opt %s --tile-simplify | FileCheck %s --check-prefix=RAISE
// RUN: tile-opt %t --tile-simplify | FileCheck %s --check-prefix=RAISE-FREE
// RUN: tile-opt %s --tile-stage-stores | FileCheck %s --check-prefix=STAGE
// RUN: tile-opt %t --tile-stage-stores | FileCheck %s --check-prefix=STAGE-FREE
// RUN: tile-opt %s --tile-async-copy --tile-pipeline | FileCheck %s --check-prefix=PIPE
// RUN: tile-opt %t --tile-async-copy --tile-pipeline | FileCheck %s --check-prefix=PIPE-FREE
// RUN: tile-opt %s --tile-async-copy --tile-pipeline --tile-warp-specialize | FileCheck %s --check-prefix=ROLES
// RUN: tile-opt %t --tile-async-copy --tile-pipeline --tile-warp-specialize | FileCheck %s --check-prefix=ROLES-FREE
// RUN: tile-opt %s --tile-async-store | FileCheck %s --check-prefix=STORE
// RUN: tile-opt %t --tile-async-store | FileCheck %s --check-prefix=STORE-FREE
// RUN: tile-opt %s --tile-allocate-shared | FileCheck %s --check-prefix=ALLOC
// RUN: tile-opt %t --tile-allocate-shared | FileCheck %s --check-prefix=ALLOC-FREE
// RUN: tile-opt %s --tile-async-gemm | FileCheck %s --check-prefix=GEMM
// RUN: tile-opt %t --tile-async-gemm | FileCheck %s --check-prefix=GEMM-FREE
// RUN: tile-opt %s --tile-insert-barriers | FileCheck %s --check-prefix=SYNC
// RUN: tile-opt %t --tile-insert-barriers | FileCheck %s --check-prefix=SYNC-FREE

#mma = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(8, 8)], threads = [d1(4, 2), d0(8, 1), d0(4, 16)]>
#wgmma = #tile.mma<warpgroup, warps = [4, 1]>
!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!sums = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {

func.func private @unknown()

// INIT-LABEL: @it_may_read_a_buffer_first(
// INIT: tile.fill %s
// INIT-NEXT: call @unknown
// INIT-FREE-LABEL: @it_may_read_a_buffer_first(
// INIT-FREE-NOT: tile.fill
// INIT-FREE: return
func.func @it_may_read_a_buffer_first(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    func.call @unknown() : () -> ()
    tile.copy %A to %s : !tensor to !shared
  }
  return
}

// MERGE-LABEL: @it_may_change_what_was_loaded(
// MERGE: call @unknown
// MERGE-NEXT: tile.load
// MERGE-FREE-LABEL: @it_may_change_what_was_loaded(
// MERGE-FREE: tile.load
// MERGE-FREE-NEXT: arith.addf
func.func @it_may_change_what_was_loaded(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %before = tile.load %A[%x, %y] : !tensor
    func.call @unknown() : () -> ()
    %after = tile.load %A[%x, %y] : !tensor
    %sum = arith.addf %before, %after : f16
  }
  return
}

// RAISE-LABEL: @a_loop_that_holds_it_is_no_copy(
// RAISE: tile.parallel
// RAISE: call @unknown
// RAISE: return
// RAISE-LABEL: @a_store_is_not_moved_past_it(
// RAISE-FREE-LABEL: @a_loop_that_holds_it_is_no_copy(
// RAISE-FREE-NOT: tile.parallel
// RAISE-FREE: tile.copy
func.func @a_loop_that_holds_it_is_no_copy(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.parallel (%i, %j) in (64, 64) {
      %element = tile.load %A[%i, %j] : !tensor
      tile.store %element, %s[%i, %j] : !shared
      func.call @unknown() : () -> ()
    }
  }
  return
}

// STAGE-LABEL: @a_store_is_not_moved_past_it(
// STAGE: tile.store %{{.*}}, %arg0
// STAGE-NEXT: call @unknown
// STAGE-FREE-LABEL: @a_store_is_not_moved_past_it(
// STAGE-FREE: tile.alloc "C (staged)"
func.func @a_store_is_not_moved_past_it(%C: !tensor {tile.aligned, tile.name = "C"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (64, 64) attributes {layout = #mma} {
      tile.store %v, %C[%i, %j] : !tensor
      func.call @unknown() : () -> ()
    }
  }
  return
}

// PIPE-LABEL: @no_load_runs_ahead_of_it(
// PIPE-NOT: tile.release
// PIPE-LABEL: @it_may_read_what_a_loop_left(
// PIPE-NOT: tile.release
// PIPE: return
// PIPE-FREE-LABEL: @no_load_runs_ahead_of_it(
// PIPE-FREE: tile.release
// PIPE-FREE-LABEL: @it_may_read_what_a_loop_left(
// PIPE-FREE: tile.release
// PIPE-FREE-LABEL: @no_producer_starts_before_it(
func.func @no_load_runs_ahead_of_it(%A: !tensor {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    scf.for %k = %x to %n step %y : i32 {
      tile.copy %A to %s : !tensor to !shared
      func.call @unknown() : () -> ()
    } {tile.num_stages = 2}
  }
  return
}

func.func @it_may_read_what_a_loop_left(%A: !tensor {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    scf.for %k = %x to %n step %y : i32 {
      tile.copy %A to %s : !tensor to !shared
    } {tile.num_stages = 2}
    func.call @unknown() : () -> ()
  }
  return
}

// ROLES-LABEL: @no_producer_starts_before_it(
// ROLES-NOT: tile.roles
// ROLES: tile.release
// ROLES-FREE-LABEL: @no_producer_starts_before_it(
// ROLES-FREE: tile.roles
func.func @no_producer_starts_before_it(%A: !tensor {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    func.call @unknown() : () -> ()
    %s = tile.alloc "s" : !shared
    scf.for %k = %x to %n step %y : i32 {
      tile.copy %A to %s : !tensor to !shared
    } {tile.num_stages = 2}
  }
  return
}

// STORE-LABEL: @no_store_is_in_flight_across_it(
// STORE: tile.tma_store %s to %arg0 :
// STORE-FREE-LABEL: @no_store_is_in_flight_across_it(
// STORE-FREE: tile.tma_store %s to %arg0 {is_async}
func.func @no_store_is_in_flight_across_it(%C: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    scf.for %k = %x to %n step %y : i32 {
      tile.fill %s, %v : !shared
      tile.tma_store %s to %C : !shared to !tensor
      func.call @unknown() : () -> ()
    }
  }
  return
}

// ALLOC-LABEL: @it_keeps_buffers_alive(
// ALLOC: shared_bytes = 16384
// ALLOC-FREE-LABEL: @it_keeps_buffers_alive(
// ALLOC-FREE: shared_bytes = 8192
// ALLOC-FREE-LABEL: @a_gemm_ends_before_it(
func.func @it_keeps_buffers_alive(%v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %t = tile.alloc "t" : !shared
    tile.fill %s, %v : !shared
    tile.fill %t, %v : !shared
    func.call @unknown() : () -> ()
  }
  return
}

// GEMM-LABEL: @a_gemm_ends_before_it(
// GEMM: tile.gemm_wait 0
// GEMM-NEXT: call @unknown
// GEMM-FREE-LABEL: @a_gemm_ends_before_it(
// GEMM-FREE: tile.fill
// GEMM-FREE-NEXT: tile.gemm_wait 0
func.func @a_gemm_ends_before_it(%C: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !sums
    tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !sums
    func.call @unknown() : () -> ()
    tile.fill %C, %v : !tensor
  }
  return
}

// SYNC-LABEL: @barriers_stand_on_both_sides_of_it(
// SYNC: tile.fill %s
// SYNC-NEXT: tile.barrier
// SYNC-NEXT: call @unknown
// SYNC-NEXT: tile.barrier
// SYNC-FREE-LABEL: @barriers_stand_on_both_sides_of_it(
// SYNC-FREE-NOT: tile.barrier
func.func @barriers_stand_on_both_sides_of_it(%C: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    func.call @unknown() : () -> ()
    tile.fill %C, %v : !tensor
  }
  return
}

}
