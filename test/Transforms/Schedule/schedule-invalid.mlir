// RUN: tile-opt %s --tile-schedule --split-input-file --verify-diagnostics

!regs = !tile.fragment<64xf32>

module attributes {tile.target = "sm_90a"} {
func.func @too_few_entries(%A: memref<64xf32>, %B: memref<64xf32>, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !regs
    // expected-error @+1 {{the loop has 2 statements, so stage and order need that many entries}}
    scf.for %k = %x to %n step %c1 : i32 {
      tile.copy %A to %f : memref<64xf32> to !regs
      tile.copy %f to %B : !regs to memref<64xf32>
    } {tile.stage = array<i64: 0>, tile.order = array<i64: 0>}
  }
  return
}
}

// -----

!regs = !tile.fragment<64xf32>

module attributes {tile.target = "sm_90a"} {
func.func @equal_orders(%A: memref<64xf32>, %B: memref<64xf32>, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !regs
    // expected-error @+1 {{no two statements can have the same order}}
    scf.for %k = %x to %n step %c1 : i32 {
      tile.copy %A to %f : memref<64xf32> to !regs
      tile.copy %f to %B : !regs to memref<64xf32>
    } {tile.stage = array<i64: 0, 1>, tile.order = array<i64: 0, 0>}
  }
  return
}
}

// -----

!regs = !tile.fragment<64xf32>

module attributes {tile.target = "sm_90a"} {
func.func @reader_before_writer(%A: memref<64xf32>, %B: memref<64xf32>, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !regs
    scf.for %k = %x to %n step %c1 : i32 {
      tile.copy %A to %f : memref<64xf32> to !regs
      // expected-error @+1 {{which it must follow for the sake of 'f'}}
      tile.copy %f to %B : !regs to memref<64xf32>
    } {tile.stage = array<i64: 1, 0>, tile.order = array<i64: 0, 1>}
  }
  return
}
}

// -----

!regs = !tile.fragment<64xf32>

module attributes {tile.target = "sm_90a"} {
func.func @versions_of_a_buffer_that_outlives_the_loop(%A: memref<64xf32>, %B: memref<64xf32>, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !regs
    scf.for %k = %x to %n step %c1 : i32 {
      // expected-error @+1 {{'f' carries a value between iterations or out of the loop}}
      tile.copy %A to %f : memref<64xf32> to !regs
      tile.copy %f to %B : !regs to memref<64xf32>
    } {tile.stage = array<i64: 0, 1>, tile.order = array<i64: 0, 1>}
    tile.copy %f to %B : !regs to memref<64xf32>
  }
  return
}
}
