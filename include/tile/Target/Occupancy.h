// How many blocks of a kernel one processor holds at once.

#ifndef TILE_TARGET_OCCUPANCY_H
#define TILE_TARGET_OCCUPANCY_H

#include "tile/Target/Chip.h"

#include "llvm/ADT/SmallVector.h"

#include <string>

namespace mlir::tile {

/// What one block takes. The compiler estimates it, and the assembler reports it.
struct BlockUsage {
  int64_t threads;
  /// Of each thread.
  int64_t registers;
  int64_t sharedBytes;
  int64_t barriers = 0, tmemColumns = 0;
};

struct Occupancy {
  int64_t blocks, warps;
  /// The resources that have no room for another block.
  SmallVector<StringRef> limits;

  /// `chip` is a GPU.
  static Occupancy of(const Chip &chip, const BlockUsage &usage);
  std::string describe(const Chip &chip) const;
};

} // namespace mlir::tile

#endif // TILE_TARGET_OCCUPANCY_H
