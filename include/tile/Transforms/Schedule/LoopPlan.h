// A plan for the statements of a serial loop, which gives each a stage and an order. The planned
// loop runs in *steps*: in step k, a statement of stage s works for iteration k - s, and the
// statements run by their order.
//
// An author can write a plan, and tile-overlap makes them. Either is checked against the same
// graph of dependences, and carried out by the same expander.

#ifndef TILE_TRANSFORMS_SCHEDULE_LOOPPLAN_H
#define TILE_TRANSFORMS_SCHEDULE_LOOPPLAN_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

struct PlannedStatement {
  Operation *op;
  /// With the reads of the other ops that it needs, which are repeated wherever it goes.
  Effects effects;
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
  /// Whether all iterations use the same `cause`, so that the next `first` must follow `second`.
  bool isCarried;
};

class LoopPlan {
public:
  /// The plan that changes nothing. `ops` stand in the loop's body, in this order.
  LoopPlan(scf::ForOp loop, ArrayRef<Operation *> ops);

  bool keepsWithinIteration(const Dependence &dependence) const;
  bool keepsBetweenIterations(const Dependence &dependence) const;
  int64_t firstStage() const;
  int64_t lastStage() const;
  /// The statements in the order of a step.
  SmallVector<const PlannedStatement *> step() const;
  /// The lines of a step, as in "12, 17 (1 behind), 13".
  std::string describe() const;

  /// Lengthens the loop by the steps that fill and drain it, and guards each stage.
  void expandGuarded();
  /// For two stages and no versions: writes the first and the last step outside the loop, so that
  /// its body has no guards. Gives the new loop.
  scf::ForOp expandPeeled();

  scf::ForOp loop;
  std::vector<PlannedStatement> statements;
  std::vector<Dependence> dependences;
  /// The buffers of which each stage has a version of its own, so that they carry no dependence.
  llvm::MapVector<Value, std::map<int64_t, Value>> versions;

private:
  void replay(ScalarBuilder &b, const PlannedStatement &statement, IRMapping &mapping) const;
  /// Builds a step with the stages that have an index, and gives what its iteration carries on.
  SmallVector<Value> buildStep(ScalarBuilder &b, std::array<Value, 2> indices, ValueRange carried);
};

unsigned lineOf(Operation *op);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_LOOPPLAN_H
