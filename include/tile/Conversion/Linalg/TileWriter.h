// Writes the tile ops with which a block carries out one tile of a group.

#ifndef TILE_CONVERSION_LINALG_TILEWRITER_H
#define TILE_CONVERSION_LINALG_TILEWRITER_H

#include "tile/Conversion/Linalg/Groups.h"

namespace mlir::tile {

/// Every tile has its full, static shape, and may overhang the buffers. What one member leaves for
/// another stays in a fragment if the tile covers it, and otherwise goes through its buffer.
class TileWriter {
public:
  /// `isSeenOutside` says whether anything but the group uses a buffer.
  TileWriter(ScalarBuilder &b, const Group &group, Tiling tiling,
             std::function<bool(Value)> isSeenOutside);

  /// A new kernel with a block for each tile.
  KernelOp writeKernel(StringRef name);
  /// Loops over the tiles, inside the kernel that the builder is in.
  void writeLoops();

private:
  using Axes = SmallVector<unsigned>;
  /// For each axis, an element's place in the tile, or null for its start.
  using Position = ArrayRef<Value>;

  /// Where the present tile of a buffer is, if not in the buffer.
  struct Held {
    /// Either a fragment or a shared tile over `axes`, or the value of every element.
    Value tile, splat;
    Axes axes;
    /// Whether the tile has the type of sums, and can be updated in place.
    bool isWide = false;
  };

  // TileElements.cpp
  Axes tiledAxesOf(AffineMap map) const;
  SmallVector<int64_t> shapeOf(const Axes &axes) const;
  SmallVector<Value> placeIn(const Axes &axes, Position at);
  bool covers(AffineMap map) const;
  void forEachElement(const Axes &axes, function_ref<void(Position)> body);
  void forEachTile(ArrayRef<unsigned> axes, function_ref<void()> body);
  Value countTiles(unsigned axis);
  SmallVector<Value> indicesAt(AffineMap map, Position at);
  Value isInside(const llvm::SmallBitVector &axes, Position at);
  Value maskFor(Value view, AffineMap map, Position at);
  Value read(Value view, AffineMap map, Position at);
  void store(Value value, Value view, AffineMap map, Position at);
  SmallVector<Value> evaluate(const Member &member, ValueRange values, Position at);
  Held load(Value view, AffineMap map, Value tile, const Axes &axes);

  // TileWriter.cpp
  void writeMembers();
  void holdInputs(const Member &member);
  bool isReadAfter(const Member &member, Value view) const;
  bool mustStore(const Member &member, OpOperand &output) const;
  Held wideTileFor(Value view, AffineMap map);
  Held accumulatorFor(Value view, AffineMap map);
  void finishReduction(const Member &member, OpOperand &output, const Held &sums);
  void writeElementwise(const Member &member);
  void writeReduction(const Member &member);
  void writeSerial(const Member &member);

  // TileProducts.cpp
  void writeProduct(const Member &member);
  /// The operand of the gemm, and whether its axes are swapped.
  std::pair<Value, bool> writeFactor(const Member &member, unsigned side);
  bool isWholeSharedTile(Value view, AffineMap map) const;

  ScalarBuilder &b;
  const Group &group;
  Tiling tiling;
  std::function<bool(Value)> isSeenOutside;
  /// For each axis: its extent, and where the present tile starts.
  SmallVector<Value> extents, origins;
  /// The axes that reduce, the slowest first.
  Axes reducing;
  DenseMap<std::pair<Value, AffineMap>, Held> held;
  int64_t stagedBytes = 0;
};

} // namespace mlir::tile

#endif // TILE_CONVERSION_LINALG_TILEWRITER_H
