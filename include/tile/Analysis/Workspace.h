// Global memory that a pass needs for one launch. It is a further argument of the function, which
// the launch plan lists and each call allocates.

#ifndef TILE_ANALYSIS_WORKSPACE_H
#define TILE_ANALYSIS_WORKSPACE_H

#include "tile/Analysis/Windows.h"

namespace mlir::tile {

/// On such an argument: what it holds when the launch starts.
constexpr StringLiteral kWorkspaceAttr = "tile.workspace";
/// `kTickets` are zeros, which are read only if the launch has fewer blocks than its grid.
constexpr StringLiteral kUndefined = "undefined", kZeroed = "zeroed", kTickets = "tickets";

/// `type` has a static shape.
Value addWorkspace(KernelOp kernel, MemRefType type, const Twine &name, StringRef contents);

/// What the workspace behind `tile` starts with, or the empty string if there is none.
StringRef contentsOfWorkspace(Value tile);

/// Whether `op` is an atomic access of a workspace. That orders only the accesses of workspaces,
/// and no block waits for it.
bool countsInWorkspace(Operation *op);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_WORKSPACE_H
