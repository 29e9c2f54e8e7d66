#include "tile/Layout/SharedLayout.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::tile {

constexpr int64_t kChunkBytes = 16, kLineBytes = 128, kAtomRows = 8;

/// Whether the digit's values below `radix`, and the rest, flip different bits. Only then can it be
/// cut there, or two digits be joined.
static bool flipsApart(const AddressDigit &digit, int64_t radix) {
  return digit.flip == 0 || (llvm::isPowerOf2_64(digit.flip) && llvm::isPowerOf2_64(radix));
}

SharedLayout::SharedLayout(ArrayRef<AddressDigit> digits) {
  for (const AddressDigit &digit : digits) {
    if (digit.radix == 1)
      continue;
    AddressDigit *below = addressDigits.empty() ? nullptr : &addressDigits.back();
    if (below && below->stride * below->radix == digit.stride &&
        below->flip * below->radix == digit.flip && flipsApart(*below, below->radix))
      below->radix *= digit.radix;
    else
      addressDigits.push_back(digit);
  }
}

SharedLayout SharedLayout::swizzled(ArrayRef<int64_t> shape, int64_t elementBytes, int64_t width) {
  int64_t rows = shape[shape.size() - 2], rowBytes = shape.back() * elementBytes;
  return SharedLayout({{width, 1},
                       {rowBytes / width, rows * width},
                       {kLineBytes / width, width},
                       {width / kChunkBytes, kLineBytes, kChunkBytes},
                       {rows / kAtomRows, kAtomRows * width},
                       {llvm::product_of(shape.drop_back(2)), rows * rowBytes}});
}

int64_t SharedLayout::offsetOf(int64_t byte) const {
  int64_t sum = 0, flips = 0;
  for (const AddressDigit &digit : addressDigits) {
    sum += byte % digit.radix * digit.stride;
    flips ^= byte % digit.radix * digit.flip;
    byte /= digit.radix;
  }
  return sum ^ flips;
}

int64_t SharedLayout::flipPeriod() const {
  uint64_t most = 0;
  for (const AddressDigit &digit : addressDigits)
    most |= (digit.radix - 1) * digit.flip;
  return static_cast<int64_t>(llvm::NextPowerOf2(most));
}

int64_t SharedLayout::spanBytes() const {
  int64_t last = 0;
  for (const AddressDigit &digit : addressDigits)
    last += (digit.radix - 1) * digit.stride;
  return (last | (flipPeriod() - 1)) + 1;
}

bool SharedLayout::places(int64_t bytes) const {
  int64_t count = 1, run = kChunkBytes;
  for (const AddressDigit &digit : addressDigits)
    count *= digit.radix;
  while (!keepsRunsOf(run))
    run /= 2;
  DenseSet<int64_t> taken;
  for (int64_t byte = 0; byte < bytes; byte += run)
    if (!taken.insert(offsetOf(byte)).second)
      return false;
  return count >= bytes;
}

bool SharedLayout::isRowMajor() const {
  return addressDigits.empty() || *this == rowMajor(addressDigits.front().radix);
}

unsigned SharedLayout::swizzleFor(ArrayRef<int64_t> shape, int64_t elementBytes) const {
  if (shape.size() < 2 || shape[shape.size() - 2] % kAtomRows != 0)
    return 0;
  for (unsigned width : {128, 64, 32})
    if (shape.back() * elementBytes % width == 0 && *this == swizzled(shape, elementBytes, width))
      return width;
  return 0;
}

bool SharedLayout::keepsRunsOf(int64_t bytes) const {
  if (bytes == 1 || isRowMajor())
    return true;
  const AddressDigit &lowest = addressDigits.front();
  return lowest.stride == 1 && lowest.flip == 0 && lowest.radix % bytes == 0 &&
         llvm::all_of(digits().drop_front(), [&](const AddressDigit &digit) {
           return digit.stride % bytes == 0 && digit.flip % bytes == 0;
         });
}

std::optional<SmallVector<AddressDigits>> SharedLayout::byDimension(ArrayRef<int64_t> shape,
                                                                    int64_t elementBytes) const {
  AddressDigits rest(llvm::reverse(addressDigits));
  // Moves digits that count to `extent` from the rest. The outermost dimension takes all of it.
  auto take = [&](int64_t extent, bool isOutermost, AddressDigits &taken) {
    while (!rest.empty() && (isOutermost || extent > 1)) {
      AddressDigit digit = rest.pop_back_val();
      if (!isOutermost && extent % digit.radix != 0) {
        if ((digit.radix % extent != 0 && !rest.empty()) || !flipsApart(digit, extent))
          return false;
        rest.push_back({llvm::divideCeilSigned(digit.radix, extent), digit.stride * extent,
                        digit.flip * extent});
        digit.radix = extent;
      }
      taken.push_back(digit);
      extent /= digit.radix;
    }
    return true;
  };
  SmallVector<AddressDigits> dimensions(shape.size());
  if (AddressDigits ofElement; !take(elementBytes, false, ofElement))
    return std::nullopt;
  for (size_t dim = shape.size(); dim-- > 0;)
    if (!take(shape[dim], llvm::product_of(shape.take_front(dim)) == 1, dimensions[dim]))
      return std::nullopt;
  return dimensions;
}

std::pair<int64_t, int64_t> SharedLayout::hull(ArrayRef<int64_t> shape, int64_t elementBytes,
                                               ArrayRef<int64_t> first,
                                               ArrayRef<int64_t> last) const {
  // Without their flips, digits may join, and then bound a range more tightly.
  AddressDigits unflipped = addressDigits;
  for (AddressDigit &digit : unflipped)
    digit.flip = 0;
  auto dimensions = SharedLayout(unflipped).byDimension(shape, elementBytes);
  if (!dimensions)
    return {0, spanBytes()};
  int64_t least = 0, most = elementBytes - 1;
  for (auto [digits, low, high] : llvm::zip(*dimensions, first, last)) {
    int64_t weight = 1;
    for (const AddressDigit &digit : digits) {
      // A digit takes all its values once the box crosses a step of those above it.
      bool wraps = low / (weight * digit.radix) != high / (weight * digit.radix);
      least += wraps ? 0 : low / weight % digit.radix * digit.stride;
      most += (wraps ? digit.radix - 1 : high / weight % digit.radix) * digit.stride;
      weight *= digit.radix;
    }
  }
  int64_t flipped = flipPeriod() - 1;
  return {least & ~flipped, (most | flipped) + 1};
}

} // namespace mlir::tile
