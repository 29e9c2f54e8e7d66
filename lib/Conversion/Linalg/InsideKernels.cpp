// Lowers what an author wrote with upstream's ops inside a `tile.kernel`.

#include "tile/Conversion/Linalg/Steps.h"

#include "tile/Conversion/Linalg/TileWriter.h"
#include "tile/Conversion/Linalg/Views.h"

namespace mlir::tile {

static void setMemorySpace(Value view, Attribute space) {
  view.setType(MemRefType::Builder(cast<MemRefType>(view.getType())).setMemorySpace(space));
  for (Operation *user : view.getUsers())
    if (user->getNumResults() == 1 && isUpstreamView(user->getResult(0)))
      setMemorySpace(user->getResult(0), space);
}

static LogicalResult placeOnChip(Operation *alloc) {
  ScalarBuilder b(alloc);
  Value buffer = alloc->getResult(0);
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.hasStaticShape() || !type.getLayout().isIdentity())
    return emitError(alloc->getLoc(), "a tensor or a buffer that a kernel makes lies on the chip, "
                                      "so it needs a static shape and no layout");
  if (!type.getMemorySpace())
    setMemorySpace(buffer, alloc->getParentOfType<ParallelOp>()
                               ? Attribute(LocalAttr::get(b.getContext()))
                               : SharedAttr::get(b.getContext(), 0));
  buffer.replaceAllUsesWith(AllocOp::create(b, buffer.getType(), "value"));
  alloc->erase();
  return success();
}

/// A product of tiles that are on the chip is one gemm.
static void takeWholeTiles(Tiling &tiling, const Group &group) {
  linalg::GenericOp op = group.root.op;
  const Contraction &product = group.axes().contraction;
  for (OpOperand &operand : op->getOpOperands())
    if (isa<MemRefType>(operand.get().getType()) &&
        spaceOf(storageOf(operand.get())) == Space::Shared)
      for (unsigned axis : {product.m, product.n, product.k})
        if (group.root.mapOf(&operand).isFunctionOfDim(axis) && group.axes().extents[axis] > 1)
          tiling.sizes[axis] = group.axes().extents[axis];
}

static LogicalResult lower(linalg::GenericOp op, const Chip &chip) {
  if (op->getParentOfType<ParallelOp>())
    return emitError(op.getLoc(), "a linalg op is work for the whole block, so it cannot stand in "
                                  "tile.parallel; use scf.for there");
  if (Hints::of(op).threads)
    return emitError(op.getLoc(), "inside a kernel, an op has the kernel's threads");
  Form form = Form::of(op);
  Group group = formGroups(Member{op, &form}).front();
  FailureOr<Tiling> tiling = Tiling::of(group, chip);
  if (failed(tiling))
    return failure();
  if (form.kind == Form::Contracting && !Hints::of(op).sizes)
    takeWholeTiles(*tiling, group);
  ScalarBuilder b(op);
  TileWriter(b, group, *tiling, [](Value) { return true; }).writeLoops();
  op.erase();
  return success();
}

/// A shared buffer that gemms add to stays in registers, unless something needs its address.
static void promoteAccumulator(AllocOp alloc) {
  auto isSum = [&](Operation *user) {
    return isa<GemmOp>(user) && cast<GemmOp>(user).getC() == alloc.getBuffer();
  };
  auto takesFragment = [](Operation *user) {
    return isa<GemmOp, CopyOp, FillOp, SliceOp, linalg::CopyOp, memref::CopyOp>(user) ||
           (isa<LoadOp, StoreOp>(user) && user->getParentOfType<ParallelOp>());
  };
  if (spaceOf(alloc) != Space::Shared || alloc.getPin() ||
      llvm::none_of(alloc->getUsers(), isSum) || !llvm::all_of(alloc->getUsers(), takesFragment))
    return;
  for (Operation *user : llvm::to_vector(alloc->getUsers()))
    if (isa<linalg::CopyOp, memref::CopyOp>(user) && user->getOperand(0) != user->getOperand(1)) {
      ScalarBuilder b(user);
      CopyOp::create(b, user->getOperand(0), user->getOperand(1));
      user->erase();
    }
  ShapedType type = shapedTypeOf(alloc);
  alloc.getBuffer().setType(
      FragmentType::get(alloc.getContext(), type.getShape(), type.getElementType(), LayoutAttr()));
}

/// Whether the pipeline's own copies and fills can take it.
static bool isPlainTile(Value view) {
  auto slice = view.getDefiningOp<memref::SubViewOp>();
  return isa<MemRefType>(view.getType()) && !isUpstreamView(slice ? slice.getSource() : view);
}

LogicalResult lowerInsideKernel(KernelOp kernel, const Chip &chip) {
  for (Operation *alloc : collectAny<memref::AllocOp, memref::AllocaOp>(kernel))
    if (failed(placeOnChip(alloc)))
      return failure();
  for (linalg::FillOp fill : collect<linalg::FillOp>(kernel)) {
    ScalarBuilder b(fill);
    if (Value tile = fill.output(); isPlainTile(tile) && shapedTypeOf(tile).hasStaticShape() &&
                                    shapedTypeOf(tile).getRank() > 0 &&
                                    fill.value().getType() == getValueType(tile.getType())) {
      FillOp::create(b, tile, fill.value());
      fill.erase();
    }
  }
  auto stays = [&](Operation *op) {
    return !kernel->isAncestor(op) || (isa<linalg::CopyOp, memref::CopyOp>(op) &&
                                       llvm::all_of(op->getOperands(), isPlainTile));
  };
  if (failed(generalize(kernel->getParentOfType<func::FuncOp>(), stays)))
    return failure();
  SmallVector<linalg::GenericOp> ops = collect<linalg::GenericOp>(kernel);
  for (linalg::GenericOp op : llvm::reverse(ops))
    if (failed(lower(op, chip)))
      return failure();
  if (!ops.empty()) {
    lowerAccesses(kernel->getParentOfType<func::FuncOp>());
    llvm::for_each(collect<AllocOp>(kernel), promoteAccumulator);
  }
  return success();
}

} // namespace mlir::tile
