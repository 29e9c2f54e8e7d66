#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Mma.h"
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

static unsigned chooseSwizzle(AllocOp alloc, const Chip &chip, IntegerFacts &facts) {
  ShapedType type = alloc.getBuffer().getType();
  unsigned swizzle = widestSwizzle(type.getShape(), type.getElementType());
  if (swizzle == 0 || llvm::any_of(alloc->getUsers(), llvm::IsaPred<ViewOp>))
    return 0;
  bool helps = swizzleOf(alloc) != 0;
  for (Operation *op : accessorsOf(alloc)) {
    if (isa<ScaleCopyOp>(op))
      return 0;
    if (auto gemm = dyn_cast<GemmOp>(op)) {
      helps = true;
      MmaAttr mma = gemm.getMmaAttr();
      for (Operand which : {Operand::A, Operand::B})
        if (mma.isAsynchronous() && rootOf(operandOf(gemm, which)) == alloc)
          swizzle = std::min(swizzle, warpgroupSwizzle(gemm, which, mma.getWarpsN(), facts));
    } else if (auto loop = op->getParentOfType<ParallelOp>()) {
      helps |= llvm::any_of(elementAccessesIn(op), [&](const ElementAccess &access) {
        return access.buffer == alloc && crossesRows(loop, access, chip, facts);
      });
    }
  }
  return helps ? swizzle : 0;
}

static void setSpace(Value buffer, Attribute space) {
  buffer.setType(MemRefType::Builder(cast<MemRefType>(buffer.getType())).setMemorySpace(space));
  for (Operation *user : buffer.getUsers())
    if (isa<memref::SubViewOp>(user))
      setSpace(user->getResult(0), space);
}

void inferSharedLayouts(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  for (AllocOp alloc : collect<AllocOp>(kernel))
    if (spaceOf(alloc) == Space::Shared)
      setSpace(alloc, SharedAttr::get(kernel.getContext(), chooseSwizzle(alloc, chip, facts)));
}

} // namespace mlir::tile
