// RUN: tile-opt %s --tile-print-contiguity --verify-diagnostics -o /dev/null

!matrix = memref<64x64xf16>

// EXAMPLE: --tile-print-contiguity
func.func @an_offset_limits_a_vector_and_a_quotient_repeats(%A: !matrix {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %c2 = arith.constant 2 : i32
    %c4 = arith.constant 4 : i32
    tile.parallel (%i, %j) in (32, 32) {
      // expected-remark @+1 {{d1: contiguous, in vectors of 8}}
      %row = tile.load %A[%i, %j] : !matrix
      // expected-remark @+1 {{d0: contiguous, in vectors of 8}}
      %column = tile.load %A[%j, %i] : !matrix
      %moved = arith.addi %j, %c2 : i32
      // expected-remark @+1 {{d1: contiguous, in vectors of 2}}
      %shifted = tile.load %A[%i, %moved] : !matrix
      %group = arith.floordivsi %j, %c4 : i32
      // expected-remark @+1 {{d0: constancy 16; d1: constancy 4}}
      %scale = tile.load %A[%x, %group] : !matrix
    }
  }
  return
}
