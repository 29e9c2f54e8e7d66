// The layout algebra. It knows nothing of the IR; docs/architecture.md explains the idea.

#ifndef TILE_LAYOUT_LAYOUT_H
#define TILE_LAYOUT_LAYOUT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace mlir::tile {

using Coordinates = SmallVector<int64_t, 4>;

/// One mixed-radix digit of a register or thread number. Its value, times `weight`, is added to
/// coordinate `dim`.
struct Digit {
  static constexpr int64_t kCopies = -1;

  int64_t dim;
  int64_t radix;
  int64_t weight;

  /// A digit that adds to no coordinate: threads that differ in it hold the same element.
  static Digit copies(int64_t radix) { return {kCopies, radix, 0}; }
  bool isCopies() const { return dim == kCopies; }
  int64_t valueAt(int64_t coordinate) const { return coordinate / weight % radix; }
  bool operator==(const Digit &) const = default;
};

/// Says that a digit of one tile's coordinates is a digit, of the same radix, of another's.
struct Link {
  Digit from, to;
};

/// Maps a thread and one of its registers to an element of a tile, or an iteration of a loop.
/// The digits of each dimension form a number system, which may count past the tile's extent;
/// such positions are padding and hold nothing.
class Layout {
public:
  /// Digits are listed least significant first, and brought into a canonical form.
  Layout(ArrayRef<Digit> registers, ArrayRef<Digit> threads);

  /// Neighbouring threads take neighbouring runs of `vector` elements along `fastDim`, with as
  /// little padding as that allows.
  static Layout blocked(ArrayRef<int64_t> shape, int64_t threads, int64_t vector, int64_t fastDim);
  /// Every thread holds every element.
  static Layout replicated(ArrayRef<int64_t> shape, int64_t threads);

  ArrayRef<Digit> registers() const { return registerDigits; }
  ArrayRef<Digit> threads() const { return threadDigits; }
  int64_t numRegisters() const;
  int64_t numThreads() const;
  /// How many threads hold each element.
  int64_t numCopies() const;
  /// How far the digits of `dim` count, padding included.
  int64_t paddedExtent(int64_t dim) const;
  /// Whether the digits form number systems that reach every element of `shape`.
  bool covers(ArrayRef<int64_t> shape) const;

  Coordinates elementAt(int64_t thread, int64_t reg, size_t rank) const;
  /// The register in which the holders of `element` keep it.
  int64_t registerOf(ArrayRef<int64_t> element) const;
  bool holds(int64_t thread, ArrayRef<int64_t> element) const;

  /// Renames dimension `d` to `newDims[d]`. Where that is `Digit::kCopies` the dimension is
  /// dropped, and the threads along it come to hold the same elements.
  Layout project(ArrayRef<int64_t> newDims) const;

  /// Carries the layout from a tile of `fromShape` over to one of `toShape`, which generalises
  /// `project` to reshapes. What no link leaves is dropped, and what none reaches goes into
  /// registers. There is no answer if the digits cannot be cut at the links' ends.
  std::optional<Layout> carry(ArrayRef<Link> links, ArrayRef<int64_t> fromShape,
                              ArrayRef<int64_t> toShape) const;
  /// The layout of a reduction's partial results along `dim`: threads that shuffles can join
  /// within a warp of `warpSize` share a result, and the others get one each.
  Layout reduced(int64_t dim, int64_t warpSize) const;
  /// The bits of the lane number over which `reduced` joins threads.
  int64_t shuffledLaneBits(int64_t dim, int64_t warpSize) const;
  /// The length of the aligned runs along `dim` that registers and shuffles can join.
  int64_t shuffledRun(int64_t dim, int64_t warpSize) const;

  bool operator==(const Layout &) const = default;

private:
  SmallVector<Digit, 6> registerDigits;
  SmallVector<Digit, 6> threadDigits;
};

llvm::hash_code hash_value(const Layout &layout); // NOLINT(readability-identifier-naming)

/// Splits `digits` into a low part that counts to at most `limit`, and the rest.
std::pair<SmallVector<Digit>, SmallVector<Digit>> splitDigits(ArrayRef<Digit> digits,
                                                              int64_t limit);

int64_t countOf(ArrayRef<Digit> digits);

/// Adds the digits of `number` to the coordinates that they belong to.
void addDigits(ArrayRef<Digit> digits, int64_t number, MutableArrayRef<int64_t> coordinates);

} // namespace mlir::tile

#endif // TILE_LAYOUT_LAYOUT_H
