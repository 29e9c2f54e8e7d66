// Makes wgmma and tcgen05 asynchronous, and puts each wait before the first op that needs it. A
// loop that only accumulates keeps its gemms in flight, by a plan that releases their slots a stage
// late:
//
//   for k: s = wait; gemm s; release s
//   =>  for k, carrying last: s = wait; gemm async s; gemm_wait 1; if not first: release last
//       gemm_wait 0; if it ran: release last

#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Storage.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/LoopPlan.h"

#include "mlir/IR/Dominance.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEASYNCGEMM
#include "tile/Transforms/Passes.h.inc"

/// The hardware orders gemms of one shape on one accumulator.
static bool continues(Operation *op, GemmOp earlier) {
  GemmOp gemm = asAwaitableGemm(op);
  return gemm && gemm.getC() == earlier.getC() && gemm.getMmaAttr() == earlier.getMmaAttr() &&
         getElementTypeOrSelf(gemm.getA()) == getElementTypeOrSelf(earlier.getA());
}

static bool touchesOperands(Operation *op, GemmOp gemm) {
  Effects effects = Effects::of(op);
  return !continues(op, gemm) &&
         (effects.touches(gemm.getC()) || llvm::any_of(effects.writes, [&](Value root) {
            return root == gemm.getMetadata() || mayOverlap(root, rootOf(gemm.getA())) ||
                   mayOverlap(root, rootOf(gemm.getB()));
          }));
}

static bool releasesOperands(Operation *op, GemmOp gemm) {
  auto release = dyn_cast<ReleaseOp>(op);
  return release &&
         llvm::is_contained({multiBufferChannelOf(gemm.getA()), multiBufferChannelOf(gemm.getB())},
                            channelOf(release.getChannel()));
}

/// Retires all but the last `pending` of the gemms.
static void retire(ScalarBuilder &b, SmallVector<GemmOp> &inFlight, size_t pending) {
  if (inFlight.size() <= pending)
    return;
  SetVector<Value> retired;
  for (GemmOp gemm : ArrayRef(inFlight).drop_back(pending))
    retired.insert_range(Effects::of(gemm).reads);
  inFlight.erase(inFlight.begin(), inFlight.end() - pending);
  for (GemmOp gemm : inFlight)
    retired.remove(gemm.getC());
  GemmWaitOp::create(b, pending, retired.getArrayRef());
}

/// Whether `op` only waits until earlier stores have read their sources.
static bool awaitsStores(Operation *op) {
  auto wait = dyn_cast<GroupWaitOp>(op);
  return wait && wait.getEngine() == Engine::Tma;
}

/// A release between two gemms would leave the tensor cores idle while the first one finishes. One
/// that follows the threads' own reads needs a proxy fence, and can share that of the next operand
/// which they write.
static void sinkReleases(Block &block) {
  for (ReleaseOp release : llvm::to_vector(block.getOps<ReleaseOp>())) {
    bool needsFence = llvm::none_of(block.getOps<GemmOp>(),
                                    [&](GemmOp gemm) { return releasesOperands(release, gemm); });
    Operation *next = release->getNextNode();
    while (next && (isa<ReleaseOp, AllocOp>(next) ||
                    (needsFence && (awaitsStores(next) || threadsWriteShared(next))) ||
                    (isMemoryEffectFree(next) && !next->hasTrait<OpTrait::IsTerminator>())))
      next = next->getNextNode();
    if (next && asAwaitableGemm(next))
      release->moveAfter(next);
  }
}

/// Whether gemms may stay in flight across `op`. ptxas serializes them across control flow that it
/// cannot follow.
static bool isTransparent(Operation &op) {
  if (isa<scf::IfOp>(op))
    return llvm::all_of(op.getRegions(), [](Region &side) {
      return llvm::all_of(side.getOps(), [](Operation &nested) {
        return isa<ParallelOp>(nested) || isMemoryEffectFree(&nested);
      });
    });
  return op.getNumRegions() == 0 || isa<ParallelOp, ProduceOp>(op);
}

static void waitAtFirstUse(Block &block) {
  sinkReleases(block);
  SmallVector<GemmOp> inFlight;
  GemmOp reported;
  // A producer can wait for its slot until the gemm is waited for anyway, or the next load is.
  SmallVector<Operation *> postponed;
  auto holds = [&](Operation *release) {
    return llvm::any_of(inFlight, [&](GemmOp gemm) { return releasesOperands(release, gemm); });
  };
  auto retireFor = [&](ScalarBuilder &b, size_t pending) {
    retire(b, inFlight, pending);
    llvm::erase_if(postponed, [&](Operation *release) {
      if (holds(release))
        return false;
      release->moveBefore(&block, b.getInsertionPoint());
      return true;
    });
  };
  for (Operation &op : block) {
    if (isa<ReleaseOp>(op) && crossesRoles(channelOf(op.getOperand(0))) && holds(&op)) {
      postponed.push_back(&op);
      continue;
    }
    bool endsAll = op.hasTrait<OpTrait::IsTerminator>() || !isTransparent(op) ||
                   (synchronizes(&op) && !awaitsStores(&op));
    auto needed = llvm::find_if(llvm::reverse(inFlight), [&](GemmOp gemm) {
      auto isHeld = [&](Operation *release) { return releasesOperands(release, gemm); };
      return endsAll || touchesOperands(&op, gemm) || isHeld(&op) ||
             (isa<WaitOp>(op) && llvm::any_of(postponed, isHeld));
    });
    if (needed != inFlight.rend()) {
      ScalarBuilder b(&op);
      b.setLoc(needed->getLoc());
      retireFor(b, needed - inFlight.rbegin());
    }
    if (isa<ParallelOp, scf::IfOp>(op) && !inFlight.empty() && reported != inFlight.back()) {
      reported = inFlight.back();
      remarkPassed(reported, "gemm-overlaps-compute",
                   "gemm: it stays in flight while the threads go on computing");
    }
    if (GemmOp gemm = asAwaitableGemm(&op); gemm && !gemm.getIsAsync()) {
      if (ScalarBuilder b(gemm); gemm.isOnTensorMemory())
        retireFor(b, kMostGemmsInFlight - 1);
      gemm.setIsAsync(true);
      inFlight.push_back(gemm);
    }
  }
  if (inFlight.empty())
    return;
  ScalarBuilder b(inFlight.back());
  b.setInsertionPointToEnd(&block);
  retireFor(b, 0);
}

static bool canStayInFlight(scf::ForOp loop, GemmOp gemm) {
  for (Value operand : {gemm.getA(), gemm.getB()}) {
    // A slot that is held for an extra iteration needs someone else to fill the next.
    ChannelOp channel = multiBufferChannelOf(operand);
    if (channel && !crossesRoles(channel))
      return false;
    if (!loop.isDefinedOutsideOfLoop(rootOf(operand)))
      return false;
  }
  return !gemm.getIsAsync() && loop.isDefinedOutsideOfLoop(gemm.getC()) &&
         llvm::none_of(*loop.getBody(), [&](Operation &op) {
           return touchesOperands(&op, gemm) || op.getNumRegions() != 0 || synchronizes(&op);
         });
}

/// The first iteration's gemm clears the accumulator at no cost, if there surely is one.
static void foldClear(scf::ForOp loop, GemmOp gemm) {
  Operation *last = loop->getPrevNode();
  while (last && !Effects::of(last).touches(gemm.getC()))
    last = last->getPrevNode();
  IntegerFacts facts;
  if (!last || gemm.getClear() || !onlyClears(last, gemm.getC()) ||
      facts.rangeOf(loop.getLowerBound()).hi >= facts.rangeOf(loop.getUpperBound()).lo)
    return;
  remarkPassed(last, "clear-folded", "{buffer} is cleared by the loop's first gemm",
               {{"buffer", gemm.getC()}});
  ScalarBuilder b(gemm);
  gemm.getClearMutable().assign(b.equal(loop.getInductionVar(), loop.getLowerBound()));
  last->erase();
}

static LogicalResult overlapIterations(scf::ForOp loop) {
  SmallVector<GemmOp> gemms;
  for (Operation &op : *loop.getBody())
    if (GemmOp gemm = asAwaitableGemm(&op))
      gemms.push_back(gemm);
  if (gemms.empty() ||
      (gemms[0].isOnTensorMemory() && 2 * std::ssize(gemms) > kMostGemmsInFlight) ||
      !llvm::all_of(gemms, [&](GemmOp gemm) { return canStayInFlight(loop, gemm); }))
    return success();
  SmallVector<ReleaseOp> releases;
  for (ReleaseOp release : loop.getOps<ReleaseOp>())
    if (llvm::any_of(gemms, [&](GemmOp gemm) { return releasesOperands(release, gemm); }))
      releases.push_back(release);
  // Those slots will be held for one more iteration, so the channels need as many to spare.
  DenseMap<Value, int64_t> delayed;
  for (ReleaseOp release : releases) {
    ChannelOp channel = channelOf(release.getChannel());
    if (slotsHeldAtOnce(channel) + ++delayed[channel] > static_cast<int64_t>(channel.getDepth()))
      return success();
  }

  remarkPassed(loop, "gemm-overlaps-next",
               "loop: each gemm stays in flight until the next iteration has issued its own");
  DenseSet<Value> started;
  for (GemmOp gemm : gemms)
    if (started.insert(gemm.getC()).second)
      foldClear(loop, gemm);
  llvm::for_each(gemms, [](GemmOp gemm) { gemm.setIsAsync(true); });
  ScalarBuilder b(gemms.back().getLoc(), loop.getBody()->getTerminator());
  GemmWaitOp::create(b, gemms.size(), ValueRange());
  LoopPlan plan(loop);
  for (ReleaseOp release : releases)
    plan[release].stage = plan[release].order = 1;
  if (!plan.isSound())
    return loop.emitOpError("cannot release its slots an iteration late");
  loop = plan.expand(Ends::Apart);
  gemms = llvm::filter_to_vector(loop.getOps<GemmOp>(), asAwaitableGemm);
  b.setInsertionPointAfter(loop);
  retire(b, gemms, 0);
  return success();
}

namespace {
/// Finds the buffers that each of an author's waits gives back.
class Retirement {
public:
  explicit Retirement(KernelOp kernel) {
    for (GemmWaitOp wait : collect<GemmWaitOp>(kernel))
      oldest = std::max(oldest, wait.getPending());
    Ages ages;
    visit(*kernel.getBody(), ages);
    DominanceInfo dominance;
    for (auto &[wait, buffers] : retired) {
      buffers.remove_if([&](Value root) { return !dominance.properlyDominates(root, wait); });
      cast<GemmWaitOp>(wait).getRetiredMutable().assign(buffers.getArrayRef());
    }
  }

private:
  /// The buffers that may be in flight, each with how many groups may have followed its own.
  using Ages = SetVector<std::pair<Value, uint64_t>>;

  void issue(GemmOp gemm, Ages &ages) const {
    Ages later;
    for (auto [root, age] : ages)
      if (root != gemm.getC())
        later.insert({root, std::min(age + 1, oldest)});
    for (Value root : Effects::of(gemm).reads)
      later.insert({root, 0});
    ages = later;
  }

  void visit(Block &block, Ages &ages) {
    for (Operation &op : block) {
      if (GemmOp gemm = asWarpgroupGemm(&op); gemm && gemm.getIsAsync()) {
        issue(gemm, ages);
      } else if (auto wait = dyn_cast<GemmWaitOp>(op)) {
        retired[wait].insert_range(wait.getRetired());
        ages.remove_if([&](std::pair<Value, uint64_t> entry) {
          bool isDone = entry.second >= wait.getPending() && isUsedBy(entry.first, wait);
          if (isDone)
            retired[wait].insert(entry.first);
          return isDone;
        });
      } else if (op.getNumRegions() != 0 && !isa<ParallelOp>(op)) {
        visitRegions(&op, ages);
      }
    }
  }

  void visitRegions(Operation *op, Ages &ages) {
    Ages entry = ages;
    bool isLoop = isa<LoopLikeOpInterface>(op);
    for (size_t known = -1; known != ages.size(); known = isLoop ? known : ages.size()) {
      known = ages.size();
      for (Region &region : op->getRegions()) {
        Ages inner = isLoop ? ages : entry;
        if (!region.empty())
          visit(region.front(), inner);
        ages.insert_range(inner);
      }
    }
  }

  /// A fragment of other threads is not this wait's to give back.
  static bool isUsedBy(Value root, Operation *wait) {
    return spaceOf(root) != Space::Fragment ||
           threadsOf(wait).contains(threadsOf(*root.user_begin()));
  }

  uint64_t oldest = 0;
  llvm::MapVector<Operation *, SetVector<Value>> retired;
};

struct AsyncGemm : impl::TileAsyncGemmBase<AsyncGemm> {
  void runOnOperation() override {
    // An author's waits count groups, so other gemms must leave none of their own in flight.
    SetVector<KernelOp> byHand;
    for (GemmWaitOp wait : collect<GemmWaitOp>(getOperation()))
      if (auto kernel = wait->getParentOfType<KernelOp>(); kernel && byHand.insert(kernel))
        Retirement{kernel};
    if (hasOption(getOperation(), "disable_async_gemms"))
      return;
    for (scf::ForOp loop : collect<scf::ForOp>(getOperation()))
      if (!byHand.contains(loop->getParentOfType<KernelOp>()) && failed(overlapIterations(loop)))
        return signalPassFailure();
    getOperation().walk([&](Block *block) {
      if (!byHand.contains(block->getParent()->getParentOfType<KernelOp>()))
        waitAtFirstUse(*block);
    });
  }
};
} // namespace

} // namespace mlir::tile
