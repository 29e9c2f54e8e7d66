// A module records how far it has come through the pipeline, so that a compilation can go on from
// the output of any pass.

#ifndef TILE_PIPELINE_PROGRESS_H
#define TILE_PIPELINE_PROGRESS_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// How many of the chip's passes are done once this one is. A pass that runs for the second time is
/// named as in `tile-lower-rasterize#2`. If there is no such pass, this reports an error.
FailureOr<size_t> countPassesUpTo(StringRef name, const Chip &chip, Location loc);

/// How many the module has been through.
FailureOr<size_t> countPassesDone(ModuleOp module, const Chip &chip);

/// Keeps the record up to date. It ends when one of the pipeline's passes runs out of its turn.
void recordProgress(PassManager &manager);

} // namespace mlir::tile

#endif // TILE_PIPELINE_PROGRESS_H
