// RUN: tile-opt %s --convert-tile-to-cpu --split-input-file --verify-diagnostics | FileCheck %s

!matrix = memref<8x4xf32, #tile.shared>
!acc = !tile.fragment<8x8xf32>

// CHECK-LABEL: llvm.func @tegula_blocks(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr)
// CHECK: llvm.atomicrmw add %arg1
// CHECK: %[[INSIDE:.*]] = llvm.icmp "ult"
// CHECK: llvm.cond_br %[[INSIDE]]
// CHECK: llvm.store
func.func @threads_take_blocks_from_a_counter(%A: memref<?xf32>, %v: f32, %n: i32) {
  tile.kernel "blocks" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.store %v, %A[%x] : memref<?xf32>
    tile.barrier
  }
  return
}

// CHECK-LABEL: llvm.func @tegula_product
// CHECK: llvm.intr.fmuladd{{.*}} -> vector<{{[0-9]+}}xf32>
func.func @a_gemm_works_on_vectors(%n: i32) {
  tile.kernel "product" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !matrix
    %c = tile.alloc "c" : !acc
    tile.gemm %s, %s, %c {transpose_b} : !matrix, !matrix, !acc
  }
  return
}

// CHECK-LABEL: llvm.func @tegula_strided
// CHECK-NOT: llvm.call
// CHECK: %[[V:.*]] = llvm.load {{.*}} -> f32
// CHECK: llvm.store %[[V]]
// EXAMPLE: --convert-tile-to-cpu
func.func @linalg_copy_is_a_loop_and_no_call(%A: memref<8xf32, strided<[2]>>, %B: memref<8xf32>, %n: i32) {
  tile.kernel "strided" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    linalg.copy ins(%A : memref<8xf32, strided<[2]>>) outs(%B : memref<8xf32>)
  }
  return
}

// -----

func.func @buffers_too_big_for_the_stack(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{with 's' the kernel's buffers take 16777216 bytes}}
    %s = tile.alloc "s" : memref<2048x2048xf32, #tile.shared>
  }
  return
}

// -----

func.func @a_channel(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is not supported on the CPU}}
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
  }
  return
}
