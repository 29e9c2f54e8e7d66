// Whatever touches a fragment has a layout. Copies between memories get theirs later.

// RUN: tile-opt %s --tile-verify-layouts --split-input-file --verify-diagnostics

func.func @a_copy_between_memories_passes(%A: memref<128xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<128xf32, #tile.shared>
    tile.copy %A to %s : memref<128xf32> to memref<128xf32, #tile.shared>
  }
  return
}

// -----

func.func @a_tensor(%A: tensor<128xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<128xf32, #tile.shared>
    // expected-error @+1 {{takes a tensor that has not been bufferized}}
    tile.copy %A to %s : tensor<128xf32> to memref<128xf32, #tile.shared>
  }
  return
}

// -----

// EXAMPLE: --tile-verify-layouts
func.func @a_fragment_without_a_layout(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is a fragment with no layout; no pass may leave that after the choice of layouts}}
    %f = tile.alloc "f" : !tile.fragment<128xf32>
  }
  return
}

// -----

func.func @a_gemm_without_an_instruction(%s: memref<8x8xf32, #tile.shared>, %c: !tile.fragment<8x8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no matrix instruction}}
    tile.gemm %s, %s, %c : memref<8x8xf32, #tile.shared>, memref<8x8xf32, #tile.shared>, !tile.fragment<8x8xf32>
  }
  return
}

// -----

func.func @a_fill_of_a_fragment(%f: !tile.fragment<128xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{moves a fragment, and has not become a loop}}
    tile.fill %f, %v : !tile.fragment<128xf32>
  }
  return
}

// -----

func.func @a_loop_over_a_fragment(%f: !tile.fragment<128xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (128) {
      // expected-error @+1 {{uses a fragment in a loop that has no layout}}
      %v = tile.load %f[%i] : !tile.fragment<128xf32>
    }
  }
  return
}

// -----

func.func @the_earlier_promises_still_hold(%A: memref<128xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (128) attributes {layout = #tile.layout<registers = [], threads = [d0(128, 1)]>} {
      // expected-error @+1 {{is a reduction that has not been lowered; no pass may leave that after normalization}}
      tile.accumulate <add> %A[%n], %v : f32 into memref<128xf32>
    }
  }
  return
}
