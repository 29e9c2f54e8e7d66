// Which thread visits each element of a buffer.

#ifndef TILE_ANALYSIS_VISITORS_H
#define TILE_ANALYSIS_VISITORS_H

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Evaluator.h"
#include "tile/Analysis/Integers.h"

namespace mlir::tile {

/// Finds the elements by trying every thread in every iteration of the loops around an access,
/// which sees through any swizzle. It gives up where that would take long.
class Visitors {
public:
  explicit Visitors(const Divergence &divergence) : divergence(divergence) {}

  /// Whether two loads or stores never bring two threads to one element. `loop`, unless it is null,
  /// has begun another iteration between the first and the second.
  bool areApart(Operation *first, Operation *second, Operation *loop = nullptr);

private:
  static constexpr int64_t kSeveral = -1, kNobody = -2;

  struct Visits {
    /// For each dimension, the fixed value to which its index adds a known number. That is null if
    /// the whole index is known. An index of any other form is left out, as if it were always
    /// equal.
    SmallVector<std::optional<Value>> bases;
    /// From a hash of those numbers to their only thread, or to `kSeveral`. Empty if not known.
    DenseMap<uint64_t, int64_t> threads;

    /// Gives false if the visits cannot be described.
    bool add(ValueRange indices, Evaluator &evaluator, int64_t thread,
             const Divergence &divergence);
  };

  Visits enumerate(Operation *op);
  const Visits &visitsOf(Operation *op);

  const Divergence &divergence;
  IntegerFacts facts;
  std::map<Operation *, Visits> visits;
  DenseMap<std::pair<Operation *, Operation *>, bool> answers;
  int64_t stepsLeft = 1 << 18;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_VISITORS_H
