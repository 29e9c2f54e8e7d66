#ifndef TILE_BINDINGS_LAYOUTS_H
#define TILE_BINDINGS_LAYOUTS_H

#include "mlir/Bindings/Python/Nanobind.h"

namespace mlir::tile {

/// Adds the layout algebra and the planner of conversions, which the tests check by enumeration.
void bindLayouts(nanobind::module_ &module);

} // namespace mlir::tile

#endif // TILE_BINDINGS_LAYOUTS_H
