#ifndef TILE_ANALYSIS_NEIGHBOURS_H
#define TILE_ANALYSIS_NEIGHBOURS_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// How far along a row the element of `to` lies from that of `from`, if they are in one row of one
/// buffer and their columns differ only by a constant, as those of a vector's lanes do.
std::optional<int64_t> distanceAlongRow(const ElementAccess &from, const ElementAccess &to);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_NEIGHBOURS_H
