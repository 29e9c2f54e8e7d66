// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a swizzle is 32, 64 or 128 bytes wide, not 16}}
func.func private @odd_swizzle(memref<8x8xf16, #tile.shared<swizzle = 16>>)

// -----

// expected-error @+1 {{a fragment holds integers, floats or vectors}}
func.func private @fragment_of_indices(!tile.fragment<8xindex>)

// -----

// expected-error @+1 {{does not give every element of the fragment one place}}
func.func private @layout_too_short(!tile.fragment<64xf32, #tile.layout<registers = [], threads = [d0(32, 1)]>>)

// -----

// expected-error @+1 {{does not give every element of the fragment one place}}
func.func private @layout_with_a_gap(!tile.fragment<64xf32, #tile.layout<registers = [d0(2, 64)], threads = [d0(32, 1)]>>)

// -----

// expected-error @+1 {{does not give every element of the fragment one place}}
func.func private @layout_that_counts_twice(!tile.fragment<32xf32, #tile.layout<registers = [d0(2, 1)], threads = [d0(32, 1)]>>)

// -----

// expected-error @+1 {{does not give every element of the fragment one place}}
func.func private @layout_of_higher_rank(!tile.fragment<32xf32, #tile.layout<registers = [d1(2, 1)], threads = [d0(32, 1)]>>)

// -----

// expected-error @+1 {{expected 'copies' or a dimension such as 'd0'}}
func.func private @unknown_digit(!tile.fragment<32xf32, #tile.layout<registers = [], threads = [x(32, 1)]>>)

// -----

// expected-error @+1 {{radix and weight must be positive}}
func.func private @zero_radix(!tile.fragment<32xf32, #tile.layout<registers = [], threads = [d0(0, 1)]>>)
