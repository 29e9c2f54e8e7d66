// The matrix instructions: when each can be used, and where it keeps its operands.

#ifndef TILE_ANALYSIS_MMA_H
#define TILE_ANALYSIS_MMA_H

#include "tile/Analysis/Integers.h"
#include "tile/Dialect/Target.h"
#include "tile/Target/MatrixInstruction.h"

namespace mlir::tile {

enum class Operand : uint8_t { A, B };

inline Value operandOf(GemmOp gemm, Operand which) {
  return which == Operand::A ? gemm.getA() : gemm.getB();
}

/// On a statement that runs while a gemm does: the assembler may move the gemm's wait up to this
/// statement, and no further.
constexpr StringLiteral kHoldsWaitAttr = "tile.holds_wait";

/// Null unless `op` is a gemm that uses wgmma.
inline GemmOp asWarpgroupGemm(Operation *op) {
  auto gemm = dyn_cast<GemmOp>(op);
  return gemm && gemm.getMmaAttr() && gemm.getMmaAttr().getKind() == MmaKind::Warpgroup ? gemm
                                                                                        : GemmOp();
}

/// The most gemms on tensor memory that a role has in flight, unless its author waits for them.
constexpr int64_t kMostGemmsInFlight = 8;

/// Null unless `op` is a gemm that a `tile.gemm_wait` can wait for: one that uses wgmma, or one on
/// tensor memory that has been given barriers.
inline GemmOp asAwaitableGemm(Operation *op) {
  auto gemm = dyn_cast<GemmOp>(op);
  return gemm && gemm.getOffset() && !gemm.getPair() ? gemm : asWarpgroupGemm(op);
}

/// The elements along K that the operand holds.
inline int64_t storedDepth(GemmOp gemm, Operand which) {
  return gemm.getK() / (which == Operand::A ? gemm.getSparsity() : 1);
}

/// Whether K is the last dimension of the operand as it is stored.
inline bool isKMajor(GemmOp gemm, Operand which) {
  return which == Operand::A ? !gemm.getTransposeA() : gemm.getTransposeB();
}

template <typename T>
SmallVector<T, 2> inStoredOrder(GemmOp gemm, Operand which, T across, T depth) {
  return isKMajor(gemm, which) ? SmallVector<T, 2>{across, depth}
                               : SmallVector<T, 2>{depth, across};
}

/// The kind of instruction that a single warp of the chip runs, and that every gemm can fall back
/// on.
inline MmaKind warpLevelKind(const Chip &chip) {
  return chip.has(Feature::Mfma) ? MmaKind::Wave : MmaKind::Warp;
}
/// The chip's instruction of that kind for operands of this type, or null.
const MatrixInstruction *instructionFor(Type element, MmaKind kind, const Chip &chip);
/// The same for a gemm, on the chip of its module.
const MatrixInstruction *instructionFor(GemmOp gemm, MmaKind kind);
/// The stored elements along K that one instruction takes. The chip must have that instruction.
inline int64_t mmaDepth(GemmOp gemm, MmaKind kind) {
  return instructionFor(gemm, kind)->depthBytes() / elementBytes(gemm.getA());
}

/// The elements of an operand in each register that NVIDIA's instructions take.
inline int64_t elementsInWord(GemmOp gemm) {
  return std::max<int64_t>(4 / elementBytes(gemm.getA()), 1);
}

/// The precision that float32 operands ask for. Products of other types are exact.
Precision precisionOf(GemmOp gemm);

/// A float32 as the sum of a TF32 value and a remainder, of which TF32 holds nearly all.
struct Tf32Parts {
  Value high, low;
};
/// `meetsInfinity` says that the low part will be multiplied by values that were not split, and so
/// may be infinite. It is then zero only if `value` is, and otherwise at least TF32's least value.
Tf32Parts splitForTf32(ScalarBuilder &b, Value value, bool meetsInfinity = false);

/// Why no matrix instruction suits the gemm's types, or the empty string.
std::string mmaRefusal(GemmOp gemm, const Chip &chip);
/// The accumulator type of the instruction for the gemm's operands.
Type mmaAccumulatorType(GemmOp gemm);

struct MmaChoice {
  MmaAttr mma;
  /// Why the warpgroup instruction was passed over, if it was.
  std::string reason;
};
/// `wholeRows` asks that each warp own whole rows, which reductions and chained gemms want.
MmaChoice chooseMma(GemmOp gemm, const Chip &chip, IntegerFacts &facts, bool wholeRows);

/// ptxas 13.0 widens the fp8 operands of mma.sync for sm_90 and sm_100, which run sm_89's PTX too,
/// and gets a constant one wrong. So such operands are mixed with a zero that only the launch
/// knows.
inline bool needsOpaqueZero(Operation *op) {
  if (auto mma = dyn_cast<WarpMmaOp>(op))
    return mma.takesFp8();
  auto gemm = dyn_cast<GemmOp>(op);
  return gemm && gemm.getMmaAttr() && gemm.getMmaAttr().getKind() == MmaKind::Warp &&
         isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(gemm.getA()));
}

/// ptxas holds one instruction to the registers at launch, whatever a role takes later.
int64_t registersAtLaunchFor(GemmOp gemm, MmaAttr mma);

/// The widest swizzle of a shared operand that a matrix descriptor can stand for, or zero.
unsigned warpgroupSwizzle(GemmOp gemm, Operand which, int64_t warpsN, IntegerFacts &facts);

/// How many instruction tiles each warp has: of 16 rows, and 8 columns or for a wave 16.
struct WarpTiles {
  int64_t rows, columns;
};
WarpTiles warpTiles(GemmOp gemm, MmaAttr mma);

Layout accumulatorLayout(GemmOp gemm, MmaAttr mma);
/// The layout of an operand that comes from registers.
Layout operandLayout(GemmOp gemm, MmaAttr mma, Operand which);
/// That of a sparse gemm's metadata, of which each word in a thread serves one instruction.
Layout metadataLayout(GemmOp gemm, MmaAttr mma);
/// Whether the gemm has an instruction of the chip, and its fragments the layouts for that.
bool hasItsLayouts(GemmOp gemm, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_MMA_H
