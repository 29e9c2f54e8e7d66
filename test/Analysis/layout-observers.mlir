// RUN: tile-opt %s --tile-print-layout-observers --verify-diagnostics -o /dev/null

!fragment = !tile.fragment<64xi32>
!tensor = memref<64xi32>

// EXAMPLE: --tile-print-layout-observers
func.func @a_layout_spreads_to_the_loop_that_asks_for_its_thread(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %me = tile.thread_id
    %apart = tile.alloc "apart" : !fragment
    // expected-remark @+1 {{a result may depend on its layout}}
    %first = tile.alloc "first" : !fragment
    // expected-remark @+1 {{a result may depend on its layout}}
    %second = tile.alloc "second" : !fragment
    tile.copy %A to %apart : !tensor to !fragment
    tile.copy %first to %second : !fragment to !fragment
    // expected-remark @+1 {{a result may depend on its layout}}
    tile.parallel (%i) in (64) {
      tile.store %me, %second[%i] : !fragment
    }
  }
  return
}

func.func @barriers_hide_who_made_a_copy(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %me = tile.thread_id
    %s = tile.alloc "s" : memref<64xi32, #tile.shared>
    tile.copy %A to %s : !tensor to memref<64xi32, #tile.shared>
    %v = tile.load %s[%me] : memref<64xi32, #tile.shared>
    tile.store %v, %A[%me] : !tensor
  }
  return
}
