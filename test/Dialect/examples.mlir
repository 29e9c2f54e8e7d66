// The examples in the descriptions of the ops, attributes and types, word for word.

// RUN: %python %S/Inputs/check_examples.py %root/include/tile/Dialect %s
// RUN: tile-opt %s --verify-roundtrip -o /dev/null

func.func private @types(
    memref<128x64xf16, #tile.shared<swizzle = 128>>,
    memref<8x32xf16, #tile.shared<radices = [64, 8], strides = [1, 80]>>,
    !tile.fragment<128x128xf32>,
    !tile.fragment<16x8xf32,
        #tile.layout<registers = [d1(2, 1), d0(2, 8)], threads = [d1(4, 2), d0(8, 1)]> >)

func.func @control(%gx: i32, %gy: i32, %gz: i32, %n: i32) {
  tile.kernel "scale" (%bx, %by, %bz) in (%gx, %gy, %gz) threads 128 {
  }
  tile.kernel "roles" (%bx, %by, %bz) in (%gx, %gy, %gz) threads 384 {
    tile.parallel (%i, %j) in (64, %n) {
    }
    tile.barrier
    tile.roles threads [256, 384) registers 24 {
    } threads [0, 256) registers 240 {
    }
  }
  return
}

func.func @order(%n: i32, %rows: i32, %columns: i32, %eight: i32) {
  %first = tile.grid_origin 1
  %row, %column = tile.rasterize %n in (%rows, %columns) group %eight : i32
  return
}

func.func @conversions(
    %packed: !tile.fragment<64xf32, #tile.layout<registers = [d0(2, 1)], threads = [d0(32, 2)]>>,
    %striped: !tile.fragment<64xf32, #tile.layout<registers = [d0(2, 32)], threads = [d0(32, 1)]>>) {
  tile.convert_layout %packed to %striped
    : !tile.fragment<64xf32, #tile.layout<registers = [d0(2, 1)], threads = [d0(32, 2)]>>
    to !tile.fragment<64xf32, #tile.layout<registers = [d0(2, 32)], threads = [d0(32, 1)]>>
  return
}

func.func @views(%image: memref<?x8x64xf16>, %rows: i32) {
  %flat = tile.view %image(%rows) : memref<?x8x64xf16> -> memref<?x64xf16>
  return
}

func.func @layouts(%matrix: memref<8x64xf16>) attributes {pin =
    #tile.pin<layout = #tile.layout<registers = [d0(4, 1)], threads = [d0(32, 4)]>, shape = [128]>
} {
  %columns = tile.view %matrix : memref<8x64xf16> -> memref<64x8xf16>
  tile.tensor_layout %matrix in %columns : memref<8x64xf16> in memref<64x8xf16> {
  ^bb0(%row: i32, %column: i32):
    tile.place [%column, %row]
  }
  return
}

func.func @slices(%A: memref<8x?x64xf16>, %b: i32, %r: i32, %c: i32) {
  %tile = tile.alloc "tile" : memref<64x64xf16, #tile.shared>
  %rows = tile.slice %A[%b, %r, %c] dims [1, 2] : memref<8x?x64xf16> -> !tile.region<16x64xf16>
  return
}

func.func @elements(%A: memref<?x64xf16>, %i: i32, %j: i32, %inside: i1, %n: i32, %width: i32) {
  %x = tile.load %A[%i, %j] if %inside : memref<?x64xf16>
  tile.store %x, %A[%i, %j] : memref<?x64xf16>
  %column = tile.mod %n, %width : i32
  return
}

func.func @compute(%a: memref<64x32xf16, #tile.shared>, %b: memref<64x32xf16, #tile.shared>,
                   %c: !tile.fragment<64x64xf32>, %acc: !tile.fragment<64x64xf32>, %zero: f32,
                   %scores: !tile.fragment<64x64xf32>, %peak: !tile.fragment<64x1xf32>) {
  tile.fill %acc, %zero : !tile.fragment<64x64xf32>
  tile.gemm %a, %b, %c {transpose_b} : memref<64x32xf16, #tile.shared>,
      memref<64x32xf16, #tile.shared>, !tile.fragment<64x64xf32>
  tile.gemm_wait 0 retires %c : !tile.fragment<64x64xf32>
  tile.reduce <max> %scores into %peak dim 1
      : !tile.fragment<64x64xf32>, !tile.fragment<64x1xf32>
  return
}

func.func @scan(%decay: !tile.fragment<16x64xf32>) {
  tile.scan <add> %decay dim 1 {reverse} : !tile.fragment<16x64xf32>
  return
}

func.func @transfers(%A: memref<?x64xf16>, %rows: !tile.region<16x64xf16>,
                     %tile: memref<16x64xf16, #tile.shared>, %r: i32, %c: i32) {
  tile.copy %rows to %tile : !tile.region<16x64xf16> to memref<16x64xf16, #tile.shared>
  %launched = tile.num_blocks
  tile.parallel (%i, %j) in (16, 64) {
    tile.async_load %A[%r, %c] to %tile[%i, %j] : memref<?x64xf16> to memref<16x64xf16, #tile.shared>
  }
  tile.fence
  tile.turn <take>
  tile.tma_store %tile to %rows : memref<16x64xf16, #tile.shared> to !tile.region<16x64xf16>
  return
}

func.func @channels(%rows: !tile.region<16x64xf16>, %count: i32) {
  tile.kernel "k" (%x, %y, %z) in (%count, %count, %count) threads 128
      attributes {cluster = array<i64: 2, 1, 1>} {
    %loads = tile.channel <tma> depth 3 from [0, 128) to [0, 128)
    %staged = tile.alloc "staged" for %loads : memref<16x64xf16, #tile.shared>
    tile.produce %loads into %free {
    }
    tile.produce %loads into %free {
      %tile = tile.slot_view %staged[%free] : memref<16x64xf16, #tile.shared>
      tile.tma_load %rows to %tile : !tile.region<16x64xf16> to memref<16x64xf16, #tile.shared>
    }
    tile.skip %loads
    %none = tile.no_slot
    %taken = tile.wait %loads ahead 1
    %copy = tile.slot_view %staged[%taken] : memref<16x64xf16, #tile.shared>
    tile.release %loads[%taken]
    %turns = tile.channel <tma> depth 2 from [0, 32) to [0, 32), [32, 64) {in_turns}
    %paired = tile.channel <tma> depth 2 from [0, 32) to [32, 64) {paired}
    tile.roles threads [0, 32) {
      tile.advance %turns by %count
      tile.drain %paired
    }
    tile.elect {
    }
    tile.counter_wait 4
  }
  return
}

func.func @convolution(%image: memref<?x8x8x64xf16>, %tile: memref<64x64xf16, #tile.shared>,
                       %row: i32, %column: i32, %n: i32, %top: i32, %left: i32,
                       %down: i32, %right: i32, %channel: i32) {
  tile.im2col %image[%row, %column] to %tile window <size = 3, stride = 1, dilation = 1, pad = 1>
      : memref<?x8x8x64xf16> to memref<64x64xf16, #tile.shared>
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    tile.produce %loads {
      tile.tma_im2col %image[%n, %top, %left] taps [%down, %right, %channel] to %tile
          window <size = 3, stride = 1, dilation = 1, pad = 1>
          : memref<?x8x8x64xf16> to memref<64x64xf16, #tile.shared>
    }
  }
  return
}

func.func @threads(%A: memref<?x64xf16>, %arrivals: memref<1xi32>, %i: i32, %j: i32, %x: f16,
                   %mine: f32, %lane: i32, %inside: i1, %address: i64, %rows: i32) {
  %thread = tile.thread_id
  %lanes = tile.warp_size
  %theirs = tile.shuffle <xor> %mine, %lane width 32 : f32
  %votes = tile.ballot %inside
  %now = tile.clock
  tile.warp_barrier
  tile.named_barrier 1 threads 64
  tile.grid_barrier %arrivals : memref<1xi32>
  tile.print "votes: %llu" (%votes : i64)
  tile.assert %inside, "the row is outside the tensor"
  %sums = tile.alloc "sums" : !tile.fragment<64xf16>
  tile.parallel (%n) in (64) {
    tile.accumulate <add> %sums[%i], %x : f16 into !tile.fragment<64xf16>
  }
  %pointed = tile.from_address %address sizes(%rows) : memref<?x64xf16>
  %where = tile.address %A[%i, %j] : memref<?x64xf16>
  %old = tile.atomic <add> %A[%i, %j], %x : f16 {order = #tile.order<release>} : memref<?x64xf16>
  return
}

func.func @by_hand(%A: memref<?x64xf16>, %slot: i32, %parity: i32, %r: i32, %c: i32, %x: f16,
                   %sums: memref<128x64xf32, #tile.tmem>, %acc: !tile.fragment<128x64xf32>,
                   %words: memref<128xui32, #tile.shared>, %factors: memref<128x4xui32, #tile.tmem>) {
  tile.kernel "k" (%bx, %by, %bz) in (%r, %r, %r) threads 128 {
    %four = tile.alloc "four" : memref<4x64xf16, #tile.shared>
    %full = tile.barriers "full" [1, 1] {cluster}
    %rank = tile.cluster_rank
    tile.arrive <each> %full[%slot] at %rank
    tile.await %full[%slot] parity %parity
    tile.tma_gather4 %A[%r, %r, %r, %r] column %c to %four on %full[%slot]
        : memref<?x64xf16> to memref<4x64xf16, #tile.shared>
    tile.tma_scatter4 %four to %A[%r, %r, %r, %r] column %c
        : memref<4x64xf16, #tile.shared> to memref<?x64xf16>
    tile.commit <tma>
    tile.group_wait <tma> 0 {only_read}
    tile.registers 240
    tile.cluster_arrive
    tile.cluster_wait
    tile.peer_store %x, %four[%r, %c] at %rank : memref<4x64xf16, #tile.shared>
    tile.tmem_copy %sums to %acc : memref<128x64xf32, #tile.tmem> to !tile.fragment<128x64xf32>
    tile.scale_copy %words to %factors
        : memref<128xui32, #tile.shared> to memref<128x4xui32, #tile.tmem>
  }
  return
}

func.func @instructions(%tile: memref<8x8xf16, #tile.shared>, %i: i32, %word: i32, %x: f32,
                        %address: i64) {
  %row = tile.slice %tile[%i, %i] dims [1] : memref<8x8xf16, #tile.shared> -> !tile.region<8xf16>
  %words:2 = tile.load_matrix %row : !tile.region<8xf16> -> i32, i32
  %sums:2 = tile.warp_mma [16, 8, 8] "f16" "f16" "f16" (%word, %word) (%word) (%word, %word)
      : (i32, i32) (i32) (i32, i32) -> i32, i32
  tile.prefetch %address level 2 {eviction = #tile.eviction<evict_last>}
  tile.await_predecessor
  tile.launch_successor
  %twice = tile.call_extern "twice" (%x : f32) -> f32 {ptx = "add.f32 $0, $1, $1;"}
  return
}

module attributes {tile.target = "sm_90a", tile.options = {fast_math}} {
  func.func @exp(%A: memref<256x64xf32> {tile.aligned}, %B: memref<256x64xf32>) {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c32 = arith.constant 32 : i32
    %c256 = arith.constant 256 : i32
    tile.kernel "exp" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
      %tile = tile.alloc "tile" : memref<32x64xf32, #tile.shared>
      scf.for %top = %c0 to %c256 step %c32 : i32 {
        %rows = tile.slice %A[%top, %c0] dims [0, 1]
            : memref<256x64xf32> -> !tile.region<32x64xf32>
        tile.copy %rows to %tile : !tile.region<32x64xf32> to memref<32x64xf32, #tile.shared>
        tile.parallel (%i, %j) in (32, 64) {
          %x = tile.load %tile[%i, %j] : memref<32x64xf32, #tile.shared>
          %y = math.exp %x : f32
          %row = arith.addi %top, %i : i32
          tile.store %y, %B[%row, %j] : memref<256x64xf32>
        }
      } {tile.num_stages = 3}
    }
    return
  }
}
