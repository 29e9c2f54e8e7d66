// RUN: tile-opt %s --tile-compile="target=gfx942" | FileCheck %s --check-prefixes=CHECK,STAGED
// RUN: tile-opt %s --tile-compile="target=gfx950" | FileCheck %s --check-prefixes=CHECK,DIRECT
// RUN: tile-opt %s --tile-compile="target=gfx942" --emit=amdgcn | FileCheck %s --check-prefix=ASM
// RUN: not tile-opt %s --tile-compile="target=sm_80" --emit=amdgcn 2>&1 | FileCheck %s --check-prefix=OTHER

// OTHER: sm_80 has no AMDGCN

!tensor = memref<64x?xf16>
!rows = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

// CHECK-LABEL: llvm.func @tegula_square(
// CHECK-SAME: rocdl.flat_work_group_size = "128,128", rocdl.kernel

// The next tile is fetched before this one's instructions, and stored after them.
// STAGED: rocdl.raw.ptr.buffer.load {{.*}} vector<4xi32>
// STAGED: llvm.store {{.*}} !llvm.ptr<3>
// STAGED: rocdl.raw.ptr.buffer.load {{.*}} vector<4xi32>
// STAGED: rocdl.s.barrier
// STAGED: rocdl.mfma.f32.16x16x16f16
// STAGED: rocdl.s.barrier
// STAGED: llvm.store {{.*}} !llvm.ptr<3>

// The four instructions of one tile may stay in flight: 3956 is vmcnt(4).
// DIRECT: buffer_load_dwordx4 {{.*}} lds
// DIRECT-DAG: rocdl.s.waitcnt 3952
// DIRECT-DAG: rocdl.s.waitcnt 3956
// DIRECT: rocdl.s.barrier
// DIRECT: buffer_load_dwordx4 {{.*}} lds
// DIRECT: rocdl.mfma.f32.16x16x32.f16

// ASM: ds_read_b128
// ASM: v_mfma_f32_16x16x16_f16
// ASM: .amdhsa_private_segment_fixed_size 0
func.func @square(%A: !tensor {tile.aligned}, %C: memref<64x64xf32>, %n: i32) {
  tile.kernel "square" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %width = arith.constant 64 : i32
    %s = tile.alloc "s" : !shared
    %acc = tile.alloc "acc" : !acc
    tile.copy %C to %acc : memref<64x64xf32> to !acc
    scf.for %k = %zero to %n step %one : i32 {
      %column = arith.muli %k, %width : i32
      %rows = tile.slice %A[%zero, %column] dims [0, 1] : !tensor -> !rows
      tile.copy %rows to %s : !rows to !shared
      tile.gemm %s, %s, %acc {transpose_b} : !shared, !shared, !acc
    } {tile.num_stages = 3}
    tile.copy %acc to %C : !acc to memref<64x64xf32>
  }
  return
}

// CHECK-LABEL: llvm.func @tegula_some_waves_1(
// CHECK: llvm.atomicrmw add {{.*}} syncscope("workgroup")
// CHECK: rocdl.readfirstlane
// CHECK: llvm.load {{.*}} atomic syncscope("workgroup")
// CHECK: llvm.fence syncscope("workgroup") acquire
func.func @some_waves(%n: i32) {
  tile.kernel "some_waves" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    tile.roles threads [0, 128) {
      tile.barrier
    }
  }
  return
}

// CHECK-LABEL: llvm.func @tegula_numbers
// CHECK: rocdl.workitem.id.x
// CHECK: rocdl.raw.ptr.buffer.store
// EXAMPLE: --convert-tile-to-rocdl on gfx942
func.func @each_thread_stores_its_number(%A: memref<64xi32>, %n: i32) {
  tile.kernel "numbers" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %thread = tile.thread_id
    tile.store %thread, %A[%thread] : memref<64xi32>
  }
  return
}
