// RUN: tile-opt %s --tile-print-effects --verify-diagnostics -o /dev/null

!tensor = memref<64xf32>
!shared = memref<64xf32, #tile.shared>
!fragment = !tile.fragment<64xf32>
!half = !tile.region<32xf32>

func.func private @unknown()

// EXAMPLE: --tile-print-effects
func.func @tile_operations_are_collective(%A: !tensor {tile.name = "A"}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %half = tile.slice %s[%n] dims [0] : !shared -> !half
    // expected-remark @+1 {{reads 'A'; writes 's'; overwrites 's'; collective}}
    tile.copy %A to %s : !tensor to !shared
    // expected-remark @+1 {{reads 's'; writes 'A'; overwrites 'A'; collective}}
    memref.copy %s, %A : !shared to !tensor
    // expected-remark @+1 {{writes 's'; collective}}
    tile.fill %half, %v : !half
    // expected-remark @+1 {{warp-collective}}
    %theirs = tile.shuffle <xor> %v, %n : f32
    // expected-remark @+1 {{observable}}
    tile.print "done"
  }
  return
}

func.func @synchronization_has_a_scope_and_a_direction(%A: !tensor {tile.name = "A"}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %full = tile.barriers "full" [1]
    // expected-remark @+1 {{waits within the thread}}
    tile.group_wait <cp_async> 0
    // expected-remark @+1 {{warp-collective; is a barrier within the warp}}
    tile.warp_barrier
    // expected-remark @+1 {{collective; is a barrier within the role}}
    tile.barrier
    // expected-remark @+1 {{issued once; signals within the block}}
    tile.arrive <once> %full[%n]
    // expected-remark @+1 {{waits within the block}}
    tile.await %full[%n] parity %n
    // expected-remark @+1 {{signals within the cluster}}
    tile.cluster_arrive
    // expected-remark @+1 {{reads 'A'; writes 'A'; is a barrier within the device}}
    %old = tile.atomic <add> %A[%n], %v : f32 {order = #tile.order<release>} : !tensor
  }
  return
}

func.func @asynchronous_ops_name_their_unit(%A: !tensor {tile.name = "A"}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %full = tile.barriers "full" [1]
    // expected-remark @+1 {{reads 'A'; writes 's'; overwrites 's'; issued once; runs on TMA; left in flight}}
    tile.tma_load %A to %s on %full[%n] : !tensor to !shared
    tile.parallel (%i) in (64) {
      // expected-remark @+1 {{reads 'A'; writes 's'; runs on cp.async; left in flight}}
      tile.async_load %A[%i] to %s[%i] : !tensor to !shared
    }
    // expected-remark @+1 {{writes 's'; runs on the cluster's interconnect; left in flight; reaches a peer}}
    tile.peer_store %v, %s[%n] at %n : !shared
  }
  return
}

func.func @an_unknown_op_touches_everything(%A: !tensor {tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !fragment
    // expected-remark @+1 {{reads 'A', 's', 'f'; writes 'A', 's', 'f'; is a barrier within the device; observable}}
    func.call @unknown() : () -> ()
  }
  return
}
