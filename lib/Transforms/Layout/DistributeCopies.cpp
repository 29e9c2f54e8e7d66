// Loops that touch no fragment get their threads last, once it is known which role runs them.

#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Analysis/Waves.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEDISTRIBUTECOPIES
#include "tile/Transforms/Passes.h.inc"

/// Whether neighbours along `dim` use different rows of a shared buffer, and so the same banks.
static bool descendsSharedColumns(ParallelOp loop, int64_t dim, IntegerFacts &facts) {
  ContiguityAnalysis contiguity(facts, loop, dim);
  return llvm::any_of(elementAccessesIn(loop), [&](const ElementAccess &access) {
    return spaceOf(access.buffer) == Space::Shared && access.indices.size() > 1 &&
           contiguity.constancy(access.indices.back(), 2) == 2 &&
           contiguity.constancy(access.indices[access.indices.size() - 2], 2) == 1;
  });
}

/// Keeps a few sectors of a global row together, and sends the other lanes along the shared rows.
static Layout withShortRows(const Layout &layout, int64_t width) {
  auto [near, far] = splitDigits(layout.threads().take_front(), width >= 4 ? 4 : 16 / width);
  llvm::append_range(near, layout.threads().drop_front());
  llvm::append_range(near, far);
  return {layout.registers(), near};
}

Layout chooseLayout(ParallelOp loop, const Chip &chip, IntegerFacts &facts) {
  Vectorization wanted = preferredVectorization(facts, loop, chip);
  int64_t threads = threadsOf(loop).size();
  SmallVector<AsyncLoadOp> loads = collect<AsyncLoadOp>(loop);
  if (chip.landsContiguously() && !loads.empty())
    if (std::optional<Layout> layout = contiguousLanding(loads.front().getDest(), threads, chip))
      return *layout;

  // Along a dynamic extent, take enough at a time to give each thread a few runs.
  constexpr int64_t kRunsPerThread = 4;
  SmallVector<int64_t> shape(loop.getExtents());
  int64_t room = threads * wanted.width * kRunsPerThread;
  for (int64_t extent : shape)
    room /= ShapedType::isStatic(extent) ? extent : 1;
  auto takeRoom = [&](int64_t &extent) {
    if (ShapedType::isDynamic(extent))
      extent = std::max<int64_t>(std::exchange(room, 1), 1);
  };
  if (!shape.empty())
    takeRoom(shape[wanted.dim]);
  llvm::for_each(llvm::reverse(shape), takeRoom);

  // An asynchronous copy is worth idle threads, and may be impossible at a smaller width.
  if (!loads.empty())
    return Layout::blocked(shape, threads, wanted.width, wanted.dim);
  Layout layout = blockedLayout(shape, threads, wanted);
  return shape.size() > 1 && descendsSharedColumns(loop, wanted.dim, facts)
             ? withShortRows(layout, vectorizationOf(layout).width)
             : layout;
}

static LogicalResult distribute(KernelOp kernel, const Chip &chip) {
  expandCopiesAndFills(kernel);
  peelEdges(kernel, chip, /*withFragments=*/false);
  IntegerFacts facts;
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    if (chip.isGpu() && !loop.getLayout())
      loop.setLayoutAttr(LayoutAttr::get(kernel.getContext(), chooseLayout(loop, chip, facts)));
  return success();
}

namespace {
struct DistributeCopies : impl::TileDistributeCopiesBase<DistributeCopies> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), distribute)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
