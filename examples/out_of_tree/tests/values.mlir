// RUN: %opt %s --use-reciprocals -o %t.mlir
// RUN: filecheck %s --check-prefix=IR < %t.mlir
// RUN: tile-run %t.mlir iota --target=cpu | filecheck %s
// RUN: tile-run %t.mlir iota --target=sm_90a --simulate | filecheck %s

// IR-NOT: arith.divf

// CHECK: result: 6xfloat32
// CHECK-NEXT: [0.0, 0.125, 0.25, 0.375, 0.5, 0.625]
func.func @eighths(%x: tensor<6xf32>) -> tensor<6xf32> {
  %eight = arith.constant 8.0 : f32
  %empty = tensor.empty() : tensor<6xf32>
  %y = linalg.map ins(%x : tensor<6xf32>) outs(%empty : tensor<6xf32>) (%element: f32, %old: f32) {
    %quotient = arith.divf %element, %eight : f32
    linalg.yield %quotient : f32
  }
  return %y : tensor<6xf32>
}
