// Finds the accesses of a parallel loop that neighbouring iterations can make as one vector.

#ifndef TILE_ANALYSIS_CONTIGUITY_H
#define TILE_ANALYSIS_CONTIGUITY_H

#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Integers.h"
#include "tile/Dialect/Target.h"
#include "tile/Layout/AccessCosts.h"

namespace mlir::tile {

/// Describes values over *runs*: `width` neighbouring iterations along one dimension of a loop,
/// starting at a multiple of `width`.
class ContiguityAnalysis {
public:
  /// For a parallel loop, or a serial one that counts up from zero in steps of one.
  ContiguityAnalysis(IntegerFacts &facts, Operation *loop, int64_t dim = 0)
      : facts(facts), body(&loop->getRegion(0).front()), dim(dim) {}

  /// The longest run, up to `limit`, over which `value` does not change.
  int64_t constancy(Value value, int64_t limit);
  /// Whether over a run of `width` it goes up in ones from a multiple of that.
  bool countsWithRun(Value value, int64_t width);
  /// Whether neighbouring iterations index neighbouring elements, aligned or not.
  bool isContiguous(Value buffer, ValueRange indices);
  /// The most elements, up to `limit`, that a run accesses as one aligned vector, if each
  /// `repeats` of its iterations access the same one.
  int64_t vectorWidth(Value buffer, ValueRange indices, int64_t limit, int64_t repeats = 1);

private:
  enum class Kind : uint8_t { Constant, Consecutive, Other };
  struct Behaviour {
    Kind kind;
    /// A power of two that divides the value in the first iteration of a run.
    int64_t multiple = 1;
    /// A consecutive value goes up by one after so many iterations.
    int64_t repeats = 1;
  };

  Behaviour behaviourOf(Value value, int64_t width);
  Behaviour compute(Value value, int64_t width);
  /// Whether a thread's iterations all find the same contents in a private buffer.
  bool isUnchanged(Value buffer);

  IntegerFacts &facts;
  Block *body;
  int64_t dim;
  DenseMap<std::pair<Value, int64_t>, Behaviour> cache;
  std::optional<Effects> effects;
};

/// If the loop asks to be vectorised, and one thread may run its iterations side by side, how many
/// it has.
std::optional<int64_t> vectorLoopLength(Operation *op);

/// It counts on any alignment that the loop can test when it runs.
Vectorization preferredVectorization(IntegerFacts &known, ParallelOp loop, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_CONTIGUITY_H
