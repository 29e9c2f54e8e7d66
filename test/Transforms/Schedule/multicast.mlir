// RUN: tile-opt %s --tile-persist --tile-multicast | FileCheck %s

#wgmma = #tile.mma<warpgroup, warps = [4, 1]>
!tensor = memref<?x64xf16>
!rows = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {
// Neighbours along x load the same rows of B, and other rows of A.
// CHECK-LABEL: @pairs(
// CHECK: tile.kernel {{.*}} attributes {cluster = array<i64: 2, 1, 1>, persistent}
// CHECK-NEXT: tile.channel {{.*}} {paired}
// CHECK: %[[LAUNCHED:.*]] = tile.num_blocks
// CHECK-NEXT: scf.for %{{.*}} = %bx to %{{.*}} step %[[LAUNCHED]]
// CHECK: tile.tma_load %{{.*}} to %{{[0-9]+}} :
// CHECK-NEXT: tile.tma_load %{{.*}} to %{{[0-9]+}} shared %
// CHECK: tile.drain
// CHECK: threads [0, 128)
// CHECK: scf.for %{{.*}} = %bx
// CHECK: tile.release %{{.*}} with %
// EXAMPLE: --tile-persist --tile-multicast
func.func @pairs(%A: !tensor, %B: !tensor, %tiles: i32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
    %a = tile.alloc "a" for %loads : !shared
    %b = tile.alloc "b" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %n step %c1 : i32 {
        %own = tile.slice %A[%bx, %c0] dims [0, 1] : !tensor -> !rows
        %common = tile.slice %B[%k, %c0] dims [0, 1] : !tensor -> !rows
        tile.produce %loads into %free {
          %a_free = tile.slot_view %a[%free] : !shared
          %b_free = tile.slot_view %b[%free] : !shared
          tile.tma_load %own to %a_free : !rows to !shared
          tile.tma_load %common to %b_free : !rows to !shared
        }
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      scf.for %k = %c0 to %n step %c1 : i32 {
        %slot = tile.wait %loads
        %a_full = tile.slot_view %a[%slot] : !shared
        %b_full = tile.slot_view %b[%slot] : !shared
        tile.gemm %a_full, %b_full, %acc {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
      }
    }
  }
  return
}

// CHECK-LABEL: @nothing_in_common(
// CHECK-NOT: cluster
// CHECK: persistent
// CHECK-NOT: tile.drain
func.func @nothing_in_common(%A: !tensor, %B: !tensor, %tiles: i32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
    %a = tile.alloc "a" for %loads : !shared
    %b = tile.alloc "b" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %n step %c1 : i32 {
        %own = tile.slice %A[%bx, %c0] dims [0, 1] : !tensor -> !rows
        %common = tile.slice %B[%bx, %c0] dims [0, 1] : !tensor -> !rows
        tile.produce %loads into %free {
          %a_free = tile.slot_view %a[%free] : !shared
          %b_free = tile.slot_view %b[%free] : !shared
          tile.tma_load %own to %a_free : !rows to !shared
          tile.tma_load %common to %b_free : !rows to !shared
        }
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      scf.for %k = %c0 to %n step %c1 : i32 {
        %slot = tile.wait %loads
        %a_full = tile.slot_view %a[%slot] : !shared
        %b_full = tile.slot_view %b[%slot] : !shared
        tile.gemm %a_full, %b_full, %acc {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
      }
    }
  }
  return
}

// The chip has a processor for each tile, so no block takes a second one.
// CHECK-LABEL: @a_single_round(
// CHECK-NOT: cluster
// CHECK: persistent
// CHECK-NOT: tile.drain
func.func @a_single_round(%A: !tensor, %B: !tensor, %n: i32) {
  %c0 = arith.constant 0 : i32
  %tiles = arith.constant 132 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
    %a = tile.alloc "a" for %loads : !shared
    %b = tile.alloc "b" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %n step %c1 : i32 {
        %own = tile.slice %A[%bx, %c0] dims [0, 1] : !tensor -> !rows
        %common = tile.slice %B[%k, %c0] dims [0, 1] : !tensor -> !rows
        tile.produce %loads into %free {
          %a_free = tile.slot_view %a[%free] : !shared
          %b_free = tile.slot_view %b[%free] : !shared
          tile.tma_load %own to %a_free : !rows to !shared
          tile.tma_load %common to %b_free : !rows to !shared
        }
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      scf.for %k = %c0 to %n step %c1 : i32 {
        %slot = tile.wait %loads
        %a_full = tile.slot_view %a[%slot] : !shared
        %b_full = tile.slot_view %b[%slot] : !shared
        tile.gemm %a_full, %b_full, %acc {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
      }
    }
  }
  return
}
}
