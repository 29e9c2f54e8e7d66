// RUN: tile-opt %s --tile-print-waves --verify-diagnostics -o /dev/null

!square = memref<64x64xf16, #tile.shared>
!sums = !tile.fragment<64x64xf32>

module attributes {tile.target = "gfx950"} {

// EXAMPLE: --tile-print-waves
func.func @a_lane_reads_along_the_stored_rows(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    // expected-remark @+1 {{each wave can fill it in contiguous pieces}}
    %s = tile.alloc "s" : !square
    %c = tile.alloc "c" : !sums
    // expected-remark @+1 {{K: 16 for each lane, 8 at a time; M: 1 waves of 4 tiles, 1 at a time; N: 1 waves of 4 tiles, 1 at a time}}
    tile.gemm %s, %s, %c {transpose_b} : !square, !square, !sums
    // The rows of this B run along N, so one read serves four tiles.
    // expected-remark @+1 {{N: 1 waves of 4 tiles, 4 at a time}}
    tile.gemm %s, %s, %c : !square, !square, !sums
  }
  return
}

func.func @a_row_that_does_not_divide_1024_bytes(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %s = tile.alloc "s" : memref<64x48xf16, #tile.shared>
  }
  return
}

}
