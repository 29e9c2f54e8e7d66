// The one description of a transfer, however it was written, and of the engines that can do it.

#ifndef TILE_ANALYSIS_TRANSFER_H
#define TILE_ANALYSIS_TRANSFER_H

#include "tile/Analysis/Integers.h"
#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// A copy op, a TMA op, an im2col, or a parallel loop that does nothing but copy elements.
struct Transfer {
  Operation *op;
  /// The buffers that the two sides index.
  Value source, dest;
  /// The two sides as rectangles. A loop has none, and an im2col only a destination.
  std::optional<Window> sourceWindow, destWindow;
  /// The two accesses of a loop.
  LoadOp load;
  StoreOp store;

  int64_t elements = 0;
  /// The longest run of elements that is one aligned vector on both sides.
  int64_t vector = 1;
  bool converts = false;
  /// Some elements may be out of bounds in the source. They are still written, with the fill.
  bool masked = false;
  bool fillsWithZero = true;
  /// Some elements may not be written at all.
  bool guarded = false;

  std::optional<Engine> requested;
  std::optional<Eviction> eviction;
  bool allowsTma = true;

  static std::optional<Transfer> of(Operation *op, IntegerFacts &facts, const Chip &chip);

  bool goes(Space from, Space to) const { return spaceOf(source) == from && spaceOf(dest) == to; }
  /// Why `engine` cannot do this transfer, or the empty string if it can.
  std::string refusal(Engine engine, IntegerFacts &facts, const Chip &chip) const;
};

/// Whether `op` is `tile.copy` on buffers, `linalg.copy` or `memref.copy`. The first operand of
/// each is the source and the second the destination.
bool isCopy(Operation *op);

/// How TMA cuts a tile of shared memory into the boxes that it moves one at a time.
/// There is an extent for each dimension of the tile. Empty if it cannot.
SmallVector<int64_t> tmaBox(const Window &shared);

/// Why TMA cannot do the im2col with any layout of its destination, or the empty string.
std::string im2colRefusal(Im2colOp op, IntegerFacts &facts, const Chip &chip);

/// Why TMA cannot gather or scatter these rows, or the empty string.
std::string fourRowsRefusal(Value matrix, Value four, Value column, IntegerFacts &facts);

/// Where a dimension of a window is cut short at an index of its buffer that the host knows, that
/// index: a tensor map can end there. Null if it is not cut short, and failure if it is otherwise.
FailureOr<Value> hostKnownEnd(const Window &window, size_t dim);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_TRANSFER_H
