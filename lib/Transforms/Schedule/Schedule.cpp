// Carries out a schedule that the author wrote: a statement of stage s runs s iterations behind
// stage 0, and `order` is its position within one step.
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

namespace mlir::tile {

#define GEN_PASS_DEF_TILESCHEDULE
#include "tile/Transforms/Passes.h.inc"

namespace {
struct Statement {
  Operation *op;
  Effects effects;
  int64_t stage = 0, order = 0;
  /// Breaks ties of order, for a load that has joined its consumer.
  int64_t position = 0;

  /// When it runs for the iteration that is `later` than the first.
  auto time(int64_t later = 0) const { return std::tuple(stage + later, order, position); }
};

class Scheduler {
public:
  Scheduler(scf::ForOp loop, const Chip &chip)
      : loop(loop), chip(chip), written(Effects::of(loop).writes) {}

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
    findStatements();
    for (const Statement &statement : statements)
      if (!statement.op->use_empty())
        return emitError(statement.op->getLoc())
               << "in a loop with a manual schedule, a statement cannot both write memory and set "
                  "a name; split it in two, or keep the value in a buffer";
    if (failed(readSchedule()) || failed(checkWithinIteration()))
      return failure();
    int64_t depth = lastStage() + 1;
    joinLoadsToConsumers();
    if (failed(makeVersions()))
      return failure();
    expand();
    loop->setAttr(kStagesAttr, Builder(loop).getI64IntegerAttr(depth));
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

  int64_t lastStage() const {
    return llvm::max_element(statements, [](auto &a, auto &b) { return a.stage < b.stage; })->stage;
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

  void findStatements() {
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(loop.getBody()->without_terminator()))) {
      Effects effects = Effects::of(op);
      Operation *next = op->getNextNode();
      while (next && Effects::of(next).writes.empty())
        next = next->getNextNode();
      if (!effects.writes.empty() || synchronizes(op) || containsOp(op, isObservable))
        statements.push_back({op});
      else if (op->getNumResults() == 1 && !feedsNextStatement(op, next) &&
               llvm::any_of(effects.reads, [&](Value root) { return written.contains(root); }))
        statements.push_back({keepInVariable(op)});
      else if (isa<AllocOp>(op))
        op->moveBefore(loop);
    }
    for (Statement &statement : statements) {
      statement.effects = Effects::of(statement.op);
      for (Operation *input : inputsWithin(loop, statement.op))
        statement.effects.reads.insert_range(Effects::of(input).reads);
    }
  }

  LogicalResult readSchedule() {
    auto stages = dyn_cast<DenseI64ArrayAttr>(loop->removeAttr(kStageListAttr));
    auto orders = dyn_cast_if_present<DenseI64ArrayAttr>(loop->removeAttr(kOrderListAttr));
    auto count = static_cast<int64_t>(statements.size());
    if (!stages || !orders || count == 0 || stages.size() != count || orders.size() != count)
      return error() << "the loop has " << count
                     << " statements, so stage and order need that many entries each";
    if (*llvm::min_element(stages.asArrayRef()) < 0 ||
        std::set(orders.asArrayRef().begin(), orders.asArrayRef().end()).size() !=
            statements.size())
      return error() << "stages cannot be negative, and no two statements can have the same order";
    for (auto [position, statement] : llvm::enumerate(statements))
      statement = {statement.op, statement.effects, stages[position], orders[position],
                   static_cast<int64_t>(position)};
    return success();
  }

  /// Calls `check` for each pair of statements, in source order, and buffer that they conflict on.
  LogicalResult
  forEachConflict(function_ref<LogicalResult(Statement &, Statement &, Value)> check) {
    for (auto [index, second] : llvm::enumerate(statements)) {
      for (Statement &first : MutableArrayRef(statements).take_front(index)) {
        for (Value root : llvm::concat<const Value>(first.effects.writes, second.effects.writes))
          if (first.effects.touches(root) && second.effects.touches(root) &&
              failed(check(first, second, root)))
            return failure();
      }
    }
    return success();
  }

  static unsigned lineOf(const Statement &statement) {
    auto location = statement.op->getLoc()->findInstanceOf<FileLineColLoc>();
    return location ? location.getLine() : 0;
  }

  LogicalResult checkWithinIteration() {
    return forEachConflict([&](Statement &first, Statement &second, Value root) -> LogicalResult {
      if (first.time() < second.time())
        return success();
      return emitError(second.op->getLoc())
             << "the schedule runs this before line " << lineOf(first)
             << ", which it must follow for the sake of " << nameOf(root)
             << "; give it a later stage, or the same stage and a later order";
    });
  }

  SmallVector<Statement *> statementsTouching(Value root) {
    SmallVector<Statement *> touching;
    for (Statement &statement : statements)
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
    for (Statement &load : statements) {
      std::optional<Transfer> transfer = Transfer::of(load.op, facts, chip);
      if (!transfer || !transfer->goes(Space::Global, Space::Shared) ||
          llvm::any_of(load.effects.reads, [&](Value root) {
            return written.contains(root) || waiting.contains(root);
          }))
        continue;
      SmallVector<Statement *> users = statementsTouching(rootOf(transfer->dest));
      if (users.size() < 2 || users.front() != &load || !isPrivate(rootOf(transfer->dest)) ||
          llvm::any_of(ArrayRef(users).drop_front(),
                       [&](Statement *user) { return user->stage != users[1]->stage; }))
        continue;
      load.stage = users[1]->stage;
      load.order = users[1]->order;
      for (Statement *user : users)
        load.order = user == &load ? load.order : std::min(load.order, user->order);
    }
  }

  LogicalResult makeVersions() {
    return forEachConflict([&](Statement &first, Statement &second, Value root) -> LogicalResult {
      if (second.time() < first.time(1) || versions.contains(root))
        return success();
      if (!isPrivate(root))
        return emitError(first.op->getLoc())
               << "the schedule runs this before line " << lineOf(second)
               << " of the previous iteration, but " << nameOf(root)
               << " carries a value between iterations or out of the loop; put the two in one "
                  "stage";
      OpBuilder builder(loop);
      SmallVector<Statement *> users = statementsTouching(root);
      for (Statement *user : users)
        for (int64_t stage = users.front()->stage; stage <= user->stage; ++stage)
          if (!versions[root].contains(stage))
            versions[root][stage] = builder.clone(*root.getDefiningOp())->getResult(0);
      return success();
    });
  }

  void expand() {
    llvm::sort(statements, [](auto &a, auto &b) {
      return std::pair(a.order, a.position) < std::pair(b.order, b.position);
    });
    int64_t last = lastStage();
    int64_t first =
        llvm::min_element(statements, [](auto &a, auto &b) { return a.stage < b.stage; })->stage;
    auto original = llvm::to_vector(llvm::make_pointer_range(loop.getBody()->without_terminator()));
    ScalarBuilder b(loop);
    Value begin = loop.getLowerBound(), end = loop.getUpperBound();
    loop.setUpperBound(b.add(end, last - first));
    b.setInsertionPoint(loop.getBody()->getTerminator());

    // Neighbours of one stage share a guard, so that a load stays in the block of its consumers.
    for (ArrayRef<Statement> rest = statements; !rest.empty();) {
      int64_t stage = rest.front().stage;
      ArrayRef<Statement> run =
          rest.take_while([&](const Statement &s) { return s.stage == stage; });
      rest = rest.drop_front(run.size());
      Value index = b.add(loop.getInductionVar(), first - stage);
      Value exists =
          b.both(stage > first ? b.compare(arith::CmpIPredicate::sge, index, begin) : Value(),
                 stage < last ? b.less(index, end) : Value());
      b.when(exists, [&] {
        // The clamp changes nothing here, but keeps the index's range known.
        Value clamped = exists ? b.max(b.min(index, b.add(end, -1)), begin) : index;
        for (const Statement &statement : run)
          replay(b, statement, clamped);
      });
    }
    // Each version moves on to the next stage.
    for (auto &[root, byStage] : versions)
      for (auto version = byStage.rbegin(); std::next(version) != byStage.rend(); ++version)
        moveOn(b, std::next(version)->second, version->second);
    for (Operation *op : llvm::reverse(original))
      op->erase();
  }

  void replay(ScalarBuilder &b, const Statement &statement, Value index) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), index);
    for (auto &[root, byStage] : versions)
      if (statement.effects.touches(root))
        mapViews(b, loop, root, byStage[statement.stage], mapping);
    cloneWithInputs(b, loop, statement.op, mapping);
  }

  static void moveOn(ScalarBuilder &b, Value from, Value to) {
    if (shapedTypeOf(from).getRank() == 0)
      b.write(to, b.read(from));
    else
      CopyOp::create(b, from, to);
  }

  scf::ForOp loop;
  const Chip &chip;
  SetVector<Value> written;
  DenseSet<Value> waiting;
  std::vector<Statement> statements;
  llvm::MapVector<Value, std::map<int64_t, Value>> versions;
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
