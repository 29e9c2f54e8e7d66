// While one tile's result leaves a persistent kernel, the multi-buffers are filling for the next,
// so the result has only what memory they leave over. It goes through that a few columns at a time:
//
//   parallel (i, j) in (128, 256): S[i, j] = f(i, j)      for each subtile s, written out:
//   tma_store S to C[r :, c :]                        =>    parallel (i, j) in (128, 64):
//                                                             S'[i, j] = f(i, 64 s + j)
//                                                           tma_store S' to C[r :, c + 64 s :]

#include "tile/Analysis/Epilogue.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESUBTILEEPILOGUE
#include "tile/Transforms/Passes.h.inc"

/// Restricts a loop that sweeps `buffer` to the columns from `first` on that `subtile` holds.
static void narrow(ParallelOp loop, Value buffer, Value subtile, int64_t first) {
  ArrayRef<int64_t> shape = shapedTypeOf(subtile).getShape();
  std::optional<Layout> layout = loop.getLayout() ? subtileOf(loop, shape[1]) : std::nullopt;
  loop.setExtents(shape);
  if (layout)
    setLayout(loop, *layout);
  ScalarBuilder b(&loop.getBody()->front());
  Value column = loop.getIndices()[1], shifted = b.add(column, first);
  column.replaceUsesWithIf(shifted, [&](OpOperand &use) {
    return use.getOwner() != shifted.getDefiningOp() &&
           !llvm::is_contained(use.getOwner()->getOperands(), buffer);
  });
  for (StoreOp store : collect<StoreOp>(loop))
    if (store.getValue() == column)
      store.getValueMutable().assign(shifted);
  buffer.replaceUsesWithIf(subtile,
                           [&](OpOperand &use) { return loop->isAncestor(use.getOwner()); });
}

static void narrow(TmaStoreOp store, Value subtile, int64_t first) {
  ScalarBuilder b(store);
  Window dest = Window::of(store.getDest());
  auto type = RegionType::get(b.getContext(), shapedTypeOf(subtile).getShape(),
                              getElementTypeOrSelf(dest.buffer));
  store.getDestMutable().assign(SliceOp::create(b, type, dest.buffer,
                                                dest.indicesAt(b, {b.i32(0), b.i32(first)}),
                                                dest.dims, DenseI64ArrayAttr(), ValueRange()));
  store.getSourceMutable().assign(subtile);
}

static void cutIntoSubtiles(StagedResult result) {
  auto [buffer, writer, sender, subtiles, buffers] = result;
  if (subtiles == 1)
    return;
  int64_t rows = writer.getExtents()[0], width = writer.getExtents()[1] / subtiles;
  remarkPassed(sender, "epilogue-subtiles",
               "{buffer} leaves in {subtiles} subtiles of {columns} columns, {in_flight} at a time",
               {{"buffer", Value(buffer)},
                {"subtiles", subtiles},
                {"columns", width},
                {"in_flight", buffers}});
  ScalarBuilder b(buffer);
  auto parts = llvm::map_to_vector(llvm::seq(buffers), [&](int64_t) {
    return allocShared(b, {rows, width}, getElementTypeOrSelf(buffer.getType()), buffer.getName(),
                       swizzleOf(buffer));
  });
  b.setInsertionPoint(sender);
  for (int64_t subtile = 0; subtile < subtiles; ++subtile) {
    Value part = parts[subtile % buffers];
    for (Operation *statement : {b.clone(*writer), b.clone(*sender)}) {
      for (ParallelOp loop : collect<ParallelOp>(statement))
        narrow(loop, buffer, part, subtile * width);
      for (TmaStoreOp store : collect<TmaStoreOp>(statement))
        narrow(store, part, subtile * width);
    }
  }
  sender->erase();
  writer.erase();
  buffer.erase();
}

static LogicalResult subtile(KernelOp kernel, const Chip &chip) {
  if (!kernel.getPersistent())
    return success();
  Epilogue epilogue(kernel);
  if (epilogue.results.empty())
    return success();
  // Keep as many stages as possible, and then room for a second block on the processor. The results
  // get what is left.
  auto depths = llvm::seq<int64_t>(1, deepestMultiBuffer(kernel) + 1);
  auto fits = [&](int64_t depth) { return epilogue.fitIn({depth, chip.sharedBytes}); };
  int64_t depth = llvm::partition_point(depths, fits) - depths.begin();
  if (depth == 0)
    return success();
  int64_t limit = sharedLimitFor(kernel, epilogue.bytesOfTheRest(depth), chip);
  if (epilogue.fitIn({depth, limit}) || fits(depth))
    llvm::for_each(epilogue.results, cutIntoSubtiles);
  return success();
}

namespace {
struct SubtileEpilogue : impl::TileSubtileEpilogueBase<SubtileEpilogue> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), subtile)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
