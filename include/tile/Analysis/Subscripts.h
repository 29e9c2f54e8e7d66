// Whether an index chooses among registers, which only constants can name.

#ifndef TILE_ANALYSIS_SUBSCRIPTS_H
#define TILE_ANALYSIS_SUBSCRIPTS_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// Whether `index`, or something computed from it, is a subscript of a buffer in `space`.
bool selectsIn(Space space, Value index);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_SUBSCRIPTS_H
