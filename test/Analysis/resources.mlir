// RUN: tile-opt %s --split-input-file --tile-print-resources --verify-diagnostics -o /dev/null

#small = #tile.layout<registers = [d0(8, 256)], threads = [d0(256, 1)]>
#large = #tile.layout<registers = [d0(128, 256)], threads = [d0(256, 1)]>
!small = !tile.fragment<2048xf32, #small>
!large = !tile.fragment<32768xf32, #large>
!shared = memref<16384xf32, #tile.shared>

module attributes {tile.target = "sm_90a"} {
// EXAMPLE: --tile-print-resources
func.func @a_second_block_keeps_its_half(%v: f32, %n: i32) {
  // expected-remark @+1 {{32 registers, 8 for fragments; 65536 shared bytes, which may grow to 115712; 24 of 64 warps (38%) in 3 blocks, limited by shared memory}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !small
    tile.fill %s, %v : !shared
    tile.fill %f, %v : !small
  }
  return
}

func.func @registers_leave_no_room_for_a_second_block(%v: f32, %n: i32) {
  // expected-remark @+1 {{152 registers, 128 for fragments; 65536 shared bytes, which may grow to 232448; 8 of 64 warps (12%) in 1 block, limited by registers}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !large
    tile.fill %s, %v : !shared
    tile.fill %f, %v : !large
  }
  return
}

func.func @multi_buffers_shrink_until_they_fit(%v: f32, %n: i32) {
  // expected-remark @+1 {{196608 shared bytes, which may grow to 232448; multi-buffers shrink to 3 slots}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %loads = tile.channel <threads> depth 5 from [0, 256) to [0, 256)
    %s = tile.alloc "s" for %loads : !shared
    tile.produce %loads into %free {
      %slot = tile.slot_view %s[%free] : !shared
      tile.fill %slot, %v : !shared
    }
    %full = tile.wait %loads
    tile.release %loads[%full]
  }
  return
}
}

// -----

module attributes {tile.target = "gfx942"} {
func.func @a_wave_has_64_lanes(%v: f32, %n: i32) {
  // expected-remark @+1 {{32768 shared bytes, which may grow to 32768; 8 of 32 warps (25%) in 2 blocks, limited by shared memory}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %s = tile.alloc "s" : memref<8192xf32, #tile.shared>
    tile.fill %s, %v : memref<8192xf32, #tile.shared>
  }
  return
}
}
