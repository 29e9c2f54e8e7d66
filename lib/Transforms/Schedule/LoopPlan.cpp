#include "tile/Transforms/Schedule/LoopPlan.h"

#include "tile/Analysis/Storage.h"
#include "tile/Transforms/Iterations.h"

namespace mlir::tile {

static bool overlapsAny(const Effects &effects, Value root) {
  return llvm::any_of(llvm::concat<const Value>(effects.reads, effects.writes),
                      [&](Value other) { return mayOverlap(root, other); });
}

LoopPlan::LoopPlan(scf::ForOp loop, ArrayRef<Operation *> ops) : loop(loop) {
  std::vector<SetVector<Operation *>> inputs;
  for (Operation *op : ops) {
    Effects effects = Effects::of(op);
    for (Operation *input : inputs.emplace_back(inputsWithin(loop, op)))
      if (!llvm::is_contained(ops, input))
        effects.reads.insert_range(Effects::of(input).reads);
    statements.push_back({op, effects, 0, 0, statements.size()});
  }
  for (const PlannedStatement &second : statements) {
    auto release = dyn_cast<ReleaseOp>(second.op);
    for (const PlannedStatement &first : ArrayRef(statements).take_front(second.position)) {
      auto add = [&](Value cause, bool isCarried) {
        dependences.push_back({first.position, second.position, cause, isCarried});
      };
      SetVector<Value> written = first.effects.writes;
      written.insert_range(second.effects.writes);
      for (Value root : written)
        if (overlapsAny(first.effects, root) && overlapsAny(second.effects, root))
          add(root, /*isCarried=*/true);
      if (inputs[second.position].contains(first.op))
        add(first.op->getResult(0), /*isCarried=*/false);
      else if (release && inputs[first.position].contains(release.getSlot().getDefiningOp()))
        add(release.getSlot(), /*isCarried=*/false);
    }
  }
}

bool LoopPlan::keepsWithinIteration(const Dependence &dependence) const {
  return statements[dependence.first].time() < statements[dependence.second].time();
}

bool LoopPlan::keepsBetweenIterations(const Dependence &dependence) const {
  return !dependence.isCarried || versions.contains(dependence.cause) ||
         statements[dependence.second].time() < statements[dependence.first].time(1);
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
    if (isa<WaitOp, ReleaseOp>(statement->op))
      continue;
    int64_t behind = statement->stage - firstStage();
    parts.push_back(std::to_string(lineOf(statement->op)) +
                    (behind > 0 ? " (" + std::to_string(behind) + " behind)" : ""));
  }
  parts.erase(llvm::unique(parts), parts.end());
  return llvm::join(parts, ", ");
}

void LoopPlan::replay(ScalarBuilder &b, const PlannedStatement &statement,
                      IRMapping &mapping) const {
  for (const auto &[root, byStage] : versions)
    if (statement.effects.touches(root))
      mapViews(b, loop, root, byStage.at(statement.stage), mapping);
  cloneWithInputs(b, loop, statement.op, mapping);
}

static void moveOn(ScalarBuilder &b, Value from, Value to) {
  if (shapedTypeOf(from).getRank() == 0)
    b.write(to, b.read(from));
  else
    CopyOp::create(b, from, to);
}

void LoopPlan::expandGuarded() {
  int64_t first = firstStage(), last = lastStage();
  auto original = llvm::to_vector(llvm::make_pointer_range(loop.getBody()->without_terminator()));
  ScalarBuilder b(loop);
  Value begin = loop.getLowerBound(), end = loop.getUpperBound();
  loop.setUpperBound(b.add(end, last - first));
  b.setInsertionPoint(loop.getBody()->getTerminator());

  // Neighbours of one stage share a guard, so that a load stays in the block of its consumers.
  SmallVector<const PlannedStatement *> ordered = step();
  for (ArrayRef rest = ordered; !rest.empty();) {
    int64_t stage = rest.front()->stage;
    ArrayRef run = rest.take_while([&](auto *statement) { return statement->stage == stage; });
    rest = rest.drop_front(run.size());
    Value index = b.add(loop.getInductionVar(), first - stage);
    Value exists =
        b.both(stage > first ? b.compare(arith::CmpIPredicate::sge, index, begin) : Value(),
               stage < last ? b.less(index, end) : Value());
    b.when(exists, [&] {
      // The clamp changes nothing here, but keeps the index's range known.
      Value clamped = exists ? b.max(b.min(index, b.add(end, -1)), begin) : index;
      for (const PlannedStatement *statement : run) {
        IRMapping mapping;
        mapping.map(loop.getInductionVar(), clamped);
        replay(b, *statement, mapping);
      }
    });
  }
  // Each version moves on to the next stage.
  for (auto &[root, byStage] : versions)
    for (auto version = byStage.rbegin(); std::next(version) != byStage.rend(); ++version)
      moveOn(b, std::next(version)->second, version->second);
  for (Operation *op : llvm::reverse(original))
    op->erase();
}

SmallVector<Value> LoopPlan::buildStep(ScalarBuilder &b, std::array<Value, 2> indices,
                                       ValueRange carried) {
  std::array<IRMapping, 2> mappings;
  for (auto [mapping, index] : llvm::zip(mappings, indices))
    mapping.map(loop.getInductionVar(), index);
  mappings[0].map(loop.getRegionIterArgs(), carried);
  for (const PlannedStatement *statement : step())
    if (indices[statement->stage])
      replay(b, *statement, mappings[statement->stage]);
  if (!indices[0])
    return carried;
  Operation *yield = cloneWithInputs(b, loop, loop.getBody()->getTerminator(), mappings[0]);
  SmallVector<Value> yielded = yield->getOperands();
  yield->erase();
  return yielded;
}

scf::ForOp LoopPlan::expandPeeled() {
  ScalarBuilder b(loop);
  Value begin = loop.getLowerBound(), end = loop.getUpperBound();
  scf::ForOp steady;
  auto steps = [&] {
    SmallVector<Value> carried = buildStep(b, {begin, Value()}, loop.getInitArgs());
    steady = scf::ForOp::create(
        b, b.add(begin, 1), end, loop.getStep(), carried,
        [&](OpBuilder &builder, Location location, Value index, ValueRange arguments) {
          ScalarBuilder inner(location, builder);
          scf::YieldOp::create(inner, buildStep(inner, {index, inner.add(index, -1)}, arguments));
        });
    steady->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
    return buildStep(b, {Value(), b.max(b.add(end, -1), begin)}, steady.getResults());
  };
  loop->replaceAllUsesWith(
      b.branch(b.less(begin, end), steps, [&] { return SmallVector<Value>(loop.getInitArgs()); }));
  loop.erase();
  return steady;
}

} // namespace mlir::tile
