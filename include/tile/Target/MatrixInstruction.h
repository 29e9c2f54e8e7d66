// The table of matrix instructions.

#ifndef TILE_TARGET_MATRIXINSTRUCTION_H
#define TILE_TARGET_MATRIXINSTRUCTION_H

#include "tile/Target/Chip.h"

namespace mlir::tile {

/// Who runs an instruction. It decides where the operands and the sums lie.
enum class MatrixEngine : uint8_t { Warp, Warpgroup, TensorMemory, Wave };

enum class NumberFormat : uint8_t {
  F64,
  F32,
  TF32,
  F16,
  BF16,
  E4M3,
  E5M2,
  E4M3Fnuz,
  E5M2Fnuz,
  E2M1,
  S32,
  S8,
  U8
};
/// As PTX spells it.
StringRef formatName(NumberFormat format);
/// The bits that an element takes in memory.
int64_t storedBits(NumberFormat format);

/// Adds the product of an `m` by `k` and a `k` by `n` matrix to the sums.
struct MatrixInstruction {
  /// A chip has the instruction if it has this.
  Feature feature;
  MatrixEngine engine;
  NumberFormat operands, sums;
  /// Any multiple of `n` up to `widest` will do in its place.
  int64_t m, n, widest, k;
  /// Whether it can read an operand from shared memory whose last dimension is not K.
  bool transposes = false;
  /// The part of its name that the columns above do not give.
  StringRef spelling;
  /// Whether it multiplies each run of elements along K by a scale.
  bool isScaled = false;

  int64_t depthBytes() const { return k * storedBits(operands) / 8; }

  static ArrayRef<MatrixInstruction> all();
  /// The chip's deepest instruction of that sort, or null.
  static const MatrixInstruction *find(const Chip &chip, MatrixEngine engine, NumberFormat operands,
                                       bool isScaled = false);
};

} // namespace mlir::tile

#endif // TILE_TARGET_MATRIXINSTRUCTION_H
