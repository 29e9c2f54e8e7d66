// A plan for the statements of a serial loop, which gives each a stage and an order. The planned
// loop runs in *steps*: in step k, a statement of stage s works for iteration k - s, and the
// statements run by their order.
//
// Plans come from the author, and from the passes that run loads ahead, put gemms off, and hold
// slots for gemms in flight. All are checked against the same graph of dependences, and carried out
// by the same expander.

#ifndef TILE_TRANSFORMS_SCHEDULE_LOOPPLAN_H
#define TILE_TRANSFORMS_SCHEDULE_LOOPPLAN_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

struct PlannedStatement {
  Operation *op;
  /// With the reads of the other ops that it needs, which are repeated wherever it goes.
  Effects effects;
  /// The ops of the loop that it needs.
  SetVector<Operation *> inputs;
  int64_t stage = 0, order = 0;
  /// Its place in the source, which breaks ties of order.
  size_t position = 0;

  /// When it runs for the iteration that is `later` than the first.
  auto time(int64_t later = 0) const { return std::tuple(stage + later, order, position); }
};

/// Two statements that must keep their order within an iteration.
struct Dependence {
  size_t first, second;
  /// A buffer that one of them writes, or a value that passes between them.
  Value cause;
  /// After so many iterations `first` uses the same `cause` again, and so must follow `second`. It
  /// is zero for a value, of which each iteration has its own.
  int64_t distance;
};

/// Where the steps go in which only some stages have an iteration.
enum class Ends : uint8_t {
  /// In the loop, which gets longer. This is the shortest code.
  Guarded,
  /// Those for the stages below zero before the loop, and those for the stages above it after.
  Apart,
  /// The same, and the first step is written out too, so that stage one needs no guard.
  Peeled,
};

class LoopPlan {
public:
  /// The plan that changes nothing. `ops` stand in the loop's body, in this order.
  LoopPlan(scf::ForOp loop, ArrayRef<Operation *> ops);
  /// The same for all the ops that have effects.
  explicit LoopPlan(scf::ForOp loop);

  PlannedStatement &operator[](Operation *op) { return statements[positions.at(op)]; }

  std::vector<Dependence> dependences() const;
  bool keepsWithinIteration(const Dependence &dependence) const;
  bool keepsBetweenIterations(const Dependence &dependence) const;
  /// Whether it keeps every dependence in both ways.
  bool isSound() const;

  int64_t firstStage() const;
  int64_t lastStage() const;
  /// The statements in the order of a step.
  SmallVector<const PlannedStatement *> step() const;
  /// The lines of a step, as in "11 (2 ahead), 12, 17 (1 behind), 13".
  std::string describe() const;

  /// Replaces the loop, and gives the new one. Only slots may pass as values from one stage to a
  /// later one, and a stage above zero may use the counter only if that goes up by one.
  scf::ForOp expand(Ends ends);

  scf::ForOp loop;
  std::vector<PlannedStatement> statements;
  /// The buffers of which each stage has a version of its own, so that they carry no dependence.
  llvm::MapVector<Value, std::map<int64_t, Value>> versions;

private:
  void addDependences(const PlannedStatement &first, const PlannedStatement &second,
                      std::vector<Dependence> &found) const;

  DenseMap<Operation *, size_t> positions;
  Effects ofLoop;
};

/// Builds `body`, which makes `loads`, under a condition. The other path has their `tile.skip`.
void whenOrSkip(ScalarBuilder &b, Value condition, ArrayRef<ProduceOp> loads,
                function_ref<void()> body);

unsigned lineOf(Operation *op);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_LOOPPLAN_H
