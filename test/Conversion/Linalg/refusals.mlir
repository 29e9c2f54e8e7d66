// RUN: tile-opt %s --split-input-file --tile-compile=target=sm_90a --verify-diagnostics -o /dev/null

// expected-error @below {{can return only tensors and memrefs; return a scalar as a tensor of no dimensions}}
func.func @scalar(%x: f32) -> f32 {
  return %x : f32
}

// -----

func.func @loop(%x: memref<8xf32>, %n: index) {
  // expected-error @below {{cannot stand outside a kernel, as no host code is generated}}
  scf.for %i = %n to %n step %n {
    linalg.exp ins(%x : memref<8xf32>) outs(%x : memref<8xf32>)
  }
  return
}

// -----

func.func @element(%x: tensor<8xf32>, %e: f32, %n: index) -> tensor<8xf32> {
  // expected-error @below {{no host code is generated, so an element can be read only for the body}}
  %y = tensor.insert %e into %x[%n] : tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

func.func @effect(%x: tensor<8xi1>, %last: memref<i1>) -> tensor<8xi1> {
  %y = linalg.map ins(%x : tensor<8xi1>) outs(%x : tensor<8xi1>) (%a: i1, %old: i1) {
    // expected-error @below {{cannot stand in the body of a linalg op, which only reads and yields}}
    memref.store %a, %last[] : memref<i1>
    linalg.yield %a : i1
  }
  return %y : tensor<8xi1>
}

// -----

func.func @misspelt(%x: memref<8xf32>) {
  // expected-error @below {{has the unknown attribute 'tile.size'; it can have tile.sizes}}
  linalg.exp {tile.size = array<i64: 8>} ins(%x : memref<8xf32>) outs(%x : memref<8xf32>)
  return
}

// -----

func.func @stages(%x: memref<8xf32>) {
  // expected-error @below {{only a product of matrices has stages}}
  linalg.exp {tile.num_stages = 2} ins(%x : memref<8xf32>) outs(%x : memref<8xf32>)
  return
}

// -----

func.func private @elsewhere()
func.func @declared() {
  // expected-error @below {{is inlined, so it needs a function with a body of one block}}
  call @elsewhere() : () -> ()
  return
}

// -----

func.func @inside(%x: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    %one = arith.constant 1.0 : f32
    %i = arith.index_cast %bx : i32 to index
    // expected-error @below {{'memref.atomic_rmw' op is not supported; use tile.atomic}}
    %old = memref.atomic_rmw addf %one, %x[%i] : (f32, memref<8xf32>) -> f32
  }
  return
}

// -----

func.func @dynamic_tile(%n: i32, %size: index) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    // expected-error @below {{lies on the chip, so it needs a static shape}}
    %tile = memref.alloca(%size) : memref<?xf32>
  }
  return
}

// -----

func.func @nested(%x: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (8) {
      // expected-error @below {{a linalg op is work for the whole block, so it cannot stand in tile.parallel}}
      linalg.exp ins(%x : memref<8xf32>) outs(%x : memref<8xf32>)
    }
  }
  return
}
