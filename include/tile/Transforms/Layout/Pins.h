// The layouts that an author gives, which are the first seeds of layout inference.
//
// Each `pin` is honoured if it can be. If not, it is dropped with a remark where no result can
// depend on it, and is an error otherwise. So the pins that remain after these steps all hold.

#ifndef TILE_TRANSFORMS_LAYOUT_PINS_H
#define TILE_TRANSFORMS_LAYOUT_PINS_H

#include "tile/Analysis/Buffers.h"
#include "tile/Target/Chip.h"

namespace mlir::tile {

/// Puts the layouts of shared buffers into their types.
LogicalResult pinMemory(KernelOp kernel, const Chip &chip);
/// Lays out parallel loops, and turns the copies that have a layout into such loops.
LogicalResult pinLoops(KernelOp kernel, const Chip &chip);
/// Lays out fragments, once each belongs to one range of threads and the gemms have their layouts.
/// A loop whose result may depend on which thread holds an element gets its layout too.
LogicalResult pinFragments(KernelOp kernel, const Chip &chip);

/// Drops the pin of a fragment because of `problem`. Fails if a result may depend on it.
LogicalResult unpinFragment(AllocOp fragment, StringRef problem);

/// The author's layout of a whole fragment, if it suits the threads that use the fragment.
std::optional<Layout> pinnedLayoutOf(Value fragment, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_LAYOUT_PINS_H
