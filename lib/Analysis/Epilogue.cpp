#include "tile/Analysis/Epilogue.h"

namespace mlir::tile {

/// Whether the writer and the statements of the sender, which will take turns subtile by subtile,
/// depend on each other only through `buffer`.
static bool canInterleave(ParallelOp writer, Operation *sender, Value buffer) {
  auto effectsBeside = [&](Operation *op) {
    Effects effects = Effects::of(op);
    effects.reads.remove(buffer);
    effects.writes.remove(buffer);
    return effects;
  };
  SmallVector<Operation *> statements = collectAny<ParallelOp, TmaStoreOp>(sender);
  statements.push_back(writer);
  for (auto [position, first] : llvm::enumerate(statements)) {
    for (Operation *second : ArrayRef(statements).drop_front(position + 1)) {
      bool bothRun = second == writer || first->getBlock() == second->getBlock();
      if (bothRun && effectsBeside(first).conflictsWith(effectsBeside(second)))
        return false;
    }
  }
  return true;
}

std::optional<StagedResult> StagedResult::of(AllocOp buffer) {
  SmallVector<Operation *> accessors = accessorsOf(buffer);
  auto stores = llvm::filter_to_vector(accessors, llvm::IsaPred<TmaStoreOp>);
  auto writes = llvm::filter_to_vector(accessors, llvm::IsaPred<StoreOp>);
  if (stores.size() != 1 || writes.size() != 1 || stores[0]->getOperand(0) != buffer ||
      shapedTypeOf(buffer).getRank() != 2 || !swizzleOf(buffer) ||
      cast<TmaStoreOp>(stores[0]).getDrain())
    return std::nullopt;
  auto writer = dyn_cast<ParallelOp>(writes[0]->getParentOp());
  if (!writer || !writer.getLayout() || !overwrites(writer, buffer))
    return std::nullopt;
  Operation *sender = writer->getBlock()->findAncestorOpInBlock(*stores[0]);
  if (!sender || !writer->isBeforeInBlock(sender))
    return std::nullopt;

  auto sweepsInOrder = [&](Operation *op) {
    auto loop = op->getParentOfType<ParallelOp>();
    return loop && isa<LoadOp, StoreOp>(op) && (loop == writer || sender->isAncestor(loop)) &&
           elementAccessesIn(op).front().buffer == buffer &&
           llvm::equal(elementAccessesIn(op).front().indices, loop.getIndices()) &&
           loop.getExtents() == shapedTypeOf(buffer).getShape();
  };
  auto isAllowedInSender = [&](Operation *op) {
    if (auto loop = dyn_cast<ParallelOp>(op))
      return !loop.getLayout() && Effects::of(op).reads.contains(buffer);
    return op == stores[0] || op == sender || op->getParentOfType<ParallelOp>() ||
           (op->getNumRegions() == 0 && isMemoryEffectFree(op));
  };
  // The writer's later subtiles move past the sender's earlier ones, and past all in between.
  bool isAdjacent =
      llvm::all_of(llvm::make_range(std::next(writer->getIterator()), sender->getIterator()),
                   [](Operation &op) { return isMemoryEffectFree(&op); });
  if (!isAdjacent || !isa<TmaStoreOp, scf::IfOp>(sender) || sender->getNumResults() != 0 ||
      !llvm::all_of(collect<Operation *>(sender), isAllowedInSender) ||
      !llvm::all_of(accessors,
                    [&](Operation *op) { return op == stores[0] || sweepsInOrder(op); }) ||
      !canInterleave(writer, sender, buffer))
    return std::nullopt;
  return StagedResult{buffer, writer, sender};
}

std::optional<Layout> subtileOf(ParallelOp loop, int64_t width) {
  const Layout &layout = loop.getLayoutAttr().getValue();
  auto reachesPast = [&](Digit digit) {
    return digit.dim == 1 && digit.weight * digit.radix > width;
  };
  if (width == loop.getExtents()[1])
    return layout;
  if (layout.paddedExtent(1) != loop.getExtents()[1] || llvm::any_of(layout.threads(), reachesPast))
    return std::nullopt;
  SmallVector<Digit> registers;
  for (Digit digit : layout.registers()) {
    if (!reachesPast(digit))
      registers.push_back(digit);
    else if (digit.weight < width && width % digit.weight == 0)
      registers.push_back({1, width / digit.weight, digit.weight});
  }
  Layout subtile(registers, layout.threads());
  return subtile.paddedExtent(1) == width ? std::optional(subtile) : std::nullopt;
}

bool StagedResult::fitIn(int64_t bytes) {
  // A few subtiles let the first leave while the others are written. More only add barriers.
  constexpr int64_t kEnough = 4;
  int64_t columns = writer.getExtents()[1];
  int64_t atoms = columns * elementBytes(buffer) / swizzleOf(buffer);
  bool fits = false;
  for (int64_t count = 1; count <= atoms && (!fits || count <= kEnough); ++count) {
    int64_t subtileBytes = totalBytes(buffer) / count;
    if (atoms % count != 0 || subtileBytes > bytes || !subtileOf(writer, columns / count))
      continue;
    fits = true;
    subtiles = count;
    buffers = std::min(count, bytes / subtileBytes);
  }
  return fits;
}

Epilogue::Epilogue(KernelOp kernel) : kernel(kernel) {
  for (AllocOp buffer : collect<AllocOp>(kernel))
    if (spaceOf(buffer) == Space::Shared)
      if (std::optional<StagedResult> result = StagedResult::of(buffer))
        results.push_back(*result);
}

int64_t Epilogue::bytesOfTheRest(int64_t depth) const {
  return sharedBytesSideBySide(
      kernel, depth,
      llvm::map_to_vector(results, [](const StagedResult &result) { return result.buffer; }));
}

bool Epilogue::fitIn(SharedBudget budget) {
  int64_t spare = budget.bytes - bytesOfTheRest(budget.depth);
  auto fits = [&](StagedResult &result) { return result.fitIn(spare / std::ssize(results)); };
  return spare >= 0 && llvm::all_of(results, fits);
}

} // namespace mlir::tile
