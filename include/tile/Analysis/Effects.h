// Which buffers an op reads and writes.

#ifndef TILE_ANALYSIS_EFFECTS_H
#define TILE_ANALYSIS_EFFECTS_H

#include "tile/Analysis/Windows.h"

namespace mlir::tile {

/// The effects of `op` itself on the buffers that it names.
SmallVector<MemoryEffects::EffectInstance> declaredEffectsOf(Operation *op);

/// The roots that an op and everything inside it read and write. An op that does not declare its
/// effects touches every buffer.
struct Effects {
  SetVector<Value> reads, writes;

  static Effects of(Operation *op);

  /// These count an access through any root that may alias `tile`.
  bool mayRead(Value tile) const;
  bool mayWrite(Value tile) const;
  bool touches(Value tile) const { return mayRead(tile) || mayWrite(tile); }
  /// Whether one of the two may write what the other touches.
  bool conflictsWith(const Effects &other) const;
};

/// The ops that name `root` in an access, directly or through views. For a tensor, which may have
/// aliases, ask `dependentsOf` instead.
SmallVector<Operation *> accessorsOf(Value root);
/// The same, and those of `opaqueOps` that stand where `root` is in scope. The caller collects them
/// once, as a search for each buffer would take quadratic time.
SmallVector<Operation *> accessorsOf(Value root, ArrayRef<Operation *> opaqueOps);

/// Whether `op` is a relaxed atomic addition whose result is unused, or a copy that adds. Such ops
/// may take effect in any order.
bool onlyAdds(Operation *op);

/// Whether `op` is a loop or a copy in which the threads themselves write to shared memory.
bool threadsWriteShared(Operation *op);

/// Whether `op` sets every element of `root` and reads none.
bool overwrites(Operation *op, Value root);
/// Whether all that `op` does is to set `fragment` to zero.
bool onlyClears(Operation *op, Value fragment);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_EFFECTS_H
