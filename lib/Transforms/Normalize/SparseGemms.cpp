// A sparse gemm that no instruction can carry out becomes a dense one, with zeros in the gaps.

#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEEXPANDSPARSEGEMMS
#include "tile/Transforms/Passes.h.inc"

void makeDense(GemmOp gemm) {
  ScalarBuilder b(gemm);
  Window kept = Window::of(gemm.getA()), metadata = Window::of(gemm.getMetadata());
  Type element = getElementTypeOrSelf(gemm.getA());
  int64_t group = gemm.getSparseGroup(), keptInGroup = group / 2;
  SmallVector<int64_t> shape{gemm.getM(), gemm.getK()};
  Value dense = allocFragment(b, shape, element, bareNameOf(gemm.getA()));
  b.parallel(shape, [&](ValueRange at) {
    Value number = b.div(at[1], group);
    Value word = loadAt(b, metadata, {at[0], b.div(number, 4)}, b.getI32Type());
    Value positions = arith::ShRUIOp::create(b, word, b.mul(b.rem(number, 4), 4));
    Value value = b.zero(getValueType(dense.getType()));
    for (int64_t slot = 0; slot < keptInGroup; ++slot) {
      // A position counts quarters of the group, whatever the size of an element.
      Value position = b.div(b.rem(b.div(positions, 1 << (2 * slot)), 4), 4 / group);
      Value candidate = loadAt(
          b, kept, inStoredOrder(gemm, Operand::A, at[0], b.add(b.mul(number, keptInGroup), slot)),
          element);
      value = b.select(b.equal(position, b.rem(at[1], group)), candidate, value);
    }
    StoreOp::create(b, value, dense, at);
  });
  if (gemm.isOnTensorMemory()) {
    Value staged = allocShared(b, shape, element, bareNameOf(gemm.getA()));
    buildCopyLoop(b, std::exchange(dense, staged), staged);
  }
  gemm.getAMutable().set(dense);
  gemm.setTransposeA(false);
  gemm.getMetadataMutable().clear();
}

/// Why the gemm cannot skip its zeros, or the empty string.
static std::string sparseRefusal(GemmOp gemm, const Chip &chip) {
  if (!chip.has(Feature::MmaSync) || gemm.isOnTensorMemory())
    return "only mma.sync and wgmma have sparse forms";
  if (!chip.has(Feature::MmaSyncDeep))
    return (chip.name + " has no sparse instruction").str();
  if (std::string reason = mmaRefusal(gemm, chip); !reason.empty())
    return reason;
  if (getElementTypeOrSelf(gemm.getA()).isF64())
    return "the instruction for float64 has no sparse form";
  if (precisionOf(gemm) == Precision::Tf32x3)
    return "the sparse instruction has only TF32's precision";
  if (int64_t depth = 2 * mmaDepth(gemm, MmaKind::Warp); gemm.getK() % depth != 0)
    return llvm::formatv("K is no multiple of {0}", depth);
  return "";
}

namespace {
struct ExpandSparseGemms : impl::TileExpandSparseGemmsBase<ExpandSparseGemms> {
  void runOnOperation() override {
    auto expand = [](KernelOp kernel, const Chip &chip) {
      for (GemmOp gemm : collect<GemmOp>(kernel)) {
        std::string reason = gemm.getMetadata() ? sparseRefusal(gemm, chip) : "";
        if (reason.empty())
          continue;
        remarkMissed(gemm, "sparse-gemm-expanded", "gemm: it multiplies the zeros too, as {reason}",
                     {{"reason", reason}});
        makeDense(gemm);
      }
      return success();
    };
    if (failed(forEachKernel(getOperation(), expand)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
