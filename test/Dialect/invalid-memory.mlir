// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @dynamic_allocation() {
  // expected-error @+1 {{needs a static shape}}
  %s = tile.alloc "s" : memref<?xf32, #tile.shared>
  return
}

// -----

func.func @empty_allocation() {
  // expected-error @+1 {{at least one element}}
  %s = tile.alloc "s" : memref<0xf32, #tile.shared>
  return
}

// -----

func.func @global_allocation() {
  // expected-error @+1 {{makes fragments, and on-chip memrefs}}
  %s = tile.alloc "s" : memref<8xf32>
  return
}

// -----

func.func @multi_buffer_of_fragments(%loads: !tile.channel) {
  // expected-error @+1 {{only to a shared buffer}}
  %f = tile.alloc "f" for %loads : !tile.fragment<8xf32>
  return
}

// -----

func.func @swizzle_wider_than_the_rows() {
  // expected-error @+1 {{needs whole swizzle atoms of eight rows}}
  %s = tile.alloc "s" : memref<8x16xf16, #tile.shared<swizzle = 64>>
  return
}

// -----

func.func @view_of_strided_memory(%A: memref<8xf32, strided<[2]>>) {
  // expected-error @+1 {{needs contiguous memory}}
  %0 = tile.view %A : memref<8xf32, strided<[2]>> -> memref<8xf32>
  return
}

// -----

func.func @view_in_another_space(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{cannot change the memory space}}
  %0 = tile.view %A : memref<8x8xf32> -> memref<8x8xf32, #tile.shared>
  return
}

// -----

func.func @view_without_its_size(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{needs one operand for each dynamic size}}
  %0 = tile.view %A : memref<8x8xf32> -> memref<?xf32>
  return
}

// -----

func.func @view_of_fewer_bytes(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{cannot change the number of bits}}
  %0 = tile.view %A : memref<8x8xf32> -> memref<64xf16>
  return
}

// -----

func.func @slice_that_converts(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{cannot change the element type}}
  %0 = tile.slice %A[%i, %i] dims [0, 1] : memref<8x8xf32> -> !tile.region<8x8xf16>
  return
}

// -----

func.func @slice_with_too_few_dims(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{needs one dimension, step and limit}}
  %0 = tile.slice %A[%i, %i] dims [0] : memref<8x8xf32> -> !tile.region<8x8xf32>
  return
}

// -----

func.func @slice_that_transposes(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{needs increasing dimensions}}
  %0 = tile.slice %A[%i, %i] dims [1, 0] : memref<8x8xf32> -> !tile.region<8x8xf32>
  return
}

// -----

func.func @slice_that_stands_still(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{cannot have a step of zero}}
  %0 = tile.slice %A[%i, %i] dims [0, 1] steps [1, 0] : memref<8x8xf32> -> !tile.region<8x8xf32>
  return
}

// -----

func.func @slice_with_a_short_origin(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{2 dimensions, but has 1}}
  %0 = tile.slice %A[%i] dims [0, 1] : memref<8x8xf32> -> !tile.region<8x8xf32>
  return
}

// -----

func.func @load_with_too_few_indices(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{2 dimensions, but has 1}}
  %0 = tile.load %A[%i] : memref<8x8xf32>
  return
}

// -----

func.func @load_with_a_wrong_fill(%A: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{has a fill of type 'f16' for elements of type 'f32'}}
  %0 = tile.load %A[%i, %i] {fill = 0.0 : f16} : memref<8x8xf32>
  return
}

// -----

func.func @store_with_too_many_indices(%A: memref<8x8xf32>, %i: i32, %x: f32) {
  // expected-error @+1 {{2 dimensions, but has 3}}
  tile.store %x, %A[%i, %i, %i] : memref<8x8xf32>
  return
}

// -----

func.func @copy_between_shapes(%A: memref<8x8xf32>, %B: memref<64xf32>) {
  // expected-error @+1 {{needs equal shapes}}
  tile.copy %A to %B : memref<8x8xf32> to memref<64xf32>
  return
}

// -----

func.func @copy_to_a_tensor_without_a_result(%A: memref<8x8xf32>, %t: tensor<8x8xf32>) {
  // expected-error @+1 {{exactly if that is a tensor}}
  tile.copy %A to %t : memref<8x8xf32> to tensor<8x8xf32>
  return
}

// -----

func.func @fill_of_unknown_size(%A: memref<?xf32>, %x: f32) {
  // expected-error @+1 {{needs a static shape}}
  tile.fill %A, %x : memref<?xf32>
  return
}

// -----

func.func @window_that_does_not_move(%A: memref<1x8x8x8xf32>, %B: memref<8x8xf32>, %i: i32) {
  // expected-error @+1 {{a window needs a positive size, stride and dilation}}
  tile.im2col %A[%i, %i] to %B window <size = 3, stride = 0, dilation = 1, pad = 1>
      : memref<1x8x8x8xf32> to memref<8x8xf32>
  return
}

// -----

func.func @im2col_to_a_vector(%A: memref<1x8x8x8xf32>, %B: memref<8xf32>, %i: i32) {
  // expected-error @+1 {{needs a matrix of static shape as its destination}}
  tile.im2col %A[%i, %i] to %B window <size = 3, stride = 1, dilation = 1, pad = 1>
      : memref<1x8x8x8xf32> to memref<8xf32>
  return
}

// -----

func.func @empty_slice(%A: memref<8xf32>, %i: i32) {
  // expected-error @+1 {{needs at least one element}}
  %0 = tile.slice %A[%i] dims [0] : memref<8xf32> -> !tile.region<0xf32>
  return
}
