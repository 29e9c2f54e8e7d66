// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{can have only 0}}
    tile.tma_load %A to %s on %full[%n] {barrier_rank = 1} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1]
    // expected-error @+1 {{needs a cluster barrier for barrier_rank, unlike 'full'}}
    tile.tma_load %A to %s on %full[%n] {barrier_rank = 0} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 1, 2, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{needs a cluster of exactly (2, 1, 1) for barrier_rank}}
    tile.tma_load %A to %s on %full[%n] {barrier_rank = 0} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{needs sm_100a for barrier_rank}}
    tile.tma_load %A to %s on %full[%n] {barrier_rank = 0} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{cannot have barrier_rank together with multicast}}
    tile.tma_load %A to %s on %full[%n] {barrier_rank = 0, multicast = 3} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    tile.produce %loads {
    // expected-error @+1 {{needs a barrier for barrier_rank}}
    tile.tma_load %A to %s {barrier_rank = 0} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
    }
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{ranks of its cluster}}
    tile.tma_load %A to %s on %full[%n] {multicast = 7} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{can have only 0}}
    tile.tma_gather4 %A[%n, %n, %n, %n] column %n to %s on %full[%n] {barrier_rank = -1} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1]
    // expected-error @+1 {{needs a cluster barrier for barrier_rank}}
    tile.tma_gather4 %A[%n, %n, %n, %n] column %n to %s on %full[%n] {barrier_rank = 0} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 4, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{needs a cluster of exactly (2, 1, 1)}}
    tile.tma_gather4 %A[%n, %n, %n, %n] column %n to %s on %full[%n] {barrier_rank = 0} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{needs sm_100a for barrier_rank}}
    tile.tma_gather4 %A[%n, %n, %n, %n] column %n to %s on %full[%n] {barrier_rank = 0} : memref<4x64xf16> to memref<4x64xf16, #tile.shared>
  }
  return
}
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1]
    // expected-error @+1 {{can reach another block only}}
    tile.arrive <each> %full[%n] at %n
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1]
    // expected-error @+1 {{announces bytes}}
    tile.arrive <nobody> %full[%n]
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 1, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1] {cluster}
    // expected-error @+1 {{needs a cluster of exactly (2, 1, 1) for arrive_2cta}}
    tile.arrive <pair_gemms> %full[%n]
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    // expected-error @+1 {{each positive}}
    %full = tile.barriers "full" [1, 0]
  }
  return
}

// -----

func.func @f(%A: memref<4x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 attributes {cluster = array<i64: 2, 1, 1>} {
    %s = tile.alloc "s" : memref<4x64xf16, #tile.shared>
    // expected-error @+1 {{needs 64 or a multiple of 128 rows}}
    %t = tile.alloc "t" : memref<96x8xf32, #tile.tmem>
  }
  return
}
