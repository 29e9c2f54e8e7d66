// Where the bytes of a buffer lie in shared memory. It knows nothing of the IR.

#ifndef TILE_LAYOUT_SHAREDLAYOUT_H
#define TILE_LAYOUT_SHAREDLAYOUT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace mlir::tile {

/// One mixed-radix digit of a byte's row-major offset. Its value times `stride` is added to the
/// byte's place, and the sum is XORed with its value times `flip`.
struct AddressDigit {
  int64_t radix;
  int64_t stride;
  int64_t flip = 0;

  bool operator==(const AddressDigit &) const = default;
};
using AddressDigits = SmallVector<AddressDigit, 6>;

/// Maps the row-major offset of each byte of a buffer to its offset in memory. Strides alone give
/// padding and permuted or tiled dimensions, and flips give swizzles. The map knows no shape and no
/// element type, so every view of the buffer shares it.
class SharedLayout {
public:
  /// Digits are listed least significant first, and brought into a canonical form. The last may
  /// count past the buffer's end.
  explicit SharedLayout(ArrayRef<AddressDigit> digits);

  static SharedLayout rowMajor(int64_t bytes) { return SharedLayout(AddressDigit{bytes, 1}); }
  /// The layout that TMA and the matrix descriptors know: each matrix is cut into columns of
  /// `width` bytes, in which the number of a 16-byte chunk is XORed with that of its 128-byte line.
  /// The matrices must be whole atoms of eight such rows.
  static SharedLayout swizzled(ArrayRef<int64_t> shape, int64_t elementBytes, int64_t width);

  ArrayRef<AddressDigit> digits() const { return addressDigits; }
  int64_t offsetOf(int64_t byte) const;
  /// The bytes of memory that it takes, padding included.
  int64_t spanBytes() const;
  /// Whether each of the first `bytes` bytes has a place of its own.
  bool places(int64_t bytes) const;

  bool isRowMajor() const;
  /// The width for which `swizzled` gives this layout, or zero.
  unsigned swizzleFor(ArrayRef<int64_t> shape, int64_t elementBytes) const;
  /// Whether each aligned run of `bytes`, a power of two, stays contiguous and aligned.
  bool keepsRunsOf(int64_t bytes) const;
  /// Flips move a byte only within an aligned block of this size.
  int64_t flipPeriod() const;

  /// The digits of each index of an element, if none of them spans two dimensions.
  std::optional<SmallVector<AddressDigits>> byDimension(ArrayRef<int64_t> shape,
                                                        int64_t elementBytes) const;
  /// A half-open range of offsets that holds the box of elements from `first` to `last`.
  std::pair<int64_t, int64_t> hull(ArrayRef<int64_t> shape, int64_t elementBytes,
                                   ArrayRef<int64_t> first, ArrayRef<int64_t> last) const;

  bool operator==(const SharedLayout &) const = default;

private:
  AddressDigits addressDigits;
};

} // namespace mlir::tile

#endif // TILE_LAYOUT_SHAREDLAYOUT_H
