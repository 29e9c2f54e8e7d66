// Upstream's transforms of linalg. They bring a function `mlir::tile`, which has the name of our
// namespace and which nothing here calls.

#ifndef TILE_CONVERSION_LINALG_TRANSFORMS_H
#define TILE_CONVERSION_LINALG_TRANSFORMS_H

#include "tile/Upstream.h"

#define tile tileLoops // NOLINT(readability-identifier-naming)
#include "mlir/Dialect/SCF/Utils/Utils.h"
#undef tile

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

#endif // TILE_CONVERSION_LINALG_TRANSFORMS_H
