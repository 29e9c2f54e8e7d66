// No copy engine converts elements. So a shared tile that only ever takes a tensor's narrower
// floats keeps them as they are, and its readers widen them. That is exact, and halves the tile.

#include "tile/Transforms/Normalize/NarrowTiles.h"

#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/SharedLayouts.h"

namespace mlir::tile {

/// The type that all of the tile's elements come from, if only copies and loads use the tile.
static Type sourceTypeOf(AllocOp tile) {
  Type narrow;
  for (Operation *user : tile->getUsers()) {
    auto copy = dyn_cast<CopyOp>(user);
    if (auto load = dyn_cast<LoadOp>(user); load && !load.getMask())
      continue;
    if (!copy || copy.getAdds() || copy.getFill() || copy.getEngine())
      return {};
    if (copy.getDest() != tile.getResult()) {
      // Any other place may need an engine, which must not come to convert in its turn.
      if (spaceOf(copy.getDest()) != Space::Fragment)
        return {};
      continue;
    }
    Type given = getElementTypeOrSelf(copy.getSource());
    if (spaceOf(copy.getSource()) != Space::Global || (narrow && narrow != given))
      return {};
    narrow = given;
  }
  return narrow;
}

void narrowSharedTiles(KernelOp kernel) {
  for (AllocOp tile : collect<AllocOp>(kernel)) {
    auto type = dyn_cast<MemRefType>(tile.getType());
    if (spaceOf(tile) != Space::Shared || !type.getElementType().isF32() || tile.getPin() ||
        !hasHardwareLayout(tile) || swizzleOf(tile))
      continue;
    Type narrow = sourceTypeOf(tile);
    if (!narrow || !(narrow.isF16() || narrow.isBF16()))
      continue;
    tile.getBuffer().setType(cast<MemRefType>(type.clone(narrow)));
    for (Operation *user : tile->getUsers()) {
      auto load = dyn_cast<LoadOp>(user);
      if (!load)
        continue;
      ScalarBuilder b(load);
      b.setInsertionPointAfter(load);
      load.getResult().setType(narrow);
      auto widened = arith::ExtFOp::create(b, type.getElementType(), load.getResult());
      load.getResult().replaceAllUsesExcept(widened, widened);
    }
    remarkPassed(tile, "tile-kept-narrow",
                 "{buffer} keeps the narrower elements that are copied to it",
                 {{"buffer", tile.getResult()}});
  }
}

} // namespace mlir::tile
