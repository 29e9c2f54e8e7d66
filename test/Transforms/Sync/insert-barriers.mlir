// Any barrier or fence that is not listed here fails the test.

// RUN: tile-opt %s --tile-insert-barriers --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=tile.barrier --implicit-check-not=tile.fence

#wgmma = #tile.mma<warpgroup, warps = [4, 1]>
!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!regs = !tile.fragment<64x64xf16>
!acc = !tile.fragment<64x64xf32>

// CHECK-LABEL: @every_pair_but_two_reads_is_ordered(
// CHECK: tile.fill %s
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy %s
// CHECK-NEXT: tile.copy %s
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.fill %s
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.fill %s
func.func @every_pair_but_two_reads_is_ordered(%f: !regs, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    tile.copy %s to %f : !shared to !regs
    tile.copy %s to %f : !shared to !regs
    tile.fill %s, %v : !shared
    tile.fill %s, %v : !shared
  }
  return
}

// CHECK-LABEL: @one_barrier_serves_two_buffers(
// CHECK: tile.fill %b
// CHECK-NEXT: tile.barrier
// EXAMPLE: --tile-insert-barriers
func.func @one_barrier_serves_two_buffers(%f: !regs, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" {offset = 0} : !shared
    %b = tile.alloc "b" {offset = 8192} : !shared
    tile.fill %a, %v : !shared
    tile.fill %b, %v : !shared
    tile.copy %a to %f : !shared to !regs
    tile.copy %b to %f : !shared to !regs
  }
  return
}

// CHECK-LABEL: @buffers_on_the_same_bytes_conflict(
// CHECK: tile.barrier
// CHECK-NEXT: tile.fill %b
func.func @buffers_on_the_same_bytes_conflict(%f: !regs, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" {offset = 0} : !shared
    %b = tile.alloc "b" {offset = 4096} : !shared
    tile.copy %a to %f : !shared to !regs
    tile.fill %b, %v : !shared
  }
  return
}

// CHECK-LABEL: @so_do_accesses_of_one_global_tensor(
// CHECK: tile.barrier
// CHECK-NEXT: tile.copy %arg1
func.func @so_do_accesses_of_one_global_tensor(%A: !tensor, %B: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !regs
    tile.copy %A to %f : !tensor to !regs
    tile.copy %f to %B : !regs to !tensor
    tile.copy %B to %f : !tensor to !regs
  }
  return
}

// CHECK-LABEL: @a_barrier_of_the_author_counts(
// CHECK: tile.barrier
func.func @a_barrier_of_the_author_counts(%f: !regs, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    tile.barrier
    tile.copy %s to %f : !shared to !regs
  }
  return
}

// CHECK-LABEL: @but_not_on_one_path_only(
// CHECK: scf.if
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier
func.func @but_not_on_one_path_only(%f: !regs, %v: f16, %p: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    scf.if %p {
      tile.barrier
    }
    tile.copy %s to %f : !shared to !regs
  }
  return
}

// CHECK-LABEL: @the_next_iteration_waits_for_the_readers(
// CHECK: scf.for
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy
func.func @the_next_iteration_waits_for_the_readers(%f: !regs, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    scf.for %k = %x to %n step %n : i32 {
      tile.fill %s, %v : !shared
      tile.copy %s to %f : !shared to !regs
    }
  }
  return
}

// CHECK-LABEL: @a_hazard_from_before_a_loop_is_paid_for_once(
// CHECK: tile.barrier
// CHECK-NEXT: scf.for
func.func @a_hazard_from_before_a_loop_is_paid_for_once(%f: !regs, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    scf.for %k = %x to %n step %n : i32 {
      tile.copy %s to %f : !shared to !regs
    }
  }
  return
}

// CHECK-LABEL: @asynchronous_readers_need_a_fence_too(
// CHECK: tile.fence{{$}}
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.gemm
// CHECK-NEXT: tile.tma_store
func.func @asynchronous_readers_need_a_fence_too(%A: !tensor, %c: !acc, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    tile.gemm %s, %s, %c {mma = #wgmma} : !shared, !shared, !acc
    tile.tma_store %s to %A : !shared to !tensor
  }
  return
}

// CHECK-LABEL: @the_warp_instruction_does_not(
// CHECK: tile.barrier
// CHECK-NEXT: tile.gemm
func.func @the_warp_instruction_does_not(%c: !acc, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    tile.gemm %s, %s, %c {mma = #tile.mma<warp, warps = [4, 1]>} : !shared, !shared, !acc
  }
  return
}

// CHECK-LABEL: @tma_reads_what_the_block_wrote_after_a_global_fence(
// CHECK: tile.fence global
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.produce
func.func @tma_reads_what_the_block_wrote_after_a_global_fence(%A: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    tile.fill %A, %v : !tensor
    tile.produce %loads { tile.tma_load %A to %s : !tensor to !shared }
    tile.wait %loads
  }
  return
}

// CHECK-LABEL: @every_thread_sees_a_tma_load_land(
func.func @every_thread_sees_a_tma_load_land(%A: !tensor, %f: !regs, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    tile.produce %loads { tile.tma_load %A to %s : !tensor to !shared }
    tile.wait %loads
    tile.copy %s to %f : !shared to !regs
  }
  return
}

// CHECK-LABEL: @but_only_its_own_part_of_a_cp_async(
// CHECK: tile.wait
// CHECK-NEXT: tile.barrier
func.func @but_only_its_own_part_of_a_cp_async(%A: !tensor, %f: !regs, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <cp_async> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    tile.produce %loads {
      tile.parallel (%i, %j) in (64, 64) {
        tile.async_load %A[%i, %j] to %s[%i, %j] : !tensor to !shared
      }
    }
    tile.wait %loads
    tile.copy %s to %f : !shared to !regs
  }
  return
}

// CHECK-LABEL: @a_channel_orders_its_two_roles(
func.func @a_channel_orders_its_two_roles(%A: !tensor, %c: !acc, %n: i32) {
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

// CHECK-LABEL: @a_hazard_from_before_the_roles_is_ordered_by_all_threads(
// CHECK: tile.barrier
// CHECK-NEXT: tile.roles
func.func @a_hazard_from_before_the_roles_is_ordered_by_all_threads(%f: !regs, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    tile.roles threads [0, 64) {
      tile.copy %s to %f : !shared to !regs
    }
  }
  return
}

// CHECK-LABEL: @upstream_copies_have_hazards_too(
// CHECK: tile.barrier
// CHECK-NEXT: memref.copy
func.func @upstream_copies_have_hazards_too(%A: !tensor, %B: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    linalg.copy ins(%A : !tensor) outs(%s : !shared)
    memref.copy %s, %B : !shared to !tensor
  }
  return
}

// -----

module attributes {tile.options = {disable_barriers}} {

// CHECK-LABEL: @the_switch_keeps_a_barrier_that_cannot_deadlock(
// CHECK: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.fill
func.func @the_switch_keeps_a_barrier_that_cannot_deadlock(%A: memref<64xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.fill %A, %v : memref<64xf32>
    tile.fill %A, %v : memref<64xf32>
  }
  return
}

}

// -----

!tile = memref<16x128xf16, #tile.shared<swizzle = 128>>
!atoms = !tile.region<16x64xf16>

// The two atom columns of the tile lie apart, although each has a part of every row.
// CHECK-LABEL: @disjoint_bytes_of_one_buffer_need_no_barrier(
// CHECK: tile.fill
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
func.func @disjoint_bytes_of_one_buffer_need_no_barrier(%v: f16, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !tile
    %left = tile.slice %s[%c0, %c0] dims [0, 1] : !tile -> !atoms
    %right = tile.slice %s[%c0, %c64] dims [0, 1] : !tile -> !atoms
    tile.fill %left, %v : !atoms
    tile.fill %right, %v : !atoms
    %first = tile.load %s[%c0, %c64] : !tile
  }
  return
}

// CHECK-LABEL: @the_last_element_of_a_run_counts(
// CHECK: tile.store
// CHECK: tile.load %s{{ ?}}[%c8
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load %s{{ ?}}[%c7
func.func @the_last_element_of_a_run_counts(%v: f16, %n: i32) {
  %c7 = arith.constant 7 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<16xf16, #tile.shared>
    tile.parallel (%i) in (8) {
      tile.store %v, %s[%i] : memref<16xf16, #tile.shared>
    }
    %past = tile.load %s[%c8] : memref<16xf16, #tile.shared>
    %last = tile.load %s[%c7] : memref<16xf16, #tile.shared>
  }
  return
}
