// RUN: tile-opt %s --tile-async-copy --remarks-filter=transfer -o /dev/null 2>&1 | FileCheck %s
// RUN: tile-opt %s --tile-async-copy --remarks-filter-missed='.*' -o /dev/null 2>&1 | count 0
// RUN: tile-opt %s --tile-async-copy -o /dev/null 2>&1 | count 0
// RUN: tile-opt %s --tile-async-copy --remarks-filter='.*' --remark-format=yaml \
// RUN:   --remarks-output-file=%t.yaml -o /dev/null
// RUN: FileCheck %s --input-file=%t.yaml --check-prefix=YAML --implicit-check-not=not_tma

// CHECK: remark: [Analysis] transfer {{.*}} dest="{s}[0]", engine=TMA

// YAML:      --- !Analysis
// YAML:      Name: transfer
// YAML-NEXT: DebugLoc: { File: {{.*}}remarks.mlir
// YAML:      Function: load
// YAML:      - Remark: 'copy ''A'' to ''{s}[0]'': TMA'
// YAML-NEXT: - operation: copy
// YAML-NEXT: - source: A
// YAML-NEXT: - dest: '{s}[0]'
// YAML-NEXT: - engine: TMA

!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "sm_90a"} {
// The brackets in a buffer's name stay text.
func.func @load(%A: memref<64x64xf16> {tile.aligned, tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "{s}[0]" : !shared
    tile.copy %A to %s : memref<64x64xf16> to !shared
  }
  return
}
}
