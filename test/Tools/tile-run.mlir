// RUN: tile-run %s --target=cpu 2x3:iota '[10, 20, 30]' 0.5 | FileCheck %s
// RUN: tile-run %s --target=sm_90a --simulate by=0.5 bias='[10, 20, 30]' x=2x3:iota | FileCheck %s
// RUN: tile-run %s --target=gfx942 --simulate 2x3:iota '[10, 20, 30]' 0.5 | FileCheck %s

// From a pipe, and from any stage:
// RUN: tile-opt %s --tile-compile=target=cpu | tile-run - 2x3:iota '[10, 20, 30]' 0.5 | FileCheck %s
// RUN: tile-opt %s --tile-compile="target=sm_80 stop-after=tile-infer-layouts" \
// RUN:   | tile-run - --simulate 2x3:iota '[10, 20, 30]' 0.5 | FileCheck %s

// CHECK: result: 2x3xbfloat16
// CHECK-NEXT{LITERAL}: [[10.0, 20.5, 31.0],
// CHECK-NEXT{LITERAL}:  [11.5, 22.0, 32.5]]

// Random inputs follow from the seed, and what is saved can be read again.
// RUN: rm -rf %t && tile-run %s --target=cpu 4x3:random by=2 --seed=3 --save=%t > %t.first
// RUN: tile-run %s --target=cpu %t/inputs/x.npy %t/inputs/bias.npy 2 | diff %t.first -
// RUN: tile-run %s --target=cpu 4x3:random by=2 --seed=4 | not diff %t.first -

// RUN: not tile-run %s --target=cpu by=1 2>&1 | FileCheck %s --check-prefix=SIZES
// SIZES: 'x' has dynamic sizes; give them, as in x=5x7:random
// RUN: not tile-run %s --target=cpu 2x3:1 2>&1 | FileCheck %s --check-prefix=SCALAR
// SCALAR: the scalar 'by' needs a value
// RUN: not tile-run %s --target=cpu 2x3:1 '[1, 2]' 1 2>&1 | FileCheck %s --check-prefix=SHAPE
// SHAPE: parameter 'bias' has shape (3,), but got (2,)
// RUN: not tile-run %s --target=cpu bais=1 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: there is no argument 'bais'; there are x, bias, by
// RUN: not tile-run %s --target=cpu --simulate 2>&1 | FileCheck %s --check-prefix=CPU
// CPU: only a GPU's program is simulated
// RUN: not tile-run %s --target=cpu 2x3:1 bias=1.5 by=1 2>&1 | FileCheck %s --check-prefix=WHOLE
// WHOLE: 'bias' is int32, which cannot hold those values

#all = affine_map<(i, j) -> (i, j)>
func.func @f(%x: tensor<?x3xbf16>, %bias: tensor<3xi32>, %by: bf16) -> tensor<?x3xbf16> {
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, #all], iterator_types = ["parallel", "parallel"]}
      ins(%bias : tensor<3xi32>) outs(%x : tensor<?x3xbf16>) {
  ^bb0(%b: i32, %old: bf16):
    %scaled = arith.mulf %old, %by : bf16
    %offset = arith.sitofp %b : i32 to bf16
    %sum = arith.addf %scaled, %offset : bf16
    linalg.yield %sum : bf16
  } -> tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}
