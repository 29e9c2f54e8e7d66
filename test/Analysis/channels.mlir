// RUN: tile-opt %s --allow-unregistered-dialect --tile-print-channels --verify-diagnostics -o /dev/null

!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>

func.func @a_slot_is_released_before_the_next_is_taken(%A: !tensor {tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{reads 'A'; fills 's'; a consumer holds 1 of 3 slots at once; multi-buffered; completes on barriers}}
    %loads = tile.channel <tma> depth 3 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %x to %n step %n : i32 {
      tile.produce %loads into %free {
        %copy = tile.slot_view %s[%free] : !shared
        tile.tma_load %A to %copy : !tensor to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// EXAMPLE: --tile-print-channels
func.func @a_loop_carries_a_slot_past_the_next_wait(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark-re @+1 {{{{^}}a consumer holds 2 of 3 slots at once{{$}}}}
    %loads = tile.channel <threads> depth 3 from [0, 128) to [0, 128)
    %first = tile.wait %loads
    scf.for %k = %x to %n step %n iter_args(%held = %first) -> !tile.slot : i32 {
      %slot = tile.wait %loads
      tile.release %loads[%held]
      scf.yield %slot : !tile.slot
    }
  }
  return
}

func.func @an_unknown_op_that_uses_a_slot_holds_it(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    // expected-remark @+1 {{a consumer holds 2 of 2 slots at once; multi-buffered; completes on barriers}}
    %loads = tile.channel <threads> depth 2 from [128, 160) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    tile.roles threads [0, 128) {
      %first = tile.wait %loads
      %copy = tile.slot_view %s[%first] : !shared
      %second = tile.wait %loads
      "test.unknown"(%copy) : (!shared) -> ()
    }
  }
  return
}
