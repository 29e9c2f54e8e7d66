// The emitters know barriers and indices, and nothing of channels.

// RUN: tile-opt %s --tile-verify-lowered --split-input-file --verify-diagnostics

func.func @an_index_into_a_multi_buffer_passes(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 1024} {
    %s = tile.alloc "s" {offset = 0, slots = 2} : memref<128xf32, #tile.shared>
    %copy = tile.slot_view %s[%n : i32] : memref<128xf32, #tile.shared>
  }
  return
}

// -----

// EXAMPLE: --tile-verify-lowered
func.func @a_channel(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{gives a channel or a slot; no pass may leave that after the lowering of channels}}
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
  }
  return
}

// -----

func.func @a_slot(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{gives a channel or a slot}}
    %none = tile.no_slot
  }
  return
}

// -----

func.func @a_gemm_without_its_barrier(%s: memref<128x64xf16, #tile.shared<swizzle = 128>>,
    %c: memref<128x128xf32, #tile.tmem>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no barrier to be waited for on}}
    tile.gemm %s, %s, %c {mma = #tile.mma<tmem, warps = [4, 1]>, transpose_b}
        : memref<128x64xf16, #tile.shared<swizzle = 128>>,
          memref<128x64xf16, #tile.shared<swizzle = 128>>, memref<128x128xf32, #tile.tmem>
  }
  return
}
