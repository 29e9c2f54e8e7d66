// Which threads pass a test that depends on nothing but the thread's number.

#ifndef TILE_ANALYSIS_THREADSETS_H
#define TILE_ANALYSIS_THREADSETS_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

bool dependsOnThreadAlone(Value condition);

/// Drops the threads in which `condition` does not have the outcome. Fails if it cannot be told.
LogicalResult keepWhere(SmallVector<int64_t> &threads, Value condition, bool outcome);
/// The threads `among` those in which it has the outcome, if they are known and have no gaps.
std::optional<ThreadRange> threadsWhere(Value condition, bool outcome, ThreadRange among);

/// The threads as a range, unless they have gaps.
std::optional<ThreadRange> asRange(ArrayRef<int64_t> threads);
SmallVector<int64_t> listOf(ThreadRange threads);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_THREADSETS_H
