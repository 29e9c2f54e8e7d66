// A thread whose run is wider than an instruction stores half of a sector at a time, and L2 pays
// for each half as for a whole. So pairs of lanes first trade halves, and then fill each sector
// together:
//
//   lane 0: a0 a1        first store:  a0 | a1
//   lane 1: b0 b1   =>   second store: b0 | b1

#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

/// Exchanges the lowest bit of the lane with the bit of the register that follows a run of `width`.
static std::optional<Layout> withHalvesTraded(const Layout &layout, int64_t width) {
  if (layout.registers().empty() || layout.threads().empty())
    return std::nullopt;
  Digit run = layout.registers().front(), lanes = layout.threads().front();
  if (run.weight != 1 || run.radix % (2 * width) != 0 || lanes.isCopies() || lanes.radix % 2 != 0)
    return std::nullopt;
  SmallVector<Digit> registers{{run.dim, width, 1},
                               {lanes.dim, 2, lanes.weight},
                               {run.dim, run.radix / (2 * width), 2 * width}};
  SmallVector<Digit> threads{{run.dim, 2, width}, {lanes.dim, lanes.radix / 2, 2 * lanes.weight}};
  llvm::append_range(registers, layout.registers().drop_front());
  llvm::append_range(threads, layout.threads().drop_front());
  return Layout(registers, threads);
}

void fillSectors(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  for (ParallelOp loop : collect<ParallelOp>(kernel)) {
    // Any other access would need its own trade, or lose its own width.
    SmallVector<ElementAccess> accesses = elementAccessesIn(loop);
    if (chip.vendor != Vendor::Nvidia || !loop.getLayout() || loop.getPin() || accesses.size() != 2)
      continue;
    const ElementAccess &load = accesses.front(), &store = accesses.back();
    Layout layout = loop.getLayoutAttr().getValue();
    if (!isa<LoadOp>(load.op) || spaceOf(load.buffer) != Space::Fragment ||
        !isa<StoreOp>(store.op) || spaceOf(store.buffer) != Space::Global ||
        *layoutOf(load.buffer) != layout || !llvm::equal(load.indices, loop.getIndices()) ||
        shapedTypeOf(load.buffer).getShape() != loop.getExtents())
      continue;
    int64_t width = chip.vectorBytes / elementBytes(store.buffer);
    std::optional<Layout> traded = withHalvesTraded(layout, width);
    if (!traded || ContiguityAnalysis(facts, loop, layout.registers().front().dim)
                           .vectorWidth(store.buffer, store.indices, width) < width)
      continue;
    setLayout(loop, *traded);
    remarkPassed(store.op, "sectors-filled",
                 "{buffer}: pairs of lanes trade elements, so that each store fills its sectors",
                 {{"buffer", store.buffer}});
  }
}

} // namespace mlir::tile
