// The part of `TileWriter` that writes a contraction as a pipelined loop of gemms.

#include "tile/Conversion/Linalg/TileWriter.h"

#include "tile/Conversion/Linalg/Views.h"
#include "tile/Transforms/Expand.h"

namespace mlir::tile {

/// Whether a gemm can take the buffer as it is, as those of an op inside a kernel may be.
bool TileWriter::isWholeSharedTile(Value view, AffineMap map) const {
  if (!view.getDefiningOp<AllocOp>() || spaceOf(view) != Space::Shared ||
      map.getNumResults() != 2 || !map.isProjectedPermutation())
    return false;
  return shapedTypeOf(view).getShape() ==
         ArrayRef(shapeOf({map.getDimPosition(0), map.getDimPosition(1)}));
}

std::pair<Value, bool> TileWriter::writeFactor(const Member &member, unsigned side) {
  linalg::GenericOp op = member.op;
  const Contraction &product = member.form->contraction;
  Value factor = product.factors[side];
  Axes plain = side == 0 ? Axes{product.m, product.k} : Axes{product.k, product.n};

  // The first operand that has both axes is loaded as a tile, so that an engine can run it ahead.
  SmallVector<OpOperand *> operands = BodySlice::of(op, factor).operands;
  OpOperand **main = llvm::find_if(
      operands, [&](OpOperand *operand) { return tiledAxesOf(member.mapOf(operand)).size() == 2; });
  Axes axes = plain;
  Held loaded;
  std::pair<Value, AffineMap> key;
  if (main != operands.end()) {
    auto [view, map] = key = {(*main)->get(), member.mapOf(*main)};
    auto place = [&](unsigned axis) {
      auto uses = [&](AffineExpr index) { return index.isFunctionOfDim(axis); };
      return llvm::find_if(map.getResults(), uses);
    };
    if (place(axes[0]) > place(axes[1]))
      std::swap(axes[0], axes[1]);
    if (isWholeSharedTile(view, map))
      loaded = {view, {}, axes};
    else
      loaded =
          load(view, map,
               allocShared(b, shapeOf(axes), getElementTypeOrSelf(view), tileNameOf(view)), axes);
    if (factor == op.getMatchingBlockArgument(*main) && factor.getType() == product.operandType)
      return {loaded.tile, axes != plain};
    held[key] = loaded;
  }

  // Matrix instructions take their left operand from registers.
  if (side == 0)
    axes = plain;
  Value tile = side == 0 ? allocFragment(b, shapeOf(axes), product.operandType, "left factor")
                         : allocShared(b, shapeOf(axes), product.operandType, "right factor");
  forEachElement(axes, [&](Position at) {
    Value value = evaluate(member, factor, at).front();
    value = b.convert(value, value.getType(), product.operandType);
    if (Value inside = isInside(group.axes().reduces, at))
      value = b.select(inside, value, b.zero(product.operandType));
    StoreOp::create(b, value, tile, placeIn(axes, at));
  });
  if (loaded.tile)
    held.erase(key);
  return {tile, axes != plain};
}

void TileWriter::writeProduct(const Member &member) {
  linalg::GenericOp op = member.op;
  OpOperand &output = *op.getDpsInitOperand(0);
  AffineMap map = member.mapOf(&output);
  Type element = getElementTypeOrSelf(output.get());
  bool isInPlace = isWholeSharedTile(output.get(), map) && element == sumTypeOf(element);
  Held sums = isInPlace ? Held{output.get()} : accumulatorFor(output.get(), map);
  // An input may be held for the ops before this one, which see other tiles of it.
  auto outer = held;
  held.clear();
  Block *around = b.getInsertionBlock();
  forEachTile(reducing, [&] {
    auto [left, transposesLeft] = writeFactor(member, 0);
    auto [right, transposesRight] = writeFactor(member, 1);
    auto gemm = GemmOp::create(b, left, right, sums.tile, Value(), ValueRange(), Value(), Value(),
                               transposesLeft, transposesRight, PrecisionAttr(), WarpPolicy::Square,
                               MmaAttr(), false, false, DenseI64ArrayAttr(), IntegerAttr());
    if (b.getInsertionBlock() != around)
      gemm->getParentOp()->setAttr(kStagesAttr, b.getI64IntegerAttr(tiling.stages));
  });
  held = outer;
  if (!isInPlace)
    finishReduction(member, output, sums);
}

} // namespace mlir::tile
