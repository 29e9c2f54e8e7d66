// Fragments need no layouts yet, but reductions and manual schedules must be gone.

// RUN: tile-opt %s --tile-verify-normalized --split-input-file --verify-diagnostics

func.func @a_fragment_without_a_layout_passes(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !tile.fragment<128xf32>
  }
  return
}

// -----

func.func @a_reduction(%A: memref<128xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (128) attributes {layout = #tile.layout<registers = [], threads = [d0(128, 1)]>} {
      // expected-error @+1 {{is a reduction that has not been lowered; no pass may leave that after normalization}}
      tile.accumulate <add> %A[%n], %v : f32 into memref<128xf32>
    }
  }
  return
}

// -----

func.func @a_manual_schedule(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has a manual schedule that has not been carried out}}
    scf.for %k = %x to %n step %n : i32 {
    } {tile.stage = array<i64>}
  }
  return
}
