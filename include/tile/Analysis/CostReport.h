// The remarks that say how a GPU kernel's loops reach memory, and where its time probably goes.

#ifndef TILE_ANALYSIS_COSTREPORT_H
#define TILE_ANALYSIS_COSTREPORT_H

#include "tile/Analysis/Buffers.h"
#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// The emitter says which instructions it has chosen for each access, as only it knows that.
class CostReport {
public:
  struct Instruction {
    /// What one lane moves.
    int64_t bytes;
    /// How many of a thread's iterations it serves.
    int64_t iterations;
    /// Whether the lanes' addresses are those of their first iterations, unlike in `ldmatrix`.
    bool followsLayout = true;
  };

  explicit CostReport(const Chip &chip) : chip(&chip) {}
  void record(Operation *access, Instruction instruction) {
    instructions.try_emplace(access, instruction);
  }
  void report(KernelOp kernel) const;

private:
  /// Makes the remarks on an access, and gives the cycles that it takes each time it is reached.
  double reportAccess(const ElementAccess &access, bool namesWidth) const;

  const Chip *chip;
  DenseMap<Operation *, Instruction> instructions;
};

/// How often each thread reaches `op`, with a guess for each count that only a call gives.
double tripsOf(Operation *op);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_COSTREPORT_H
