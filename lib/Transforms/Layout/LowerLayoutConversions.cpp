// Decides how each tile.convert_layout is done. Those that stay in registers or take shuffles are
// left for the emitter. The others become copies to and from shared memory here, early enough for
// their buffer to get a place and barriers like any other.
//
// If one side of such a conversion is a temporary that only a few loops use, it needs no registers.
// Those loops use the shared buffer in its place:
//
//   convert_layout f to g                    parallel (i, j): scratch[i, j] = f[i, j]
//   parallel (i, j): ... = g[j, i]       =>  parallel (i, j): ... = scratch[j, i]

#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/FragmentCopies.h"
#include "tile/Transforms/Layout/Layouts.h"

#include "mlir/IR/Dominance.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILELOWERLAYOUTCONVERSIONS
#include "tile/Transforms/Passes.h.inc"

using Method = ConversionPlan::Method;

/// The side of the conversion that can just as well be in shared memory, or null. It is the one
/// that was allocated last, if:
///  1. only parallel loops of the same block use it, and conversions with the other side; and
///  2. no loop that updates it runs an iteration in several threads, as those would race.
static Value temporaryOf(ConvertLayoutOp op) {
  Value source = op.getSource(), dest = op.getDest();
  if (source == dest || !source.getDefiningOp<AllocOp>() || !dest.getDefiningOp<AllocOp>())
    return {};
  Value last = DominanceInfo().properlyDominates(source, dest.getDefiningOp()) ? dest : source;
  auto allowsIt = [&](Operation *user) {
    if (isa<ConvertLayoutOp>(user))
      return user->getBlock() == op->getBlock() &&
             llvm::is_contained(user->getOperands(), last == dest ? source : dest);
    auto loop = user->getParentOfType<ParallelOp>();
    if (!isa<LoadOp, StoreOp>(user) || !loop || !loop.getLayout() ||
        loop->getBlock() != op->getBlock())
      return false;
    return isa<LoadOp>(user) || loop.getLayoutAttr().getValue().numCopies() == 1 ||
           !Effects::of(loop).mayRead(last);
  };
  return llvm::all_of(last.getUsers(), allowsIt) ? last : Value();
}

/// Whether the registers hold both sides at once. Shuffles need that, whereas loads from shared
/// memory can wait until each value is used.
static bool fitsTwice(ConvertLayoutOp op, const Chip &chip) {
  int64_t both = registersOf(op.getSource()) + registersOf(op.getDest());
  return withHeadroom(both, Headroom::Least) <= registerBudgetAt(op, chip);
}

static void remarkInRegisters(ConvertLayoutOp op, const ConversionPlan &plan) {
  using Kind = ConversionPlan::Step::Kind;
  int64_t selects = plan.count(Kind::Select);
  if (plan.method == Method::Registers)
    return remarkPassed(op, "converted-in-registers",
                        "{buffer} changes its layout within each thread, by {selects} selects",
                        {{"buffer", op.getSource()}, {"selects", selects}});
  remarkPassed(
      op, "converted-by-shuffles",
      "{buffer} changes its layout within each warp, by {shuffles} shuffles and {selects} selects",
      {{"buffer", op.getSource()}, {"shuffles", plan.count(Kind::Shuffle)}, {"selects", selects}});
}

namespace {
class ConversionLowering {
public:
  explicit ConversionLowering(const Chip &chip) : chip(chip) {}

  void run(KernelOp kernel) {
    SmallVector<ConvertLayoutOp> ops = collect<ConvertLayoutOp>(kernel);
    for (ConvertLayoutOp op : ops)
      plans[op] = planOf(op, chip.warpSize);
    for (ConvertLayoutOp op : ops)
      if (plans.contains(op) && needsSharedMemory(op))
        expand(op);
    for (ConvertLayoutOp op : collect<ConvertLayoutOp>(kernel))
      remarkInRegisters(op, plans[op]);
    for (AllocOp scratch : scratchBuffers)
      inferSharedLayout(scratch, chip);
  }

private:
  bool needsSharedMemory(ConvertLayoutOp op) {
    auto because = [&](StringRef cause, StringRef reason) {
      remarkThroughSharedMemory(op, op.getSource(), cause, reason);
      return true;
    };
    const ConversionPlan &plan = plans[op];
    if (plan.crossesWarps)
      return because("other-warps", "the warps that use its elements here do not hold them");
    if (plan.method == Method::SharedMemory)
      return because("cost", "that is cheaper than shuffles and selects");
    return plan.method == Method::Shuffles && !fitsTwice(op, chip) && temporaryOf(op) &&
           because("registers", "the registers would not hold it in two layouts");
  }

  Value allocate(ScalarBuilder &b, Value fragment) {
    Value scratch = allocScratch(b, fragment, shapedTypeOf(fragment).getShape());
    scratchBuffers.push_back(scratch.getDefiningOp<AllocOp>());
    return scratch;
  }

  /// One side is a fragment, and each of its elements is copied by the thread that holds it.
  static ParallelOp copy(ScalarBuilder &b, Value source, Value dest) {
    ParallelOp loop = buildCopyLoop(b, source, dest);
    setLayout(loop, *layoutOf(layoutOf(source) ? source : dest));
    return loop;
  }

  /// A copy of the source in shared memory, which nothing else writes.
  Value sourceInSharedMemory(ConvertLayoutOp op) {
    Value source = op.getSource();
    if (Value scratch = copies.find(source, nullptr, op))
      return scratch;
    ScalarBuilder b(op);
    Value scratch = allocate(b, source);
    copies.add(source, scratch, copy(b, source, scratch));
    return scratch;
  }

  void erase(ConvertLayoutOp op) {
    plans.erase(op);
    op.erase();
  }

  void expand(ConvertLayoutOp op) {
    Value temporary = temporaryOf(op), scratch;
    if (!temporary) {
      ScalarBuilder b(op);
      copy(b, sourceInSharedMemory(op), op.getDest());
      return erase(op);
    }
    bool isOnlyRead = llvm::all_of(temporary.getUsers(), [&](Operation *user) {
      return user == op
                 ? temporary == op.getDest()
                 : isa<LoadOp>(user) && op->isBeforeInBlock(user->getParentOfType<ParallelOp>());
    });
    if (isOnlyRead) {
      scratch = sourceInSharedMemory(op);
      erase(op);
    } else {
      ScalarBuilder b(temporary.getDefiningOp());
      scratch = allocate(b, temporary);
    }
    auto moved = [&](Value tile) { return tile == temporary ? scratch : tile; };
    for (Operation *user : accessorsOf(temporary)) {
      auto conversion = dyn_cast<ConvertLayoutOp>(user);
      if (!conversion)
        continue;
      ScalarBuilder b(conversion);
      copy(b, moved(conversion.getSource()), moved(conversion.getDest()));
      erase(conversion);
    }
    temporary.replaceAllUsesWith(scratch);
    temporary.getDefiningOp()->erase();
  }

  const Chip &chip;
  /// Has an entry for each conversion that is left.
  DenseMap<Operation *, ConversionPlan> plans;
  FragmentCopies copies;
  SmallVector<AllocOp> scratchBuffers;
};

struct LowerLayoutConversions : impl::TileLowerLayoutConversionsBase<LowerLayoutConversions> {
  void runOnOperation() override {
    auto lower = [](KernelOp kernel, const Chip &chip) {
      ConversionLowering(chip).run(kernel);
      return success();
    };
    if (failed(forEachKernel(getOperation(), lower)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
