// How a parallel loop indexes a tile, and whether layouts of the two agree. It knows nothing of the
// IR.

#ifndef TILE_LAYOUT_TILEACCESS_H
#define TILE_LAYOUT_TILEACCESS_H

#include "tile/Layout/Layout.h"

#include <vector>

namespace mlir::tile {

/// A function of a loop's indices.
struct Subscript {
  enum class Kind : uint8_t { Index, Constant, Add, Mul, FloorDiv, Mod };

  Kind kind;
  /// Which index it is, the constant, or what the only operand is multiplied or divided by.
  int64_t number = 0;
  std::vector<Subscript> operands;

  int64_t at(ArrayRef<int64_t> iteration) const;
};

struct TileAccess {
  /// Those of the loop, where a dynamic one is negative, and those of the tile.
  Coordinates extents, shape;
  /// There is none for an index that depends on more than the loop's.
  std::vector<std::optional<Subscript>> indices;
  bool isWrite = false;
  /// Whether iterations that write one element combine their values.
  bool accumulates = false;

  /// If each index is a different index of the loop that sweeps its dimension, or picks the only
  /// element of one: the loop dimension behind each, with `Digit::kCopies` for the latter.
  std::optional<Coordinates> projection() const;
  /// How the digits of the loop's indices make up those of the access, as in `f[i, 4 * j + k + 8]`
  /// or `f[i, j // 32]`. It is a guide to layouts, not a proof: `registersUsed` is that.
  std::optional<SmallVector<Link>> links() const;
  /// The layout that a layout of the loop asks of the tile. It is a guide too.
  std::optional<Layout> wantedBy(const Layout &loop) const;

  /// For each register of the loop's layout, the register of the tile that the access means, or -1
  /// where no thread makes the access. There is no answer unless:
  ///  1. the indices depend on nothing but the loop's, whose extents are static;
  ///  2. a thread that runs an iteration holds the element, in the same register as all the others;
  ///  3. for a write, every holder runs that iteration, and no other iteration writes the element
  ///     unless they accumulate.
  std::optional<SmallVector<int64_t>> registersUsed(const Layout &loop, const Layout &tile) const;
  /// Whether registers can serve the access, by constant names or by selects.
  bool isServed(const Layout &loop, const Layout &tile) const;
};

/// Whether every thread holds all of the tile, and it is small enough to index at run time with a
/// chain of selects.
bool isHeldByAll(const Layout &layout);

} // namespace mlir::tile

#endif // TILE_LAYOUT_TILEACCESS_H
