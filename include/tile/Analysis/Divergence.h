// Which values and paths may differ between the threads that run a statement.
#ifndef TILE_ANALYSIS_DIVERGENCE_H
#define TILE_ANALYSIS_DIVERGENCE_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

/// Differences start at the thread's number, at shuffles, votes and atomics, and at private
/// buffers that a parallel loop or a role writes. The bodies of parallel loops are not described.
class Divergence {
public:
  explicit Divergence(KernelOp kernel);

  /// For a buffer: whether threads may see different contents, or a different part of it.
  bool varies(Value value) const { return varying.contains(value); }
  bool varies(ValueRange values) const {
    return llvm::any_of(values, [&](Value value) { return varies(value); });
  }
  /// Whether `op` is a loop or a branch that threads may take differently.
  bool splitsThreads(Operation *op) const;
  /// The outermost such op around `op`, or null.
  Operation *splitAround(Operation *op) const;
  /// Whether each thread must carry out `op` itself. If not, one can act for all.
  bool isPerThread(Operation *op) const;

private:
  void visit(Operation *op);
  void visitWrite(Operation *op, Value root);
  void flow(ValueRange from, ValueRange to);

  DenseSet<Value> varying;
};

/// Whether a kernel is written in terms of threads, so that its result may depend on their number.
bool isThreadLevel(KernelOp kernel);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_DIVERGENCE_H
