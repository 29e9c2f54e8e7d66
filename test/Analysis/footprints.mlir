// RUN: tile-opt %s --tile-print-footprints --verify-diagnostics -o /dev/null

!tensor = memref<64xf32>
!shared = memref<64xf32, #tile.shared>
!half = !tile.region<32xf32>

func.func private @unknown()

// EXAMPLE: --tile-print-footprints
func.func @an_access_reaches_from_its_first_element_to_its_last(%A: !tensor {tile.name = "A"}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %c32 = arith.constant 32 : i32
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !tile.fragment<64xf32>
    %half = tile.slice %s[%c32] dims [0] : !shared -> !half
    // expected-remark @+1 {{writes bytes [128, 256) of 's'}}
    tile.fill %half, %v : !half
    tile.fill %f, %v : !tile.fragment<64xf32>
    tile.parallel (%i) in (8) {
      // expected-remark @+1 {{reads bytes [0, 32) of 's'}}
      %element = tile.load %s[%i] : !shared
    }
    // expected-remark @+1 {{writes all of 's'}}
    tile.store %v, %s[%n] : !shared
    // expected-remark @+1 {{updates bytes [128, 132) of 'A'}}
    %old = tile.atomic <add> %A[%c32], %v : f32 : !tensor
  }
  return
}

func.func @an_unknown_op_touches_everything(%A: !tensor {tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{reads all of 'A'; writes all of 'A'; reads all of 's'; writes all of 's'}}
    func.call @unknown() : () -> ()
  }
  return
}
