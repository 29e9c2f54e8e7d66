// RUN: tile-opt %s --tile-print-rectangles --verify-diagnostics -o /dev/null

!batch = memref<8x64x64xf16>

// EXAMPLE: --tile-print-rectangles
func.func @indices_are_the_loops_own_plus_invariants(%A: !batch, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (16, 32) {
      %row = arith.addi %i, %n : i32
      // expected-remark @+1 {{sweeps 16x32 along dimensions 1, 2}}
      %tile = tile.load %A[%x, %row, %j] : !batch
      %transposed = tile.load %A[%x, %j, %i] : !batch
      %skew = arith.addi %i, %j : i32
      %skewed = tile.load %A[%x, %i, %skew] : !batch
    }
  }
  return
}
