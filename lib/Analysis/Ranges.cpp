// An integer is taken apart into a sum of multiples of *atoms*, the values that are no such sums.
// A condition or a loop bound becomes a *fact*: a sum that is not negative. Facts narrow the range
// of each atom, and bound a sum that shares atoms with them:
//
//   if i < n: S[n - 1 - i]      fact n - i - 1 >= 0, so the index is not negative
//
// Arithmetic wraps round, so a sum stands for a value only where its range fits the value's type.

#include "tile/Analysis/Ranges.h"
#include "tile/Dialect/ElementTypes.h"

#include "tile/Dialect/Target.h"

#include "mlir/Interfaces/InferIntRangeInterface.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::tile {

namespace {
using Wide = __int128;

/// Past these limits an answer only gets less exact. They bound the time of a query, and keep all
/// products within `Wide`.
constexpr int kDeepest = 32, kMostNodesInSum = 64, kMostCases = 512, kMostRounds = 16;
constexpr int64_t kLargestFactor = int64_t{1} << 24;

struct Range {
  Wide lo, hi;

  bool contains(Range other) const { return lo <= other.lo && other.hi <= hi; }
  Range join(Range other) const { return {std::min(lo, other.lo), std::max(hi, other.hi)}; }
  /// Ranges that do not meet belong to code that never runs, for which any answer is right.
  Range meet(Range other) const {
    return {std::clamp(other.lo, lo, hi), std::clamp(std::max(other.lo, other.hi), lo, hi)};
  }
};

struct Sum {
  llvm::SmallMapVector<Value, int64_t, 4> factors;
  Wide constant = 0;

  static Sum of(Value atom) {
    Sum sum;
    sum.factors[atom] = 1;
    return sum;
  }

  Sum plus(const Sum &other, int64_t factor) const {
    Sum sum = *this;
    for (auto [atom, own] : other.factors)
      if ((sum.factors[atom] += own * factor) == 0)
        sum.factors.erase(atom);
    sum.constant += other.constant * factor;
    return sum;
  }

  Sum plus(Wide offset) const { return {factors, constant + offset}; }
};

/// What is known inside a region, or in one case of a choice.
struct Scope {
  Scope() = default;
  explicit Scope(Scope *outer, Region *region = nullptr)
      : outer(outer), region(region), facts(outer->facts) {}

  Scope *outer = nullptr;
  Region *region = nullptr;
  SmallVector<Sum> facts;
  DenseMap<Value, Range> atoms;
  /// The ranges of the values that this region's loop carries.
  DenseMap<Value, Range> carried;
};
} // namespace

static Range anyOf(Value value) {
  return {llvm::minIntN(scalarBitsOf(value)), llvm::maxIntN(scalarBitsOf(value))};
}

static Wide floorDivide(Wide x, Wide y) { return x / y - (x % y < 0); }

static std::optional<int64_t> smallConstant(Value value) {
  std::optional<int64_t> known = getConstantIntValue(value);
  return known && -kLargestFactor <= *known && *known <= kLargestFactor ? known : std::nullopt;
}

/// The body of a `while` gets its arguments from the test.
static Value forwarded(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  auto loop = argument ? dyn_cast<scf::WhileOp>(argument.getOwner()->getParentOp()) : nullptr;
  return loop && argument.getOwner() == loop.getAfterBody()
             ? loop.getConditionOp().getArgs()[argument.getArgNumber()]
             : value;
}

class Ranges::Prover {
public:
  IntegerFacts everywhere;

  Interval rangeAt(Operation *op, ArrayRef<std::pair<OpFoldResult, int64_t>> terms) {
    cases = 0;
    Scope *scope = &scopeOf(op->getParentRegion());
    Scope masked;
    if (auto load = dyn_cast<LoadOp>(op); load && load.getMask()) {
      masked = caseOf(*scope, load.getMask(), true);
      scope = &masked;
    }
    Sum total;
    for (auto [value, factor] : terms) {
      std::optional<int64_t> known = getConstantIntValue(value);
      total = total.plus(known ? Sum().plus(*known) : exactSum(cast<Value>(value), *scope), factor);
    }
    Range range = Range{llvm::minIntN(64), llvm::maxIntN(64)}.meet(rangeOf(total, *scope));
    return {static_cast<int64_t>(range.lo), static_cast<int64_t>(range.hi)};
  }

private:
  Scope &scopeOf(Region *region) {
    if (auto found = scopes.find(region); found != scopes.end())
      return found->second;
    Operation *owner = region->getParentOp();
    if (isa<KernelOp>(owner))
      return scopes[region];
    auto loop = dyn_cast<scf::WhileOp>(owner);
    Scope &outer =
        scopeOf(loop && region == &loop.getAfter() ? &loop.getBefore() : owner->getParentRegion());
    return scopes[region] = enter(outer, *region);
  }

  Scope enter(Scope &outer, Region &region) {
    ++cases;
    Scope scope(&outer, &region);
    auto staysBelow = [&](Value index, Value end) {
      assume(exactSum(end, outer).plus(Sum::of(index), -1).plus(-1), scope);
    };
    Operation *owner = region.getParentOp();
    if (auto branch = dyn_cast<scf::IfOp>(owner)) {
      assume(branch.getCondition(), &region == &branch.getThenRegion(), scope);
    } else if (auto loop = dyn_cast<scf::WhileOp>(owner); loop && &region == &loop.getAfter()) {
      assume(loop.getConditionOp().getCondition(), true, scope);
    } else if (auto loop = dyn_cast<scf::ForOp>(owner)) {
      Value index = loop.getInductionVar();
      assume(Sum::of(index).plus(exactSum(loop.getLowerBound(), outer), -1), scope);
      staysBelow(index, loop.getUpperBound());
    } else if (auto loop = dyn_cast<ParallelOp>(owner)) {
      auto end = loop.getDynamicExtents().begin();
      for (auto [index, extent] : llvm::zip(loop.getIndices(), loop.getExtents()))
        if (ShapedType::isDynamic(extent))
          staysBelow(index, *end++);
    }
    return scope;
  }

  Scope caseOf(Scope &outer, Value condition, bool outcome) {
    ++cases;
    Scope scope(&outer);
    assume(condition, outcome, scope);
    return scope;
  }

  void assume(const Sum &fact, Scope &scope) {
    auto isTooLarge = [](auto term) { return std::abs(term.second) > kLargestFactor; };
    if (fact.factors.empty() || llvm::any_of(fact.factors, isTooLarge))
      return;
    scope.facts.push_back(fact);
    scope.atoms.clear();
    // A bound on `x // 128` is one on `x`.
    auto [atom, factor] = fact.factors.front();
    auto quotient = atom.getDefiningOp<arith::FloorDivSIOp>();
    int64_t divisor = quotient ? smallConstant(quotient.getRhs()).value_or(0) : 0;
    if (fact.factors.size() == 1 && std::abs(factor) == 1 && divisor > 0 &&
        llvm::isInt<32>(static_cast<int64_t>(fact.constant >> 32)))
      assume(Sum()
                 .plus(exactSum(quotient.getLhs(), scope), factor)
                 .plus(fact.constant * divisor + (factor < 0 ? divisor - 1 : 0)),
             scope);
  }

  void assume(arith::CmpIOp test, bool outcome, Scope &scope) {
    using enum arith::CmpIPredicate;
    arith::CmpIPredicate predicate =
        outcome ? test.getPredicate() : arith::invertPredicate(test.getPredicate());
    Sum low = exactSum(test.getLhs(), scope), high = exactSum(test.getRhs(), scope);
    if (llvm::is_contained({sgt, sge, ugt, uge}, predicate))
      std::swap(low, high);
    Sum gap = high.plus(low, -1), negated = low.plus(high, -1);
    if (predicate == ne) {
      Range range = rangeOf(gap, scope);
      if (range.lo == 0 || range.hi == 0)
        assume((range.lo == 0 ? gap : negated).plus(-1), scope);
      return;
    }
    if (llvm::is_contained({ult, ule, ugt, uge}, predicate)) {
      if (rangeOf(high, scope).lo < 0)
        return;
      assume(low, scope);
    }
    assume(gap.plus(llvm::is_contained({slt, sgt, ult, ugt}, predicate) ? -1 : 0), scope);
    if (predicate == eq)
      assume(negated, scope);
  }

  /// One of two lists of conditions holds. What they say of an atom is joined.
  using Conditions = ArrayRef<std::pair<Value, bool>>;
  void assumeEither(Conditions first, Conditions second, Scope &scope) {
    auto isImpossible = [](auto condition) {
      std::optional<int64_t> known = getConstantIntValue(condition.first);
      return known && (*known != 0) != condition.second;
    };
    auto assumeAll = [&](Conditions conditions, Scope &where) {
      for (auto [condition, outcome] : conditions)
        assume(condition, outcome, where);
    };
    if (llvm::any_of(first, isImpossible) || llvm::any_of(second, isImpossible))
      return assumeAll(llvm::any_of(first, isImpossible) ? second : first, scope);
    Scope one(&scope), other(&scope);
    assumeAll(first, one);
    assumeAll(second, other);
    llvm::MapVector<Value, Range> joined;
    for (const Sum &fact : ArrayRef(one.facts).drop_front(scope.facts.size()))
      for (Value atom : llvm::make_first_range(fact.factors))
        joined[atom] = rangeOfAtom(atom, one).join(rangeOfAtom(atom, other));
    for (auto [atom, range] : joined) {
      assume(Sum::of(atom).plus(-range.lo), scope);
      assume(Sum().plus(Sum::of(atom), -1).plus(range.hi), scope);
    }
  }

  void assume(Value condition, bool outcome, Scope &scope) {
    condition = forwarded(condition);
    Operation *op = condition.getDefiningOp();
    llvm::SaveAndRestore deeper(depth, depth + 1);
    if (!op || depth > kDeepest || ++cases > kMostCases)
      return;
    auto assumeChoice = [&](Value ifTrue, Value ifFalse) {
      assumeEither({{op->getOperand(0), true}, {ifTrue, outcome}},
                   {{op->getOperand(0), false}, {ifFalse, outcome}}, scope);
    };
    if (auto test = dyn_cast<arith::CmpIOp>(op)) {
      assume(test, outcome, scope);
    } else if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One())) {
      assume(op->getOperand(0), !outcome, scope);
    } else if (outcome ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op)) {
      for (Value operand : op->getOperands())
        assume(operand, outcome, scope);
    } else if (isa<arith::AndIOp, arith::OrIOp>(op)) {
      assumeEither({{op->getOperand(0), outcome}}, {{op->getOperand(1), outcome}}, scope);
    } else if (isa<arith::SelectOp>(op)) {
      assumeChoice(op->getOperand(1), op->getOperand(2));
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      unsigned position = cast<OpResult>(condition).getResultNumber();
      assumeChoice(branch.thenYield().getOperand(position),
                   branch.elseYield().getOperand(position));
    }
  }

  /// Adds a multiple of `value` to a sum, which may then be off by multiples of 2^bits.
  void addTo(Sum &sum, Value value, int64_t factor, Scope &scope, int &nodes) {
    value = forwarded(value);
    if (std::optional<int64_t> known = getConstantIntValue(value)) {
      sum.constant += Wide{*known} * factor;
      return;
    }
    Operation *op = value.getDefiningOp();
    auto mentions = [&](const Sum &fact) { return fact.factors.contains(value); };
    if (!op || ++nodes > kMostNodesInSum || llvm::any_of(scope.facts, mentions)) {
      sum = sum.plus(Sum::of(value), factor);
      return;
    }
    if (isa<arith::AddIOp, arith::SubIOp>(op)) {
      addTo(sum, op->getOperand(0), factor, scope, nodes);
      return addTo(sum, op->getOperand(1), isa<arith::AddIOp>(op) ? factor : -factor, scope, nodes);
    }
    for (unsigned side = 0; side < 2 && isa<arith::MulIOp>(op); ++side)
      if (std::optional<int64_t> scale = smallConstant(op->getOperand(side));
          scale && std::abs(*scale * factor) <= kLargestFactor)
        return addTo(sum, op->getOperand(1 - side), *scale * factor, scope, nodes);
    bool keepsValue = isa<arith::ExtSIOp>(op) && std::abs(factor) == 1;
    sum = sum.plus(keepsValue ? exactSum(op->getOperand(0), scope) : Sum::of(value), factor);
  }

  /// A sum that equals `value`, at worst with that as its only atom.
  Sum exactSum(Value value, Scope &scope) {
    value = forwarded(value);
    Sum sum;
    int nodes = 0;
    llvm::SaveAndRestore deeper(depth, depth + 1);
    if (depth > kDeepest)
      return Sum::of(value);
    addTo(sum, value, 1, scope, nodes);
    bool isSmall = llvm::all_of(sum.factors,
                                [](auto term) { return std::abs(term.second) <= kLargestFactor; });
    return isSmall && anyOf(value).contains(rangeOf(sum, scope)) ? sum : Sum::of(value);
  }

  Range rangeOfTerms(const Sum &sum, Scope &scope) {
    Range total{sum.constant, sum.constant};
    for (auto [atom, factor] : sum.factors) {
      Range range = rangeOfAtom(atom, scope);
      total.lo += factor * (factor > 0 ? range.lo : range.hi);
      total.hi += factor * (factor > 0 ? range.hi : range.lo);
    }
    return total;
  }

  Range rangeOf(const Sum &sum, Scope &scope) {
    Range range = rangeOfTerms(sum, scope);
    for (const Sum &fact : sum.factors.size() > 1 ? ArrayRef(scope.facts) : ArrayRef<Sum>()) {
      for (auto [atom, factor] : fact.factors) {
        int64_t times = sum.factors.lookup(atom) / factor;
        if (times == 0 || std::abs(times) > kLargestFactor)
          continue;
        Range rest = rangeOfTerms(sum.plus(fact, -times), scope);
        range = range.meet(times > 0 ? Range{rest.lo, range.hi} : Range{range.lo, rest.hi});
      }
    }
    return range;
  }

  Range rangeOf(Value value, Scope &scope) { return rangeOf(exactSum(value, scope), scope); }

  Range rangeOfAtom(Value atom, Scope &scope) {
    if (auto found = scope.atoms.find(atom); found != scope.atoms.end())
      return found->second;
    Interval known = everywhere.rangeOf(atom);
    Range range{known.lo, known.hi};
    llvm::SaveAndRestore deeper(depth, depth + 1);
    if (depth > kDeepest)
      return range;
    // The facts below may lead back to this atom.
    scope.atoms[atom] = range;
    range = range.meet(rangeFromDefinition(atom, scope));
    scope.atoms[atom] = range;
    for (const Sum &fact : scope.facts) {
      int64_t factor = fact.factors.lookup(atom);
      if (factor == 0)
        continue;
      Wide rest = rangeOfTerms(fact.plus(Sum::of(atom), -factor), scope).hi;
      range = range.meet(factor > 0 ? Range{-floorDivide(rest, factor), range.hi}
                                    : Range{range.lo, floorDivide(rest, -factor)});
    }
    return scope.atoms[atom] = range;
  }

  Range rangeFromDefinition(Value atom, Scope &scope) {
    if (auto argument = dyn_cast<BlockArgument>(atom))
      return rangeOfArgument(argument, scope);
    Operation *op = atom.getDefiningOp();
    unsigned position = cast<OpResult>(atom).getResultNumber();
    if (const Chip *chip = isa<WarpSizeOp>(op) ? findChip(op) : nullptr)
      return {chip->lanes(), chip->lanes()};
    if (isa<ModOp>(op)) {
      Range x = rangeOf(op->getOperand(0), scope), y = rangeOf(op->getOperand(1), scope);
      if (x.lo >= 0 && x.hi < y.lo)
        return x;
      Wide most = std::max<Wide>(0, y.hi - 1);
      return {std::min<Wide>(0, y.lo + 1), x.lo >= 0 ? std::min(x.hi, most) : most};
    }
    if (cases > kMostCases || !isa<arith::SelectOp, scf::IfOp, scf::ForOp, scf::WhileOp>(op))
      return rangeFromOperands(atom, scope);
    if (auto choice = dyn_cast<arith::SelectOp>(op)) {
      Scope first = caseOf(scope, choice.getCondition(), true);
      Scope second = caseOf(scope, choice.getCondition(), false);
      return rangeOf(choice.getTrueValue(), first).join(rangeOf(choice.getFalseValue(), second));
    }
    auto yielded = [&](Region &region, unsigned index) {
      Scope inside = enter(scope, region);
      return rangeOf(region.front().getTerminator()->getOperand(index), inside);
    };
    if (isa<scf::WhileOp>(op))
      return yielded(op->getRegion(0), position + 1);
    Range first = yielded(op->getRegion(0), position);
    auto loop = dyn_cast<scf::ForOp>(op);
    return first.join(loop ? rangeOf(loop.getInitArgs()[position], scope)
                           : yielded(op->getRegion(1), position));
  }

  Range rangeFromOperands(Value atom, Scope &scope) {
    Range range = anyOf(atom);
    auto op = atom.getDefiningOp<InferIntRangeInterface>();
    if (!op || !isa_and_present<arith::ArithDialect>(op->getDialect()) ||
        !llvm::all_of(op->getOperandTypes(), [](Type type) { return type.isIntOrIndex(); }))
      return range;
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      Range known = anyOf(operand).meet(rangeOf(operand, scope));
      auto end = [&](Wide x) {
        return APInt(scalarBitsOf(operand), static_cast<int64_t>(x), true);
      };
      return IntegerValueRange(ConstantIntRanges::fromSigned(end(known.lo), end(known.hi)));
    });
    op.inferResultRangesFromOptional(operands, [&](Value result, const IntegerValueRange &found) {
      if (result == atom && !found.isUninitialized())
        range = {found.getValue().smin().getSExtValue(), found.getValue().smax().getSExtValue()};
    });
    return range;
  }

  Range rangeOfArgument(BlockArgument argument, Scope &scope) {
    Scope *inside = &scope;
    while (inside && inside->region != argument.getParentRegion())
      inside = inside->outer;
    if (!inside || !isa<scf::ForOp, scf::WhileOp>(argument.getOwner()->getParentOp()) ||
        forwarded(argument) != argument)
      return anyOf(argument);
    // Facts from inside a loop hold for one iteration only, so these start from outside it.
    Scope &outside = *inside->outer;
    if (scf::ForOp loop = loopCountedBy(argument)) {
      Range first = rangeOf(loop.getLowerBound(), outside);
      Wide last = std::max(first.lo, rangeOf(loop.getUpperBound(), outside).hi - 1);
      Wide step = std::max<int64_t>(1, getConstantIntValue(loop.getStep()).value_or(1));
      if (first.lo != first.hi)
        step = everywhere.multipleOf(argument);
      Wide from = first.lo == first.hi ? first.lo : 0;
      return {first.lo, std::max(first.lo, from + floorDivide(last - from, step) * step)};
    }
    if (auto found = inside->carried.find(argument); found != inside->carried.end())
      return found->second;
    // The first value may come from an outer loop, whose induction then passes through this one.
    auto loop = cast<LoopLikeOpInterface>(argument.getOwner()->getParentOp());
    Range start = rangeOf(loop.getTiedLoopInit(argument)->get(), outside);
    if (cases > kMostCases || !inInduction.insert(argument).second)
      return anyOf(argument);
    Range range = rangeOfCarried(loop, argument, start, outside);
    inInduction.erase(argument);
    return inside->carried[argument] = range;
  }

  /// Finds a range that holds the first value, and that no iteration leaves.
  Range rangeOfCarried(LoopLikeOpInterface loop, BlockArgument argument, Range start,
                       Scope &outside) {
    Range any = anyOf(argument);
    Value next = loop.getTiedLoopYieldedValue(argument)->get();
    auto after = [&](Range before) {
      Scope body = enter(outside, loop->getRegion(0));
      body.carried[argument] = before;
      body.atoms.clear();
      if (isa<scf::ForOp>(*loop))
        return start.join(rangeOf(next, body));
      Scope rest = enter(body, loop->getRegion(1));
      return start.join(rangeOf(next, rest));
    };
    if (std::optional<Range> counted = rangeOfCounter(argument, next, start, outside))
      return *counted;
    Range grown = start;
    for (int round = 0; round < kMostRounds && cases <= kMostCases / 2; ++round) {
      Range reached = after(grown);
      if (grown.contains(reached))
        return grown;
      grown = grown.join(reached);
    }
    for (Range guess : {Range{start.lo, any.hi}, Range{any.lo, start.hi}})
      if (Range reached = after(guess); guess.contains(reached))
        return reached;
    return after(any);
  }

  /// For a value to which each iteration of a `for` adds the same constant.
  std::optional<Range> rangeOfCounter(BlockArgument argument, Value next, Range start,
                                      Scope &outside) {
    auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
    Sum change;
    int nodes = 0;
    addTo(change, next, 1, outside, nodes);
    change = change.plus(Sum::of(argument), -1);
    if (!loop || !change.factors.empty() || change.constant > kLargestFactor ||
        change.constant < -kLargestFactor)
      return std::nullopt;
    Wide length =
        rangeOf(loop.getUpperBound(), outside).hi - rangeOf(loop.getLowerBound(), outside).lo;
    Wide step = std::max<Wide>(1, rangeOf(loop.getStep(), outside).lo);
    Wide moved = std::max<Wide>(0, length - 1) / step * change.constant;
    Range range = start.join({start.lo + moved, start.hi + moved});
    return anyOf(argument).contains(range) ? range : anyOf(argument);
  }

  std::map<Region *, Scope> scopes;
  DenseSet<Value> inInduction;
  int depth = 0, cases = 0;
};

Ranges::Ranges() : prover(std::make_unique<Prover>()) {}
Ranges::~Ranges() = default;

Interval Ranges::at(Operation *op, OpFoldResult value) { return prover->rangeAt(op, {{value, 1}}); }

Interval Ranges::at(Operation *op, OpFoldResult base, Value count, int64_t factor) {
  if (factor < -kLargestFactor || factor > kLargestFactor)
    return {llvm::minIntN(64), llvm::maxIntN(64)};
  return prover->rangeAt(op, {{base, 1}, {count, factor}});
}

bool Ranges::isWithin(Operation *op, OpFoldResult value, Interval allowed) {
  auto fits = [&](Interval range) { return allowed.lo <= range.lo && range.hi <= allowed.hi; };
  return fits(prover->everywhere.rangeOf(value)) || fits(at(op, value));
}

} // namespace mlir::tile
