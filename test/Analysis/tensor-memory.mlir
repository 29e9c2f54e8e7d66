// RUN: tile-opt %s --tile-print-tensor-memory --verify-diagnostics -o /dev/null

!a = memref<128x64xf16, #tile.shared>
!wide = memref<512x64xf16, #tile.shared>
!short = memref<32x64xf16, #tile.shared>

module attributes {tile.target = "sm_100a"} {

// EXAMPLE: --tile-print-tensor-memory
func.func @the_allocation_is_a_power_of_two(%n: i32) {
  // expected-remark @+1 {{allocates 256 columns}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // Each 128 rows have columns of their own.
    // expected-remark @+1 {{takes 128 columns}}
    %tall = tile.alloc "tall" : memref<256x64xf32, #tile.tmem>
    // A column holds two of these elements.
    // expected-remark @+1 {{takes 32 columns}}
    %halves = tile.alloc "halves" : memref<128x64xf16, #tile.tmem>
  }
  return
}

func.func @the_shape_decides_the_instructions(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !a
    %wide = tile.alloc "wide" : !wide
    %short = tile.alloc "short" : !short
    %c = tile.alloc "c" : !tile.fragment<128x512xf32>
    %d = tile.alloc "d" : !tile.fragment<32x128xf32>
    // expected-remark @+1 {{can accumulate in tensor memory; instructions along N: 2}}
    tile.gemm %a, %wide, %c {transpose_b} : !a, !wide, !tile.fragment<128x512xf32>
    // expected-remark @+1 {{cannot accumulate in tensor memory, as M is no multiple of 128}}
    tile.gemm %short, %a, %d {transpose_b} : !short, !a, !tile.fragment<32x128xf32>
  }
  return
}

}
