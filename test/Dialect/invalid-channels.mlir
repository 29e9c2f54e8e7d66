// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @no_slots(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{'depth' failed to satisfy constraint}}
    %loads = tile.channel <threads> depth 0 from [0, 128) to [0, 128)
  }
  return
}

// -----

func.func @a_producer_outside_the_block(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has the producer [128, 160), which is not among the kernel's threads}}
    %loads = tile.channel <threads> depth 2 from [128, 160) to [0, 128)
  }
  return
}

// -----

func.func @overlapping_consumers(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has overlapping consumers}}
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128), [64, 128)
  }
  return
}

// -----

func.func @turns_of_unequal_consumers(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{in turns only by several consumers of the same size}}
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 32), [32, 128) {in_turns}
  }
  return
}

// -----

func.func @a_pair_without_a_cluster(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{can be paired only}}
    %loads = tile.channel <tma> depth 2 from [96, 128) to [0, 96) {paired}
  }
  return
}

// -----

func.func @a_producer_that_never_produces(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{the threads [32, 64) have no 'tile.produce' on it}}
    %loads = tile.channel <threads> depth 2 from [0, 32), [32, 64) to [64, 96), [96, 128)
    tile.roles threads [0, 32) { tile.produce %loads {} }
  }
  return
}

// -----

func.func @a_consumer_that_never_waits(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{the threads [96, 128) have no 'tile.wait' on it}}
    %loads = tile.channel <threads> depth 2 from [0, 32), [32, 64) to [64, 96), [96, 128)
    tile.roles threads [64, 96) { tile.wait %loads }
  }
  return
}

// -----

func.func @a_consumer_that_never_releases(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{the threads [96, 128) have no 'tile.release' on it}}
    %loads = tile.channel <threads> depth 2 from [0, 32), [32, 64) to [64, 96), [96, 128)
    tile.roles threads [64, 96) {
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    } threads [96, 128) {
      tile.wait %loads
    }
  }
  return
}

// -----

func.func @an_undeclared_producer(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 32), [32, 64) to [64, 96), [96, 128)
    // expected-error @+1 {{is run by the threads [0, 128), which are not a producer of its channel}}
    tile.produce %loads {}
  }
  return
}

// -----

func.func @an_undeclared_consumer(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 32), [32, 64) to [64, 96), [96, 128)
    tile.roles threads [0, 32) {
      // expected-error @+1 {{is run by the threads [0, 32), which are not a consumer of its channel}}
      tile.wait %loads
    }
  }
  return
}

// -----

func.func @an_unknown_channel(%loads: !tile.channel, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{needs the result of a 'tile.channel'}}
    tile.produce %loads {}
  }
  return
}

// -----

func.func @passing_a_slot_that_all_must_take(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    // expected-error @+1 {{take its slots in turns}}
    tile.advance %loads by %n
  }
  return
}

// -----

func.func @a_partner_without_a_pair(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %slot = tile.wait %loads
    // expected-error @+1 {{has a partner exactly if its channel is paired}}
    tile.release %loads[%slot] with %n
  }
  return
}

// -----

func.func @a_drain_without_a_pair(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    // expected-error @+1 {{needs a paired channel}}
    tile.drain %loads
  }
  return
}

// -----

func.func @a_tma_load_on_another_engine(%A: memref<8x8xf32>, %s: memref<8x8xf32, #tile.shared>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    // expected-error @+1 {{its channel has another engine}}
    tile.produce %loads { tile.tma_load %A to %s : memref<8x8xf32> to memref<8x8xf32, #tile.shared> }
  }
  return
}

// -----

func.func @a_plain_copy_on_tma(%A: memref<8x8xf32>, %s: memref<8x8xf32, #tile.shared>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    // expected-error @+1 {{can reach memory only by TMA loads}}
    tile.produce %loads { tile.copy %A to %s : memref<8x8xf32> to memref<8x8xf32, #tile.shared> }
  }
  return
}

// -----

func.func @a_tma_load_that_converts(%A: memref<8x8xf16>, %s: memref<8x8xf32, #tile.shared>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    // expected-error @+1 {{cannot convert 'f16' to 'f32'}}
    tile.produce %loads { tile.tma_load %A to %s : memref<8x8xf16> to memref<8x8xf32, #tile.shared> }
  }
  return
}

// -----

func.func @an_incomplete_tap(%A: memref<1x8x8x8xf32>, %s: memref<8x8xf32, #tile.shared>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    tile.produce %loads {
      // expected-error @+1 {{needs three coordinates for its corner and for each tap}}
      tile.tma_im2col %A[%n, %n, %n] taps [%n, %n] to %s window <size = 3, stride = 1, dilation = 1, pad = 1>
          : memref<1x8x8x8xf32> to memref<8x8xf32, #tile.shared>
    }
  }
  return
}

// -----

func.func @a_multi_buffer_without_a_slot(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    // expected-error @+1 {{can be reached only through 'tile.slot_view'}}
    %s = tile.alloc "s" for %loads : memref<8x8xf32, #tile.shared>
    %v = tile.load %s[%n, %n] : memref<8x8xf32, #tile.shared>
  }
  return
}

// -----

func.func @a_slot_of_a_plain_buffer(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<8x8xf32, #tile.shared>
    // expected-error @+1 {{needs a multi-buffer}}
    %copy = tile.slot_view %s[%n : i32] : memref<8x8xf32, #tile.shared>
  }
  return
}

// -----

func.func @an_index_in_place_of_a_slot(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : memref<8x8xf32, #tile.shared>
    // expected-error @+1 {{takes a slot while its buffer has a channel}}
    %copy = tile.slot_view %s[%n : i32] : memref<8x8xf32, #tile.shared>
  }
  return
}
