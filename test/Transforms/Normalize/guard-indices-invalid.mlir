// RUN: tile-opt %s --tile-guard-indices --split-input-file --verify-diagnostics

module attributes {tile.target = "sm_90a"} {
func.func @loop_past_the_end(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<64xf32, #tile.shared>
    tile.parallel (%i) in (65) {
      // expected-error @+1 {{index 64 is outside dimension 0 of 's', which has 64 elements}}
      tile.store %v, %s[%i] : memref<64xf32, #tile.shared>
    }
  }
  return
}
}

// -----

module attributes {tile.target = "cpu"} {
func.func @slice_before_the_start(%n: i32) {
  %start = arith.constant -1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !tile.fragment<64xf32>
    // expected-error @+1 {{index -1 is outside dimension 0 of 'f'}}
    %0 = tile.slice %f[%start] dims [0] : !tile.fragment<64xf32> -> !tile.region<8xf32>
  }
  return
}
}
