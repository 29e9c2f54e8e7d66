// RUN: tile-opt %s --tile-skip-masks --canonicalize | FileCheck %s

!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

// Every column is seen if the last one is, by the first row.
// CHECK-LABEL: @a_mask_before_the_gemm_becomes_its_clear(
// CHECK: scf.for %[[KEY:.*]] =
// CHECK:   %[[LAST:.*]] = arith.addi %[[KEY]], %c63
// CHECK:   arith.cmpi sle, %[[LAST]], %arg0
// CHECK:   %[[ALL:.*]] = arith.andi
// CHECK:   scf.if
// CHECK:     arith.select
// CHECK-NOT: else
// CHECK:   tile.gemm %a, %a, %{{.*}} clear %{{.*}}
// EXAMPLE: --tile-skip-masks --canonicalize
func.func @a_mask_before_the_gemm_becomes_its_clear(%row: i32, %n: i32, %Out: memref<64x64xf32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %hidden = arith.constant 0xFF800000 : f32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !shared
    %s = tile.alloc "s" : !acc
    scf.for %key = %c0 to %n step %c64 : i32 {
      tile.parallel (%i, %j) in (64, 64) {
        %query = arith.addi %row, %i : i32
        %column = arith.addi %key, %j : i32
        %is_seen = arith.cmpi sle, %column, %query : i32
        %start = arith.select %is_seen, %zero, %hidden : f32
        tile.store %start, %s[%i, %j] : !acc
      }
      tile.gemm %a, %a, %s : !shared, !shared, !acc
      tile.copy %s to %Out : !acc to memref<64x64xf32>
    }
  }
  return
}

// CHECK-LABEL: @a_mask_from_data_stays(
// CHECK-NOT: scf.if
func.func @a_mask_from_data_stays(%Last: memref<64xi32>, %n: i32, %Out: memref<64x64xf32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %hidden = arith.constant 0xFF800000 : f32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !shared
    %s = tile.alloc "s" : !acc
    scf.for %key = %c0 to %n step %c64 : i32 {
      tile.parallel (%i, %j) in (64, 64) {
        %last = tile.load %Last[%i] : memref<64xi32>
        %column = arith.addi %key, %j : i32
        %is_seen = arith.cmpi sle, %column, %last : i32
        %start = arith.select %is_seen, %zero, %hidden : f32
        tile.store %start, %s[%i, %j] : !acc
      }
      tile.gemm %a, %a, %s : !shared, !shared, !acc
      tile.copy %s to %Out : !acc to memref<64x64xf32>
    }
  }
  return
}
