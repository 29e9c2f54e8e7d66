// The part of `TileWriter` that finds, reads, computes and writes one element of a tile.

#include "tile/Conversion/Linalg/TileWriter.h"

#include "tile/Conversion/Linalg/Views.h"

namespace mlir::tile {

static llvm::SmallBitVector axesOf(AffineMap map) { return getUnusedDimsBitVector(map).flip(); }

TileWriter::Axes TileWriter::tiledAxesOf(AffineMap map) const {
  return llvm::filter_to_vector(tiling.order, [&](unsigned axis) {
    return map.isFunctionOfDim(axis) && tiling.sizes[axis] > 1;
  });
}

/// Fragments and parallel loops have at least one dimension.
SmallVector<int64_t> TileWriter::shapeOf(const Axes &axes) const {
  if (axes.empty())
    return {1};
  return llvm::map_to_vector(axes, [&](unsigned axis) { return tiling.sizes[axis]; });
}

SmallVector<Value> TileWriter::placeIn(const Axes &axes, Position at) {
  if (axes.empty())
    return {b.i32(0)};
  return llvm::map_to_vector(axes, [&](unsigned axis) { return at[axis]; });
}

/// Whether one tile has all that the block needs of a buffer.
bool TileWriter::covers(AffineMap map) const {
  return map.isProjectedPermutation(true) && llvm::all_of(reducing, [&](unsigned axis) {
           int64_t extent = group.axes().extents[axis];
           return !map.isFunctionOfDim(axis) ||
                  (ShapedType::isStatic(extent) && extent <= tiling.sizes[axis]);
         });
}

void TileWriter::forEachElement(const Axes &axes, function_ref<void(Position)> body) {
  b.parallel(shapeOf(axes), [&](ValueRange indices) {
    SmallVector<Value> at(origins.size());
    for (auto [axis, index] : llvm::zip(axes, indices))
      at[axis] = index;
    body(at);
  });
}

Value TileWriter::countTiles(unsigned axis) {
  return b.createOrFold<arith::CeilDivSIOp>(extents[axis], b.i32(tiling.sizes[axis]));
}

void TileWriter::forEachTile(ArrayRef<unsigned> axes, function_ref<void()> body) {
  if (axes.empty())
    return body();
  unsigned axis = axes.front();
  Value count = countTiles(axis), outer = origins[axis];
  if (isOneInteger(count))
    return forEachTile(axes.drop_front(), body);
  b.loop(b.i32(0), count, b.i32(1), [&](Value step) {
    origins[axis] = b.mul(step, tiling.sizes[axis]);
    forEachTile(axes.drop_front(), body);
  });
  origins[axis] = outer;
}

SmallVector<Value> TileWriter::indicesAt(AffineMap map, Position at) {
  SmallVector<Value> point = origins;
  for (auto [axis, offset] : llvm::enumerate(at))
    if (offset && map.isFunctionOfDim(axis))
      point[axis] = b.add(origins[axis], offset);
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr index) {
    return expandAffine(b, index, point, map.getNumDims());
  });
}

Value TileWriter::isInside(const llvm::SmallBitVector &axes, Position at) {
  Value inside;
  for (unsigned axis : axes.set_bits()) {
    int64_t extent = group.axes().extents[axis], size = tiling.sizes[axis];
    if (!at[axis] || (ShapedType::isStatic(extent) && extent % size == 0))
      continue;
    // Only where the size is no power of two can the last tile pass 2^31.
    inside = b.both(inside, llvm::isPowerOf2_64(size)
                                ? b.less(b.add(origins[axis], at[axis]), extents[axis])
                                : b.less(at[axis], b.sub(extents[axis], origins[axis])));
  }
  return inside;
}

/// A buffer's own bounds serve, unless the op covers only a part of it.
Value TileWriter::maskFor(Value view, AffineMap map, Position at) {
  bool isWhole = !isUpstreamView(view) && map.isProjectedPermutation(true);
  return isWhole && spaceOf(view) == Space::Global ? Value() : isInside(axesOf(map), at);
}

Value TileWriter::read(Value view, AffineMap map, Position at) {
  if (!isa<MemRefType>(view.getType()))
    return view;
  auto found = held.find({view, map});
  if (found == held.end())
    return loadThrough(b, view, indicesAt(map, at), maskFor(view, map, at));
  const Held &own = found->second;
  if (own.splat)
    return own.splat;
  Value element = LoadOp::create(b, own.tile, placeIn(own.axes, at));
  return b.convert(element, element.getType(), getValueType(view.getType()));
}

void TileWriter::store(Value value, Value view, AffineMap map, Position at) {
  storeThrough(b, value, view, indicesAt(map, at), maskFor(view, map, at));
}

static void cloneStatement(ScalarBuilder &b, Operation *statement, IRMapping &mapping,
                           ValueRange loops) {
  auto indexFor = [&](linalg::IndexOp index) {
    return b.resize(loops[index.getDim()], b.getIndexType());
  };
  if (auto index = dyn_cast<linalg::IndexOp>(statement))
    return mapping.map(index.getResult(), indexFor(index));
  Operation *clone = b.clone(*statement, mapping);
  OpBuilder::InsertionGuard guard(b);
  for (linalg::IndexOp index : collect<linalg::IndexOp>(clone)) {
    b.setInsertionPoint(index);
    index.replaceAllUsesWith(indexFor(index));
    index.erase();
  }
}

SmallVector<Value> TileWriter::evaluate(const Member &member, ValueRange values, Position at) {
  linalg::GenericOp op = member.op;
  BodySlice slice = BodySlice::of(op, values);
  IRMapping mapping;
  for (OpOperand *operand : slice.operands)
    mapping.map(op.getMatchingBlockArgument(operand),
                read(operand->get(), member.mapOf(operand), at));
  auto compute = [&] {
    SmallVector<Value> loops;
    if (op.hasIndexSemantics())
      loops = indicesAt(member.loops, at);
    for (Operation *statement : slice.ops)
      cloneStatement(b, statement, mapping, loops);
    return llvm::map_to_vector(values, [&](Value value) { return mapping.lookupOrDefault(value); });
  };
  auto zeros = [&] {
    return llvm::map_to_vector(values, [&](Value value) { return b.zero(value.getType()); });
  };
  // Past the edge the operands are zeros, by which an op might divide. A load there is harmless.
  auto mayTrap = [](Operation *each) {
    return !isa<memref::LoadOp, scf::IfOp>(each) && !isSpeculatable(each);
  };
  bool isSafe = llvm::none_of(slice.ops, [&](Operation *x) { return containsOp(x, mayTrap); });
  return isSafe ? compute() : b.branch(isInside(axesOf(member.loops), at), compute, zeros);
}

TileWriter::Held TileWriter::load(Value view, AffineMap map, Value tile, const Axes &axes) {
  if (isUpstreamView(view) || !map.isProjectedPermutation(true)) {
    forEachElement(axes, [&](Position at) {
      StoreOp::create(b, read(view, map, at), tile, placeIn(axes, at));
    });
    return {tile, {}, axes};
  }
  auto dims = llvm::map_to_vector(axes, [&](unsigned axis) -> int64_t {
    return map.getResultPosition(b.getAffineDimExpr(axis)).value_or(0);
  });
  auto type = RegionType::get(b.getContext(), shapeOf(axes), getElementTypeOrSelf(view));
  Value window = SliceOp::create(b, type, view, indicesAt(map, {}), b.getDenseI64ArrayAttr(dims),
                                 DenseI64ArrayAttr(), ValueRange());
  CopyOp::create(b, window, tile);
  return {tile, {}, axes};
}

} // namespace mlir::tile
