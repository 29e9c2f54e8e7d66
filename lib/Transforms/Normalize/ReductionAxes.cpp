// Splits a loop's indices into mixed-radix digits, and finds those that choose an accumulation's
// element. For `y[j // 32] += x[i, j]` over (8, 128) they are j // 32 alone, and not i or j % 32.

#include "tile/Analysis/Fingerprints.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

/// A hash of the element that each iteration chooses, in row-major order.
static std::vector<uint64_t> elementsOf(AccumulateOp op, const Divergence &divergence) {
  auto loop = op->getParentOfType<ParallelOp>();
  Fingerprints fingerprints(loop, loop.getIndices(), divergence);
  auto indices =
      llvm::map_to_vector(op.getIndices(), [&](Value index) { return fingerprints.add(index); });
  std::vector<uint64_t> elements;
  SmallVector<int64_t> point(loop.getExtents().size());
  do {
    Fingerprints::Evaluation values = fingerprints.evaluate(point);
    llvm::hash_code hash = 0;
    for (size_t position : indices)
      hash = llvm::hash_combine(hash, values[position].symbolic, values[position].offset);
    elements.push_back(hash);
  } while (advance(point, loop.getExtents()));
  return elements;
}

static SmallVector<int64_t> divisorsOf(int64_t number) {
  return llvm::filter_to_vector(llvm::seq_inclusive<int64_t>(1, number),
                                [&](int64_t divisor) { return number % divisor == 0; });
}

ReductionAxes ReductionAxes::of(AccumulateOp op, const Divergence &divergence) {
  ArrayRef<int64_t> extents = op->getParentOfType<ParallelOp>().getExtents();
  std::vector<uint64_t> elements = elementsOf(op, divergence);
  auto matters = [&](Digit digit) {
    return llvm::any_of(llvm::seq(std::ssize(elements)), [&](int64_t number) {
      return elements[number] != elements[number - digit.valueAt(number) * digit.weight];
    });
  };

  // The lowest digit from `start` on that makes no difference, as wide as can be.
  auto nextUnused = [&](int64_t dim, int64_t start, int64_t stride) -> Digit {
    for (int64_t skipped : divisorsOf(extents[dim] / start)) {
      int64_t weight = start * skipped;
      SmallVector<int64_t> radices = divisorsOf(extents[dim] / weight);
      for (int64_t radix : llvm::reverse(radices))
        if (radix > 1 && !matters({dim, radix, weight * stride}))
          return {dim, radix, weight};
    }
    return {dim, 1, extents[dim]};
  };

  // Least significant first.
  SmallVector<std::pair<Digit, bool>> found;
  int64_t stride = 1;
  for (int64_t dim = std::ssize(extents) - 1; dim >= 0; stride *= extents[dim--]) {
    if (extents[dim] == 1)
      found.emplace_back(Digit{dim, 1, 1}, true);
    for (int64_t start = 1; start < extents[dim];) {
      Digit unused = nextUnused(dim, start, stride);
      if (unused.weight > start)
        found.emplace_back(Digit{dim, unused.weight / start, start}, true);
      if (unused.radix > 1)
        found.emplace_back(unused, false);
      start = unused.weight * unused.radix;
    }
  }

  ReductionAxes use;
  for (auto [digit, isUsed] : llvm::reverse(found)) {
    use.digits.push_back(digit);
    use.isUsed.push_back(isUsed);
  }
  use.hash = llvm::hash_combine_range(elements);
  return use;
}

} // namespace mlir::tile
