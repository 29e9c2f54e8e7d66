// A causal or windowed mask hides something only in the few tiles that its edge crosses. So the
// tile as a whole is tested first, and the other iterations take a form of the loop without it:
//
//   parallel (i, j):                          if row >= column + 127:
//     s[i, j] = x if row + i >= column + j      parallel (i, j): s[i, j] = x
//               else -inf                =>   else: the loop as it was
//
// The test is made by interval arithmetic as the kernel runs, so it is exact for any guess of which
// way a condition usually goes. Where the mask is written before a gemm that adds to it, the gemm
// clears its accumulator instead.

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Evaluator.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESKIPMASKS
#include "tile/Transforms/Passes.h.inc"

namespace {
/// Builds tests of whether a condition has one value in all the iterations of a parallel loop.
class TileTest {
public:
  TileTest(ScalarBuilder &b, ParallelOp loop) : b(b), loop(loop) {}

  /// True only if `condition` always is `wanted`. It is null if nothing can be said.
  Value isAlways(Value condition, bool wanted) {
    Value test = decide(condition, wanted, 0);
    return test ? b.both(test, isExact) : Value();
  }

private:
  static constexpr int kDeepest = 12;
  /// The least and the greatest value, which differ by at most `spread`.
  struct Bounds {
    Value lo, hi;
    int64_t spread = 0;
  };

  /// `value` before the loop, or null if it may differ between the iterations.
  Value hoist(Value value) {
    if (!loop.getBodyRegion().isAncestor(value.getParentRegion()))
      return value;
    auto isFixed = [&](Operation *op) {
      return isPure(op) && op->getNumRegions() == 0 &&
             llvm::none_of(op->getOperands(), [&](Value operand) {
               return isa<BlockArgument>(operand) &&
                      loop.getBodyRegion().isAncestor(operand.getParentRegion());
             });
    };
    Operation *op = value.getDefiningOp();
    if (!op || !isFixed(op) || !llvm::all_of(inputsWithin(loop, op), isFixed))
      return {};
    cloneWithInputs(b, loop, op, hoisted);
    return hoisted.lookup(value);
  }

  std::optional<Bounds> boundsOf(Value value, int depth) {
    if (Value fixed = hoist(value))
      return Bounds{fixed, fixed};
    Operation *op = value.getDefiningOp();
    if (llvm::is_contained(loop.getIndices(), value)) {
      int64_t last = loop.getExtents()[cast<BlockArgument>(value).getArgNumber()] - 1;
      return Bounds{b.i32(0), b.i32(last), last};
    }
    if (depth > kDeepest || !op || bytesOf(value.getType()) < 4 ||
        !isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::FloorDivSIOp, arith::MinSIOp,
             arith::MaxSIOp, arith::ExtSIOp>(op))
      return std::nullopt;
    std::optional<Bounds> x = boundsOf(op->getOperand(0), depth + 1);
    if (x && isa<arith::ExtSIOp>(op))
      return Bounds{b.resize(x->lo, value.getType()), b.resize(x->hi, value.getType()), x->spread};
    std::optional<Bounds> y = x ? boundsOf(op->getOperand(1), depth + 1) : std::nullopt;
    if (!y)
      return std::nullopt;
    int64_t spread = x->spread + y->spread;
    if (isa<arith::MulIOp, arith::FloorDivSIOp>(op)) {
      int64_t factor = getConstantIntValue(op->getOperand(1)).value_or(0);
      if (factor <= 0 || !llvm::isInt<32>(factor))
        return std::nullopt;
      spread *= isa<arith::MulIOp>(op) ? factor : 1;
    }
    if (!llvm::isInt<31>(spread))
      return std::nullopt;
    if (isa<arith::SubIOp>(op))
      std::swap(y->lo, y->hi);
    auto apply = [&](Value lhs, Value rhs) {
      OperationState state(op->getLoc(), op->getName(), {lhs, rhs}, value.getType());
      return b.create(state)->getResult(0);
    };
    Bounds bounds{apply(x->lo, y->lo), apply(x->hi, y->hi), spread};
    // Values that lie so close together have wrapped only if their bounds have changed places.
    isExact = b.both(isExact, b.compare(arith::CmpIPredicate::sle, bounds.lo, bounds.hi));
    return bounds;
  }

  Value decide(Value condition, bool wanted, int depth) {
    if (Value fixed = hoist(condition))
      return wanted ? fixed : b.negate(fixed);
    Operation *op = condition.getDefiningOp();
    if (!op || depth > kDeepest)
      return {};
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      return decide(compare, wanted, depth);
    if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One()))
      return decide(op->getOperand(0), !wanted, depth + 1);
    auto both = [&](Value x, Value y) { return x && y ? b.both(x, y) : Value(); };
    auto either = [&](Value x, Value y) {
      return x && y ? b.createOrFold<arith::OrIOp>(x, y) : x ? x : y;
    };
    if (isa<arith::AndIOp, arith::OrIOp>(op)) {
      Value x = decide(op->getOperand(0), wanted, depth + 1);
      Value y = decide(op->getOperand(1), wanted, depth + 1);
      return isa<arith::AndIOp>(op) == wanted ? both(x, y) : either(x, y);
    }
    if (!isa<arith::SelectOp, scf::IfOp>(op))
      return {};
    SmallVector<Value> parts = inputsOf(condition);
    auto side = [&](bool taken) {
      Value chooses = decide(parts[0], taken, depth + 1);
      return both(chooses, decide(parts[taken ? 1 : 2], wanted, depth + 1));
    };
    Value first = side(true);
    return either(first, side(false));
  }

  Value decide(arith::CmpIOp compare, bool wanted, int depth) {
    using enum arith::CmpIPredicate;
    arith::CmpIPredicate predicate =
        wanted ? compare.getPredicate() : arith::invertPredicate(compare.getPredicate());
    if (!llvm::is_contained({slt, sle, sgt, sge}, predicate))
      return {};
    std::optional<Bounds> x = boundsOf(compare.getLhs(), depth + 1);
    std::optional<Bounds> y = boundsOf(compare.getRhs(), depth + 1);
    if (!x || !y)
      return {};
    return predicate == slt || predicate == sle ? b.compare(predicate, x->hi, y->lo)
                                                : b.compare(predicate, x->lo, y->hi);
  }

  ScalarBuilder &b;
  ParallelOp loop;
  IRMapping hoisted;
  Value isExact;
};
} // namespace

/// How much `value` looks like what a mask puts in the place of an element.
static int likenessToFill(Value value) {
  APFloat number(0.0);
  return !matchPattern(value, m_ConstantFloat(&number)) ? 0 : number.isZero() ? 1 : 2;
}

/// If `op` chooses between an element and a constant, the value that its condition usually has.
static std::optional<bool> usualOutcomeOf(Operation *op) {
  if (auto load = dyn_cast<LoadOp>(op))
    return load.getMask() ? std::optional(true) : std::nullopt;
  std::array<int, 2> likeness{};
  if (op->getNumResults() == 1) {
    SmallVector<Value> parts = inputsOf(op->getResult(0));
    likeness = {likenessToFill(parts[1]), likenessToFill(parts[2])};
  } else {
    for (auto [side, score] : llvm::zip(op->getRegions(), likeness))
      for (StoreOp store : side.getOps<StoreOp>())
        score = likenessToFill(store.getValue());
  }
  return likeness[0] == likeness[1] ? std::nullopt : std::optional(likeness[0] < likeness[1]);
}

static OpOperand &conditionOf(Operation *op) {
  auto load = dyn_cast<LoadOp>(op);
  return load ? load.getMaskMutable()[0] : op->getOpOperand(0);
}

static bool followsCounter(Value condition, scf::ForOp outer) {
  SetVector<Value> sources;
  sources.insert(condition);
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp();
        op && outer->isAncestor(op) && !isa<LoadOp>(op))
      sources.insert_range(inputsOf(sources[next]));
  return sources.contains(outer.getInductionVar());
}

/// Folds what the constant conditions have decided, and drops the stores that change nothing.
static void simplify(ParallelOp loop) {
  RewritePatternSet patterns(loop.getContext());
  scf::IfOp::getCanonicalizationPatterns(patterns, loop.getContext());
  (void)applyPatternsGreedily(loop.getBodyRegion(), std::move(patterns),
                              GreedyRewriteConfig().enableConstantCSE(false));
  SmallVector<ElementAccess> accesses = elementAccessesIn(loop);
  if (accesses.size() != 2 || containsOp(loop, isObservable))
    return;
  auto load = dyn_cast<LoadOp>(accesses[0].op);
  auto store = dyn_cast<StoreOp>(accesses[1].op);
  if (load && store && !load.getMask() && store.getValue() == load &&
      store.getBuffer() == load.getBuffer() && llvm::equal(store.getIndices(), load.getIndices()))
    store.erase();
}

/// The gemm that is the next to use what `loop` writes, if that is its whole accumulator.
static GemmOp gemmThatAddsTo(ParallelOp loop) {
  SetVector<Value> written = Effects::of(loop).writes;
  Operation *next = loop->getNextNode();
  while (next && written.size() == 1 && !Effects::of(next).touches(written.front()))
    next = next->getNextNode();
  auto gemm = dyn_cast_if_present<GemmOp>(next);
  return gemm && written.size() == 1 && gemm.getC() == written.front() && !gemm.getClear() &&
                 gemm.getA() != gemm.getC() && gemm.getB() != gemm.getC()
             ? gemm
             : GemmOp();
}

/// Gives the iteration a fragment of its own in place of one that `first` overwrites. Otherwise
/// its old contents would seem to be needed wherever `first` is skipped.
static void declareAnew(Value fragment, Operation *first, scf::ForOp outer) {
  auto isFromFirstOn = [&](OpOperand &use) {
    Operation *statement = outer.getBody()->findAncestorOpInBlock(*use.getOwner());
    return statement && !statement->isBeforeInBlock(first);
  };
  if (!fragment.getDefiningOp<AllocOp>() || isReadOutside(outer, fragment) ||
      !llvm::all_of(fragment.getUses(), [&](OpOperand &use) {
        return isFromFirstOn(use) == outer->isAncestor(use.getOwner()) &&
               !isa<ViewLikeOpInterface>(use.getOwner());
      }))
    return;
  Operation *fresh = OpBuilder(first).clone(*fragment.getDefiningOp());
  fragment.replaceUsesWithIf(fresh->getResult(0), isFromFirstOn);
}

static void skipMasks(ParallelOp loop, scf::ForOp outer) {
  Effects effects = Effects::of(loop);
  auto isFragment = [](Value root) { return spaceOf(root) == Space::Fragment; };
  if (!loop.hasStaticExtents() || loop.getExtents().size() < 2 ||
      !llvm::all_of(effects.writes, isFragment))
    return;
  Operation *previous = loop->getPrevNode();
  ScalarBuilder b(loop);
  Value isUsual;
  SmallVector<std::pair<Operation *, bool>> masks;
  for (Operation *op : collectAny<arith::SelectOp, scf::IfOp, LoadOp>(loop)) {
    std::optional<bool> usual = usualOutcomeOf(op);
    if (!usual || !followsCounter(conditionOf(op).get(), outer))
      continue;
    if (Value test = TileTest(b, loop).isAlways(conditionOf(op).get(), *usual)) {
      isUsual = b.both(isUsual, test);
      masks.emplace_back(op, *usual);
    }
  }
  if (masks.empty()) {
    while (loop->getPrevNode() != previous)
      loop->getPrevNode()->erase();
    return;
  }

  remarkPassed(loop, "mask-skipped", "loop: its mask is applied only to the tiles that it reaches");
  IRMapping mapping;
  auto plain = cast<ParallelOp>(b.clone(*loop, mapping));
  for (auto [op, usual] : masks) {
    Operation *copy = mapping.lookup(op);
    if (auto load = dyn_cast<LoadOp>(copy)) {
      load.getMaskMutable().clear();
      load.removeFillAttr();
    } else {
      conditionOf(copy).set(ScalarBuilder(copy).constant(b.getBoolAttr(usual)));
    }
  }
  simplify(plain);
  GemmOp gemm = gemmThatAddsTo(loop);
  bool clears = gemm && onlyClears(plain, gemm.getC());
  if (clears)
    gemm.getClearMutable().assign(isUsual);
  bool isNeeded =
      !clears && (!Effects::of(plain).writes.empty() || containsOp(plain, isObservable));
  auto branch = scf::IfOp::create(b, b.negate(isUsual), /*withElseRegion=*/isNeeded);
  loop->moveBefore(branch.thenYield());
  isNeeded ? plain->moveBefore(branch.elseYield()) : plain->erase();
  if (clears && overwrites(loop, gemm.getC()))
    declareAnew(gemm.getC(), branch, outer);
}

namespace {
struct SkipMasks : impl::TileSkipMasksBase<SkipMasks> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation())) {
      // All threads must make the same test, and ptxas must see where an author's gemms end.
      if (hasOption(kernel, "disable_mask_skipping") || isThreadLevel(kernel) ||
          containsOp(kernel, llvm::IsaPred<GemmWaitOp>))
        continue;
      for (scf::ForOp outer : collect<scf::ForOp>(kernel))
        if (!outer.getOps<GemmOp>().empty())
          for (ParallelOp loop : llvm::to_vector(outer.getOps<ParallelOp>()))
            skipMasks(loop, outer);
    }
  }
};
} // namespace

} // namespace mlir::tile
