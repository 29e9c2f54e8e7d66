// Which tiles may name the same memory, and which accesses must therefore keep their order.

#ifndef TILE_ANALYSIS_ALIASES_H
#define TILE_ANALYSIS_ALIASES_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

/// Whether two tiles may have an element in common. They may if they have the same root, if both
/// are `tile.aliased` arguments, or if they lie in one space and a root is neither an argument nor
/// an allocation, as a tensor at an address is.
bool mayAlias(Value first, Value second);

/// The ops in `scope` whose order with `write`, which writes `tile`, can be observed: those that
/// may touch the same memory, unless both only add to it, and the handshakes that may publish it.
SmallVector<Operation *> dependentsOf(Operation *write, Value tile, Operation *scope);

/// Whether `op` is an atomic access after which the kernel may see what other kernels or devices
/// have written, even in tensors that it only reads itself.
bool acquires(Operation *op);

/// Whether `op` starts a TMA store that only the author's own waits complete.
bool isTmaStoreInFlight(Operation *op);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_ALIASES_H
