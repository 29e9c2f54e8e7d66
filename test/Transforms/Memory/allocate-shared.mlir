// RUN: tile-opt %s --tile-allocate-shared --split-input-file --verify-diagnostics=only-expected \
// RUN:   | FileCheck %s

!kib = memref<256xf32, #tile.shared>
!swizzled = memref<8x32xf32, #tile.shared<swizzle = 128>>
!large = memref<16384xf32, #tile.shared>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @buffers_alive_together_lie_apart(
// CHECK: shared_bytes = 2048
// CHECK-DAG: {offset = 0 : i64}
// CHECK-DAG: {offset = 1024 : i64}
func.func @buffers_alive_together_lie_apart(%n: i32) {
  // expected-remark @+1 {{[shared-memory bytes=2048]}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !kib
    %b = tile.alloc "b" : !kib
    tile.copy %a to %b : !kib to !kib
  }
  return
}

// CHECK-LABEL: @buffers_alive_in_turn_share_bytes(
// CHECK: shared_bytes = 1024
// CHECK-COUNT-2: {offset = 0 : i64}
// EXAMPLE: --tile-allocate-shared
func.func @buffers_alive_in_turn_share_bytes(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !kib
    %b = tile.alloc "b" : !kib
    tile.fill %a, %v : !kib
    tile.fill %b, %v : !kib
  }
  return
}

// CHECK-LABEL: @a_buffer_read_in_a_loop_lives_through_it(
// CHECK: shared_bytes = 2048
func.func @a_buffer_read_in_a_loop_lives_through_it(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !kib
    %b = tile.alloc "b" : !kib
    tile.fill %a, %v : !kib
    scf.for %k = %x to %n step %n : i32 {
      %u = tile.load %a[%k] : !kib
      tile.fill %b, %u : !kib
    }
  }
  return
}

// CHECK-LABEL: @unless_each_iteration_overwrites_it(
// CHECK: shared_bytes = 1024
func.func @unless_each_iteration_overwrites_it(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !kib
    %b = tile.alloc "b" : !kib
    scf.for %k = %x to %n step %n : i32 {
      tile.fill %a, %v : !kib
      %u = tile.load %a[%k] : !kib
      tile.fill %b, %u : !kib
    }
  }
  return
}

// CHECK-LABEL: @a_load_holds_its_buffer_until_the_wait(
// CHECK: tile.channel <tma> depth 1 from [0, 128) to [0, 128) {offset = 2048 : i64}
func.func @a_load_holds_its_buffer_until_the_wait(%A: memref<256xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %a = tile.alloc "a" : !kib
    %b = tile.alloc "b" : !kib
    tile.produce %loads { tile.tma_load %A to %a : memref<256xf32> to !kib }
    tile.fill %b, %v : !kib
    tile.wait %loads
  }
  return
}

// CHECK-LABEL: @roles_run_at_the_same_time(
// CHECK: shared_bytes = 2048
func.func @roles_run_at_the_same_time(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !kib
    %b = tile.alloc "b" : !kib
    tile.roles threads [0, 64) {
      tile.fill %a, %v : !kib
    } threads [64, 128) {
      tile.fill %b, %v : !kib
    }
  }
  return
}

// CHECK-LABEL: @a_swizzled_buffer_starts_on_its_pattern(
// CHECK: tile.alloc "b" {offset = {{0|2048}} : i64}
func.func @a_swizzled_buffer_starts_on_its_pattern(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : memref<9x32xf32, #tile.shared>
    %b = tile.alloc "b" : !swizzled
    tile.parallel (%i) in (8) {
      %v = tile.load %a[%i, %i] : memref<9x32xf32, #tile.shared>
      tile.store %v, %b[%i, %i] : !swizzled
    }
  }
  return
}

// CHECK-LABEL: @a_multi_buffer_shrinks_until_it_fits(
// CHECK: tile.channel <tma> depth 3 from [0, 128) to [0, 128) {offset = 196608 : i64}
func.func @a_multi_buffer_shrinks_until_it_fits(%A: memref<16384xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{[pipelined stages=3 buffers=s limit=shared memory]}}
    %loads = tile.channel <tma> depth 5 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !large
    tile.produce %loads into %free {
      %s_free = tile.slot_view %s[%free] : !large
      tile.tma_load %A to %s_free : memref<16384xf32> to !large
    }
    tile.wait %loads
  }
  return
}

// CHECK-LABEL: @but_not_below_the_slots_that_are_held(
// CHECK: tile.channel <threads> depth 2
// CHECK: tile.channel <threads> depth 1
func.func @but_not_below_the_slots_that_are_held(%n: i32) {
  // expected-remark @+1 {{[shared-memory bytes=196608]}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{[pipelined stages=2}}
    %pairs = tile.channel <threads> depth 3 from [0, 128) to [0, 128)
    // expected-remark @+1 {{[pipelined stages=1}}
    %singles = tile.channel <threads> depth 3 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %pairs : !large
    %t = tile.alloc "t" for %singles : !large
    %first = tile.wait %pairs
    %second = tile.wait %pairs
    %only = tile.wait %singles
    %old = tile.slot_view %s[%first] : !large
    %new = tile.slot_view %s[%second] : !large
    %other = tile.slot_view %t[%only] : !large
    tile.copy %old to %other : !large to !large
    tile.copy %other to %new : !large to !large
  }
  return
}

// CHECK-LABEL: @a_channel_that_only_counts_needs_no_barriers(
// CHECK: shared_bytes = 2048
// CHECK: tile.channel <cp_async> depth 2 from [0, 128) to [0, 128){{$}}
func.func @a_channel_that_only_counts_needs_no_barriers(%A: memref<256xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <cp_async> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !kib
    tile.produce %loads into %free {
      %s_free = tile.slot_view %s[%free] : !kib
      tile.parallel (%i) in (256) {
        tile.async_load %A[%i] to %s_free[%i] : memref<256xf32> to !kib
      }
    }
    tile.wait %loads
  }
  return
}

}

// -----

!large = memref<16384xf32, #tile.shared>

module attributes {tile.target = "sm_89"} {

func.func @too_much_for_the_chip(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{needs 131072 bytes of shared memory even with one stage, and sm_89 has 101376 ('a' takes 65536, 'b' takes 65536); use smaller tiles}}
    %a = tile.alloc "a" : !large
    %b = tile.alloc "b" : !large
    tile.copy %a to %b : !large to !large
  }
  return
}

}
