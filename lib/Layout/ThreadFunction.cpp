#include "tile/Layout/ThreadFunction.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/MathExtras.h"

#include <map>

namespace mlir::tile {

static ThreadFunction::Lookup lookUp(ArrayRef<int64_t> table, int64_t bit, int64_t warpSize) {
  SmallVector<uint64_t, 1> lanes(llvm::divideCeil(table.size(), warpSize));
  uint64_t anySet = 0, anyClear = 0;
  for (auto [thread, entry] : llvm::enumerate(table)) {
    if (entry == ThreadFunction::kAny)
      continue;
    uint64_t lane = uint64_t{1} << thread % warpSize;
    bool isSet = entry >> bit & 1;
    (isSet ? anySet : anyClear) |= lane;
    lanes[thread / warpSize] |= isSet ? lane : 0;
  }
  if ((anySet & anyClear) == 0)
    lanes = {anySet};
  return {bit, lanes};
}

// Each bit of the result is sought as an XOR of bits of the thread's number and a constant, by
// Gaussian elimination. Unknown 0 is the constant, and unknown i + 1 stands for the thread's bit i.
ThreadFunction ThreadFunction::fit(ArrayRef<int64_t> table, int64_t warpSize) {
  struct Equation {
    uint64_t unknowns = 0;
    int64_t value = 0;
  };
  // Each is kept under its lowest unknown.
  SmallVector<Equation> equations(llvm::bit_width(table.size()) + 1);
  int64_t unsolvable = 0;
  for (auto [thread, entry] : llvm::enumerate(table)) {
    if (entry == kAny)
      continue;
    Equation next{thread << 1 | 1, entry};
    while (next.unknowns != 0) {
      Equation &known = equations[llvm::countr_zero(next.unknowns)];
      if (known.unknowns == 0)
        known = next;
      next = {next.unknowns ^ known.unknowns, next.value ^ known.value};
    }
    unsolvable |= next.value;
  }

  SmallVector<int64_t> solution(equations.size());
  for (size_t unknown : llvm::reverse(llvm::seq(equations.size()))) {
    solution[unknown] = equations[unknown].value & ~unsolvable;
    for (size_t higher = unknown + 1; higher < equations.size(); ++higher)
      solution[unknown] ^= (equations[unknown].unknowns >> higher & 1) ? solution[higher] : 0;
  }

  ThreadFunction function{solution.front()};
  std::map<int64_t, int64_t> masks;
  for (auto [from, bits] : llvm::enumerate(ArrayRef(solution).drop_front()))
    for (int64_t to = 0; bits >> to != 0; ++to)
      if (bits >> to & 1)
        masks[to - static_cast<int64_t>(from)] |= int64_t{1} << to;
  for (auto [shift, mask] : masks)
    function.terms.push_back({shift, mask});
  for (int64_t bit = 0; unsolvable >> bit != 0; ++bit)
    if (unsolvable >> bit & 1)
      function.lookups.push_back(lookUp(table, bit, warpSize));
  return function;
}

} // namespace mlir::tile
