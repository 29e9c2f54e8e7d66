// RUN: tile-opt %s --tile-print-sharing --verify-diagnostics -o /dev/null

!tensor = memref<?x64xf16>
!rows = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>

// EXAMPLE: --tile-print-sharing
func.func @a_load_is_shared_along_the_indices_that_it_ignores(%A: !tensor, %p: i1, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    %loads = tile.channel <tma> depth 1 from [128, 160) to [0, 128)
    %s = tile.alloc "s" : !shared
    tile.roles threads [128, 160) {
      %xz = arith.addi %x, %z : i32
      %yz = arith.muli %y, %z : i32
      %all = arith.addi %xz, %y : i32
      %chosen = scf.if %p -> i32 {
        scf.yield %x : i32
      } else {
        scf.yield %n : i32
      }
      %by_xz = tile.slice %A[%xz, %c0] dims [0, 1] : !tensor -> !rows
      %by_yz = tile.slice %A[%yz, %c0] dims [0, 1] : !tensor -> !rows
      %by_all = tile.slice %A[%all, %c0] dims [0, 1] : !tensor -> !rows
      %by_branch = tile.slice %A[%chosen, %c0] dims [0, 1] : !tensor -> !rows
      tile.produce %loads {
        // expected-remark-re @+1 {{{{^}}neighbours along y may share 8192 bytes{{$}}}}
        tile.tma_load %by_xz to %s : !rows to !shared
        // expected-remark-re @+1 {{{{^}}neighbours along x may share 8192 bytes{{$}}}}
        tile.tma_load %by_yz to %s : !rows to !shared
        tile.tma_load %by_all to %s : !rows to !shared
        // What a branch yields may depend on any index.
        tile.tma_load %by_branch to %s : !rows to !shared
      }
    }
  }
  return
}

func.func @a_load_within_one_role_does_not_count(%A: memref<64x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    tile.produce %loads { tile.tma_load %A to %s : memref<64x64xf16> to !shared }
  }
  return
}
