// RUN: tile-opt %s --tile-print-initialization --verify-diagnostics -o /dev/null

!shared = memref<64xf32, #tile.shared>

func.func private @unknown()

// EXAMPLE: --tile-print-initialization
func.func @a_read_needs_its_own_elements_written(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %c31 = arith.constant 31 : i32
    %c32 = arith.constant 32 : i32
    %s = tile.alloc "s" : !shared
    tile.parallel (%i) in (32) {
      tile.store %v, %s[%i] : !shared
    }
    tile.store %v, %s[%n] : !shared
    %written = tile.load %s[%c31] : !shared
    %same = tile.load %s[%n] : !shared
    // expected-remark @+1 {{may read 's' before it is written}}
    %unwritten = tile.load %s[%c32] : !shared
    %sum = arith.addf %written, %same : f32
    %total = arith.addf %sum, %unwritten : f32
  }
  return
}

func.func @an_unknown_op_reads_what_is_allocated_before_it(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %filled = tile.alloc "filled" : !shared
    %early = tile.alloc "early" : !shared
    tile.fill %filled, %v : !shared
    // expected-remark @+1 {{may read 'early' before it is written}}
    func.call @unknown() : () -> ()
    %late = tile.alloc "late" : !shared
  }
  return
}
