#ifndef TILE_BINDINGS_CHIPS_H
#define TILE_BINDINGS_CHIPS_H

#include "mlir/Bindings/Python/Nanobind.h"

/// Gives Python the tables of chips and of matrix instructions, and the model of occupancy.
void bindChips(nanobind::module_ &module);

#endif // TILE_BINDINGS_CHIPS_H
