// Fragments need no layouts yet, but what only the author writes must be gone.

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

// EXAMPLE: --tile-verify-normalized
func.func @a_manual_schedule(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has a manual schedule that has not been carried out}}
    scf.for %k = %x to %n step %n : i32 {
    } {tile.stage = array<i64>}
  }
  return
}

// -----

func.func @a_vector(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{gives a vector that has not been replaced by its lanes}}
    %zeros = arith.constant dense<0.0> : vector<2xf32>
  }
  return
}

// -----

func.func @a_view_of_a_fragment(%f: !tile.fragment<128xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is a view of a fragment}}
    %rows = tile.view %f : !tile.fragment<128xf32> -> !tile.fragment<2x64xf32>
  }
  return
}

// -----

func.func @a_buffer_of_sub_byte_elements(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{uses a storage-only type that has not been replaced by bytes}}
    %s = tile.alloc "s" : memref<128xf4E2M1FN, #tile.shared>
  }
  return
}

// -----

func.func @an_argument_of_a_storage_only_type(%scale: f8E8M0FNU, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{uses a storage-only type that has not been replaced by bytes}}
    %wide = arith.extf %scale : f8E8M0FNU to f32
  }
  return
}
