#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/SharedLayouts.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

/// Whether the lanes of a warp go down a column of the buffer, and so meet in a few banks.
static bool crossesRows(ParallelOp loop, const ElementAccess &access, const Chip &chip,
                        IntegerFacts &facts) {
  constexpr int64_t kBankRowBytes = 128;
  int64_t dim = preferredVectorization(facts, loop, chip).dim;
  if (loop.getLayout()) {
    Digit lanes = loop.getLayoutAttr().getValue().threads().front();
    if (lanes.isCopies())
      return false;
    int64_t rowBytes = shapedTypeOf(access.buffer).getShape().back() * elementBytes(access.buffer);
    if (lanes.radix * lanes.weight * elementBytes(access.buffer) <
        std::min(kBankRowBytes, rowBytes))
      return true;
    dim = lanes.dim;
  }
  Value row = access.indices[access.indices.size() - 2];
  return dim >= 0 && ContiguityAnalysis(facts, loop, dim).constancy(row, 2) == 1;
}

/// The widest swizzle, up to `swizzle`, that the matrix descriptors of the buffer can stand for.
static unsigned narrowForGemms(AllocOp alloc, unsigned swizzle, IntegerFacts &facts) {
  for (Operation *op : accessorsOf(alloc))
    if (auto gemm = dyn_cast<GemmOp>(op); gemm && gemm.getMmaAttr().isAsynchronous())
      for (Operand which : {Operand::A, Operand::B})
        if (rootOf(operandOf(gemm, which)) == alloc)
          swizzle = std::min(swizzle,
                             warpgroupSwizzle(gemm, which, gemm.getMmaAttr().getWarpsN(), facts));
  return swizzle;
}

static unsigned chooseSwizzle(AllocOp alloc, const Chip &chip, IntegerFacts &facts) {
  ShapedType type = alloc.getBuffer().getType();
  unsigned swizzle = widestSwizzle(type.getShape(), type.getElementType());
  SmallVector<Operation *> uses = accessorsOf(alloc);
  if (swizzle == 0 || llvm::any_of(alloc->getUsers(), llvm::IsaPred<ViewOp>) ||
      llvm::any_of(uses, llvm::IsaPred<ScaleCopyOp, CallExternOp>))
    return 0;
  auto gains = [&](Operation *op) {
    auto loop = op->getParentOfType<ParallelOp>();
    return isa<GemmOp, LoadMatrixOp>(op) ||
           (loop && llvm::any_of(elementAccessesIn(op), [&](const ElementAccess &access) {
              return access.buffer == alloc && crossesRows(loop, access, chip, facts);
            }));
  };
  return swizzleOf(alloc) || llvm::any_of(uses, gains) ? narrowForGemms(alloc, swizzle, facts) : 0;
}

void inferSharedLayout(AllocOp alloc, const Chip &chip) {
  IntegerFacts facts;
  if (!alloc.getPin())
    return setSharedSpace(alloc,
                          SharedAttr::get(alloc.getContext(), chooseSwizzle(alloc, chip, facts)));
  // As in TileLang, an author's swizzle gives way to a narrower one that a gemm needs. They all
  // keep 16 bytes together, so no access can tell them apart.
  unsigned given = swizzleOf(alloc), swizzle = narrowForGemms(alloc, given, facts);
  if (swizzle == given)
    return;
  remarkAnalysis(alloc, "swizzle-narrowed",
                 "the swizzle of {buffer} is {bytes} bytes wide, not {given}, as a gemm needs that",
                 {{"buffer", alloc.getBuffer()}, {"bytes", swizzle}, {"given", given}});
  setSharedSpace(alloc, SharedAttr::get(alloc.getContext(), swizzle));
}

void inferSharedLayouts(KernelOp kernel, const Chip &chip) {
  for (AllocOp alloc : collect<AllocOp>(kernel))
    if (spaceOf(alloc) == Space::Shared)
      inferSharedLayout(alloc, chip);
}

} // namespace mlir::tile
