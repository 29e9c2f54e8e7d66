// The layouts of shared buffers, as the IR's types give them.

#ifndef TILE_ANALYSIS_SHAREDLAYOUTS_H
#define TILE_ANALYSIS_SHAREDLAYOUTS_H

#include "tile/Analysis/Buffers.h"
#include "tile/Layout/SharedLayout.h"

namespace mlir::tile {

/// What `space` means for a whole buffer of this type.
SharedLayout sharedLayoutOf(SharedAttr space, ShapedType type);
/// That of the buffer behind a tile of static shape. Outside shared memory it is row-major.
SharedLayout sharedLayoutOf(Value tile);
/// The shortest way to write `layout` for a whole buffer of this type.
SharedAttr sharedSpaceFor(const SharedLayout &layout, ShapedType type);

/// Whether the buffer behind `tile` has no layout but what its strides say.
bool isRowMajor(Value tile);
/// Whether it is row-major or has one of the hardware's swizzles, as TMA and direct loads need.
inline bool hasHardwareLayout(Value buffer) { return isRowMajor(buffer) || swizzleOf(buffer); }

/// Changes the memory space of a shared buffer, and of its views.
void setSharedSpace(Value buffer, SharedAttr space);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_SHAREDLAYOUTS_H
