// An accumulator of 64 rows that is too wide for one warpgroup is split between them by its
// columns. The scores that feed it would be split too, into halves that are too narrow for the
// tensor cores, and each reduction of a row would cross warpgroups. So the first warpgroup alone
// takes the scores and all that follows from them, and hands the others what they need through
// shared memory:
//
//   s = q K; p, d = softmax(s)          warpgroup 0: s = q K; p, d = softmax(s); P = p; D = d
//   o = o d + p V                 =>    all:         o = o D + P V

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESPLITACCUMULATOR
#include "tile/Transforms/Passes.h.inc"

static SetVector<Value> fragmentsOf(Operation *op) {
  Effects effects = Effects::of(op);
  effects.reads.insert_range(effects.writes);
  effects.reads.remove_if([](Value root) { return spaceOf(root) != Space::Fragment; });
  return effects.reads;
}

static Operation *statementAround(Operation *access) {
  auto loop = access->getParentOfType<ParallelOp>();
  return loop ? loop : access;
}

namespace {
class Splitter {
public:
  Splitter(Value scores, Value sums, int64_t leaders) : sums(sums), leaders(leaders) {
    led.insert(scores);
    for (size_t next = 0; next < led.size(); ++next)
      for (Operation *access : accessorsOf(led[next])) {
        Operation *statement = statementAround(access);
        if (isWide(statement))
          readers.insert(statement);
        else
          led.insert_range(fragmentsOf(statement));
      }
  }

  /// Whether values pass only from the first warpgroup to all, and only as whole fragments.
  bool isPossible() const {
    auto isFree = [](Value fragment) {
      return !fragment.getDefiningOp<AllocOp>().getPin() &&
             llvm::all_of(fragment.getUsers(), [](Operation *user) {
               Operation *statement = statementAround(user);
               return statement->getNumResults() == 0 && !statement->hasAttr("pin") &&
                      llvm::none_of(Effects::of(statement).writes,
                                    [](Value root) { return spaceOf(root) == Space::Local; });
             });
    };
    return llvm::all_of(led, isFree) && llvm::none_of(readers, [&](Operation *reader) {
             return llvm::any_of(Effects::of(reader).writes,
                                 [&](Value root) { return led.contains(root); });
           });
  }

  void run(KernelOp kernel) {
    for (Operation *reader : readers)
      for (Value fragment : fragmentsOf(reader))
        if (led.contains(fragment))
          handOver(fragment, reader);
    formRoles(*kernel.getBody());
  }

private:
  bool isWide(Operation *op) const {
    return llvm::any_of(fragmentsOf(op), [&](Value fragment) {
      return shapedTypeOf(fragment).getShape() == shapedTypeOf(sums).getShape();
    });
  }

  /// The copy follows the fragment's last change, so that one barrier serves all such copies.
  static void handOver(Value fragment, Operation *reader) {
    Operation *writer = reader->getPrevNode();
    while (writer && writer != fragment.getDefiningOp() && !Effects::of(writer).mayWrite(fragment))
      writer = writer->getPrevNode();
    ScalarBuilder b(reader);
    if (writer)
      b.setInsertionPointAfter(writer);
    Value shared = allocShared(b, shapedTypeOf(fragment).getShape(), getElementTypeOrSelf(fragment),
                               bareNameOf(fragment) + " (shared)");
    CopyOp::create(b, fragment, shared);
    fragment.replaceUsesWithIf(shared,
                               [&](OpOperand &use) { return reader->isAncestor(use.getOwner()); });
  }

  /// Whether the first warpgroup can carry out all of `op`, and nobody else has a part in it.
  bool isLed(Operation *op) const {
    if (!isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op))
      return llvm::any_of(fragmentsOf(op), [&](Value fragment) { return led.contains(fragment); });
    auto branch = dyn_cast<scf::IfOp>(op);
    return branch && op->getNumResults() == 0 && !fragmentsOf(op).empty() &&
           llvm::all_of(op->getRegions(), [&](Region &side) {
             return llvm::all_of(side.getOps(), [&](Operation &nested) {
               return isMemoryEffectFree(&nested) || isLed(&nested);
             });
           });
  }

  void formRoles(Block &block) const {
    RolesOp open;
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (isLed(&op)) {
        ScalarBuilder b(&op);
        open = open ? open : RolesOp::create(b, std::pair(int64_t{0}, leaders));
        op.moveBefore(open.getBody(0), open.getBody(0)->end());
      } else if (open && (isPure(&op) || isa<AllocOp>(op)) &&
                 !op.hasTrait<OpTrait::IsTerminator>()) {
        op.moveBefore(open);
      } else {
        open = {};
        for (Region &region : op.getRegions())
          if (!isa<ParallelOp>(op) && !region.empty())
            formRoles(region.front());
      }
    }
  }

  Value sums;
  int64_t leaders;
  /// The fragments that the first warpgroup holds alone.
  SetVector<Value> led;
  /// The statements of all threads that use one of those.
  SetVector<Operation *> readers;
};
} // namespace

static LogicalResult splitAccumulator(KernelOp kernel, const Chip &chip) {
  constexpr int64_t kRows = 64, kWidestForOne = 256, kWidestScores = 64;
  auto arrangesThreads = [](Operation *op) {
    return isa<RolesOp, GemmWaitOp>(op) || synchronizes(op) || isLeftInFlight(op);
  };
  auto isCandidate = [&](GemmOp gemm) {
    IntegerFacts facts;
    return gemm.getM() == kRows && isa<FragmentType>(gemm.getC().getType()) &&
           isa<scf::ForOp>(gemm->getParentOp()) && !gemm.getIsAsync() &&
           mmaRefusal(gemm, chip).empty() &&
           chooseMma(gemm, chip, facts, /*wholeRows=*/true).mma.getKind() == MmaKind::Warpgroup;
  };
  if (!chip.hasWarpgroupMma() || hasOption(kernel, "disable_split_accumulators"))
    return success();
  auto gemms = llvm::filter_to_vector(collect<GemmOp>(kernel), isCandidate);
  auto *wide = llvm::find_if(gemms, [](GemmOp gemm) { return gemm.getN() > kWidestForOne; });
  auto *narrow = std::find_if(gemms.begin(), wide, [&](GemmOp gemm) {
    return gemm.getN() <= kWidestScores && spaceOf(gemm.getA()) == Space::Shared &&
           llvm::any_of(gemm.getC().getUsers(), llvm::IsaPred<ReduceOp>);
  });
  if (wide == gemms.end() || narrow == wide || (*narrow)->getBlock() != (*wide)->getBlock() ||
      isThreadLevel(kernel) || containsOp(kernel, arrangesThreads))
    return success();
  Splitter splitter(narrow->getC(), wide->getC(), chip.warpgroupSize);
  if (!splitter.isPossible())
    return success();
  remarkPassed(*wide, "accumulator-split",
               "gemm: the warpgroups split {sums}, and the first alone computes {scores} for them",
               {{"sums", Value(wide->getC())}, {"scores", Value(narrow->getC())}});
  splitter.run(kernel);
  return success();
}

namespace {
struct SplitAccumulator : impl::TileSplitAccumulatorBase<SplitAccumulator> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), splitAccumulator)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
