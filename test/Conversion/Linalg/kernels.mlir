// RUN: tile-opt %s --split-input-file --convert-linalg-to-tile=target=sm_90a | FileCheck %s
// RUN: tile-opt %s --split-input-file --tile-compile=target=gfx942 | FileCheck %s --check-prefix=LOWERED

// LOWERED-NOT: {{memrefCopy|malloc}}

// CHECK-LABEL: func @negate
// CHECK-SAME: memref<64x100xf32> {tile.aligned, tile.name = "result", tile.parameter = {returned = 0 : i64}})
// CHECK: tile.kernel "negate"
// CHECK: tile.parallel (%i, %j) in (16, 128)
// CHECK: arith.negf
// EXAMPLE: --convert-linalg-to-tile on sm_90a
func.func @negate(%x: tensor<64x100xf32>) -> tensor<64x100xf32> {
  %empty = tensor.empty() : tensor<64x100xf32>
  %y = linalg.negf ins(%x : tensor<64x100xf32>) outs(%empty : tensor<64x100xf32>) -> tensor<64x100xf32>
  return %y : tensor<64x100xf32>
}

// -----

// The fill, the transpose and the epilogue all join the product, and no buffer is left for them.
// CHECK-LABEL: func @product
// CHECK-NOT: scratch
// CHECK: tile.kernel
// CHECK: tile.fill %[[SUMS:.*]], %{{.*}} : !tile.fragment<128x256xf32>
// CHECK: scf.for
// CHECK: tile.gemm %{{.*}}, %{{.*}}, %[[SUMS]] {transpose_b}
// CHECK-NEXT: } {tile.num_stages = 4 : i64}
// CHECK: math.tanh
// CHECK-NOT: tile.kernel
func.func @product(%a: tensor<4096x512xf16>, %b: tensor<4096x512xf16>) -> tensor<4096x4096xf32> {
  %empty = tensor.empty() : tensor<512x4096xf16>
  %t = linalg.transpose ins(%b : tensor<4096x512xf16>) outs(%empty : tensor<512x4096xf16>) permutation = [1, 0]
  %zeros = arith.constant dense<0.0> : tensor<4096x4096xf32>
  %p = linalg.matmul ins(%a, %t : tensor<4096x512xf16>, tensor<512x4096xf16>)
      outs(%zeros : tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
  %y = math.tanh %p : tensor<4096x4096xf32>
  return %y : tensor<4096x4096xf32>
}

// -----

// Sizes that must agree get one name, and what lies between two kernels becomes an argument.
// CHECK-LABEL: func @twice
// CHECK-SAME: %arg0: memref<?x?xf32> {tile.size_names = ["[[N:.*]]", "[[N]]"]}
// CHECK-SAME: tile.name = "scratch0", tile.parameter = {scratch = "undefined"}, tile.size_names = ["[[N]]", "[[N]]"]
// CHECK-COUNT-2: tile.kernel
func.func @twice(%a: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %p = linalg.matmul ins(%a, %a : tensor<?x?xf32>, tensor<?x?xf32>) outs(%a : tensor<?x?xf32>) -> tensor<?x?xf32>
  %q = linalg.matmul ins(%p, %a : tensor<?x?xf32>, tensor<?x?xf32>) outs(%a : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %q : tensor<?x?xf32>
}

// -----

// An op that reads another block's results starts a kernel of its own.
// CHECK-LABEL: func @across_blocks
// CHECK-SAME: tile.traits = ["no_overlap"]
// CHECK-COUNT-2: tile.kernel
func.func @across_blocks(%a: memref<256x256xf32>, %b: memref<256x256xf32>) {
  linalg.exp ins(%a : memref<256x256xf32>) outs(%b : memref<256x256xf32>)
  linalg.transpose ins(%b : memref<256x256xf32>) outs(%a : memref<256x256xf32>) permutation = [1, 0]
  return
}
