// Keeps the compiler's failures from ending the process that it runs in.

#ifndef TILE_CODEGEN_RECOVERY_H
#define TILE_CODEGEN_RECOVERY_H

#include "tile/Upstream.h"

namespace mlir::tile {

/// Calls `work` on a stack that is deep enough for the longest kernel, whatever the caller's is.
/// Where LLVM would end the process, this gives the reason as an error, and what `work` had
/// allocated is abandoned. `work` runs on another thread, so the caller must not hold Python's
/// lock.
llvm::Error runRecoverably(function_ref<void()> work);

} // namespace mlir::tile

#endif // TILE_CODEGEN_RECOVERY_H
