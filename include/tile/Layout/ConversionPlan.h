// How a tile gets from one layout to another. This knows nothing of the IR.

#ifndef TILE_LAYOUT_CONVERSIONPLAN_H
#define TILE_LAYOUT_CONVERSIONPLAN_H

#include "tile/Layout/Layout.h"
#include "tile/Layout/ThreadFunction.h"

#include <vector>

namespace mlir::tile {

/// The cheapest way that works and, unless that is shared memory, the program that each thread
/// runs. The program moves *words*: one element, or several narrow ones that stay together in both
/// layouts. Its values are numbered, first the source's words and then the result of each step.
struct ConversionPlan {
  enum class Method : uint8_t { Registers, Shuffles, SharedMemory };

  struct Step {
    enum class Kind : uint8_t {
      /// `operand` where the function is one, and `otherwise` where it is zero.
      Select,
      /// `operand` of the lane that the function names.
      Shuffle
    };
    Kind kind;
    /// An index into `functions`.
    int64_t function;
    int64_t operand, otherwise;
  };

  /// The registers that make up a word, lowest bits first.
  using Word = SmallVector<int64_t, 4>;
  struct Result {
    Word registers;
    int64_t value;
  };

  Method method = Method::SharedMemory;
  /// Whether some element has to reach a warp that does not hold it.
  bool crossesWarps = false;
  /// An estimate for one warp, in the time that a select takes.
  int64_t cost = 0;

  std::vector<Word> sources;
  std::vector<ThreadFunction> functions;
  std::vector<Step> steps;
  /// A word that is padding in every thread has no result.
  std::vector<Result> results;

  /// Both layouts must cover `shape`, with the same number of threads. Time is proportional to the
  /// threads times the registers.
  static ConversionPlan of(const Layout &from, const Layout &to, ArrayRef<int64_t> shape,
                           int64_t elementBits, int64_t warpSize);

  int64_t count(Step::Kind kind) const;
};

} // namespace mlir::tile

#endif // TILE_LAYOUT_CONVERSIONPLAN_H
