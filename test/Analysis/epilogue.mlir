// RUN: tile-opt %s --allow-unregistered-dialect --tile-print-epilogue --verify-diagnostics -o /dev/null

#sums = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(32, 8)], threads = [d1(4, 2), d0(8, 1), d0(8, 16)]>
!tensor = memref<128x256xf16>
!result = memref<128x256xf16, #tile.shared<swizzle = 128>>

module attributes {tile.target = "sm_90a"} {

// 35 KiB are left, which hold two subtiles of 16 KiB.
// EXAMPLE: --tile-print-epilogue
func.func @subtiles_take_turns(%C: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %other = tile.alloc "other" : memref<192x1024xi8, #tile.shared>
    // expected-remark @+1 {{is a staged result; leaves in 4 subtiles, 2 at a time}}
    %result = tile.alloc "result" : !result
    tile.parallel (%i, %j) in (128, 256) attributes {layout = #sums} {
      tile.store %v, %result[%i, %j] : !result
    }
    tile.tma_store %result to %C : !result to !tensor
  }
  return
}

func.func @no_room_for_any_subtile(%C: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %other = tile.alloc "other" : memref<224x1024xi8, #tile.shared>
    // expected-remark @+1 {{is a staged result; the results do not fit}}
    %result = tile.alloc "result" : !result
    tile.parallel (%i, %j) in (128, 256) attributes {layout = #sums} {
      tile.store %v, %result[%i, %j] : !result
    }
    tile.tma_store %result to %C : !result to !tensor
  }
  return
}

func.func @an_unknown_op_parts_the_writer_from_the_store(%C: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %other = tile.alloc "other" : memref<192x1024xi8, #tile.shared>
    %result = tile.alloc "result" : !result
    tile.parallel (%i, %j) in (128, 256) attributes {layout = #sums} {
      tile.store %v, %result[%i, %j] : !result
    }
    "test.unknown"() : () -> ()
    tile.tma_store %result to %C : !result to !tensor
  }
  return
}

}
