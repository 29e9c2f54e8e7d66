// RUN: tile-opt %s --tile-lower-channels --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not='tile.{{channel|produce|wait|release|skip|drain|advance|no_slot}}' \
// RUN:     --implicit-check-not='!tile.slot' --implicit-check-not=tile.warp_barrier

!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<64x64xf32>
#wgmma = #tile.mma<warpgroup, warps = [4, 1]>

module attributes {tile.target = "sm_90a"} {

// Each role's loop carries an index and a parity. A warp waits for a gemm as one, so its first lane
// can arrive at once.
// CHECK-LABEL: @between_roles_each_slot_has_two_barriers(
// CHECK: %s.full = tile.barriers "s.full" [1, 1, 1] {generated, offset = 24576 : i64}
// CHECK: %s.empty = tile.barriers "s.empty" [4, 4, 4] {generated, offset = 24600 : i64}
// CHECK: tile.alloc "s" {offset = 0 : i64, slots = 3 : i64}
// CHECK: scf.for {{.*}} -> (i32, i32)
// CHECK:   %[[FREE:.*]] = arith.select
// CHECK:   %[[PHASE:.*]] = arith.select
// CHECK:   tile.elect {
// CHECK:     %[[EARLIER:.*]] = arith.xori %[[PHASE]], %c1
// CHECK-NEXT: tile.await %s.empty[%[[FREE]]] parity %[[EARLIER]]
// CHECK:     tile.arrive <once> %s.full[%[[FREE]]] expecting %c8192
// CHECK-NEXT: %[[TO:.*]] = tile.slot_view %s[%[[FREE]] : i32]
// CHECK-NEXT: tile.tma_load %arg0 to %[[TO]] on %s.full[%[[FREE]]] {announced}
// CHECK: } threads [0, 128) {
// CHECK: scf.for {{.*}} -> (i32, i32)
// CHECK:   %[[SLOT:.*]] = arith.select
// CHECK:   %[[PARITY:.*]] = arith.select
// CHECK-NEXT: tile.await %s.full[%[[SLOT]]] parity %[[PARITY]]
// CHECK-NEXT: tile.slot_view %s[%[[SLOT]] : i32]
// CHECK-NEXT: tile.gemm
// CHECK-NEXT: tile.arrive <warps> %s.empty[%[[SLOT]]]
func.func @between_roles_each_slot_has_two_barriers(%A: !tensor, %c: !acc, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    %loads = tile.channel <tma> depth 3 from [128, 160) to [0, 128) {offset = 24576}
    %s = tile.alloc "s" for %loads {offset = 0} : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %x to %n step %n : i32 {
        tile.produce %loads into %free {
          %to = tile.slot_view %s[%free] : !shared
          tile.tma_load %A to %to : !tensor to !shared
        }
      }
    } threads [0, 128) {
      scf.for %k = %x to %n step %n : i32 {
        %slot = tile.wait %loads
        %from = tile.slot_view %s[%slot] : !shared
        tile.gemm %from, %from, %c {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
      }
    }
  }
  return
}

// CHECK-LABEL: @counts_are_sums_over_the_producers_and_the_consumers(
// CHECK: tile.barriers "full" [96, 96]
// CHECK: tile.barriers "empty" [3, 3]
// CHECK-COUNT-2: tile.arrive <copies> %full
// CHECK: tile.warp_barrier
// CHECK-NEXT: tile.arrive <warps> %empty
// CHECK: tile.warp_barrier
// CHECK-NEXT: tile.arrive <warps> %empty
func.func @counts_are_sums_over_the_producers_and_the_consumers(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 192 {
    %loads = tile.channel <cp_async> depth 2 from [96, 128), [128, 192) to [0, 64), [64, 96) {offset = 0}
    tile.roles threads [96, 128) {
      tile.produce %loads {}
    } threads [128, 192) {
      tile.produce %loads {}
    } threads [0, 64) {
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    } threads [64, 96) {
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @consumers_that_take_turns_count_once(
// CHECK: tile.barriers "full" [32, 32, 32]
// CHECK: tile.barriers "empty" [2, 2, 2]
// CHECK: tile.arrive <each> %full
// CHECK: } threads [64, 128) {
// CHECK: %[[TOTAL:.*]] = arith.addi {{.*}}%arg0
// CHECK: arith.remui %[[TOTAL]], %c3
// CHECK: arith.divui %[[TOTAL]], %c3
// CHECK: tile.await %full
func.func @consumers_that_take_turns_count_once(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    %loads = tile.channel <threads> depth 3 from [128, 160) to [0, 64), [64, 128) {in_turns, offset = 0}
    tile.roles threads [128, 160) {
      tile.produce %loads {}
    } threads [0, 64) {
      tile.wait %loads
    } threads [64, 128) {
      tile.advance %loads by %n
      tile.wait %loads
    }
  }
  return
}

// CHECK-LABEL: @a_carried_slot_is_its_index(
// CHECK: scf.for {{.*}} iter_args(%[[HELD:[a-z0-9]+]] = %c0
// CHECK:   tile.await %full[%[[SLOT:.*]]] parity
// CHECK:   tile.warp_barrier
// CHECK-NEXT: tile.arrive <warps> %empty[%[[HELD]]]
// CHECK:   scf.yield %[[SLOT]],
func.func @a_carried_slot_is_its_index(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %loads = tile.channel <threads> depth 2 from [32, 64) to [0, 32) {offset = 0}
    tile.roles threads [0, 32) {
      %none = tile.no_slot
      scf.for %k = %x to %n step %n iter_args(%held = %none) -> !tile.slot : i32 {
        %slot = tile.wait %loads
        %is_later = arith.cmpi slt, %x, %k : i32
        scf.if %is_later {
          tile.release %loads[%held]
        }
        scf.yield %slot : !tile.slot
      }
    }
  }
  return
}

// CHECK-LABEL: @a_pair_releases_in_both_blocks_and_drains(
// CHECK: tile.barriers "empty" [8, 8] {cluster,
// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c2
// CHECK:   tile.elect {
// CHECK:     tile.await %empty
// CHECK: tile.warp_barrier
// CHECK-NEXT: tile.arrive <pair_warps> %empty[%{{.*}}] at %arg0
func.func @a_pair_releases_in_both_blocks_and_drains(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 attributes {cluster = array<i64: 2, 1, 1>} {
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128) {paired, offset = 0}
    tile.roles threads [128, 160) {
      tile.drain %loads
    } threads [0, 128) {
      %slot = tile.wait %loads
      tile.release %loads[%slot] with %n
    }
  }
  return
}

// CHECK-LABEL: @within_a_role_tma_needs_only_the_full_barrier(
// CHECK: tile.barriers "s.full" [1]
// CHECK-NOT: tile.barriers
// CHECK: tile.elect {
// CHECK-NOT: tile.await
// CHECK: tile.tma_load
// CHECK: tile.await %s.full[%c0{{.*}}] parity
// CHECK-NOT: tile.arrive
// EXAMPLE: --tile-lower-channels
func.func @within_a_role_tma_needs_only_the_full_barrier(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128) {offset = 8192}
    %s = tile.alloc "s" {offset = 0} : !shared
    tile.produce %loads { tile.tma_load %A to %s : !tensor to !shared }
    %slot = tile.wait %loads
    tile.release %loads[%slot]
  }
  return
}

// CHECK-LABEL: @within_a_role_cp_async_only_counts_groups(
// CHECK-NOT: tile.barriers
// CHECK-COUNT-2: tile.commit <cp_async>
// CHECK-NOT: tile.commit
// CHECK: tile.group_wait <cp_async> 1
// CHECK-NOT: tile.{{commit|group_wait|arrive}}
func.func @within_a_role_cp_async_only_counts_groups(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <cp_async> depth 2 from [0, 128) to [0, 128)
    %plain = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    tile.produce %loads {}
    tile.skip %loads
    tile.produce %plain {}
    tile.skip %plain
    %slot = tile.wait %loads ahead 1
    tile.wait %plain ahead 1
    tile.release %loads[%slot]
  }
  return
}

// No value can leave a role, so the cursor stays a variable of each thread.
// CHECK-LABEL: @a_role_in_a_loop_keeps_its_place(
// CHECK: %parity = tile.alloc "parity" : memref<i32, #tile.local>
// CHECK: scf.for
// CHECK:   tile.load %parity
// CHECK:   tile.store %{{.*}}, %parity
// CHECK:   tile.await
func.func @a_role_in_a_loop_keeps_its_place(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %loads = tile.channel <tma> depth 1 from [0, 32) to [0, 32) {offset = 0}
    scf.for %k = %x to %n step %n : i32 {
      tile.roles threads [0, 32) {
        tile.wait %loads
      }
    }
  }
  return
}

}

// -----

!shared = memref<128x64xf16, #tile.shared<swizzle = 128>>
!sums = memref<128x128xf32, #tile.tmem>

module attributes {tile.target = "sm_100a"} {

// CHECK-LABEL: @gemms_on_tensor_memory_are_awaited_on_a_ring_of_barriers(
// CHECK: %gemms.done = tile.barriers "gemms.done" [1, 1, 1, 1, 1, 1, 1, 1] {generated, offset = 16384 : i64}
// CHECK: scf.for {{.*}} iter_args(%[[ISSUED:.*]] = %c0
// CHECK:   tile.barrier
// CHECK:   %[[SLOT:.*]] = arith.remui %[[ISSUED]], %c8
// CHECK:   tile.elect {
// CHECK-NEXT: tile.gemm async
// CHECK-NEXT: tile.arrive <gemms> %gemms.done[%[[SLOT]]]
// CHECK:   tile.await %gemms.done
func.func @gemms_on_tensor_memory_are_awaited_on_a_ring_of_barriers(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" {offset = 0} : !shared
    %c = tile.alloc "c" {offset = 0} : !sums
    scf.for %k = %x to %n step %n : i32 {
      tile.gemm %s, %s, %c {offset = 16384, transpose_b} : !shared, !shared, !sums
    }
  }
  return
}

}

// -----

!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "gfx950"} {

// Each of 128 threads moves the tile's 8192 bytes in four instructions.
// CHECK-LABEL: @amd_counts_instructions_until_a_skip(
// CHECK: %[[COUNT:.*]] = scf.if
// CHECK:   tile.async_load
// CHECK: } else {
// CHECK:   scf.yield %c0
// CHECK: %[[IS_SHORT:.*]] = arith.cmpi slt, %[[COUNT]], %c2
// CHECK-NEXT: scf.if %[[IS_SHORT]] {
// CHECK-NEXT:   tile.counter_wait 0
// CHECK-NEXT: } else {
// CHECK-NEXT:   tile.counter_wait 8
func.func @amd_counts_instructions_until_a_skip(%A: !tensor, %p: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <cp_async> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" {offset = 0} : !shared
    scf.if %p {
      tile.produce %loads {
        tile.parallel (%i, %j) in (64, 64) {
          tile.async_load %A[%i, %j] to %s[%i, %j] : !tensor to !shared
        }
      }
    } else {
      tile.skip %loads
    }
    tile.wait %loads ahead 2
  }
  return
}

// CHECK-LABEL: @loads_staged_in_registers_are_awaited_on_both_paths(
// CHECK: scf.if
// CHECK: }
// CHECK: tile.counter_wait 0
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @loads_staged_in_registers_are_awaited_on_both_paths(%p: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 1 from [0, 128) to [0, 128)
    scf.if %p {
      tile.produce %loads {}
    } else {
      tile.skip %loads
    }
  }
  return
}

}

// -----

module attributes {tile.target = "gfx950"} {
func.func @roles_on_a_chip_without_mbarriers(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{needs mbarriers, which gfx950 does not have}}
    %loads = tile.channel <threads> depth 2 from [64, 128) to [0, 64) {offset = 0}
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @barriers_with_no_place(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{run --tile-allocate-shared first}}
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
  }
  return
}
}
