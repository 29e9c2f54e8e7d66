// RUN: tile-opt %s --tile-persist | FileCheck %s

#wgmma = #tile.mma<warpgroup, warps = [4, 1]>
!tensor = memref<?x64xf16>
!rows = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @each_role_loops_over_the_tiles(
// CHECK: tile.kernel {{.*}} attributes {persistent}
// CHECK: %[[LAUNCHED:.*]] = tile.num_blocks
// CHECK-NEXT: scf.for %{{.*}} = %bx to %{{.*}} step %[[LAUNCHED]]
// CHECK: tile.produce
// CHECK: threads [0, 128)
// CHECK: scf.for %{{.*}} = %bx
// CHECK: tile.wait
// EXAMPLE: --tile-persist
func.func @each_role_loops_over_the_tiles(%A: !tensor, %B: !tensor, %tiles: i32, %n: i32) {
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

// Tiles of one column load the same rows of A, so they are visited in groups.
// CHECK-LABEL: @a_grid_of_two_dimensions(
// CHECK: tile.rasterize
// CHECK: %[[GROUP:.*]] = arith.constant 16
// CHECK-NEXT: %[[Y:.*]], %[[X:.*]] = tile.rasterize %{{.*}} in (%arg2, %arg2) group %[[GROUP]] {in_bounds}
// CHECK: tile.slice %arg0{{ ?}}[%[[X]],
// CHECK-NEXT: tile.slice %arg1{{ ?}}[%[[Y]],
func.func @a_grid_of_two_dimensions(%A: !tensor, %B: !tensor, %tiles: i32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %tiles, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
    %a = tile.alloc "a" for %loads : !shared
    %b = tile.alloc "b" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %n step %c1 : i32 {
        %own = tile.slice %A[%bx, %c0] dims [0, 1] : !tensor -> !rows
        %common = tile.slice %B[%by, %c0] dims [0, 1] : !tensor -> !rows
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

// Two such blocks share a processor, and the hardware balances them.
// CHECK-LABEL: @unequal_work(
// CHECK-NOT: persistent
// CHECK-NOT: tile.num_blocks
func.func @unequal_work(%A: memref<64x64xf16>, %tiles: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
    %a = tile.alloc "a" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %bx step %c1 : i32 {
        tile.produce %loads into %free {
          %a_free = tile.slot_view %a[%free] : !shared
          tile.tma_load %A to %a_free : memref<64x64xf16> to !shared
        }
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      scf.for %k = %c0 to %bx step %c1 : i32 {
        %slot = tile.wait %loads
        %a_full = tile.slot_view %a[%slot] : !shared
        tile.gemm %a_full, %a_full, %acc {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
      }
    }
  }
  return
}

// CHECK-LABEL: @unequal_work_on_a_whole_processor(
// CHECK-SAME: %[[COUNTER:[^:]*]]: memref<1xi32> {{.*}}tile.workspace = "tickets"
// CHECK: tile.kernel {{.*}} attributes {persistent}
// CHECK: scf.while
// CHECK:   tile.tma_load
// CHECK:   tile.atomic {{.*}}%[[COUNTER]]
// CHECK: threads [0, 128)
// CHECK: scf.while
// CHECK:   tile.gemm
// CHECK:   %[[NEXT:.*]] = tile.load %next_tile
// CHECK:   scf.yield %[[NEXT]]
func.func @unequal_work_on_a_whole_processor(%A: memref<64x64xf16>, %tiles: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%tiles, %c1, %c1) threads 160 {
    %loads = tile.channel <tma> depth 16 from [128, 160) to [0, 128)
    %a = tile.alloc "a" for %loads : !shared
    tile.roles threads [128, 160) {
      scf.for %k = %c0 to %bx step %c1 : i32 {
        tile.produce %loads into %free {
          %a_free = tile.slot_view %a[%free] : !shared
          tile.tma_load %A to %a_free : memref<64x64xf16> to !shared
        }
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      scf.for %k = %c0 to %bx step %c1 : i32 {
        %slot = tile.wait %loads
        %a_full = tile.slot_view %a[%slot] : !shared
        tile.gemm %a_full, %a_full, %acc {mma = #wgmma} : !shared, !shared, !acc
        tile.release %loads[%slot]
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
    %loads = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
    %a = tile.alloc "a" for %loads : !shared
    tile.roles threads [128, 160) {
      tile.produce %loads into %free {
        %a_free = tile.slot_view %a[%free] : !shared
        tile.tma_load %A to %a_free : memref<64x64xf16> to !shared
      }
    } threads [0, 128) {
      %acc = tile.alloc "acc" : !acc
      %slot = tile.wait %loads
      %a_full = tile.slot_view %a[%slot] : !shared
      tile.gemm %a_full, %a_full, %acc {mma = #wgmma} : !shared, !shared, !acc
      tile.release %loads[%slot]
      %seen = tile.atomic <load> %flags[%bx] {order = #tile.order<acquire>} : memref<?xi32>
    }
  }
  return
}
}
