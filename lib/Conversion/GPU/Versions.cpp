// Gives a loop a second form, with wider accesses, for when a guess of alignment holds.

#include "tile/Analysis/AlignmentGuess.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Conversion/GPU/GpuEmitter.h"

#include "llvm/Support/SaveAndRestore.h"

namespace mlir::tile {

/// Whether some access of the loop can be wider with `more` than with `less`.
static bool widens(Operation *loop, const Vectorization &runs, IntegerFacts &less,
                   IntegerFacts &more) {
  ContiguityAnalysis before(less, loop, runs.dim), after(more, loop, runs.dim);
  return llvm::any_of(elementAccessesIn(loop), [&](const ElementAccess &access) {
    return llvm::is_contained({Space::Global, Space::Shared}, spaceOf(access.buffer)) &&
           before.vectorWidth(access.buffer, access.indices, runs.width) <
               after.vectorWidth(access.buffer, access.indices, runs.width);
  });
}

Value GpuEmitter::test(const AlignmentGuess &guess) {
  Value holds;
  auto expectMultiple = [&](Value value, int64_t multiple) {
    holds = b.both(holds, b.equal(b.rem(b.resize(value, b.getI32Type()), multiple), 0));
  };
  for (auto [value, multiple] : guess.multiples)
    expectMultiple(valueOf(value, uniform), multiple);
  for (Value tensor : guess.tensors) {
    expectMultiple(valueOf(tensor.getDefiningOp<FromAddressOp>().getAddress(), uniform),
                   kAlignedBytes);
    SmallVector<int64_t> strides = cast<MemRefType>(tensor.getType()).getStridesAndOffset().first;
    for (int64_t dim = 0; dim + 1 < std::ssize(strides); ++dim)
      if (ShapedType::isDynamic(strides[dim]))
        expectMultiple(strideOf(tensor, dim, uniform), kAlignedBytes / elementBytes(tensor));
  }
  return holds;
}

void GpuEmitter::emitVersions(Operation *loop, const Vectorization &runs,
                              function_ref<void()> emit) {
  AlignmentGuess guess = runs.width > 1 ? AlignmentGuess::of(loop) : AlignmentGuess();
  // The body of a parallel loop may have instructions for which a warp must stay together.
  if (isa<ParallelOp>(loop)) {
    llvm::erase_if(guess.tensors, [&](Value tensor) { return divergence.varies(tensor); });
    llvm::erase_if(guess.multiples, [&](auto entry) { return divergence.varies(entry.first); });
  }
  IntegerFacts tested = guess.facts();
  if (guess.empty() || !widens(loop, runs, facts, tested))
    return emit();
  remarkPassed(loop, "alignment-tested",
               "loop: it tests its alignment when it runs, and takes narrower accesses if need be");
  auto likely = [&] {
    llvm::SaveAndRestore assumed(facts, std::move(tested));
    emit();
    return SmallVector<Value>();
  };
  b.branch(test(guess), likely, [&] {
    llvm::SaveAndRestore unreported(costs, CostReport(chip));
    mergedAccesses.clear();
    emit();
    return SmallVector<Value>();
  });
}

} // namespace mlir::tile
