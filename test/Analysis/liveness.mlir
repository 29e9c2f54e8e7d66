// RUN: tile-opt %s --tile-print-liveness --verify-diagnostics -o /dev/null

!shared = memref<64xf32, #tile.shared>

func.func private @unknown()

// EXAMPLE: --tile-print-liveness
func.func @a_buffer_lives_from_its_first_use_to_its_last(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{alive together with 'b'}}
    %a = tile.alloc "a" : !shared
    // expected-remark @+1 {{alive together with 'a'}}
    %b = tile.alloc "b" : !shared
    %c = tile.alloc "c" : !shared
    tile.fill %a, %v : !shared
    tile.copy %a to %b : !shared to !shared
    tile.fill %c, %v : !shared
  }
  return
}

func.func @a_loop_keeps_what_it_carries(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{alive together with 'fresh'}}
    %carried = tile.alloc "carried" : !shared
    // expected-remark @+1 {{alive together with 'carried'}}
    %fresh = tile.alloc "fresh" : !shared
    scf.for %k = %x to %n step %y : i32 {
      %read = tile.load %carried[%k] : !shared
      tile.fill %fresh, %v : !shared
    }
  }
  return
}

func.func @an_unknown_op_uses_every_buffer(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{alive together with 'b'}}
    %a = tile.alloc "a" : !shared
    // expected-remark @+1 {{alive together with 'a'}}
    %b = tile.alloc "b" : !shared
    tile.fill %a, %v : !shared
    tile.fill %b, %v : !shared
    func.call @unknown() : () -> ()
  }
  return
}
