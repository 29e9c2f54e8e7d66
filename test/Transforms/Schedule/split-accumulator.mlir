// RUN: tile-opt %s --tile-split-accumulator | FileCheck %s

!queries = memref<64x64xf16, #tile.shared>
!values = memref<64x512xf16, #tile.shared>
!scores = !tile.fragment<64x64xf32>
!weights = !tile.fragment<64x64xf16>
!rows = !tile.fragment<64x1xf32>
!sums = !tile.fragment<64x512xf32>

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @the_first_warpgroup_computes_the_weights(
// CHECK: %[[SHARED:.*]] = tile.alloc "p (shared)" : memref<64x64xf16, #tile.shared>
// CHECK: tile.roles threads [0, 128) {
// CHECK:   tile.gemm %q, %q, %s
// CHECK:   tile.reduce
// CHECK:   %[[SHARED]]
// CHECK: tile.gemm %[[SHARED]], %v, %o
// EXAMPLE: --tile-split-accumulator
func.func @the_first_warpgroup_computes_the_weights(%n: i32, %Out: memref<64x512xf32>) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 256 {
    %q = tile.alloc "q" : !queries
    %v = tile.alloc "v" : !values
    %s = tile.alloc "s" : !scores
    %p = tile.alloc "p" : !weights
    %top = tile.alloc "top" : !rows
    %o = tile.alloc "o" : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.gemm %q, %q, %s : !queries, !queries, !scores
      tile.reduce <max> %s into %top dim 1 : !scores, !rows
      tile.parallel (%i, %j) in (64, 64) {
        %score = tile.load %s[%i, %j] : !scores
        %highest = tile.load %top[%i, %c0] : !rows
        %gap = arith.subf %score, %highest : f32
        %weight = arith.truncf %gap : f32 to f16
        tile.store %weight, %p[%i, %j] : !weights
      }
      tile.gemm %p, %v, %o : !weights, !values, !sums
    }
    tile.copy %o to %Out : !sums to memref<64x512xf32>
  }
  return
}
}
