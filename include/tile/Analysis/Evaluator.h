// Computes integers at compile time, for given iterations of loops and a given thread.

#ifndef TILE_ANALYSIS_EVALUATOR_H
#define TILE_ANALYSIS_EVALUATOR_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// The result of an op on one or two known integers, all sign-extended. An op with one operand
/// ignores `y`.
std::optional<int64_t> foldIntegers(Operation *op, int64_t x, int64_t y);

/// The values from which an op's result is computed. A branch counts as a select: its condition,
/// and what each side yields.
SmallVector<Value> inputsOf(Value result);

/// Steps to the next point of a box in row-major order, or gives false after the last.
bool advance(MutableArrayRef<int64_t> point, ArrayRef<int64_t> extents);

/// A constant, plus a value that is known only at run time unless `unknown` is null.
struct Number {
  Value unknown;
  int64_t offset = 0;

  std::optional<int64_t> constant() const { return unknown ? std::nullopt : std::optional(offset); }
};

/// Its answers are exact, and so can prove things. `Fingerprints` folds by the same rules, but
/// hashes what is unknown, which is quicker where a whole loop is searched.
class Evaluator {
public:
  /// Two unknowns that are computed in the same way from the same values come out as one.
  Number evaluate(OpFoldResult given);

  /// Gives an argument of a loop's body a value, or takes it away.
  void bind(Value argument, std::optional<Number> number);
  void setThread(std::optional<int64_t> number);
  bool hasThread() const { return thread.has_value(); }

private:
  Number compute(Value value);
  Value representativeOf(Value value);

  DenseMap<Value, Number> bound, computed;
  std::optional<int64_t> thread;
  DenseMap<Value, Value> representatives;
  std::map<SmallVector<const void *>, Value> byDefinition;
  int depth = 0;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_EVALUATOR_H
