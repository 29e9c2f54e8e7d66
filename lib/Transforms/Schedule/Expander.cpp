// Writes a planned loop out. With a load two stages ahead, and a release one behind:
//
//                                     for k in the first two: load(k)
//   for k: load(k); use(k)      =>    for k: load(k + 2); use(k); release(k - 1)
//          release(k)                 release(the last)
//
// A statement is guarded wherever its iteration may not exist.

#include "tile/Analysis/Channels.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Schedule/LoopPlan.h"

namespace mlir::tile {

namespace {
/// A run of steps that share their code.
struct Stretch {
  /// The stages that take part.
  int64_t first, last;
  /// The stages up to `begun` are past the loop's start, and those from `unfinished` on are not
  /// past its end.
  int64_t begun, unfinished;
};

class Expander {
public:
  explicit Expander(const LoopPlan &plan)
      : plan(plan), loop(plan.loop), begin(loop.getLowerBound()), end(loop.getUpperBound()),
        first(plan.firstStage()), last(plan.lastStage()) {
    for (const PlannedStatement &wait : plan.statements) {
      auto usesLater = [&](const PlannedStatement &user) {
        return user.stage > wait.stage && user.inputs.contains(wait.op);
      };
      if (isa<WaitOp>(wait.op) && llvm::any_of(plan.statements, usesLater))
        heldSlots.insert(wait.op->getResult(0));
    }
  }

  /// Gives what takes the place of the loop's results.
  SmallVector<Value> build(ScalarBuilder &b, Ends ends) {
    SmallVector<Value> carried = loop.getInitArgs();
    if (!heldSlots.empty())
      carried.append(heldSlots.size(), NoSlotOp::create(b));
    if (ends == Ends::Guarded)
      return buildLoop(b, {0, last, 0, last}, begin, b.add(end, last), carried);
    if (first < 0)
      b.loop(b.i32(first), b.i32(0), b.i32(1), [&](Value count) {
        buildStep(b, {first, -1, first, 0}, b.add(begin, b.mul(count, loop.getStep())), carried);
      });
    if (ends == Ends::Apart) {
      carried = buildLoop(b, {first, last, 0, 0}, begin, end, carried);
      return buildStep(b, {1, last, 0, 1}, end, carried);
    }
    auto allSteps = [&] {
      SmallVector<Value> after = buildStep(b, {first, 0, 0, 0}, begin, carried);
      after = buildLoop(b, {first, last, 1, 0}, b.add(begin, loop.getStep()), end, after);
      return buildStep(b, {1, last, 1, 1}, end, after);
    };
    return b.branch(b.less(begin, end), allSteps, [&] { return carried; });
  }

  scf::ForOp steady;

private:
  SmallVector<Value> buildLoop(ScalarBuilder &b, Stretch stretch, Value from, Value to,
                               ValueRange carried) {
    steady = scf::ForOp::create(
        b, from, to, loop.getStep(), carried,
        [&](OpBuilder &builder, Location location, Value index, ValueRange arguments) {
          ScalarBuilder inner(location, builder);
          scf::YieldOp::create(inner, buildStep(inner, stretch, index, arguments));
        });
    steady->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
    return steady.getResults();
  }

  Value stepsAfter(ScalarBuilder &b, Value index, int64_t count) {
    return b.add(index, b.mul(loop.getStep(), count));
  }

  /// Maps the counter to the iteration that `stage` has in a step, and gives whether that exists.
  Value enter(ScalarBuilder &b, Stretch stretch, Value index, int64_t stage, IRMapping &mapping) {
    Value iteration = stepsAfter(b, index, -stage), exists;
    if (stage > stretch.begun)
      exists = b.less(stepsAfter(b, begin, stage - 1), index);
    if (stage < stretch.unfinished)
      exists = b.both(exists, b.less(iteration, end));
    // The clamps change nothing where the iteration exists, but keep its range known.
    if (isOneInteger(loop.getStep()) && stage < stretch.unfinished)
      iteration = b.min(iteration, b.add(end, -1));
    if (stage > std::min<int64_t>(stretch.begun, 0))
      iteration = b.max(iteration, begin);
    mapping.map(loop.getInductionVar(), iteration);
    return exists;
  }

  void replay(ScalarBuilder &b, ArrayRef<const PlannedStatement *> run, IRMapping &mapping) {
    for (const PlannedStatement *statement : run) {
      for (const auto &[root, byStage] : plan.versions)
        if (statement->effects.touches(root))
          mapViews(b, loop, root, byStage.at(statement->stage), mapping);
      cloneWithInputs(b, loop, statement->op, mapping);
    }
  }

  /// Gives what the step carries on.
  SmallVector<Value> buildStep(ScalarBuilder &b, Stretch stretch, Value index, ValueRange carried) {
    auto ordered = llvm::filter_to_vector(plan.step(), [&](const PlannedStatement *statement) {
      return stretch.first <= statement->stage && statement->stage <= stretch.last;
    });
    std::map<int64_t, std::pair<Value, IRMapping>> stages;
    auto stateOf = [&](int64_t stage) -> std::pair<Value, IRMapping> & {
      auto [place, isNew] = stages.try_emplace(stage);
      auto &[exists, mapping] = place->second;
      if (isNew) {
        exists = enter(b, stretch, index, stage, mapping);
        if (stage == 0)
          mapping.map(loop.getRegionIterArgs(), carried);
        else
          mapping.map(heldSlots, carried.take_back(heldSlots.size()));
      }
      return place->second;
    };
    // Neighbours of one stage share a guard, so that a load stays in the block of its consumers.
    for (ArrayRef rest = ordered; !rest.empty();) {
      int64_t stage = rest.front()->stage;
      ArrayRef run = rest.take_while([&](auto *statement) { return statement->stage == stage; });
      rest = rest.drop_front(run.size());
      auto &[exists, mapping] = stateOf(stage);
      if (!exists) {
        replay(b, run, mapping);
        continue;
      }
      IRMapping guarded = mapping;
      SmallVector<ProduceOp> loads;
      for (const PlannedStatement *statement : run)
        llvm::append_range(loads, collect<ProduceOp>(statement->op));
      whenOrSkip(b, exists, loads, [&] { replay(b, run, guarded); });
    }
    moveVersionsOn(b);
    if (stretch.first > 0 || stretch.last < 0)
      return carried;
    IRMapping &mapping = stateOf(0).second;
    Operation *yield = cloneWithInputs(b, loop, loop.getBody()->getTerminator(), mapping);
    SmallVector<Value> next = yield->getOperands();
    yield->erase();
    for (Value slot : heldSlots)
      next.push_back(mapping.lookup(slot));
    return next;
  }

  void moveVersionsOn(ScalarBuilder &b) {
    for (const auto &[root, byStage] : plan.versions)
      for (auto to = byStage.rbegin(), from = std::next(to); from != byStage.rend(); to = from++) {
        if (shapedTypeOf(root).getRank() == 0)
          b.write(to->second, b.read(from->second));
        else
          CopyOp::create(b, from->second, to->second);
      }
  }

  const LoopPlan &plan;
  scf::ForOp loop;
  Value begin, end;
  int64_t first, last;
  /// The slots that stage zero takes and a later one uses, which the new loop carries.
  SetVector<Value> heldSlots;
};
} // namespace

void whenOrSkip(ScalarBuilder &b, Value condition, ArrayRef<ProduceOp> loads,
                function_ref<void()> body) {
  auto counted = llvm::filter_to_vector(
      loads, [](ProduceOp load) { return !usesBarriers(channelOf(load.getChannel())); });
  if (counted.empty())
    return b.when(condition, body);
  auto branch = scf::IfOp::create(b, condition, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.elseYield());
  for (ProduceOp load : counted)
    SkipOp::create(b, load.getChannel());
  b.setInsertionPoint(branch.thenYield());
  body();
}

scf::ForOp LoopPlan::expand(Ends ends) {
  ScalarBuilder b(loop);
  Expander expander(*this);
  SmallVector<Value> results = expander.build(b, ends);
  loop->replaceAllUsesWith(ArrayRef(results).take_front(loop.getNumResults()));
  loop.erase();
  eraseDeadScalars(*expander.steady.getBody());
  eraseDeadScalars(*expander.steady->getBlock());
  return expander.steady;
}

} // namespace mlir::tile
