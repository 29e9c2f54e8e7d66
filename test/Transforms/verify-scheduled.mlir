// All work has its threads, all buffers their places, and slots are used as they were taken.

// RUN: tile-opt %s --tile-verify-scheduled --split-input-file --verify-diagnostics

func.func @two_held_slots_of_two_pass(%p: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %none = tile.no_slot
    scf.for %k = %x to %n step %n iter_args(%held = %none) -> !tile.slot : i32 {
      %slot = tile.wait %loads
      scf.if %p {
        tile.release %loads[%held]
      }
      scf.yield %slot : !tile.slot
    }
  }
  return
}

// -----

func.func @two_held_slots_of_one(%p: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has fewer slots than a consumer holds at once; no pass may leave that after scheduling}}
    %loads = tile.channel <threads> depth 1 from [0, 128) to [0, 128)
    %none = tile.no_slot
    scf.for %k = %x to %n step %n iter_args(%held = %none) -> !tile.slot : i32 {
      %slot = tile.wait %loads
      scf.if %p {
        tile.release %loads[%held]
      }
      scf.yield %slot : !tile.slot
    }
  }
  return
}

// -----

func.func @a_copy(%A: memref<128xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has not been given to threads or to an engine}}
    tile.copy %A to %A : memref<128xf32> to memref<128xf32>
  }
  return
}

// -----

func.func @a_loop_without_a_layout(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no layout}}
    tile.parallel (%i) in (128) {
    }
  }
  return
}

// -----

// EXAMPLE: --tile-verify-scheduled
func.func @a_buffer_without_a_place(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no place in its memory}}
    %s = tile.alloc "s" : memref<128xf32, #tile.shared>
  }
  return
}

// -----

func.func @a_last_slot_past_the_end(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 1024} {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    // expected-error @+1 {{ends past the shared memory of its kernel}}
    %s = tile.alloc "s" for %loads {offset = 128} : memref<128xf32, #tile.shared>
  }
  return
}

// -----

func.func @two_slots_for_one_copy(%A: memref<128xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 1024} {
    // expected-error @+1 {{fills a buffer that has no copy for each}}
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" {offset = 0} : memref<128xf32, #tile.shared>
    tile.produce %loads { tile.tma_load %A to %s : memref<128xf32> to memref<128xf32, #tile.shared> }
  }
  return
}

// -----

func.func @a_slot_of_another_channel(%p: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 1024} {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %others = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads {offset = 0} : memref<128xf32, #tile.shared>
    %ours = tile.wait %loads
    %theirs = tile.wait %others
    %slot = scf.if %p -> !tile.slot {
      scf.yield %ours : !tile.slot
    } else {
      scf.yield %theirs : !tile.slot
    }
    // expected-error @+1 {{is given a slot that does not come from its channel}}
    %copy = tile.slot_view %s[%slot] : memref<128xf32, #tile.shared>
  }
  return
}

// -----

func.func @no_slot_at_all(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %none = tile.no_slot
    // expected-error @+1 {{is given a slot that does not come from its channel}}
    tile.release %loads[%none]
  }
  return
}

// -----

func.func @a_slot_that_is_being_filled(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    tile.produce %loads into %free {
      // expected-error @+1 {{is given a slot that its threads have not waited for}}
      tile.release %loads[%free]
    }
  }
  return
}

// -----

func.func @a_read_after_the_release(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 1024} {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads {offset = 0} : memref<128xf32, #tile.shared>
    %slot = tile.wait %loads
    %copy = tile.slot_view %s[%slot] : memref<128xf32, #tile.shared>
    // expected-error @+1 {{hands back a slot that is used again}}
    tile.release %loads[%slot]
    %v = tile.load %copy[%n] : memref<128xf32, #tile.shared>
  }
  return
}

// -----

func.func @a_second_release(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %slot = tile.wait %loads
    // expected-error @+1 {{hands back a slot that is used again}}
    tile.release %loads[%slot]
    tile.release %loads[%slot]
  }
  return
}
