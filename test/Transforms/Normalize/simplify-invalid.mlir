// RUN: tile-opt %s --tile-simplify --split-input-file --verify-diagnostics

module attributes {tile.target = "sm_80"} {
func.func @too_many_threads(%n: i32) {
  // expected-error @+1 {{at most 1024 threads, but this one asks for 2048}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 2048 {}
  return
}
}
