// RUN: tile-opt %s --split-input-file --tile-instrument | FileCheck %s
// A second run changes nothing.
// RUN: tile-opt %s --split-input-file --tile-instrument --tile-instrument | FileCheck %s

module attributes {tile.target = "sm_90a", tile.options = {profile}} {
// CHECK-LABEL: @spans(
// CHECK-SAME: %arg2: memref<16x2x2x4100xi64>)
// CHECK: tile.kernel {{.*}}profile = {argument = 2 : i64, shape = [16, 2, 2, 4100]
// CHECK-SAME: line = 1 : i64, threads = [0, 64], waits_for = ""
// CHECK-SAME: line = 2 : i64, threads = [0, 64], waits_for = "other threads"
// CHECK-SAME: line = 3 : i64, threads = [0, 64], waits_for = ""
func.func @spans(%A: memref<64xi32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 64 {
    %thread = tile.thread_id
    // CHECK: scf.for
    scf.for %i = %c0 to %n step %c1 : i32 {
      // Two statements of one line are one span.
      // CHECK-NEXT: %[[START:.*]] = tile.clock
      // CHECK-NEXT: tile.load %arg0
      // CHECK-NEXT: tile.store {{.*}} %arg0
      // CHECK-NEXT: %[[END:.*]] = tile.clock
      // CHECK: %[[CYCLES:.*]] = arith.subi %[[END]], %[[START]]
      // CHECK: tile.atomic <add> %arg2{{.*}}, %[[CYCLES]]
      %old = tile.load %A[%i] : memref<64xi32> loc("k.py":1:0)
      tile.store %old, %A[%thread] : memref<64xi32> loc("k.py":1:0)
      // CHECK: tile.clock
      // CHECK-NEXT: tile.barrier
      // CHECK-NEXT: tile.clock
      tile.barrier loc("k.py":2:0)
    }
    // A loop of single accesses is timed as a whole.
    // CHECK: tile.clock
    // CHECK-NEXT: scf.for
    // CHECK-NEXT: tile.store
    // CHECK-NEXT: }
    // CHECK-NEXT: tile.clock
    // CHECK-NOT: tile.clock
    scf.for %i = %c0 to %n step %c1 : i32 {
      tile.store %i, %A[%thread] : memref<64xi32>
    } loc("k.py":3:0)
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @not_asked_for(%arg0: i32)
// CHECK-NOT: tile.clock
func.func @not_asked_for(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    tile.barrier
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a", tile.options = {profile}} {
// CHECK-LABEL: @one_statement(%arg0: memref<{{.*}}xi64>)
// CHECK: tile.clock
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.clock
// EXAMPLE: --tile-instrument --canonicalize
func.func @one_statement() {
  %one = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%one, %one, %one) threads 64 {
    tile.barrier loc("k.py":2:0)
  }
  return
}
}
