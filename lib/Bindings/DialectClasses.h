#ifndef TILE_BINDINGS_DIALECTCLASSES_H
#define TILE_BINDINGS_DIALECTCLASSES_H

#include "mlir/Bindings/Python/Nanobind.h"

/// Puts a class for each of the dialect's types and attributes into `scope`. From then on, MLIR's
/// bindings give objects of those classes.
void bindDialectClasses(nanobind::handle scope);

#endif // TILE_BINDINGS_DIALECTCLASSES_H
