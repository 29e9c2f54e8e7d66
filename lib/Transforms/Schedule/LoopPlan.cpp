#include "tile/Transforms/Schedule/LoopPlan.h"

#include "tile/Analysis/Storage.h"
#include "tile/Transforms/Iterations.h"

namespace mlir::tile {

static bool overlapsAny(const Effects &effects, Value root) {
  return llvm::any_of(llvm::concat<const Value>(effects.reads, effects.writes),
                      [&](Value other) { return mayOverlap(root, other); });
}

static SmallVector<Operation *> opsWithEffectsIn(scf::ForOp loop) {
  return llvm::filter_to_vector(llvm::make_pointer_range(loop.getBody()->without_terminator()),
                                std::not_fn(isMemoryEffectFree));
}

LoopPlan::LoopPlan(scf::ForOp loop) : LoopPlan(loop, opsWithEffectsIn(loop)) {}

LoopPlan::LoopPlan(scf::ForOp loop, ArrayRef<Operation *> ops)
    : loop(loop), ofLoop(Effects::of(loop)) {
  for (Operation *op : ops) {
    PlannedStatement statement{op, Effects::of(op), inputsWithin(loop, op), 0, 0, positions.size()};
    for (Operation *input : statement.inputs)
      if (!positions.contains(input))
        statement.effects.reads.insert_range(Effects::of(input).reads);
    positions[op] = statement.position;
    statements.push_back(std::move(statement));
  }
}

void LoopPlan::addDependences(const PlannedStatement &first, const PlannedStatement &second,
                              std::vector<Dependence> &found) const {
  auto add = [&](Value cause, int64_t distance) {
    found.push_back({first.position, second.position, cause, distance});
  };
  SetVector<Value> written = first.effects.writes;
  written.insert_range(second.effects.writes);
  for (Value root : written) {
    if (!overlapsAny(first.effects, root) || !overlapsAny(second.effects, root))
      continue;
    // Each load takes another slot. The multi-buffer of an outer loop stays the same here.
    ChannelOp channel = multiBufferChannelOf(root);
    bool fills = channel && containsOp(first.op, [&](Operation *op) {
                   return isa<ProduceOp>(op) && op->getOperand(0) == channel;
                 });
    add(root, fills ? static_cast<int64_t>(channel.getDepth()) : 1);
  }
  auto release = dyn_cast<ReleaseOp>(second.op);
  if (release && first.inputs.contains(release.getSlot().getDefiningOp()))
    add(release.getSlot(), 0);
  if (!second.inputs.contains(first.op))
    return;
  // A statement that runs ahead reads again what the loop never changes.
  bool isRepeated =
      second.stage < 0 && first.effects.writes.empty() && !isa<WaitOp>(first.op) &&
      llvm::none_of(first.effects.reads, [&](Value root) { return ofLoop.mayWrite(root); });
  if (!isRepeated)
    add(first.op->getResult(0), 0);
}

std::vector<Dependence> LoopPlan::dependences() const {
  std::vector<Dependence> found;
  for (const PlannedStatement &second : statements)
    for (const PlannedStatement &first : ArrayRef(statements).take_front(second.position))
      addDependences(first, second, found);
  return found;
}

bool LoopPlan::keepsWithinIteration(const Dependence &dependence) const {
  return statements[dependence.first].time() < statements[dependence.second].time();
}

bool LoopPlan::keepsBetweenIterations(const Dependence &dependence) const {
  return dependence.distance == 0 || versions.contains(dependence.cause) ||
         statements[dependence.second].time() <
             statements[dependence.first].time(dependence.distance);
}

bool LoopPlan::isSound() const {
  // Most pairs are as they were, and a long body has too many to compare their effects.
  std::vector<Dependence> atRisk;
  for (const PlannedStatement &second : statements)
    for (const PlannedStatement &first : ArrayRef(statements).take_front(second.position))
      if (first.stage != second.stage || first.order > second.order)
        addDependences(first, second, atRisk);
  return llvm::all_of(atRisk, [&](const Dependence &dependence) {
    return keepsWithinIteration(dependence) && keepsBetweenIterations(dependence);
  });
}

static bool hasEarlierStage(const PlannedStatement &a, const PlannedStatement &b) {
  return a.stage < b.stage;
}

int64_t LoopPlan::firstStage() const {
  return llvm::min_element(statements, hasEarlierStage)->stage;
}

int64_t LoopPlan::lastStage() const {
  return llvm::max_element(statements, hasEarlierStage)->stage;
}

SmallVector<const PlannedStatement *> LoopPlan::step() const {
  auto ordered = llvm::to_vector_of<const PlannedStatement *>(llvm::make_pointer_range(statements));
  llvm::stable_sort(ordered, [](auto *a, auto *b) { return a->order < b->order; });
  return ordered;
}

unsigned lineOf(Operation *op) {
  auto location = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return location ? location.getLine() : 0;
}

std::string LoopPlan::describe() const {
  SmallVector<std::string> parts;
  for (const PlannedStatement *statement : step()) {
    if (isa<WaitOp, ReleaseOp, AllocOp>(statement->op))
      continue;
    std::string &part = parts.emplace_back(std::to_string(lineOf(statement->op)));
    if (int64_t stage = statement->stage)
      part += llvm::formatv(" ({0} {1})", std::abs(stage), stage < 0 ? "ahead" : "behind");
  }
  parts.erase(llvm::unique(parts), parts.end());
  return llvm::join(parts, ", ");
}

} // namespace mlir::tile
