#include "tile/Analysis/Visitors.h"

#include "tile/Analysis/Buffers.h"
#include "tile/Analysis/Evaluator.h"

namespace mlir::tile {

/// The loops whose indices the values are computed from.
static SetVector<scf::ForOp> loopsBehind(ValueRange values) {
  SetVector<scf::ForOp> loops;
  SetVector<Value> sources(values.begin(), values.end());
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = sources[next];
    if (scf::ForOp loop = loopCountedBy(source))
      loops.insert(loop);
    else if (Operation *op = source.getDefiningOp(); op && isMemoryEffectFree(op))
      sources.insert_range(op->getOperands());
  }
  return loops;
}

std::optional<Visitors::Map> Visitors::enumerate(Operation *op) {
  ElementAccess access = elementAccessesIn(op).front();
  ShapedType type = shapedTypeOf(access.buffer);
  ThreadRange threads = threadsOf(op);
  SetVector<scf::ForOp> loops = loopsBehind(access.indices);
  SmallVector<int64_t> trips;
  int64_t steps = threads.size();
  for (scf::ForOp loop : loops) {
    std::optional<APInt> count = loop.getStaticTripCount();
    if (!count || count->isZero() || count->ugt(stepsLeft / steps) ||
        !getConstantIntValue(loop.getLowerBound()) || !getConstantIntValue(loop.getStep()))
      return std::nullopt;
    trips.push_back(count->getSExtValue());
    steps *= trips.back();
  }
  if (steps > stepsLeft || !type.hasStaticShape())
    return std::nullopt;

  Map map;
  Evaluator evaluator;
  SmallVector<int64_t> trip(trips.size());
  do {
    for (auto [each, number] : llvm::zip(loops, trip)) {
      scf::ForOp loop = each;
      evaluator.bind(loop.getInductionVar(),
                     Number{{},
                            *getConstantIntValue(loop.getLowerBound()) +
                                number * *getConstantIntValue(loop.getStep())});
    }
    for (int64_t thread = threads.begin; thread < threads.end; ++thread, --stepsLeft) {
      evaluator.setThread(thread);
      int64_t position = 0;
      for (auto [index, size] : llvm::zip(access.indices, type.getShape())) {
        std::optional<int64_t> known = evaluator.evaluate(index).constant();
        if (!known)
          return std::nullopt;
        position = position * size + *known;
      }
      if (int64_t &visitor = map.try_emplace(position, thread).first->second; visitor != thread)
        visitor = kSeveral;
    }
  } while (advance(trip, trips));
  return map;
}

const std::optional<Visitors::Map> &Visitors::mapOf(Operation *op) {
  auto [known, isNew] = maps.try_emplace(op);
  if (isNew)
    known->second = enumerate(op);
  return known->second;
}

bool Visitors::areApart(Operation *first, Operation *second) {
  if (!first || !second)
    return false;
  auto [answer, isNew] = answers.try_emplace({first, second}, false);
  if (!isNew ||
      elementAccessesIn(first).front().buffer != elementAccessesIn(second).front().buffer ||
      !mapOf(first) || !mapOf(second))
    return answer->second;
  const Map &others = *mapOf(second);
  answer->second = llvm::all_of(*mapOf(first), [&](std::pair<int64_t, int64_t> visit) {
    auto other = others.find(visit.first);
    return other == others.end() || (visit.second != kSeveral && visit.second == other->second);
  });
  return answer->second;
}

} // namespace mlir::tile
