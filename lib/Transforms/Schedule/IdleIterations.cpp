// Follows an iteration with what is known of its numbers. In an online softmax whose scores are all
// minus infinity, the maximum stays, the decay is exp(m - m) = 1, the weights are zero, and so the
// sums stay too. Each rule holds unless its result is a NaN, such as zero times infinity.

#include "tile/Transforms/Schedule/IdleIterations.h"

#include "tile/Analysis/Integers.h"
#include "tile/Transforms/Iterations.h"

namespace mlir::tile {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

namespace {
/// A number, or else the name of a formula. Equal formulas of equal operands have one name.
struct Term {
  std::optional<double> number;
  size_t name = 0;

  bool is(double value) const { return number == value; }
  auto operator<=>(const Term &) const = default;
};

/// What all the elements of a buffer hold: one number, or what the same element of `origin` held at
/// the start. If neither is set, nothing is known.
struct Contents {
  std::optional<double> number;
  Value origin;

  bool operator==(const Contents &) const = default;
};

class IdleIteration {
public:
  IdleIteration(Value condition, bool outcome) : condition(condition), outcome(outcome) {}

  Contents contentsOf(Value tile) const {
    auto known = buffers.find(rootOf(tile));
    Contents contents = known == buffers.end() ? Contents{{}, rootOf(tile)} : known->second;
    // A window may reach past its buffer, and moves its elements.
    return rootOf(tile) == tile || contents.number == 0.0 ? contents : Contents();
  }

  /// `isSure` says that the block runs whenever the iteration does.
  void visit(Block &block, bool isSure) {
    for (Operation &op : block)
      TypeSwitch<Operation *>(&op)
          .Case([&](ParallelOp loop) { visit(*loop.getBody(), isSure && loop.hasStaticExtents()); })
          .Case<scf::IfOp, GemmOp, StoreOp>([&](auto each) { visit(each, isSure); })
          .Case([&](LoadOp load) { terms[load] = valueOf(load); })
          .Case([&](FillOp fill) { set(fill.getDest(), {termOf(fill.getValue()).number}, isSure); })
          .Case([&](CopyOp copy) {
            Contents source = contentsOf(copy.getSource());
            bool keeps = copy.getSource().getType() == copy.getDest().getType() ||
                         (source.number == 0.0 && !copy.getFill());
            set(copy.getDest(), keeps && !copy.getAdds() ? source : Contents(), isSure);
          })
          .Case([&](ReduceOp reduce) {
            std::optional<double> each = contentsOf(reduce.getSource()).number;
            bool keeps = each == (reduce.getCombiner() == Combiner::Max ? kMinusInfinity : 0.0);
            set(reduce.getDest(), {keeps ? each : std::nullopt}, isSure);
          })
          .Default([&](Operation *other) {
            if (other->getNumResults() == 1 && other->getNumRegions() == 0 && isPure(other))
              terms[other->getResult(0)] = valueOf(other);
            for (Value root : Effects::of(other).writes)
              buffers[root] = {};
          });
  }

private:
  static constexpr char kSum = '+', kDifference = '-', kProduct = '*';

  Term named(const void *head, ArrayRef<Term> operands = {}) {
    return {{}, names.try_emplace({head, operands.vec()}, names.size()).first->second};
  }

  Term termOf(Value value) {
    if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number)) && !number.isNaN())
      return {number.convertToDouble()};
    auto known = terms.find(value);
    return known != terms.end() ? known->second : named(value.getAsOpaquePointer());
  }

  Term elementOf(Value origin, ValueRange indices) {
    return named(origin.getAsOpaquePointer(),
                 llvm::map_to_vector(indices, [&](Value index) { return termOf(index); }));
  }

  Term valueOf(LoadOp load) {
    Contents contents = contentsOf(load.getBuffer());
    IntegerFacts facts;
    bool isInside = llvm::all_of(llvm::enumerate(load.getIndices()), [&](auto index) {
      return facts.isInBounds(load.getBuffer(), index.index(), facts.rangeOf(index.value()));
    });
    if (load.getMask() || !isInside || contents == Contents())
      return termOf(load);
    return contents.number ? Term{contents.number} : elementOf(contents.origin, load.getIndices());
  }

  Term sumOf(Term x, Term y) {
    if (x.is(0) || (y.is(kMinusInfinity) && !x.number))
      return y;
    return y.is(0) || (x.is(kMinusInfinity) && !y.number) ? x : named(&kSum, {x, y});
  }

  Term productOf(Term x, Term y) {
    for (auto [factor, other] : {std::pair(x, y), std::pair(y, x)})
      if (factor.is(1) || other.is(0) || (other.is(kMinusInfinity) && factor.number > 0.0))
        return other;
    return named(&kProduct, {std::min(x, y), std::max(x, y)});
  }

  Term valueOf(Operation *op) {
    auto x = llvm::map_to_vector(op->getOperands(), [&](Value each) { return termOf(each); });
    if (isa<arith::AddFOp>(op))
      return sumOf(x[0], x[1]);
    if (isa<arith::MulFOp>(op))
      return productOf(x[0], x[1]);
    if (isa<math::FmaOp>(op))
      return sumOf(productOf(x[0], x[1]), x[2]);
    if (isa<arith::SubFOp>(op) && !x[1].number)
      return x[0] == x[1] ? Term{0.0} : x[0].is(kMinusInfinity) ? x[0] : named(&kDifference, x);
    if (isa<arith::MaxNumFOp, arith::MaximumFOp>(op))
      for (auto [low, other] : {std::pair(x[0], x[1]), std::pair(x[1], x[0])})
        if (low.is(kMinusInfinity) || low == other)
          return other;
    if (isa<math::ExpOp, math::Exp2Op>(op) && (x[0].is(0) || x[0].is(kMinusInfinity)))
      return {x[0].is(0) ? 1.0 : 0.0};
    if (isa<arith::TruncFOp, arith::ExtFOp>(op) && (x[0].is(0) || x[0].is(1)))
      return x[0];
    if (isa<arith::SelectOp>(op) && (op->getOperand(0) == condition || x[1] == x[2]))
      return x[outcome ? 1 : 2];
    return named(op->getResult(0).getAsOpaquePointer());
  }

  void set(Value tile, Contents contents, bool isSure) {
    Value root = rootOf(tile);
    buffers[root] =
        root == tile && (isSure || contents == contentsOf(root)) ? contents : Contents();
  }

  void visit(scf::IfOp branch, bool isSure) {
    bool isKnown = branch.getCondition() == condition;
    for (Block *side : {branch.thenBlock(), branch.elseBlock()})
      if (side && (!isKnown || outcome == (side == branch.thenBlock())))
        visit(*side, isSure && isKnown);
    for (auto [number, result] : llvm::enumerate(branch.getResults())) {
      Term first = termOf(branch.thenYield().getOperand(number));
      Term second = termOf(branch.elseYield().getOperand(number));
      if (isKnown || first == second)
        terms[result] = outcome ? first : second;
    }
  }

  void visit(GemmOp gemm, bool isSure) {
    Contents sums = contentsOf(gemm.getC());
    bool stays = sums.number == kMinusInfinity || contentsOf(gemm.getA()).number == 0.0 ||
                 contentsOf(gemm.getB()).number == 0.0;
    set(gemm.getC(), stays && !gemm.getClear() ? sums : Contents(), isSure);
  }

  void visit(StoreOp store, bool isSure) {
    Value buffer = store.getBuffer();
    Term value = termOf(store.getValue());
    Contents contents{value.number};
    for (Value origin : {buffer, contentsOf(buffer).origin, copiedBy(store)})
      if (origin && shapedTypeOf(origin).getShape() == shapedTypeOf(buffer).getShape() &&
          value == elementOf(origin, store.getIndices()))
        contents.origin = origin;
    auto loop = store->getParentOfType<ParallelOp>();
    bool sweeps = loop && loop.getExtents() == shapedTypeOf(buffer).getShape() &&
                  llvm::equal(loop.getIndices(), store.getIndices());
    set(buffer, contents, isSure && sweeps);
  }

  /// The origin of a buffer that the store's loop reads, and whose element it may be storing.
  Value copiedBy(StoreOp store) {
    for (LoadOp load : store->getBlock()->getOps<LoadOp>())
      if (termOf(load) == termOf(store.getValue()))
        return contentsOf(load.getBuffer()).origin;
    return {};
  }

  Value condition;
  bool outcome;
  DenseMap<Value, Contents> buffers;
  DenseMap<Value, Term> terms;
  std::map<std::pair<const void *, std::vector<Term>>, size_t> names;
};
} // namespace

bool isIdleIf(scf::ForOp loop, Value condition, bool outcome) {
  if (loop.getNumResults() != 0 || synchronizes(loop) || containsOp(loop, isObservable) ||
      containsOp(loop, isLeftInFlight))
    return false;
  IdleIteration iteration(condition, outcome);
  iteration.visit(*loop.getBody(), /*isSure=*/true);
  return llvm::all_of(Effects::of(loop).writes, [&](Value root) {
    return iteration.contentsOf(root).origin == root || isPrivateToIteration(loop, root);
  });
}

} // namespace mlir::tile
