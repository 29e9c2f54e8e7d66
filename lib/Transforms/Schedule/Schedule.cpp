// Checks the plan that an author wrote for a loop, with `stage` and `order`, and carries it out.
//
// Two statements that touch a buffer, one of them writing, must keep their order within an
// iteration. Between iterations they must too, unless each iteration starts by overwriting the
// buffer; then each stage gets a version of its own. A load from global to shared memory that one
// later stage consumes needs no versions: it joins that stage, and a multi-buffer runs it ahead.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/LoopPlan.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESCHEDULE
#include "tile/Transforms/Passes.h.inc"

namespace {
class Scheduler {
public:
  Scheduler(scf::ForOp loop, const Chip &chip)
      : loop(loop), chip(chip), written(Effects::of(loop).writes), plan(loop, {}) {}

  LogicalResult run() {
    if (loop.getNumResults() != 0 || !isOneInteger(loop.getStep()))
      return error()
             << "a loop with a manual schedule cannot carry a Python variable; keep it in a buffer";
    if (writesThroughAlias()) {
      remarkMissed(loop, "manual-schedule-dropped",
                   "loop: the manual schedule is left out, as tensors in the loop may overlap");
      loop->removeAttr(kStageListAttr);
      loop->removeAttr(kOrderListAttr);
      return success();
    }
    SmallVector<Operation *> statements = findStatements();
    for (Operation *statement : statements)
      if (!statement->use_empty())
        return emitError(statement->getLoc())
               << "in a loop with a manual schedule, a statement cannot both write memory and set "
                  "a name; split it in two, or keep the value in a buffer";
    plan = LoopPlan(loop, statements);
    dependences = plan.dependences();
    if (failed(readSchedule()) || failed(checkWithinIteration()))
      return failure();
    int64_t depth = plan.lastStage() + 1;
    joinLoadsToConsumers();
    for (int64_t first = plan.firstStage(); PlannedStatement &statement : plan.statements)
      statement.stage -= first;
    if (failed(makeVersions()))
      return failure();
    remarkPassed(loop, "manual-schedule", "loop: as you planned it, a step runs lines {lines}",
                 {{"lines", plan.describe()}});
    loop->setAttr(kStagesAttr, Builder(loop).getI64IntegerAttr(depth));
    plan.expand(Ends::Guarded);
    return success();
  }

private:
  InFlightDiagnostic error() { return emitError(loop.getLoc()); }

  /// Whether the loop writes a tensor that may alias another of its tensors. The author's schedule
  /// cannot have allowed for such a dependence.
  bool writesThroughAlias() {
    Effects effects = Effects::of(loop);
    return llvm::any_of(llvm::concat<const Value>(effects.reads, effects.writes), [&](Value root) {
      return llvm::any_of(written,
                          [&](Value other) { return other != root && mayAlias(root, other); });
    });
  }

  /// Whether only the next statement uses the value, so that it can be read as part of that.
  bool feedsNextStatement(Operation *op, Operation *next) {
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      user = loop.getBody()->findAncestorOpInBlock(*user);
      return user == next || (Effects::of(user).writes.empty() && feedsNextStatement(user, next));
    });
  }

  /// Makes a statement of reading a scalar, whose result then waits in a variable.
  Operation *keepInVariable(Operation *read) {
    ScalarBuilder b(loop);
    SmallVector<Value> variables;
    for (Value result : read->getResults()) {
      b.setInsertionPoint(loop);
      Value variable = variables.emplace_back(b.variable(result.getType(), "scalar"));
      for (OpOperand &use : llvm::make_early_inc_range(result.getUses())) {
        b.setInsertionPoint(use.getOwner());
        use.set(b.read(variable));
      }
      waiting.insert(variable);
    }
    b.setInsertionPointAfter(read);
    b.setLoc(read->getLoc());
    b.write(variables.front(), read->getResult(0));
    return read->getNextNode();
  }

  SmallVector<Operation *> findStatements() {
    SmallVector<Operation *> statements;
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(loop.getBody()->without_terminator()))) {
      Effects effects = Effects::of(op);
      Operation *next = op->getNextNode();
      while (next && Effects::of(next).writes.empty())
        next = next->getNextNode();
      if (!effects.writes.empty() || synchronizes(op) || containsOp(op, isObservable))
        statements.push_back(op);
      else if (op->getNumResults() == 1 && !feedsNextStatement(op, next) &&
               llvm::any_of(effects.reads, [&](Value root) { return written.contains(root); }))
        statements.push_back(keepInVariable(op));
      else if (isa<AllocOp>(op))
        op->moveBefore(loop);
    }
    return statements;
  }

  LogicalResult readSchedule() {
    auto stages = dyn_cast<DenseI64ArrayAttr>(loop->removeAttr(kStageListAttr));
    auto orders = dyn_cast_if_present<DenseI64ArrayAttr>(loop->removeAttr(kOrderListAttr));
    int64_t count = std::ssize(plan.statements);
    if (!stages || !orders || count == 0 || stages.size() != count || orders.size() != count)
      return error() << "the loop has " << count
                     << " statements, so stage and order need that many entries each";
    if (*llvm::min_element(stages.asArrayRef()) < 0 ||
        std::set(orders.asArrayRef().begin(), orders.asArrayRef().end()).size() !=
            plan.statements.size())
      return error() << "stages cannot be negative, and no two statements can have the same order";
    for (PlannedStatement &statement : plan.statements) {
      statement.stage = stages[statement.position];
      statement.order = orders[statement.position];
    }
    return success();
  }

  LogicalResult checkWithinIteration() {
    for (const Dependence &dependence : dependences)
      if (!plan.keepsWithinIteration(dependence))
        return emitError(plan.statements[dependence.second].op->getLoc())
               << "the schedule runs this before line "
               << lineOf(plan.statements[dependence.first].op)
               << ", which it must follow for the sake of " << nameOf(dependence.cause)
               << "; give it a later stage, or the same stage and a later order";
    return success();
  }

  SmallVector<PlannedStatement *> statementsTouching(Value root) {
    SmallVector<PlannedStatement *> touching;
    for (PlannedStatement &statement : plan.statements)
      if (statement.effects.touches(root))
        touching.push_back(&statement);
    return touching;
  }

  bool isPrivate(Value root) {
    return root.getDefiningOp<AllocOp>() && !isReadOutside(loop, root) &&
           (waiting.contains(root) || overwrites(statementsTouching(root).front()->op, root));
  }

  void joinLoadsToConsumers() {
    IntegerFacts facts;
    for (PlannedStatement &load : plan.statements) {
      std::optional<Transfer> transfer = Transfer::of(load.op, facts, chip);
      if (!transfer || !transfer->goes(Space::Global, Space::Shared) ||
          llvm::any_of(load.effects.reads, [&](Value root) {
            return written.contains(root) || waiting.contains(root);
          }))
        continue;
      SmallVector<PlannedStatement *> users = statementsTouching(rootOf(transfer->dest));
      if (users.size() < 2 || users.front() != &load || !isPrivate(rootOf(transfer->dest)) ||
          llvm::any_of(ArrayRef(users).drop_front(),
                       [&](PlannedStatement *user) { return user->stage != users[1]->stage; }))
        continue;
      load.stage = users[1]->stage;
      load.order = users[1]->order;
      for (PlannedStatement *user : users)
        load.order = user == &load ? load.order : std::min(load.order, user->order);
    }
  }

  LogicalResult makeVersions() {
    for (const Dependence &dependence : dependences) {
      if (plan.keepsBetweenIterations(dependence))
        continue;
      Value root = dependence.cause;
      if (!isPrivate(root))
        return emitError(plan.statements[dependence.first].op->getLoc())
               << "the schedule runs this before line "
               << lineOf(plan.statements[dependence.second].op)
               << " of the previous iteration, but " << nameOf(root)
               << " carries a value between iterations or out of the loop; put the two in one "
                  "stage";
      OpBuilder builder(loop);
      SmallVector<PlannedStatement *> users = statementsTouching(root);
      for (PlannedStatement *user : users)
        for (int64_t stage = users.front()->stage; stage <= user->stage; ++stage)
          if (!plan.versions[root].contains(stage))
            plan.versions[root][stage] = builder.clone(*root.getDefiningOp())->getResult(0);
    }
    return success();
  }

  scf::ForOp loop;
  const Chip &chip;
  SetVector<Value> written;
  DenseSet<Value> waiting;
  LoopPlan plan;
  std::vector<Dependence> dependences;
};

struct Schedule : impl::TileScheduleBase<Schedule> {
  void runOnOperation() override {
    auto scheduleAll = [](KernelOp kernel, const Chip &chip) {
      // Inner loops first, since an outer one copies them.
      SmallVector<scf::ForOp> loops = collect<scf::ForOp>(kernel);
      for (scf::ForOp loop : llvm::reverse(loops))
        if (loop->hasAttr(kStageListAttr) && failed(Scheduler(loop, chip).run()))
          return failure();
      promoteVariables(kernel);
      return success();
    };
    if (failed(forEachKernel(getOperation(), scheduleAll)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
