// RUN: tile-opt %s --tile-skip-masked-tiles --canonicalize | FileCheck %s

!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.options = {fast_math}} {
// CHECK-LABEL: @a_hidden_tile_adds_zeros(
// CHECK: %[[SHOWN:.*]]:2 = scf.for %{{.*}} to %arg0
// CHECK-NOT: tile.gemm
// CHECK: %[[END:.*]] = arith.minsi %[[SHOWN]]#1
// CHECK: scf.for %{{.*}} to %[[END]]
// CHECK-NEXT: tile.gemm
// EXAMPLE: --tile-skip-masked-tiles --canonicalize
func.func @a_hidden_tile_adds_zeros(%n: i32, %Out: memref<64x64xf32>) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %true = arith.constant true
  %hidden = arith.constant 0xFF800000 : f32
  tile.kernel "k" (%x, %y, %z) in (%c8, %c1, %c1) threads 128 {
    %a = tile.alloc "a" : !shared
    %s = tile.alloc "s" : !acc
    %total = tile.alloc "total" : !acc
    scf.for %key = %c0 to %n step %c1 : i32 {
      tile.gemm %a, %a, %s clear %true : !shared, !shared, !acc
      tile.parallel (%i, %j) in (64, 64) {
        %column = arith.addi %key, %j : i32
        %is_seen = arith.cmpi sle, %column, %x : i32
        %score = tile.load %s[%i, %j] : !acc
        %term = arith.select %is_seen, %score, %hidden : f32
        tile.store %term, %s[%i, %j] : !acc
      }
      tile.parallel (%i, %j) in (64, 64) {
        %score = tile.load %s[%i, %j] : !acc
        %weight = math.exp2 %score : f32
        %before = tile.load %total[%i, %j] : !acc
        %sum = arith.addf %before, %weight : f32
        tile.store %sum, %total[%i, %j] : !acc
      }
    }
    tile.copy %total to %Out : !acc to memref<64x64xf32>
  }
  return
}

// CHECK-LABEL: @a_hidden_tile_adds_ones(
// CHECK: scf.for %{{.*}} to %arg0
// CHECK-NEXT: tile.gemm
func.func @a_hidden_tile_adds_ones(%n: i32, %Out: memref<64x64xf32>) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %true = arith.constant true
  %hidden = arith.constant 0.0 : f32
  tile.kernel "k" (%x, %y, %z) in (%c8, %c1, %c1) threads 128 {
    %a = tile.alloc "a" : !shared
    %s = tile.alloc "s" : !acc
    %total = tile.alloc "total" : !acc
    scf.for %key = %c0 to %n step %c1 : i32 {
      tile.gemm %a, %a, %s clear %true : !shared, !shared, !acc
      tile.parallel (%i, %j) in (64, 64) {
        %column = arith.addi %key, %j : i32
        %is_seen = arith.cmpi sle, %column, %x : i32
        %score = tile.load %s[%i, %j] : !acc
        %term = arith.select %is_seen, %score, %hidden : f32
        tile.store %term, %s[%i, %j] : !acc
      }
      tile.parallel (%i, %j) in (64, 64) {
        %score = tile.load %s[%i, %j] : !acc
        %weight = math.exp2 %score : f32
        %before = tile.load %total[%i, %j] : !acc
        %sum = arith.addf %before, %weight : f32
        tile.store %sum, %total[%i, %j] : !acc
      }
    }
    tile.copy %total to %Out : !acc to memref<64x64xf32>
  }
  return
}
}
