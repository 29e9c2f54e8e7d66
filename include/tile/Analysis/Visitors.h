// Which thread visits each element of a buffer, where an author indexes it by the thread's number.

#ifndef TILE_ANALYSIS_VISITORS_H
#define TILE_ANALYSIS_VISITORS_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Finds the elements by trying every thread in every iteration of the loops around an access,
/// which sees through any swizzle. It gives up where that would take long.
class Visitors {
public:
  /// Whether two loads or stores outside parallel loops never bring two threads to one element.
  bool areApart(Operation *first, Operation *second);

private:
  /// From an element's position to its only thread, or to `kSeveral`.
  using Map = DenseMap<int64_t, int64_t>;
  static constexpr int64_t kSeveral = -1;

  std::optional<Map> enumerate(Operation *op);
  const std::optional<Map> &mapOf(Operation *op);

  std::map<Operation *, std::optional<Map>> maps;
  DenseMap<std::pair<Operation *, Operation *>, bool> answers;
  int64_t stepsLeft = 1 << 17;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_VISITORS_H
