// A TMA store in a loop need not be waited for until its source is written again:
//
//   for: write S; tma_store S      =>      for: group_wait; write S; tma_store S async; commit

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEASYNCSTORE
#include "tile/Transforms/Passes.h.inc"

namespace {
/// A shared buffer that one block of statements fills and stores, over and over.
struct StagingBuffer {
  Value buffer;
  SmallVector<TmaStoreOp> stores;
  /// The statements of that block which hold the stores, and those which write the buffer.
  SetVector<Operation *> senders, writers;
};
} // namespace

/// Whether nothing else in the kernel touches what the store writes. The store's own next iteration
/// comes after a wait.
static bool ownsDestination(TmaStoreOp store, Operation *sender) {
  auto branch = dyn_cast<scf::IfOp>(sender);
  if (branch && store->getParentOp() != branch)
    return false;
  auto isOnOtherSide = [&](Operation *other) {
    return branch && other->getParentOfType<ParallelOp>() &&
           store->getBlock() == branch.thenBlock() &&
           branch.getElseRegion().isAncestor(other->getParentRegion());
  };
  return llvm::all_of(dependentsOf(store, store.getDest(), store->getParentOfType<KernelOp>()),
                      isOnOtherSide);
}

static std::optional<StagingBuffer> stagingBufferOf(AllocOp buffer) {
  StagingBuffer staging{buffer};
  SmallVector<Operation *> writes;
  for (Operation *op : accessorsOf(buffer)) {
    if (auto store = dyn_cast<TmaStoreOp>(op))
      staging.stores.push_back(store);
    else if (Effects::of(op).writes.contains(buffer))
      writes.push_back(op);
  }
  if (staging.stores.empty() || writes.empty() || buffer.getChannel())
    return std::nullopt;
  // The store may be one side of a branch whose other side has threads make the copy.
  Block *block = staging.stores.front()->getBlock();
  if (!block->findAncestorOpInBlock(*writes.front()) && isa<scf::IfOp>(block->getParentOp()))
    block = block->getParentOp()->getBlock();
  if (!block->front().getParentOfType<LoopLikeOpInterface>())
    return std::nullopt;
  for (Operation *write : writes)
    staging.writers.insert(block->findAncestorOpInBlock(*write));
  for (TmaStoreOp store : staging.stores) {
    Operation *sender = block->findAncestorOpInBlock(*store);
    if (!sender || staging.writers.contains(sender) ||
        (sender != store && !isa<scf::IfOp>(sender)) ||
        (store.getDrain() && !ownsDestination(store, sender)))
      return std::nullopt;
    staging.senders.insert(sender);
  }
  return staging.writers.contains(nullptr) ? std::nullopt : std::optional(staging);
}

/// A wait needs a barrier after it. Threads that write a gemm's operand to shared memory need one
/// too, so the wait joins that write, if an earlier gemm has already given the store its time.
static Operation *sharingBarrier(Operation *writer) {
  Operation *found = nullptr;
  bool feedsGemm = false;
  for (Operation *op = writer->getPrevNode(); op && !synchronizes(op); op = op->getPrevNode()) {
    // The wait counts the groups that were committed before it.
    if (isa<CommitOp>(op))
      break;
    if (isa<GemmOp>(op) && found)
      return found;
    feedsGemm |= isa<GemmOp>(op);
    if (feedsGemm && threadsWriteShared(op))
      found = op;
  }
  return writer;
}

/// Waits before `writer` for the latest store of the buffer, unless an earlier writer has.
static void waitBeforeWriter(const StagingBuffer &staging, Operation *writer) {
  int64_t commits = 0;
  Operation *op = writer;
  do {
    op = op->getPrevNode() ? op->getPrevNode() : &op->getBlock()->back();
    if (staging.writers.contains(op))
      return;
    commits += isa<CommitOp>(op) && cast<CommitOp>(op).getEngine() == Engine::Tma ? 1 : 0;
  } while (!staging.senders.contains(op));
  bool drains = llvm::any_of(staging.stores, [](TmaStoreOp store) { return store.getDrain(); });
  ScalarBuilder b(sharingBarrier(writer));
  GroupWaitOp::create(b, Engine::Tma, commits - 1, /*only_read=*/!drains);
}

static LogicalResult overlapStores(KernelOp kernel, const Chip &chip) {
  // An author's waits count groups, and a handshake may publish what was stored.
  auto isByHand = [](Operation *op) {
    return isHandshake(op) || isLeftInFlight(op) || isa<AsyncGroupOpInterface>(op);
  };
  if (!containsOp(kernel, llvm::IsaPred<TmaStoreOp>) || containsOp(kernel, isByHand) ||
      hasOption(kernel, "disable_async_stores"))
    return success();
  SharedBudget budget = SharedBudget::of(kernel, chip);
  SmallVector<StagingBuffer> overlapped;
  for (AllocOp buffer : collect<AllocOp>(kernel)) {
    std::optional<StagingBuffer> staging = stagingBufferOf(buffer);
    if (!staging)
      continue;
    auto setAsync = [&](bool isAsync) {
      llvm::for_each(staging->stores, [&](TmaStoreOp store) { store.setIsAsync(isAsync); });
    };
    setAsync(true);
    if (!budget.admits(kernel)) {
      setAsync(false);
      remarkMissed(staging->stores.front(), "store-waited-for",
                   "the store of {buffer} is waited for, as other buffers need its memory",
                   {{"buffer", buffer}});
      continue;
    }
    remarkPassed(staging->stores.front(), "store-in-flight",
                 "the store of {buffer} stays in flight until the buffer is written again",
                 {{"buffer", buffer}});
    for (Operation *sender : staging->senders) {
      ScalarBuilder b(sender);
      b.setInsertionPointAfter(sender);
      CommitOp::create(b, Engine::Tma);
    }
    overlapped.push_back(std::move(*staging));
  }
  for (const StagingBuffer &staging : overlapped) {
    for (Operation *writer : staging.writers)
      waitBeforeWriter(staging, writer);
    llvm::for_each(staging.stores, [](TmaStoreOp store) { store.setDrain(false); });
  }
  return success();
}

namespace {
struct AsyncStore : impl::TileAsyncStoreBase<AsyncStore> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), overlapStores)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
