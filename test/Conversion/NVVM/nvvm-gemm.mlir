// RUN: tile-opt %s --convert-tile-to-nvvm --split-input-file | FileCheck %s

#acc = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(8, 8)], threads = [d1(4, 2), d0(8, 1), d0(4, 16)]>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<64x64xf32, #acc>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: llvm.func @tegula_warpgroup
// CHECK-NOT: ldmatrix
// CHECK: {{wgmma.fence}}
// CHECK-COUNT-4: wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16
// CHECK-NOT: wgmma.mma_async
// CHECK: {{wgmma.commit.group}}
// CHECK-NOT: {{wgmma.wait.group}}
// CHECK: nvvm.barrier0
// CHECK: {{wgmma.wait.group.*0}}
func.func @an_async_gemm_is_one_group_of_instructions(%n: i32) {
  tile.kernel "warpgroup" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {shared_bytes = 8192} {
    %s = tile.alloc "s" {offset = 0} : !shared
    %c = tile.alloc "c" : !acc
    tile.gemm async %s, %s, %c {mma = #tile.mma<warpgroup, warps = [4, 1]>} : !shared, !shared, !acc
    tile.barrier
    tile.gemm_wait 0 retires %c : !acc
  }
  return
}

}

// -----

#acc = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(2, 8)], threads = [d1(4, 2), d0(8, 1)]>
!shared = memref<16x16xbf16, #tile.shared>
!acc = !tile.fragment<16x16xf32, #acc>

module attributes {tile.target = "sm_80"} {

// CHECK-LABEL: llvm.func @tegula_plain
// CHECK: {{ldmatrix.*trans}}
// CHECK-COUNT-2: mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
// CHECK-NOT: mma.sync
// CHECK-LABEL: llvm.func @tegula_transposed
// CHECK-NOT: {{ldmatrix.*trans}}
// CHECK-COUNT-2: mma.sync.aligned.m16n8k16
func.func @only_an_operand_stored_across_k_is_transposed_on_load(%n: i32) {
  tile.kernel "plain" (%x, %y, %z) in (%n, %n, %n) threads 32 attributes {shared_bytes = 512} {
    %s = tile.alloc "s" {offset = 0} : !shared
    %c = tile.alloc "c" : !acc
    tile.gemm %s, %s, %c {mma = #tile.mma<warp, warps = [1, 1]>} : !shared, !shared, !acc
  }
  tile.kernel "transposed" (%x, %y, %z) in (%n, %n, %n) threads 32 attributes {shared_bytes = 512} {
    %s = tile.alloc "s" {offset = 0} : !shared
    %c = tile.alloc "c" : !acc
    tile.gemm %s, %s, %c {mma = #tile.mma<warp, warps = [1, 1]>, transpose_b}
        : !shared, !shared, !acc
  }
  return
}

}
