// RUN: tile-opt %s --split-input-file --tile-find-reductions --verify-diagnostics | FileCheck %s --check-prefix=FOUND
// RUN: tile-opt %s --split-input-file --tile-find-reductions --tile-lower-reductions --verify-diagnostics | FileCheck %s

// FOUND-LABEL: @rows
// FOUND: tile.accumulate <add> %{{.*}}[%{{.*}}], %{{.*}} : f32 into memref<8xf16>
// FOUND-NOT: tile.store

// The partial lives across the serial loop, and is reduced once.
// CHECK-LABEL: @rows
// CHECK: %[[PARTIAL:.*]] = tile.alloc {{.*}} : !tile.fragment<8x64xf32>
// CHECK: scf.for
// CHECK:   tile.accumulate <add> %[[PARTIAL]]
// CHECK: tile.reduce <add> %[[PARTIAL]] into %{{.*}} dim 1
// CHECK: tile.parallel ({{.*}}) in (8, 1)
// CHECK-NOT: tile.atomic
module attributes {tile.target = "sm_90a"} {
// EXAMPLE: --tile-find-reductions
// EXAMPLE: --tile-find-reductions --tile-lower-reductions
func.func @rows(%X: memref<?x8x64xf32>, %Y: memref<8xf16>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "rows" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in (8, 64) {
        %x = tile.load %X[%k, %i, %j] : memref<?x8x64xf32>
        %old = tile.load %Y[%i] : memref<8xf16>
        %wide = arith.extf %old : f16 to f32
        %sum = arith.addf %wide, %x : f32
        %new = arith.truncf %sum : f32 to f16
        tile.store %new, %Y[%i] : memref<8xf16>
      }
    }
  }
  return
}
}

// -----

// CHECK-LABEL: @histogram
// CHECK: tile.atomic <add>
// CHECK-NOT: tile.store
module attributes {tile.target = "sm_90a"} {
func.func @histogram(%Bins: memref<256xi32>, %Counts: memref<16xi32>) {
  %c1 = arith.constant 1 : i32
  tile.kernel "histogram" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    tile.parallel (%i) in (256) {
      %bin = tile.load %Bins[%i] : memref<256xi32>
      %old = tile.load %Counts[%bin] : memref<16xi32>
      %new = arith.addi %old, %c1 : i32
      tile.store %new, %Counts[%bin] : memref<16xi32>
    }
  }
  return
}
}

// -----

// FOUND-LABEL: @apart
// FOUND-NOT: tile.accumulate
// CHECK-LABEL: @apart
// CHECK-NOT: scf.for
// CHECK: tile.store
module attributes {tile.target = "sm_90a"} {
func.func @apart(%Y: memref<?xi32>, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel "apart" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    tile.parallel (%i, %j) in (%n, 64) {
      %row = arith.muli %i, %c64 : i32
      %at = arith.addi %row, %j : i32
      %old = tile.load %Y[%at] : memref<?xi32>
      %new = arith.addi %old, %c1 : i32
      tile.store %new, %Y[%at] : memref<?xi32>
    }
  }
  return
}
}

// -----

// Rows stay parallel, and each reads its neighbour before that is overwritten.
// CHECK-LABEL: @shift
// CHECK: tile.parallel ({{.*}}) in (8, 1)
// CHECK: scf.for
module attributes {tile.target = "sm_90a"} {
func.func @shift(%Y: memref<8x65xi32>) {
  %c1 = arith.constant 1 : i32
  tile.kernel "shift" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    tile.parallel (%i, %j) in (8, 64) {
      %next = arith.addi %j, %c1 : i32
      %x = tile.load %Y[%i, %next] : memref<8x65xi32>
      tile.store %x, %Y[%i, %j] : memref<8x65xi32>
    }
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @different_values(%Y: memref<8xi32> {tile.name = "Y"}) {
  %c1 = arith.constant 1 : i32
  tile.kernel "different_values" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    tile.parallel (%i, %j) in (8, 64) {
      // expected-error @+1 {{iterations (_, 0) and (_, 1) of this parallel loop write different values to one element of 'Y'}}
      tile.store %j, %Y[%i] : memref<8xi32>
    }
  }
  return
}
}
