// The tests are made by interval arithmetic as the kernel runs, so they are exact for any guess of
// which way a condition usually goes.

#include "tile/Transforms/Schedule/Masks.h"

#include "tile/Analysis/Evaluator.h"
#include "tile/Transforms/Iterations.h"

namespace mlir::tile {

namespace {
/// Builds tests of whether a condition has one value in all the iterations of a parallel loop.
class TileTest {
public:
  TileTest(ScalarBuilder &b, ParallelOp loop) : b(b), loop(loop) {}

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

OpOperand &conditionOf(Operation *mask) {
  auto load = dyn_cast<LoadOp>(mask);
  return load ? load.getMaskMutable()[0] : mask->getOpOperand(0);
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

SmallVector<Mask> masksIn(ParallelOp loop, scf::ForOp outer) {
  auto isFragment = [](Value root) { return spaceOf(root) == Space::Fragment; };
  if (!loop.hasStaticExtents() || loop.getExtents().size() < 2 ||
      !llvm::all_of(Effects::of(loop).writes, isFragment))
    return {};
  SmallVector<Mask> masks;
  for (Operation *op : collectAny<arith::SelectOp, scf::IfOp, LoadOp>(loop))
    if (std::optional<bool> usual = usualOutcomeOf(op);
        usual && followsCounter(conditionOf(op).get(), outer))
      masks.push_back({op, *usual});
  return masks;
}

Value testWholeTile(ScalarBuilder &b, ParallelOp loop, Value condition, bool wanted) {
  return TileTest(b, loop).isAlways(condition, wanted);
}

} // namespace mlir::tile
