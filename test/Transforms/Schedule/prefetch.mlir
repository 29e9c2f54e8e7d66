// RUN: tile-opt %s --tile-prefetch \
// RUN:   | FileCheck %s --implicit-check-not=tile.produce --implicit-check-not=tile.skip

!tensor = memref<?x64xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>

// A counting engine needs a group for every iteration, also where the loop is too short for a load.
// With no gemm to hide behind, the load comes before the wait.
// CHECK-LABEL: @three_slots_run_two_iterations_ahead(
// CHECK: %[[LOADS:.*]] = tile.channel
// CHECK: scf.for %{{.*}} = %c-2{{.*}} to %c0
// CHECK:   scf.if
// CHECK:     tile.produce %[[LOADS]]
// CHECK:   } else {
// CHECK-NEXT: tile.skip %[[LOADS]]
// CHECK: scf.for %[[K:.*]] = %c0{{.*}} to %arg1
// CHECK:   %[[LATER:.*]] = arith.addi %[[K]], %c2
// CHECK:   %[[EXISTS:.*]] = arith.cmpi slt, %[[LATER]], %arg1
// CHECK:   %[[ROW:.*]] = arith.minsi %[[LATER]],
// CHECK:   scf.if %[[EXISTS]]
// CHECK:     tile.produce %[[LOADS]]
// CHECK:       tile.async_load %arg0{{ ?}}[%[[ROW]], %i]
// CHECK:   } else {
// CHECK-NEXT: tile.skip %[[LOADS]]
// CHECK:   tile.wait %[[LOADS]] ahead 2
// CHECK:   tile.slot_view %s
// EXAMPLE: --tile-prefetch
func.func @three_slots_run_two_iterations_ahead(%A: !tensor, %n: i32, %B: !tensor) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <cp_async> depth 3 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.parallel (%i) in (64) {
          tile.async_load %A[%k, %i] to %s_free[%i] : !tensor to !shared
        }
      }
      %slot = tile.wait %loads
      %s_full = tile.slot_view %s[%slot] : !shared
      %v = tile.load %s_full[%x] : !shared
      tile.store %v, %B[%k, %x] : !tensor
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @a_guard_is_evaluated_for_the_later_iteration(
// CHECK: tile.produce
// CHECK: scf.for %[[K:.*]] = %c0{{.*}} to %arg2
// CHECK:   %[[LATER:.*]] = arith.addi %[[K]], %c1
// CHECK:   %[[ROW:.*]] = arith.minsi %[[LATER]],
// CHECK:   %[[WANTED:.*]] = tile.load %arg1{{ ?}}[%[[ROW]]]
// CHECK:   scf.if %[[WANTED]]
// CHECK:     tile.slice %arg0{{ ?}}[%[[ROW]],
// CHECK:     tile.produce
// CHECK:   tile.wait
func.func @a_guard_is_evaluated_for_the_later_iteration(%A: !tensor, %mask: memref<?xi1>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %wanted = tile.load %mask[%k] : memref<?xi1>
      scf.if %wanted {
        %r = tile.slice %A[%k, %c0] dims [1] : !tensor -> !region
        tile.produce %loads into %free {
          %s_free = tile.slot_view %s[%free] : !shared
          tile.tma_load %r to %s_free : !region to !shared
        }
        %slot = tile.wait %loads
        tile.release %loads[%slot]
      }
    }
  }
  return
}

// CHECK-LABEL: @one_slot_cannot_run_ahead(
// CHECK: scf.for
// CHECK-NEXT: tile.produce
// CHECK: tile.wait %{{[0-9]+$}}
func.func @one_slot_cannot_run_ahead(%r: !region, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %x to %n step %n : i32 {
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @a_producer_warp_already_does(
// CHECK: scf.for
// CHECK-NEXT: tile.produce
// CHECK: tile.wait %{{[0-9]+$}}
func.func @a_producer_warp_already_does(%r: !region, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    %loads = tile.channel <tma> depth 3 from [128, 160) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %x to %n step %n : i32 {
        tile.produce %loads into %free {
          %s_free = tile.slot_view %s[%free] : !shared
          tile.tma_load %r to %s_free : !region to !shared
        }
      }
    } threads [0, 128) {
      scf.for %k = %x to %n step %n : i32 {
        %slot = tile.wait %loads
        tile.release %loads[%slot]
      }
    }
  }
  return
}
