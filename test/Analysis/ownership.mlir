// RUN: tile-opt %s --tile-print-ownership --verify-diagnostics -o /dev/null

// Each thread has four neighbours in a row.
#rows = #tile.layout<registers = [d1(4, 1)], threads = [d1(4, 4), d0(16, 1)]>
!matrix = !tile.fragment<16x16xf32, #rows>
!column = !tile.fragment<16xf32, #tile.layout<registers = [], threads = [copies(4), d0(16, 1)]>>
!replicated = !tile.fragment<16xf32, #tile.layout<registers = [d0(16, 1)], threads = [copies(64)]>>

// EXAMPLE: --tile-print-ownership
func.func @an_element_must_be_in_one_register_of_the_thread_that_uses_it(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %m = tile.alloc "m" : !matrix
    %c = tile.alloc "c" : !column
    %r = tile.alloc "r" : !replicated
    tile.parallel (%i, %j) in (16, 16) attributes {layout = #rows} {
      // expected-remark @+1 {{uses registers 0, 1, 2, 3}}
      %own = tile.load %m[%i, %j] : !matrix
      // expected-remark @+1 {{has no fixed registers}}
      %transposed = tile.load %m[%j, %i] : !matrix
      // expected-remark @+1 {{uses registers 0, 0, 0, 0}}
      %broadcast = tile.load %c[%i] : !column
      // expected-remark @+1 {{has no fixed registers}}
      tile.store %own, %c[%i] : !column
      // expected-remark @+1 {{has no fixed registers; every thread holds all of it}}
      %selected = tile.load %r[%j] : !replicated
    }
  }
  return
}
