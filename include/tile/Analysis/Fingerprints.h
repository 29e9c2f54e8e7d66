// Evaluates the values of a parallel loop's body for one iteration, as far as they can be known.

#ifndef TILE_ANALYSIS_FINGERPRINTS_H
#define TILE_ANALYSIS_FINGERPRINTS_H

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Evaluator.h"

namespace mlir::tile {

/// A value as `symbolic + offset`, where `symbolic` is a hash of the part that is known only at run
/// time, or zero. Equal fingerprints mean equal values. Those that differ in their offsets alone
/// mean different values, and nothing follows from any others.
struct Fingerprint {
  uint64_t symbolic = 0;
  int64_t offset = 0;
  /// It comes from a loop, an atomic or memory that changes, so no other iteration has its match.
  bool isOpaque = false;

  bool isKnown() const { return symbolic == 0; }
  bool differsFrom(const Fingerprint &other) const {
    return symbolic == other.symbolic && offset != other.offset;
  }
  bool operator==(const Fingerprint &) const = default;
};

/// The part of a loop's body that some values depend on, ready to be evaluated many times.
class Fingerprints {
public:
  /// `inputs` are the indices that tell iterations apart. Any other index of `loop` stands for the
  /// same unknown in all of them.
  Fingerprints(ParallelOp loop, ValueRange inputs, const Divergence &divergence);

  /// Includes a value in later evaluations, and gives its position in them.
  size_t add(Value value);
  size_t size() const { return nodes.size(); }

  using Evaluation = SmallVector<Fingerprint>;
  Evaluation evaluate(ArrayRef<int64_t> inputs);

  /// Whether the value is a function of numbers or elements that differ between two evaluations.
  bool differs(size_t position, const Evaluation &first, const Evaluation &second) const;

private:
  enum class Kind : uint8_t { Input, Constant, Invariant, Opaque, Computed };
  struct Node {
    Value value;
    Kind kind;
    /// The number of an input, or a constant.
    int64_t number = 0;
    SmallVector<size_t, 3> operands;
  };

  Node classify(Value value);
  static Fingerprint compute(const Node &node, const Evaluation &earlier);

  ParallelOp loop;
  const Divergence &divergence;
  Effects effects;
  SmallVector<Node> nodes;
  DenseMap<Value, size_t> positions;
  uint64_t evaluations = 0;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_FINGERPRINTS_H
