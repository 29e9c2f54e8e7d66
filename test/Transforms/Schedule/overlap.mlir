// RUN: tile-opt %s --tile-overlap | FileCheck %s
// RUN: tile-opt %s --tile-overlap --tile-async-gemm --tile-take-turns \
// RUN:   | FileCheck %s --check-prefix=TURNS

#wgmma = #tile.mma<warpgroup, warps = [8, 1]>
#sums = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(16, 8)], threads = [d1(4, 2), d0(8, 1), d0(8, 16)]>
!tensor = memref<128x128xf16>
!shared = memref<128x128xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<128x128xf32, #sums>
!half = !tile.fragment<128x128xf16, #sums>

module attributes {tile.target = "sm_90a"} {

// The first step has no second gemm, and the last has nothing else.
// CHECK-LABEL: @attention(
// CHECK: tile.alloc "o"
// CHECK: scf.if
// CHECK:   tile.wait %[[KEYS:.*]]
// CHECK:   tile.gemm %q, %{{.*}}, %s
// CHECK:   math.exp2
// CHECK:   arith.truncf
// CHECK:   scf.for
// CHECK:     tile.wait %[[KEYS]]
// CHECK:     tile.wait %[[VALUES:.*]]
// CHECK:     tile.gemm %q, %{{.*}}, %s
// CHECK:     tile.gemm %p, %{{.*}}, %o
// CHECK:     math.exp2
// CHECK:     arith.truncf
// CHECK:   tile.wait %[[VALUES]]
// CHECK:   tile.gemm %p, %{{.*}}, %o
// CHECK:   tile.release %[[VALUES]]

// TURNS-LABEL: @attention(
// TURNS: tile.turn <open>
// TURNS: scf.for
// TURNS:      tile.turn <take>
// TURNS-NEXT: tile.gemm async %q
// TURNS:      tile.gemm async %p
// TURNS-NEXT: tile.turn <pass>
// TURNS:      tile.gemm_wait 1
// TURNS:      math.exp2
// TURNS:      tile.gemm_wait 0
// TURNS:      arith.truncf
// TURNS: tile.turn <close>
// EXAMPLE: --tile-overlap
// EXAMPLE: --tile-overlap --tile-async-gemm --tile-take-turns
func.func @attention(%A: !tensor, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 384 {
    %keys = tile.channel <tma> depth 2 from [256, 384) to [0, 256)
    %values = tile.channel <tma> depth 2 from [256, 384) to [0, 256)
    %k = tile.alloc "k" for %keys : !shared
    %v = tile.alloc "v" for %values : !shared
    tile.roles threads [256, 384) registers 24 {
      scf.for %step = %c0 to %n step %c1 : i32 {
        tile.produce %keys into %free {
          %to = tile.slot_view %k[%free] : !shared
          tile.tma_load %A to %to : !tensor to !shared
        }
        tile.produce %values into %free {
          %to = tile.slot_view %v[%free] : !shared
          tile.tma_load %A to %to : !tensor to !shared
        }
      }
    } threads [0, 256) registers 240 {
      %q = tile.alloc "q" : !shared
      %s = tile.alloc "s" : !acc
      %p = tile.alloc "p" : !half
      %o = tile.alloc "o" : !acc
      scf.for %step = %c0 to %n step %c1 : i32 {
        %first = tile.wait %keys
        %key = tile.slot_view %k[%first] : !shared
        tile.gemm %q, %key, %s clear %true {mma = #wgmma} : !shared, !shared, !acc
        tile.release %keys[%first]
        tile.parallel (%i, %j) in (128, 128) attributes {layout = #sums} {
          %score = tile.load %s[%i, %j] : !acc
          %square = arith.mulf %score, %score : f32
          %sum = arith.addf %square, %score : f32
          %weight = math.exp2 %sum : f32
          tile.store %weight, %s[%i, %j] : !acc
        }
        tile.parallel (%i, %j) in (128, 128) attributes {layout = #sums} {
          %weight = tile.load %s[%i, %j] : !acc
          %narrow = arith.truncf %weight : f32 to f16
          tile.store %narrow, %p[%i, %j] : !half
        }
        %second = tile.wait %values
        %value = tile.slot_view %v[%second] : !shared
        tile.gemm %p, %value, %o {mma = #wgmma} : !half, !shared, !acc
        tile.release %values[%second]
      }
    }
  }
  return
}

// The arithmetic writes the second gemm's operand at once, so none of it could run meanwhile. A turn
// then lasts from that gemm to the first of the next iteration.
// CHECK-LABEL: @nothing_to_hide(
// CHECK-NOT: scf.if
// CHECK-COUNT-2: tile.gemm
// CHECK-NOT: tile.gemm

// TURNS-LABEL: @nothing_to_hide(
// TURNS: tile.turn <open>
// TURNS:      tile.turn <take>
// TURNS-NEXT: scf.for
// TURNS-NEXT:   tile.gemm async %q
// TURNS-NEXT:   tile.turn <pass>
// TURNS:        tile.turn <take>
// TURNS-NEXT:   tile.gemm async %p
// TURNS:      tile.turn <pass>
// TURNS-NEXT: tile.turn <close>
func.func @nothing_to_hide(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 256 {
    %q = tile.alloc "q" : !shared
    %s = tile.alloc "s" : !acc
    %p = tile.alloc "p" : !half
    %o = tile.alloc "o" : !acc
    scf.for %step = %c0 to %n step %c1 : i32 {
      tile.gemm %q, %q, %s clear %true {mma = #wgmma} : !shared, !shared, !acc
      tile.parallel (%i, %j) in (128, 128) attributes {layout = #sums} {
        %score = tile.load %s[%i, %j] : !acc
        %square = arith.mulf %score, %score : f32
        %weight = math.exp2 %square : f32
        %narrow = arith.truncf %weight : f32 to f16
        tile.store %narrow, %p[%i, %j] : !half
      }
      tile.gemm %p, %q, %o {mma = #wgmma} : !half, !shared, !acc
    }
  }
  return
}

}
