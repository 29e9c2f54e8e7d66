#include "tile/Analysis/Storage.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Contiguity.h"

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
      bool repeats =
          isa<scf::ForOp, scf::WhileOp>(op) && !op->isAncestor(buffer) && !startsAfresh(op);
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

int64_t registersOf(Value fragment) {
  const Layout *layout = layoutOf(fragment);
  return layout ? llvm::divideCeilSigned(layout->numRegisters() * elementBytes(fragment), 4) : 0;
}

int64_t peakFragmentRegisters(KernelOp kernel) {
  Liveness liveness(kernel);
  DenseMap<int64_t, int64_t> loopBegins;
  kernel.walk([&](ParallelOp loop) {
    loopBegins[liveness.spanOf(loop).end] = liveness.spanOf(loop).begin;
  });
  std::map<int64_t, int64_t> changes;
  kernel.walk([&](AllocOp alloc) {
    if (int64_t registers = registersOf(alloc)) {
      Span lifetime = liveness.lifetimeOf(alloc);
      changes[lifetime.begin] += registers;
      // A parallel loop frees the registers that it uses last as fast as it fills others.
      changes[loopBegins.lookup_or(lifetime.end, lifetime.end)] -= registers;
    }
  });
  int64_t live = 0, peak = 0;
  for (auto [position, change] : changes)
    peak = std::max(peak, live += change);
  return peak;
}

int64_t registerBudgetAt(Operation *op, const Chip &chip) {
  auto kernel = op->getParentOfType<KernelOp>();
  int64_t budget = chip.registersPerThread(static_cast<int64_t>(kernel.getThreads()));
  kernel.walk<WalkOrder::PreOrder>([&](Operation *earlier) {
    if (auto roles = dyn_cast<RolesOp>(earlier))
      for (auto [begin, end, registers] :
           llvm::zip(roles.getBegins(), roles.getEnds(), roles.getRegisters()))
        if (registers && ThreadRange{begin, end}.contains(threadsOf(op)))
          budget = registers;
    return earlier == op ? WalkResult::interrupt() : WalkResult::advance();
  });
  return budget;
}

/// A swizzle is a function of the address, and TMA wants 128 bytes in any case.
static int64_t alignmentOf(AllocOp buffer) {
  return std::max<int64_t>(128, int64_t{8} * swizzleOf(buffer));
}

static int64_t roundUp(int64_t value, int64_t unit) {
  return llvm::divideCeilSigned(value, unit) * unit;
}

int64_t slotBytes(AllocOp buffer) {
  return buffer.isMultiBuffer() ? roundUp(totalBytes(buffer), alignmentOf(buffer))
                                : totalBytes(buffer);
}

int64_t numSlots(AllocOp buffer, int64_t maxDepth) {
  ChannelOp channel = multiBufferChannelOf(buffer);
  return channel ? depthWithin(channel, maxDepth)
                 : static_cast<int64_t>(buffer.getSlots().value_or(1));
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

  auto takeWords = [&](int64_t count) {
    constexpr int64_t kBarrierBytes = 8;
    int64_t offset = roundUp(plan.bytes, kBarrierBytes);
    plan.bytes = offset + count * kBarrierBytes;
    return offset;
  };
  kernel.walk([&](Operation *op) {
    // Each slot has one barrier that says it is full, and one that says it is empty.
    if (auto channel = dyn_cast<ChannelOp>(op); channel && usesBarriers(channel))
      plan.offsets[op] = takeWords(2 * depthWithin(channel, maxDepth));
    else if (auto barriers = dyn_cast<BarriersOp>(op))
      plan.offsets[op] = takeWords(std::ssize(barriers.getCounts()));
    else if (auto gemm = dyn_cast<GemmOp>(op);
             gemm && gemm.isOnTensorMemory() && !gemm.getIsAsync())
      plan.offsets[op] = takeWords(1);
    else if (isa<AllocOp>(op) && isInTensorMemory(op->getResult(0)) && !plan.scratch)
      plan.scratch = takeWords(1);
  });
  if (const Chip *chip = Chip::find(kernel);
      chip && !chip->hasNamedBarriers() &&
      containsOp(kernel, llvm::IsaPred<RolesOp, NamedBarrierOp>))
    plan.scratch = takeWords(kNamedBarriers / 2);
  return plan;
}

SharedBudget SharedBudget::of(KernelOp kernel, const Chip &chip) {
  int64_t depth = 1;
  kernel.walk([&](ChannelOp channel) {
    if (isMultiBuffered(channel))
      depth = std::max(depth, static_cast<int64_t>(channel.getDepth()));
  });
  // No buffer is smaller than its alignment of 128 bytes, which bounds the search.
  depth = std::min(depth, chip.sharedBytes / 128);
  Liveness liveness(kernel);
  int64_t bytes = SharedPlan::of(kernel, liveness, depth).bytes;
  while (bytes > chip.sharedBytes && depth > 1)
    bytes = SharedPlan::of(kernel, liveness, --depth).bytes;

  // Addresses and loop state take a few registers besides the fragments.
  constexpr int64_t kOtherRegisters = 24;
  bool fitsTwice = bytes <= chip.sharedBytesAmong(2) &&
                   (kernel.getResident() > 1 ||
                    peakFragmentRegisters(kernel) + kOtherRegisters <=
                        chip.registersPerThread(2 * static_cast<int64_t>(kernel.getThreads())));
  return {depth, chip.sharedBytesAmong(fitsTwice ? 2 : 1)};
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
