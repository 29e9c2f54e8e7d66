// Operations on float32 that are rounded correctly on every device, subnormal numbers included.

#ifndef TILE_CONVERSION_SPIRV_SOFTFLOAT_H
#define TILE_CONVERSION_SPIRV_SOFTFLOAT_H

#include "tile/Conversion/SPIRV/Scalar.h"

namespace mlir::tile {

constexpr uint32_t kSignBit = 0x80000000, kInfinityBits = 0x7f800000, kImplicitBit = 1 << 23;

Scalar quotientOf(Scalar x, Scalar y);
Scalar squareRootOf(Scalar x);
Scalar fusedSumOf(Scalar x, Scalar y, Scalar z);
Scalar remainderOf(Scalar x, Scalar y);

} // namespace mlir::tile

#endif // TILE_CONVERSION_SPIRV_SOFTFLOAT_H
