// RUN: tile-opt %s --tile-print-mma --verify-diagnostics -o /dev/null

!half = memref<64x64xf16, #tile.shared>
!double = memref<64x64xf64, #tile.shared>
!sums = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {

// EXAMPLE: --tile-print-mma
func.func @the_instruction_follows_the_threads_and_the_types(%n: i32) {
  tile.kernel "warpgroup" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !half
    %c = tile.alloc "c" : !sums
    // expected-remark @+1 {{warpgroup instruction, on 4x1 warps}}
    tile.gemm %s, %s, %c : !half, !half, !sums
    %d = tile.alloc "d" : !double
    %e = tile.alloc "e" : !tile.fragment<64x64xf64>
    // expected-remark @+1 {{warp instruction, on 2x2 warps; not wgmma, as sm_90a has none for this type}}
    tile.gemm %d, %d, %e : !double, !double, !tile.fragment<64x64xf64>
  }
  tile.kernel "warp" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %s = tile.alloc "s" : !half
    %c = tile.alloc "c" : !sums
    // expected-remark @+1 {{warp instruction, on 1x1 warps; not wgmma, as}}
    tile.gemm %s, %s, %c : !half, !half, !sums
  }
  return
}

}
