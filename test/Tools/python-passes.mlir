// DEFINE: %{opt} = tile-opt %s --load-python-pass %S/Inputs/passes.py

// RUN: %{opt} --mark-functions="count=2 with-word=ab" --tidy --mlir-print-debuginfo | FileCheck %s
// RUN: %{opt} --pass-pipeline="builtin.module(tidy,mark-functions{count=2 with-word=ab})" --mlir-print-debuginfo | FileCheck %s
// CHECK: mine.mark = "abab"
// CHECK-NEXT: return
// CHECK: python-passes.mlir":{{[0-9]+}}

// RUN: %{opt} --help | FileCheck %s --check-prefix=HELP
// HELP: --mark-functions {{ *}}- {{ *}}Gives each function an attribute.

// RUN: %{opt} --refuse-sums --verify-diagnostics
// RUN: not %{opt} --mark-functions=cont=2 2>&1 | FileCheck %s --check-prefix=OPTION
// OPTION: --mark-functions has no option 'cont'; it has count, with-word
// RUN: not %{opt} --mark-functions=count=two 2>&1 | FileCheck %s --check-prefix=NUMBER
// NUMBER: 'count' of --mark-functions is an int, not 'two'
// RUN: not %{opt} --misspell 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: the pass --misspell raised ValueError: there is no op 'arith.adi'; did you mean 'arith.addi'?
// RUN: not %{opt} --erase-returns 2>&1 | FileCheck %s --check-prefix=INVALID
// INVALID: the pass --erase-returns failed, or left invalid IR

// RUN: not tile-opt %s --load-python-pass=%t.missing.py 2>&1 | FileCheck %s --check-prefix=MISSING
// MISSING: cannot load {{.*}}missing.py
// RUN: echo "" > %t.py && not tile-opt %s --load-python-pass=%t.py 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: registers no pass
// RUN: echo "import tegula.passes as p; p.register('cse')(print)" > %t.py
// RUN: not tile-opt %s --load-python-pass=%t.py 2>&1 | FileCheck %s --check-prefix=TAKEN
// TAKEN: the flag --cse is taken

func.func @f(%x: i32) {
  // expected-error @below {{no sums}}
  %unused = arith.addi %x, %x : i32
  return
}
