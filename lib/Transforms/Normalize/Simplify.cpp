// Checks a traced kernel, and gives equivalent spellings the one form that later passes look for.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Rectangles.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Im2col.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Normalize/Features.h"
#include "tile/Transforms/Normalize/GroupNeighbours.h"
#include "tile/Transforms/Normalize/NarrowTiles.h"
#include "tile/Transforms/Normalize/Overlaps.h"
#include "tile/Transforms/Passes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESIMPLIFY
#include "tile/Transforms/Passes.h.inc"

/// Statements outside parallel loops are the whole block's, so all threads must agree on them,
/// unless the kernel is written in terms of threads.
static LogicalResult checkPrivateValues(KernelOp kernel) {
  for (Operation *op : collectAny<CopyOp, FillOp>(kernel))
    for (Value tile : op->getOperands())
      if (isa<MemRefType, RegionType>(tile.getType()) && spaceOf(tile) == Space::Local)
        return op->emitOpError("is shared out among the threads, but each has its own ")
               << nameOf(tile) << "; use a serial loop";
  if (isThreadLevel(kernel))
    return success();
  for (const ElementAccess &write : elementAccessesIn(kernel)) {
    auto loop = write.op->getParentOfType<ParallelOp>();
    if (!write.isWrite || !loop || spaceOf(write.buffer) != Space::Local)
      continue;
    Value root = rootOf(write.buffer);
    for (Operation *use : accessorsOf(root))
      if (!use->getParentOfType<ParallelOp>() && Effects::of(use).reads.contains(root) &&
          maySee(use, loop, root))
        return emitError(use->getLoc())
               << nameOf(root)
               << " is private to each thread and a parallel loop writes it, so it has no one "
                  "value here; use a fragment and a reduction";
  }
  return success();
}

/// Whether `op` may run speculatively. Division may, as the conversions make it safe for any
/// divisor.
static bool canSpeculate(Operation &op) {
  return op.getNumRegions() == 0 && isMemoryEffectFree(&op);
}

namespace {
/// `if c: B[i] = x  else: B[i] = y` becomes `B[i] = x if c else y`.
struct MergeStores : OpRewritePattern<scf::IfOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(scf::IfOp branch, PatternRewriter &rewriter) const override {
    if (branch.getNumResults() != 0 || !branch.elseBlock())
      return failure();
    auto first = dyn_cast_if_present<StoreOp>(branch.thenYield()->getPrevNode());
    auto second = dyn_cast_if_present<StoreOp>(branch.elseYield()->getPrevNode());
    if (!first || !second || first.getBuffer() != second.getBuffer() ||
        !llvm::equal(first.getIndices(), second.getIndices()))
      return failure();
    auto merged = scf::IfOp::create(rewriter, branch.getLoc(), first.getValue().getType(),
                                    branch.getCondition(), false, false);
    StoreOp::create(rewriter, first.getLoc(), merged.getResult(0), first.getBuffer(),
                    first.getIndices());
    for (auto [store, to] : llvm::zip(std::array{first, second}, merged->getRegions())) {
      Operation *yield = store->getNextNode();
      rewriter.modifyOpInPlace(yield, [&] { yield->setOperands(store.getValue()); });
      rewriter.inlineRegionBefore(*store->getParentRegion(), to, to.end());
      rewriter.eraseOp(store);
    }
    rewriter.eraseOp(branch);
    return success();
  }
};

/// A branch that only computes a value becomes masked loads and a select.
struct FlattenBranch : OpRewritePattern<scf::IfOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(scf::IfOp branch, PatternRewriter &rewriter) const override {
    auto isFlat = [](Block *block) {
      return llvm::all_of(*block, [](Operation &op) {
        auto load = dyn_cast<LoadOp>(op);
        return load ? spaceOf(load.getBuffer()) != Space::Local : canSpeculate(op);
      });
    };
    if (branch.getNumResults() == 0 || !isFlat(branch.thenBlock()) || !isFlat(branch.elseBlock()))
      return failure();

    ScalarBuilder b(branch);
    b.setListener(rewriter.getListener());
    Value condition = branch.getCondition();
    for (Block *side : {branch.thenBlock(), branch.elseBlock()}) {
      for (Operation &op : llvm::make_early_inc_range(side->without_terminator())) {
        if (auto load = dyn_cast<LoadOp>(op)) {
          Value taken = side == branch.thenBlock() ? condition : b.negate(condition);
          Value mask = b.both(load.getMask(), taken);
          rewriter.modifyOpInPlace(load, [&] { load.getMaskMutable().assign(mask); });
        }
        rewriter.moveOpBefore(&op, branch);
      }
    }
    SmallVector<Value> results;
    for (auto [x, y] :
         llvm::zip(branch.thenYield().getOperands(), branch.elseYield().getOperands()))
      results.push_back(givesAnyway(x, condition, y) ? x : b.select(condition, x, y));
    rewriter.replaceOp(branch, results);
    return success();
  }

  /// Whether `value` is a load that already gives `otherwise` where `condition` is false.
  static bool givesAnyway(Value value, Value condition, Value otherwise) {
    auto load = value.getDefiningOp<LoadOp>();
    if (!load || load.getFill() || !load.getMask())
      return false;
    auto both = load.getMask().getDefiningOp<arith::AndIOp>();
    return (load.getMask() == condition || (both && both.getRhs() == condition)) &&
           (matchPattern(otherwise, m_Zero()) || matchPattern(otherwise, m_PosZeroFloat()));
  }
};

/// Clearing an accumulator is free as part of the gemm that follows.
struct FoldClear : OpRewritePattern<FillOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(FillOp fill, PatternRewriter &rewriter) const override {
    if (!isa<FragmentType>(fill.getDest().getType()) ||
        !(matchPattern(fill.getValue(), m_Zero()) ||
          matchPattern(fill.getValue(), m_PosZeroFloat())))
      return failure();
    Operation *next = fill->getNextNode();
    while (next && !Effects::of(next).touches(fill.getDest()))
      next = next->getNextNode();
    auto gemm = dyn_cast_if_present<GemmOp>(next);
    if (!gemm || gemm.getC() != fill.getDest() || mayAlias(gemm.getA(), gemm.getC()) ||
        mayAlias(gemm.getB(), gemm.getC()))
      return failure();
    Value always = arith::ConstantOp::create(rewriter, fill.getLoc(), rewriter.getBoolAttr(true));
    rewriter.modifyOpInPlace(gemm, [&] { gemm.getClearMutable().assign(always); });
    rewriter.eraseOp(fill);
    return success();
  }
};

/// An index is often compared with an int64, such as a label. Clamped once to just outside the
/// index's range, that gives the same answers in 32 bits.
struct NarrowComparison : OpRewritePattern<arith::CmpIOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(arith::CmpIOp op, PatternRewriter &rewriter) const override {
    auto loop = op->getParentOfType<ParallelOp>();
    if (!loop || !op.getLhs().getType().isInteger(64) ||
        op.getPredicate() > arith::CmpIPredicate::sge)
      return failure();
    for (unsigned side : {0, 1}) {
      auto widened = op->getOperand(side).getDefiningOp<arith::ExtSIOp>();
      Value other = op->getOperand(1 - side);
      if (!widened || !widened.getIn().getType().isInteger(32) || !loop->isAncestor(widened) ||
          !areValuesDefinedAbove(ValueRange(other), loop.getBodyRegion()))
        continue;
      auto [lo, hi] = IntegerFacts().rangeOf(widened.getIn());
      if (!llvm::isInt<32>(lo - 1) || !llvm::isInt<32>(hi + 1))
        continue;
      ScalarBuilder b(loop);
      b.setListener(rewriter.getListener());
      Value clamped = b.resize(b.min(b.max(other, b.i64(lo - 1)), b.i64(hi + 1)), b.getI32Type());
      rewriter.modifyOpInPlace(op, [&] {
        op->setOperand(side, widened.getIn());
        op->setOperand(1 - side, clamped);
      });
      return success();
    }
    return failure();
  }
};

/// What all iterations agree on is computed once, and then shows as an offset to the analyses.
struct HoistInvariants : OpRewritePattern<ParallelOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ParallelOp loop, PatternRewriter &rewriter) const override {
    bool changed = false;
    loop.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!canSpeculate(*op) || op->hasTrait<OpTrait::IsTerminator>() ||
          !areValuesDefinedAbove(op->getOperands(), loop.getBodyRegion()))
        return WalkResult::advance();
      rewriter.moveOpBefore(op, loop);
      changed = true;
      return WalkResult::skip();
    });
    return success(changed);
  }
};
} // namespace

/// A loop that loads a rectangle into shared memory becomes a copy, which TMA can do.
static void raiseToCopy(ParallelOp loop, const Chip &chip) {
  IntegerFacts facts;
  std::optional<Transfer> transfer = Transfer::of(loop, facts, chip);
  if (!transfer || !transfer->goes(Space::Global, Space::Shared) || transfer->converts ||
      loop.getLayout() || loop.getPin() || transfer->store->getParentOp() != loop)
    return;
  LoadOp load = transfer->load;
  std::optional<Rectangle> source = Rectangle::of(loop, transfer->source, load.getIndices());
  std::optional<Rectangle> dest = Rectangle::of(loop, transfer->dest, transfer->store.getIndices());
  if (!source || !dest || (load.getMask() && !source->restrictTo(loop, load.getMask())))
    return;
  ScalarBuilder b(loop);
  Value from = source->buildSlice(b);
  // An index outside the tile is reported at its slice.
  b.setLoc(transfer->store.getLoc());
  Value to = dest->buildSlice(b);
  b.setLoc(loop.getLoc());
  auto copy = CopyOp::create(b, from, to);
  copy.setFillAttr(load.getFillAttr());
  copyHints(loop, copy);
  loop.erase();
}

/// Layout inference should see the accesses of every im2col that threads will do.
static LogicalResult chooseForms(KernelOp kernel, const Chip &chip) {
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    raiseToCopy(loop, chip);
  if (chip.isGpu()) {
    narrowSharedTiles(kernel);
    groupNeighbours(kernel, chip);
  }
  for (Im2colOp op : collect<Im2colOp>(kernel)) {
    IntegerFacts facts;
    if (std::string reason = im2colRefusal(op, facts, chip); !reason.empty()) {
      if (chip.hasTma())
        remarkMissed(op, "im2col-not-tma", "im2col: not TMA, as {reason}", {{"reason", reason}});
      expandIm2col(op);
    }
  }
  return success();
}

static LogicalResult prepare(KernelOp kernel, const Chip &chip) {
  if (failed(checkFeatures(kernel, chip)))
    return failure();
  if (failed(checkPrivateValues(kernel)))
    return failure();
  separateOverlaps(kernel);
  return success();
}

namespace {
struct Simplify : impl::TileSimplifyBase<Simplify> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), prepare)))
      return signalPassFailure();
    RewritePatternSet patterns(&getContext());
    patterns.add<MergeStores, FlattenBranch, FoldClear, HoistInvariants, NarrowComparison>(
        &getContext());
    // Failing to converge only leaves something unsimplified.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns));
    // The analyses compare values, so equal ones must be the same.
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
    if (failed(forEachKernel(getOperation(), chooseForms)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
