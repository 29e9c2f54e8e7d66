// What the passes share that deal with iterations which meet in one element.

#ifndef TILE_TRANSFORMS_NORMALIZE_REDUCTIONS_H
#define TILE_TRANSFORMS_NORMALIZE_REDUCTIONS_H

#include "tile/Analysis/Divergence.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// Keeps the given dimensions of `loop` parallel, and makes the others serial loops inside it.
/// `buffers` are those in which iterations meet, for the remark.
void serialize(ParallelOp loop, const llvm::SmallBitVector &parallel, ArrayRef<Value> buffers);

/// Plain stores of two threads to one element of memory are a data race, whatever their values.
bool canBeAtomicStore(const ElementAccess &access);
void makeStoresAtomic(ArrayRef<ElementAccess> stores);

/// The value that changes no other, not even minus zero, so that combining with it folds away.
Value exactIdentity(ScalarBuilder &b, Combiner combiner, Type type);
/// The same, but it keeps a NaN too, where the combiner prefers a number to one.
Value neutralOf(ScalarBuilder &b, Combiner combiner, Type type);

/// Replaces an accumulation whose element no other iteration updates by a load and a store.
void expandAccumulate(AccumulateOp op);

/// The value of `digit` in a coordinate that is not negative.
Value digitOf(ScalarBuilder &b, Value coordinate, Digit digit);

/// A loop's indices as digits, of which an accumulation's element depends on some only.
struct ReductionAxes {
  /// Most significant first, one dimension after another.
  SmallVector<Digit> digits;
  llvm::SmallBitVector isUsed;
  /// Two accumulations with the same hash and digits choose their elements in the same way.
  uint64_t hash = 0;

  /// For a loop with static extents, in time proportional to its iterations.
  static ReductionAxes of(AccumulateOp op, const Divergence &divergence);
  bool operator==(const ReductionAxes &) const = default;
};

/// Splits off serial loops around a parallel one, along dimensions that `op`'s element does not
/// depend on, until at most `most` iterations are left. Gives false if that cannot be done.
bool stripMine(AccumulateOp op, int64_t most);

/// The ops in `loop` that compute `values`, in order. Failure if they cannot be repeated elsewhere.
FailureOr<SetVector<Operation *>> recomputationOf(ValueRange values, Operation *loop);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_REDUCTIONS_H
