#include "tile/Analysis/Storage.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/SharedLayouts.h"

namespace mlir::tile {

Liveness::Liveness(KernelOp kernel, bool loadsRunAhead)
    : opaqueOps(collectIf(kernel, isOpaque)), explicitRoles(kernel), divergence(kernel),
      loadsRunAhead(loadsRunAhead) {
  int64_t position = 0;
  kernel->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      spans[op].begin = position++;
    if (stage.isAfterAllRegions())
      spans[op].end = position;
  });
}

/// Whether several roles use shared memory at once, other than by filling multi-buffers. If not,
/// their uses happen in program order.
static bool hasConcurrentUsers(Operation *roles) {
  return llvm::count_if(roles->getRegions(), [](Region &role) {
           return llvm::any_of(role.front(), [](Operation &op) {
             Effects effects = Effects::of(&op);
             return llvm::any_of(effects.reads,
                                 [](Value root) { return spaceOf(root) == Space::Shared; }) ||
                    llvm::any_of(effects.writes, [](Value root) {
                      return spaceOf(root) == Space::Shared && !multiBufferChannelOf(root);
                    });
           });
         }) > 1;
}

Span Liveness::lifetimeOf(AllocOp buffer) const {
  SmallVector<Operation *> uses;
  ChannelOp channel = multiBufferChannelOf(buffer);
  bool runsAhead = channel && (loadsRunAhead || crossesRoles(channel));
  for (Operation *use : accessorsOf(buffer, opaqueOps)) {
    // The author's own waits end such a use, so the buffer stays alive throughout.
    if (spaceOf(buffer) == Space::Shared && (isLeftInFlight(use) || explicitRoles.around(use) ||
                                             (isa<GemmOp>(use) && cast<GemmOp>(use).getIsAsync())))
      return spanOf(buffer->getParentOfType<KernelOp>());
    auto produce = use->getParentOfType<ProduceOp>();
    if (!produce || !channel)
      uses.push_back(use);
    // A load is in flight until its wait.
    if (produce)
      llvm::append_range(uses, usersOf<WaitOp>(channelOf(produce.getChannel())));
  }
  if (uses.empty())
    return {0, 0};

  Operation *first = *llvm::min_element(
      uses, [&](Operation *a, Operation *b) { return spanOf(a).begin < spanOf(b).begin; });
  auto holdsAllUses = [&](Operation *op) {
    return llvm::all_of(uses, [&](Operation *use) { return op->isAncestor(use); });
  };
  // The few bytes in which a reduction meets are not worth the barrier that it would take to pass
  // them on in each iteration.
  bool isTiny = spaceOf(buffer) == Space::Shared && totalBytes(buffer) <= kSmallestAlignment;
  // Whether each iteration of `loop` starts by writing the whole buffer.
  auto startsAfresh = [&](Operation *loop) {
    Operation *statement = first;
    while (isa<ParallelOp, ProduceOp>(statement->getParentOp()))
      statement = statement->getParentOp();
    return !channel && holdsAllUses(loop) && overwrites(statement, buffer) &&
           llvm::all_of(uses, [&](Operation *use) {
             return statement->getBlock()->findAncestorOpInBlock(*use);
           });
  };

  Span lifetime = spanOf(first);
  auto include = [&](Operation *op) {
    lifetime = {std::min(lifetime.begin, spanOf(op).begin), std::max(lifetime.end, spanOf(op).end)};
  };
  for (Operation *use : uses) {
    include(use);
    for (Operation *op = use->getParentOp(); !isa<KernelOp>(op); op = op->getParentOp()) {
      bool repeats = isa<scf::ForOp, scf::WhileOp>(op) &&
                     (isTiny || (!op->isAncestor(buffer) && !startsAfresh(op)));
      // Reusing bytes needs a barrier in between, which cannot stand inside these ops.
      if (repeats || isa<ParallelOp, ProduceOp>(op) || divergence.splitsThreads(op) ||
          vectorLoopLength(op) || (isa<RolesOp>(op) && hasConcurrentUsers(op)))
        include(op);
    }
  }
  if (runsAhead)
    lifetime.begin = 0;
  return lifetime;
}

/// A swizzle is a function of the address. The layout decides, and not the type, since it may be a
/// swizzle only under the shape of a view.
static int64_t alignmentOf(AllocOp buffer) {
  constexpr int64_t kWidestSwizzle = 128;
  return std::max(kSmallestAlignment,
                  8 * std::min(sharedLayoutOf(buffer).flipPeriod(), kWidestSwizzle));
}

static int64_t roundUp(int64_t value, int64_t unit) {
  return llvm::divideCeilSigned(value, unit) * unit;
}

int64_t slotBytes(AllocOp buffer) {
  int64_t bytes = sharedLayoutOf(buffer).spanBytes();
  return buffer.isMultiBuffer() ? roundUp(bytes, alignmentOf(buffer)) : bytes;
}

int64_t numSlots(AllocOp buffer, int64_t maxDepth) {
  ChannelOp channel = multiBufferChannelOf(buffer);
  return channel ? depthWithin(channel, maxDepth)
                 : static_cast<int64_t>(buffer.getSlots().value_or(1));
}

static void placeBarriers(SharedPlan &plan, KernelOp kernel, int64_t maxDepth) {
  auto takeWords = [&](int64_t count) {
    int64_t offset = roundUp(plan.bytes, kBarrierBytes);
    plan.bytes = offset + count * kBarrierBytes;
    return offset;
  };
  // The gemms of one role end in their order, on one ring of barriers.
  std::map<ThreadRange, int64_t> rings;
  auto ringOf = [&](ThreadRange role) {
    return rings.contains(role) ? rings[role] : rings[role] = takeWords(kMostGemmsInFlight);
  };
  kernel.walk([&](Operation *op) {
    // Each slot has one barrier that says it is full, and one that says it is empty.
    if (auto channel = dyn_cast<ChannelOp>(op); channel && usesBarriers(channel))
      plan.offsets[op] = takeWords(2 * depthWithin(channel, maxDepth));
    else if (auto barriers = dyn_cast<BarriersOp>(op))
      plan.offsets[op] = takeWords(std::ssize(barriers.getCounts()));
    else if (auto gemm = dyn_cast<GemmOp>(op);
             gemm && gemm.isOnTensorMemory() && !gemm.getIsAsync())
      plan.offsets[op] = ringOf(threadsOf(op));
    else if (isa<AllocOp>(op) && isInTensorMemory(op->getResult(0)) && !plan.scratch)
      plan.scratch = takeWords(1);
  });
  if (const Chip *chip = findChip(kernel);
      chip && !chip->hasNamedBarriers() &&
      containsOp(kernel, llvm::IsaPred<RolesOp, NamedBarrierOp>))
    plan.scratch = takeWords(kNamedBarriers / 2);
}

int64_t barrierBytesOf(KernelOp kernel, int64_t maxDepth) {
  SharedPlan plan;
  placeBarriers(plan, kernel, maxDepth);
  return plan.bytes;
}

SharedPlan SharedPlan::of(KernelOp kernel, const Liveness &liveness, int64_t maxDepth) {
  struct Placement {
    AllocOp buffer;
    Span lifetime;
    int64_t size;
    Span bytes;
  };
  SmallVector<Placement> placements;
  kernel.walk([&](AllocOp buffer) {
    if (spaceOf(buffer) == Space::Shared)
      placements.push_back(
          {buffer, liveness.lifetimeOf(buffer), slotBytes(buffer) * numSlots(buffer, maxDepth)});
  });
  llvm::stable_sort(placements, [](const auto &a, const auto &b) { return a.size > b.size; });

  SharedPlan plan;
  for (auto [index, next] : llvm::enumerate(placements)) {
    next.bytes = {0, next.size};
    for (bool moved = true; moved;) {
      moved = false;
      for (const Placement &placed : ArrayRef(placements).take_front(index)) {
        if (!placed.lifetime.overlaps(next.lifetime) || !placed.bytes.overlaps(next.bytes))
          continue;
        int64_t offset = roundUp(placed.bytes.end, alignmentOf(next.buffer));
        next.bytes = {offset, offset + next.size};
        moved = true;
      }
    }
    plan.offsets[next.buffer] = next.bytes.begin;
    plan.bytes = std::max(plan.bytes, next.bytes.end);
  }

  placeBarriers(plan, kernel, maxDepth);
  return plan;
}

bool mayOverlap(Value first, Value second) {
  auto a = first.getDefiningOp<AllocOp>(), b = second.getDefiningOp<AllocOp>();
  if (!a || !b || !a.getOffset() || !b.getOffset() || isInTensorMemory(a) || isInTensorMemory(b))
    return mayAlias(first, second);
  auto bytesOf = [](AllocOp buffer) {
    auto offset = static_cast<int64_t>(*buffer.getOffset());
    return Span{offset, offset + slotBytes(buffer) * numSlots(buffer)};
  };
  return bytesOf(a).overlaps(bytesOf(b));
}

} // namespace mlir::tile
