// RUN: tile-opt %s --tile-lower-channels --convert-tile-to-nvvm --split-input-file | FileCheck %s

#vectors = #tile.layout<registers = [d0(4, 1)], threads = [d0(128, 4)]>
#scalars = #tile.layout<registers = [], threads = [d0(128, 1)]>
!vector = memref<512xf32>
!shared = memref<512xf32, #tile.shared>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: llvm.func @tegula_in_bounds
// CHECK-SAME: nvvm.kernel, nvvm.maxntid = array<i32: 128>
// CHECK-NOT: {{llvm.icmp|llvm.alloca}}
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> vector<4xf32>
// CHECK-NOT: {{llvm.icmp|llvm.load|llvm.store}}
// CHECK: llvm.store {{.*}} : vector<4xf32>, !llvm.ptr<1>
// CHECK-NEXT: llvm.return
func.func @fragments_are_registers_and_runs_are_vectors(
    %A: !vector {tile.aligned}, %B: !vector {tile.aligned}, %n: i32) {
  tile.kernel "in_bounds" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !tile.fragment<512xf32, #vectors>
    tile.parallel (%i) in (512) attributes {layout = #vectors} {
      %v = tile.load %A[%i] : !vector
      tile.store %v, %f[%i] : !tile.fragment<512xf32, #vectors>
    }
    tile.parallel (%i) in (512) attributes {layout = #vectors} {
      %v = tile.load %f[%i] : !tile.fragment<512xf32, #vectors>
      tile.store %v, %B[%i] : !vector
    }
  }
  return
}

// CHECK-LABEL: llvm.func @tegula_ragged
// CHECK: %[[INSIDE:.*]] = llvm.icmp "ult"
// CHECK: llvm.inline_asm {{.*}}"@${{[0-9]}} st.global{{.*}}%[[INSIDE]]
// EXAMPLE: --convert-tile-to-nvvm
func.func @a_store_that_may_be_outside_is_predicated(%A: memref<?xf32>, %v: f32, %n: i32) {
  tile.kernel "ragged" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (128) attributes {layout = #scalars} {
      tile.store %v, %A[%i] : memref<?xf32>
    }
  }
  return
}

// The full barriers await the elected producer, and the empty ones a lane of each consumer warp.
// CHECK-LABEL: llvm.func @tegula_roles
// CHECK-SAME: nvvm.grid_constant
// CHECK-COUNT-2: "mbarrier.init.shared::cta.b64 [$0], 1;"
// CHECK-COUNT-2: "mbarrier.init.shared::cta.b64 [$0], 8;"
// CHECK: nvvm.barrier0
// CHECK: setmaxnreg.dec.sync.aligned.u32 40;
// CHECK: mbarrier.try_wait.parity
// CHECK: mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], 2048;
// CHECK-COUNT-2: cp.async.bulk.tensor.1d.shared::cluster.global
// CHECK: setmaxnreg.inc.sync.aligned.u32 232;
// CHECK: mbarrier.try_wait.parity
// CHECK: bar.sync 1, 256;
// CHECK: mbarrier.arrive.shared::cta.b64
func.func @a_channel_between_roles_is_two_arrays_of_mbarriers(%A: !vector {tile.aligned}, %n: i32) {
  tile.kernel "roles" (%x, %y, %z) in (%n, %n, %n) threads 384 attributes {shared_bytes = 4128} {
    %loads = tile.channel <tma> depth 2 from [256, 384) to [0, 256) {offset = 4096}
    %s = tile.alloc "s" for %loads {offset = 0} : !shared
    tile.roles threads [256, 384) registers 40 {
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %A to %s_free : !vector to !shared
      }
    } threads [0, 256) registers 232 {
      %slot = tile.wait %loads
      tile.barrier
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: llvm.func @tegula_groups
// CHECK-NOT: mbarrier
// CHECK: cp.async.cg.shared.global {{.*}}, 16
// CHECK-NEXT: nvvm.cp.async.commit.group
// CHECK-NEXT: nvvm.cp.async.commit.group
// CHECK-NOT: mbarrier
// CHECK: nvvm.cp.async.wait.group 1
// CHECK-NOT: mbarrier
func.func @within_a_role_cp_async_only_counts(%A: !vector {tile.aligned}, %n: i32) {
  tile.kernel "groups" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 4096} {
    %loads = tile.channel <cp_async> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads {offset = 0} : !shared
    tile.produce %loads into %free {
      %s_free = tile.slot_view %s[%free] : !shared
      tile.parallel (%i) in (512) attributes {layout = #vectors} {
        tile.async_load %A[%i] to %s_free[%i] : !vector to !shared
      }
    }
    tile.skip %loads
    %slot = tile.wait %loads ahead 1
    tile.release %loads[%slot]
  }
  return
}

// CHECK-LABEL: llvm.func @tegula_stores
// CHECK: "fence.proxy.async.shared::cta;"
// CHECK: cp.async.bulk.tensor.1d.global.shared::cta
// CHECK: {{cp.async.bulk.wait_group(.read 0| 0 .read)}}
// CHECK: "fence.proxy.async;"
// CHECK: {{cp.async.bulk.wait_group 0(;|$)}}
func.func @only_a_draining_store_waits_for_its_writes(%A: !vector {tile.aligned}, %n: i32) {
  tile.kernel "stores" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 2048} {
    %s = tile.alloc "s" {offset = 0} : !shared
    tile.fence
    tile.tma_store %s to %A : !shared to !vector
    tile.fence global
    tile.tma_store %s to %A {drain} : !shared to !vector
  }
  return
}

}

// -----

#rows = #tile.layout<registers = [d1(2, 1)], threads = [d1(4, 2), d0(8, 1)]>
#peaks = #tile.layout<registers = [], threads = [copies(4), d0(8, 1)]>

module attributes {tile.target = "sm_80"} {

// CHECK-LABEL: llvm.func @tegula_reduce
// CHECK-COUNT-2: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
// CHECK: llvm.return
func.func @four_lanes_reduce_in_two_shuffles(%A: memref<8x8xf32>, %n: i32) {
  tile.kernel "reduce" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %f = tile.alloc "f" : !tile.fragment<8x8xf32, #rows>
    %peak = tile.alloc "peak" : !tile.fragment<8x1xf32, #peaks>
    tile.reduce <max> %f into %peak dim 1
        : !tile.fragment<8x8xf32, #rows>, !tile.fragment<8x1xf32, #peaks>
    tile.parallel (%i, %j) in (8, 1) attributes {layout = #peaks} {
      %v = tile.load %peak[%i, %j] : !tile.fragment<8x1xf32, #peaks>
      tile.store %v, %A[%i, %j] : memref<8x8xf32>
    }
  }
  return
}

}
