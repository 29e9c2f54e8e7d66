// RUN: tile-opt %s --split-input-file --tile-compile="target=webgpu" | FileCheck %s
// RUN: not tile-opt %s --split-input-file --tile-compile="target=webgpu" --emit=llvm 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OTHER

// OTHER: webgpu has no LLVM IR

// CHECK-LABEL: spirv.module
// CHECK: spirv.func @tegula_numbers
// CHECK: spirv.Store "StorageBuffer"
// CHECK: spirv.ExecutionMode @tegula_numbers "LocalSize", 64, 1, 1
// EXAMPLE: --convert-tile-to-spirv on webgpu
func.func @each_thread_stores_its_number(%A: memref<64xi32>, %n: i32) {
  tile.kernel "numbers" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %thread = tile.thread_id
    tile.store %thread, %A[%thread] : memref<64xi32>
  }
  return
}

// -----

// CHECK-LABEL: spirv.module
// CHECK-NOT: f16
// CHECK: spirv.AtomicAnd
// CHECK: spirv.AtomicOr
func.func @a_store_of_half_a_word_keeps_the_rest(%A: memref<64xf16>, %n: i32) {
  tile.kernel "halves" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %thread = tile.thread_id
    %value = arith.sitofp %thread : i32 to f16
    tile.store %value, %A[%thread] : memref<64xf16>
  }
  return
}

// -----

// CHECK-LABEL: spirv.module
// CHECK: bind(0, 2)
// CHECK-NOT: bind(0, 3)
func.func @tensors_that_may_overlap_share_a_binding(
    %A: memref<64xi32> {tile.aliased}, %B: memref<64xi32> {tile.aliased}, %n: i32) {
  tile.kernel "shared" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %thread = tile.thread_id
    %value = tile.load %A[%thread] : memref<64xi32>
    tile.store %value, %B[%thread] : memref<64xi32>
  }
  return
}
