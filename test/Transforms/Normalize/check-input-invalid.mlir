// RUN: tile-opt %s --tile-check-input --split-input-file --verify-diagnostics

func.func @unsigned_cast(%A: memref<8xi8>, %B: memref<8xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{converts in a way that is not supported}}
    linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%A : memref<8xi8>) outs(%B : memref<8xi32>)
  }
  return
}

// -----

func.func @signed_cast_of_a_bool(%A: memref<8xi1>, %B: memref<8xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{converts in a way that is not supported}}
    linalg.copy ins(%A : memref<8xi1>) outs(%B : memref<8xi32>)
  }
  return
}

// -----

func.func @copy_with_a_body_of_its_own(%A: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{converts in a way that is not supported}}
    "linalg.copy"(%A, %A) <{operandSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%in: f32, %out: f32):
      %sum = arith.addf %in, %out : f32
      linalg.yield %sum : f32
    }) : (memref<8xf32>, memref<8xf32>) -> ()
  }
  return
}

// -----

func.func @copy_of_a_scalar(%A: memref<8xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{must copy one memref to another}}
    linalg.copy ins(%v : f32) outs(%A : memref<8xf32>)
  }
  return
}

// -----

func.func @copy_to_a_private_array(%A: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %l = tile.alloc "l" : memref<8xf32, #tile.local>
    // expected-error @+1 {{can reach only global and shared memory}}
    memref.copy %A, %l : memref<8xf32> to memref<8xf32, #tile.local>
  }
  return
}

// -----

func.func @carried_buffer(%A: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{select an index, and not a buffer}}
    %r = scf.for %i = %x to %n step %n iter_args(%b = %A) -> (memref<8xf32>) : i32 {
      scf.yield %b : memref<8xf32>
    }
  }
  return
}

// -----

func.func @buffer_that_only_enters_a_while(%A: memref<8xf32>, %c: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{can take only scalars}}
    scf.while (%b = %A) : (memref<8xf32>) -> () {
      scf.condition(%c)
    } do {
      scf.yield %A : memref<8xf32>
    }
  }
  return
}

// -----

func.func @buffer_from_a_branch(%A: memref<8xf32>, %c: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{select an index, and not a buffer}}
    %r = scf.if %c -> memref<8xf32> { scf.yield %A : memref<8xf32> } else { scf.yield %A : memref<8xf32> }
  }
  return
}

// -----

func.func @selected_buffer(%A: memref<8xf32>, %c: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{select an index, and not a buffer}}
    %r = arith.select %c, %A, %A : memref<8xf32>
  }
  return
}

// -----

func.func @unsigned_loop(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{can compare only as signed}}
    scf.for unsigned %i = %x to %n step %n : i32 {}
  }
  return
}

// -----

func.func @narrow_loop(%b: i8, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{needs an i32, i64 or index}}
    scf.for %i = %b to %b step %b : i8 {}
  }
  return
}

// -----

func.func @rounding_mode(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{can round only to the nearest even}}
    %h = arith.truncf %v toward_zero : f32 to f16
  }
  return
}

// -----

func.func @matrix_value(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{can give only scalars}}
    %v = arith.constant dense<0.0> : vector<2x2xf32>
  }
  return
}

// -----

func.func @odd_width(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{can give only scalars}}
    %v = arith.trunci %n : i32 to i24
  }
  return
}

// -----

func.func @two_results(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is not supported}}
    %low, %high = arith.mului_extended %n, %n : i32
  }
  return
}

// -----

func.func @memref_load(%A: memref<8xf32>, %i: index, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is not supported}}
    %v = memref.load %A[%i] : memref<8xf32>
  }
  return
}

// -----

func.func @other_region_op(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is not supported}}
    scf.execute_region { scf.yield }
  }
  return
}

// -----

func.func @inline_assembly(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is not supported}}
    llvm.inline_asm has_side_effects "trap;", "" : () -> ()
  }
  return
}

// -----

func.func @dimension_from_data(%A: memref<8xf32>, %i: index, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{needs a constant that names a dimension}}
    %d = memref.dim %A, %i : memref<8xf32>
  }
  return
}

// -----

func.func @load_from_a_subview(%A: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %part = memref.subview %A[2] [4] [1] : memref<8xf32> to memref<4xf32, strided<[1], offset: 2>>
    // expected-error @+1 {{cannot take a subview}}
    %v = tile.load %part[%n] : memref<4xf32, strided<[1], offset: 2>>
  }
  return
}

// -----

func.func @subview_with_a_run_time_stride(%A: memref<8xf32>, %i: index, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{constant, positive strides}}
    %part = memref.subview %A[0] [4] [%i] : memref<8xf32> to memref<4xf32, strided<[?]>>
  }
  return
}

// -----

func.func @tensor_as_a_destination(%A: memref<8xf32>, %t: tensor<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{cannot take a tensor}}
    %r = tile.copy %A to %t : memref<8xf32> to tensor<8xf32> -> tensor<8xf32>
  }
  return
}

// -----

func.func @misspelt_hint(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has the attribute 'tile.num_stage'}}
    scf.for %i = %x to %n step %n : i32 {} {tile.num_stage = 2}
  }
  return
}

// -----

func.func @hint_of_the_wrong_type(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has the attribute 'tile.unroll'}}
    scf.for %i = %x to %n step %n : i32 {} {tile.unroll = false}
  }
  return
}

// -----

func.func @order_without_stages(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has the attribute 'tile.order'}}
    scf.for %i = %x to %n step %n : i32 {} {tile.order = array<i64: 0>}
  }
  return
}

// -----

func.func @misspelt_attribute(%A: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has the attribute 'add'}}
    tile.copy %A to %A {add} : memref<8xf32> to memref<8xf32>
  }
  return
}

// -----

func.func @given_offset(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{cannot be given 'offset'}}
    %s = tile.alloc "s" {offset = 0} : memref<8xf32, #tile.shared>
  }
  return
}

// -----

func.func @given_layout(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{the compiler chooses layouts}}
    %f = tile.alloc "f" : !tile.fragment<128xf32, #tile.layout<registers = [], threads = [d0(128, 1)]>>
  }
  return
}

// -----

func.func @channel(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{is made by the pipeline}}
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
  }
  return
}

// -----

func.func @shared_tile_for_each_iteration(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (8) {
    // expected-error @+1 {{only a private buffer inside a parallel loop}}
      %s = tile.alloc "s" : memref<8xf32, #tile.shared>
    }
  }
  return
}

// -----

func.func @adding_to_a_fragment(%A: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !tile.fragment<8xf32>
    // expected-error @+1 {{can add only to global memory}}
    tile.copy %A to %f {adds} : memref<8xf32> to !tile.fragment<8xf32>
  }
  return
}

// -----

func.func @gemm_of_tensors(%A: memref<8x8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{takes shared tiles, fragments and tensor memory}}
    tile.gemm %A, %A, %A : memref<8x8xf32>, memref<8x8xf32>, memref<8x8xf32>
  }
  return
}

// -----

func.func @partial_reduction(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !tile.fragment<8xf32>
    %r = tile.alloc "r" : !tile.fragment<2xf32>
    // expected-error @+1 {{must leave one element}}
    tile.reduce <add> %f into %r dim 0 : !tile.fragment<8xf32>, !tile.fragment<2xf32>
  }
  return
}

// -----

func.func @barrier_for_too_many(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{waits for more threads than the block has}}
    tile.named_barrier 1 threads 256
  }
  return
}

// -----

// EXAMPLE: --tile-check-input
// expected-error @+1 {{only a subview has an offset}}
func.func @offset(%a: memref<4xf32, strided<[1], offset: 2>>) {
  return
}

// -----

// expected-error @+1 {{a layout is strided}}
func.func @map_as_layout(%a: memref<8x8xf32, affine_map<(i, j) -> (j * 8 + i)>>) {
  return
}

// -----

// expected-error @+1 {{no negative stride}}
func.func @negative_stride(%a: memref<8xf32, strided<[-1]>>) {
  return
}

// -----

// expected-error @+1 {{a memory space is}}
func.func @numbered_memory_space(%a: memref<8xf32, 3>) {
  return
}

// -----

// expected-error @+1 {{is in global memory}}
func.func @shared_argument(%a: memref<8xf32, #tile.shared>) {
  return
}

// -----

// expected-error @+1 {{a buffer of known rank}}
func.func @unknown_rank(%a: memref<*xf32>) {
  return
}

// -----

// expected-error @+1 {{the language has no such elements}}
func.func @three_bit_elements(%a: memref<8xi3>) {
  return
}

// -----

// expected-error @+1 {{has the attribute 'tile.aligned'}}
func.func @promise_that_is_false(%a: memref<8xf32> {tile.aligned = false}) {
  return
}

// -----

// expected-error @+1 {{can return nothing}}
func.func @result(%n: i32) -> i32 {
  return %n : i32
}

// -----

func.func @thread_on_the_host() {
  // expected-error @+1 {{must stand inside a kernel}}
  %t = tile.thread_id
  return
}

// -----

module {
  // expected-error @+1 {{a module holds only func.func}}
  memref.global @table : memref<8xf32>
}

// -----

// expected-error @+1 {{cannot have 'fastmath' like that in tile.options}}
module attributes {tile.options = {fastmath}} {}

// -----

// expected-error @+1 {{cannot have 'fast_math' like that in tile.options}}
module attributes {tile.options = {fast_math = false}} {}

// -----

// expected-error @+1 {{has the attribute 'tile.option'}}
module attributes {tile.option = {fast_math}} {}
