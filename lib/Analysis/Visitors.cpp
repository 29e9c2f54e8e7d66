#include "tile/Analysis/Visitors.h"

#include "tile/Analysis/Buffers.h"
#include "tile/Analysis/Evaluator.h"
#include "tile/Analysis/LinearForms.h"

namespace mlir::tile {

/// The loops of constant bounds whose indices the values are computed from, the innermost first.
static SmallVector<scf::ForOp> countedLoopsBehind(const ElementAccess &access) {
  SetVector<Value> sources(access.indices.begin(), access.indices.end());
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp(); op && isMemoryEffectFree(op))
      sources.insert_range(op->getOperands());
  SmallVector<scf::ForOp> loops;
  for (auto loop = access.op->getParentOfType<scf::ForOp>(); loop;
       loop = loop->getParentOfType<scf::ForOp>())
    if (sources.contains(loop.getInductionVar()) && getConstantIntValue(loop.getLowerBound()) &&
        getConstantIntValue(loop.getStep()) &&
        !loop.getStaticTripCount().value_or(APInt()).isZero())
      loops.push_back(loop);
  return loops;
}

/// Whether the value is the same in every thread, and whenever it is computed.
static bool isFixed(Value value, const Divergence &divergence) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = sources[next];
    Operation *op = source.getDefiningOp();
    bool isComputedOnce = isa<KernelOp, func::FuncOp>(source.getParentBlock()->getParentOp());
    if (divergence.varies(source) ||
        (!isComputedOnce && (!op || op->getNumRegions() != 0 || !isMemoryEffectFree(op))))
      return false;
    if (!isComputedOnce)
      sources.insert_range(op->getOperands());
  }
  return true;
}

Visitors::Visits Visitors::enumerate(Operation *op) {
  ElementAccess access = elementAccessesIn(op).front();
  ThreadRange threads = threadsOf(op);
  auto parallel = op->getParentOfType<ParallelOp>();
  if (parallel && !(parallel.getLayout() && parallel.hasStaticExtents()))
    return Visits();
  const Layout *layout = parallel ? &parallel.getLayoutAttr().getValue() : nullptr;
  // A loop that is left out gives an unknown index.
  SmallVector<scf::ForOp> loops;
  SmallVector<int64_t> trips{layout ? layout->numRegisters() : 1};
  int64_t steps = threads.size() * trips.front();
  for (scf::ForOp loop : countedLoopsBehind(access))
    if (APInt count = *loop.getStaticTripCount(); count.ule(stepsLeft / 4 / steps)) {
      loops.push_back(loop);
      steps *= trips.emplace_back(count.getSExtValue());
    }
  if (steps > stepsLeft)
    return Visits();

  Visits visits;
  Evaluator evaluator;
  SmallVector<int64_t> trip(trips.size());
  do {
    for (auto [loop, number] : llvm::zip(loops, ArrayRef(trip).drop_front()))
      evaluator.bind(loop.getInductionVar(),
                     Number{{},
                            *getConstantIntValue(loop.getLowerBound()) +
                                number * *getConstantIntValue(loop.getStep())});
    for (int64_t thread = threads.begin; thread < threads.end; ++thread, --stepsLeft) {
      evaluator.setThread(thread);
      if (layout)
        for (auto [index, coordinate] :
             llvm::zip(parallel.getIndices(), layout->elementAt(thread - threads.begin, trip[0],
                                                                parallel.getExtents().size())))
          evaluator.bind(index, Number{{}, coordinate});
      if (!visits.add(access.indices, evaluator, thread, divergence))
        return Visits();
    }
  } while (advance(trip, trips));
  return visits;
}

bool Visitors::Visits::add(ValueRange indices, Evaluator &evaluator, int64_t thread,
                           const Divergence &divergence) {
  // Two elements with one key only cost a barrier.
  constexpr uint64_t kRadix = 0x9e3779b97f4a7c15;
  uint64_t key = 0;
  for (auto [dim, index] : llvm::enumerate(indices)) {
    if (dim < bases.size() && !bases[dim])
      continue;
    auto [base, offset] = evaluator.evaluate(index);
    if (dim == bases.size())
      bases.push_back(!base || isFixed(base, divergence) ? std::optional(base) : std::nullopt);
    if (bases[dim] && *bases[dim] != base)
      return false;
    key = bases[dim] ? key * kRadix + offset : key;
  }
  if (int64_t &visitor = threads.try_emplace(key * kRadix >> 2, thread).first->second;
      visitor != thread)
    visitor = kSeveral;
  return llvm::any_of(bases, [](std::optional<Value> base) { return base.has_value(); });
}

const Visitors::Visits &Visitors::visitsOf(Operation *op) {
  auto [known, isNew] = visits.try_emplace(op);
  if (isNew)
    known->second = enumerate(op);
  return known->second;
}

bool Visitors::areApart(Operation *first, Operation *second, Operation *loop) {
  if (!first || !second)
    return false;
  if (auto counted = dyn_cast_if_present<scf::ForOp>(loop);
      counted && loop->isAncestor(second) &&
      sweepTogether(counted, elementAccessesIn(first).front(), elementAccessesIn(second).front(),
                    facts))
    return true;
  auto [answer, isNew] = answers.try_emplace({first, second}, false);
  if (!isNew || elementAccessesIn(first).front().buffer != elementAccessesIn(second).front().buffer)
    return answer->second;
  const Visits &ours = visitsOf(first), &theirs = visitsOf(second);
  answer->second = !ours.threads.empty() && ours.bases == theirs.bases &&
                   llvm::all_of(ours.threads, [&](auto visit) {
                     int64_t other = theirs.threads.lookup_or(visit.first, kNobody);
                     return other == kNobody || (other != kSeveral && other == visit.second);
                   });
  return answer->second;
}

} // namespace mlir::tile
