// RUN: %opt %s --use-reciprocals --canonicalize --verify-diagnostics | filecheck %s
// RUN: %opt %s --use-reciprocals=inexact | filecheck %s --check-prefix=INEXACT

// CHECK: %[[QUARTER:.*]] = arith.constant 2.500000e-01 : f32
// CHECK: arith.mulf %{{.*}}, %[[QUARTER]]
// CHECK-NEXT: arith.divf

// INEXACT-NOT: arith.divf
// INEXACT: arith.constant 0.333333343 : f32
// INEXACT-NOT: arith.divf
func.func @twelfth(%x: f32) -> f32 {
  %four = arith.constant 4.0 : f32
  %three = arith.constant 3.0 : f32
  %quarter = arith.divf %x, %four : f32
  // expected-remark @below {{the reciprocal of 3.0 would be rounded}}
  %twelfth = arith.divf %quarter, %three : f32
  return %twelfth : f32
}
