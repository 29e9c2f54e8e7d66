// RUN: tile-opt %s --tile-persist | FileCheck %s

#wgmma = #tile.mma<warpgroup, warps = [4, 1]>
!tensor = memref<?x64xf16>
!rows = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {
// Neighbours along x load the same rows of B, and other rows of A.
// CHECK-LABEL: @pairs(
// CHECK: tile.kernel {{.*}} attributes {cluster = array<i64: 2, 1, 1>, persistent}
// CHECK: %[[LAUNCHED:.*]] = tile.num_blocks
// CHECK-NEXT: scf.for %{{.*}} = %bx to %{{.*}} step %[[LAUNCHED]]
// CHECK: tile.tma_load %{{.*}} to %a :
// CHECK-NEXT: tile.tma_load %{{.*}} to %b shared %
// CHECK: tile.drain
// CHECK: threads [0, 128)
// CHECK: scf.for %{{.*}} = %bx
// CHECK: tile.release %{{.*}} with %
func.func @pairs(%A: !tensor, %B: !tensor, %tiles: i32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2
    %a = tile.alloc "a" for %loads : !shared
    %b = tile.alloc "b" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %n step %c1 : i32 {
        %own = tile.slice %A[%bx, %c0] dims [0, 1] : !tensor -> !rows
        %common = tile.slice %B[%k, %c0] dims [0, 1] : !tensor -> !rows
        tile.produce %loads {
          tile.tma_load %own to %a : !rows to !shared
          tile.tma_load %common to %b : !rows to !shared
        }
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      scf.for %k = %c0 to %n step %c1 : i32 {
        tile.wait %loads
        tile.gemm %a, %b, %acc {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads
      }
    }
  }
  return
}

// CHECK-LABEL: @unequal_work(
// CHECK-NOT: persistent
// CHECK-NOT: tile.num_blocks
func.func @unequal_work(%A: memref<64x64xf16>, %tiles: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2
    %a = tile.alloc "a" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %bx step %c1 : i32 {
        tile.produce %loads {
          tile.tma_load %A to %a : memref<64x64xf16> to !shared
        }
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      scf.for %k = %c0 to %bx step %c1 : i32 {
        tile.wait %loads
        tile.gemm %a, %a, %acc {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads
      }
    }
  }
  return
}

// A block that waits for a later one would wait for itself.
// CHECK-LABEL: @waits_for_other_blocks(
// CHECK-NOT: persistent
// CHECK-NOT: tile.num_blocks
func.func @waits_for_other_blocks(%A: memref<64x64xf16>, %flags: memref<?xi32>, %tiles: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2
    %a = tile.alloc "a" for %loads : !shared
    tile.roles threads [128, 160) {
      tile.produce %loads {
        tile.tma_load %A to %a : memref<64x64xf16> to !shared
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      tile.wait %loads
      tile.gemm %a, %a, %acc {mma = #wgmma} : !shared, !shared, !acc
      tile.release %loads
      %seen = tile.atomic <load> %flags[%bx] {order = #tile.order<acquire>} : memref<?xi32>
    }
  }
  return
}
}
