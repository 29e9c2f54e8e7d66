#include "tile/Conversion/Linalg/Views.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"

namespace mlir::tile {

bool isUpstreamView(Value view) {
  return isa_and_present<memref::SubViewOp, memref::CastOp, memref::ExpandShapeOp,
                         memref::CollapseShapeOp, memref::TransposeOp>(view.getDefiningOp());
}

Value storageOf(Value view) {
  while (isUpstreamView(view) || view.getDefiningOp<ViewOp>())
    view = view.getDefiningOp()->getOperand(0);
  return view;
}

std::string nameOfArgument(BlockArgument argument) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr);
  return name ? name.str() : "arg" + std::to_string(argument.getArgNumber());
}

std::string tileNameOf(Value view) {
  Value storage = storageOf(view);
  if (isa<BlockArgument>(storage) && isa<func::FuncOp>(storage.getParentBlock()->getParentOp()))
    return nameOfArgument(cast<BlockArgument>(storage)) + "_tile";
  return storage.getDefiningOp<AllocOp>() ? bareNameOf(storage) + "_tile" : "value";
}

static Value asIndex(ScalarBuilder &b, OpFoldResult size) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return b.integer(b.getIndexType(), *known);
  return b.resize(cast<Value>(size), b.getIndexType());
}

static Value dynamicSizeOf(ScalarBuilder &b, Value view, int64_t dim) {
  auto among = [&](ValueRange sizes) {
    return asIndex(b, sizes[shapedTypeOf(view).getDynamicDimIndex(dim)]);
  };
  return TypeSwitch<Operation *, Value>(view.getDefiningOp())
      .Case<memref::AllocOp, memref::AllocaOp, ViewOp>(
          [&](auto op) { return among(op.getDynamicSizes()); })
      .Case([&](memref::SubViewOp op) { return among(op.getSizes()); })
      .Case([&](memref::ExpandShapeOp op) { return asIndex(b, op.getMixedOutputShape()[dim]); })
      .Case([&](memref::CastOp op) { return sizeOf(b, op.getSource(), dim); })
      .Case([&](memref::TransposeOp op) {
        return sizeOf(b, op.getIn(), op.getPermutation().getDimPosition(dim));
      })
      .Case([&](memref::CollapseShapeOp op) {
        Value product = b.integer(b.getIndexType(), 1);
        ReassociationIndices parts = op.getReassociationIndices()[dim];
        for (int64_t part : parts)
          product = b.mul(product, sizeOf(b, op.getSrc(), part));
        return product;
      })
      .Default(Value());
}

Value sizeOf(ScalarBuilder &b, Value view, int64_t dim) {
  if (!shapedTypeOf(view).isDynamicDim(dim))
    return b.integer(b.getIndexType(), shapedTypeOf(view).getDimSize(dim));
  Value size = view.getDefiningOp() ? dynamicSizeOf(b, view, dim) : Value();
  return size ? size : memref::DimOp::create(b, view, dim);
}

Value coordinateOf(ScalarBuilder &b, OpFoldResult index) {
  if (std::optional<int64_t> known = getConstantIntValue(index))
    return b.number(*known);
  auto value = cast<Value>(index);
  if (auto widened = value.getDefiningOp<arith::IndexCastOp>();
      widened && widened.getIn().getType().isInteger(32))
    return widened.getIn();
  return value.getType().isIndex() ? b.resize(value, b.getI64Type()) : value;
}

Value expandAffine(ScalarBuilder &b, AffineExpr expr, ValueRange operands, unsigned dimensions) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return operands[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return operands[dimensions + symbol.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return b.number(constant.getValue());
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Value lhs = expandAffine(b, binary.getLHS(), operands, dimensions);
  Value rhs = expandAffine(b, binary.getRHS(), operands, dimensions);
  Type type = bytesOf(lhs.getType()) >= bytesOf(rhs.getType()) ? lhs.getType() : rhs.getType();
  lhs = b.resize(lhs, type);
  rhs = b.resize(rhs, type);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return b.add(lhs, rhs);
  case AffineExprKind::Mul:
    return b.mul(lhs, rhs);
  case AffineExprKind::Mod:
    return b.createOrFold<ModOp>(lhs, rhs);
  case AffineExprKind::FloorDiv:
    return b.createOrFold<arith::FloorDivSIOp>(lhs, rhs);
  default:
    return b.createOrFold<arith::CeilDivSIOp>(lhs, rhs);
  }
}

using Indices = SmallVector<Value>;

/// The same element's indices in the buffer that `op` views.
static Indices indicesInSource(ScalarBuilder &b, Operation *op, const Indices &indices) {
  Value source = op->getOperand(0), view = op->getResult(0);
  auto extent = [&](Value of, int64_t dim) { return coordinateOf(b, sizeOf(b, of, dim)); };
  Indices result(shapedTypeOf(source).getRank(), b.i32(0));
  if (auto subview = dyn_cast<memref::SubViewOp>(op)) {
    llvm::SmallBitVector dropped = subview.getDroppedDims();
    const Value *next = indices.begin();
    for (auto [dim, offset, stride] :
         llvm::enumerate(subview.getMixedOffsets(), subview.getMixedStrides())) {
      result[dim] = coordinateOf(b, offset);
      if (!dropped[dim])
        result[dim] = b.add(result[dim], b.mul(*next++, coordinateOf(b, stride)));
    }
  } else if (auto expand = dyn_cast<memref::ExpandShapeOp>(op)) {
    for (auto [dim, parts] : llvm::enumerate(expand.getReassociationIndices()))
      for (int64_t part : parts)
        result[dim] = b.add(b.mul(result[dim], extent(view, part)), indices[part]);
  } else if (auto collapse = dyn_cast<memref::CollapseShapeOp>(op)) {
    for (auto [dim, parts] : llvm::enumerate(collapse.getReassociationIndices())) {
      Value rest = indices[dim];
      for (int64_t part : llvm::reverse(llvm::drop_begin(parts))) {
        Value radix = b.resize(b.max(extent(source, part), b.i32(1)), rest.getType());
        result[part] = b.createOrFold<ModOp>(rest, radix);
        rest = b.createOrFold<arith::FloorDivSIOp>(rest, radix);
      }
      result[parts.front()] = rest;
    }
  } else if (auto transpose = dyn_cast<memref::TransposeOp>(op)) {
    for (auto [dim, index] : llvm::enumerate(indices))
      result[transpose.getPermutation().getDimPosition(dim)] = index;
  } else {
    result = indices;
  }
  return result;
}

static std::pair<Value, Indices> resolve(ScalarBuilder &b, Value view, Indices indices) {
  for (; isUpstreamView(view); view = view.getDefiningOp()->getOperand(0))
    indices = indicesInSource(b, view.getDefiningOp(), indices);
  return {view, indices};
}

Value loadThrough(ScalarBuilder &b, Value view, ValueRange indices, Value mask) {
  auto [buffer, at] = resolve(b, view, indices);
  return LoadOp::create(b, buffer, at, mask, TypedAttr());
}

void storeThrough(ScalarBuilder &b, Value value, Value view, ValueRange indices, Value mask) {
  auto [buffer, at] = resolve(b, view, indices);
  b.when(mask, [&] { StoreOp::create(b, value, buffer, at); });
}

static Value lowerAffine(ScalarBuilder &b, Operation *op, AffineMap map) {
  Value result;
  for (AffineExpr expr : map.getResults()) {
    Value next = asIndex(b, expandAffine(b, expr, op->getOperands(), map.getNumDims()));
    if (!result)
      result = next;
    else
      result = isa<affine::AffineMinOp>(op) ? b.min(result, next) : b.max(result, next);
  }
  return result;
}

/// As a `tile.view`, it keeps TMA and wide accesses.
static Value lowerReshape(ScalarBuilder &b, Operation *op) {
  Value source = op->getOperand(0), view = op->getResult(0);
  while (auto cast = source.getDefiningOp<memref::CastOp>())
    source = cast.getSource();
  auto type = cast<MemRefType>(view.getType());
  if (isUpstreamView(source) || op->getParentOfType<KernelOp>() ||
      !cast<MemRefType>(source.getType()).getLayout().isIdentity())
    return {};
  SmallVector<Value> sizes;
  for (int64_t dim = 0; dim < type.getRank(); ++dim)
    if (type.isDynamicDim(dim))
      sizes.push_back(b.resize(sizeOf(b, view, dim), b.getI32Type()));
  return ViewOp::create(b, MemRefType::get(type.getShape(), type.getElementType()), source, sizes);
}

/// The host has only the divisions that round down and up.
static void lowerHostDivisions(func::FuncOp function) {
  for (auto op : llvm::make_early_inc_range(function.getOps<arith::DivSIOp>())) {
    ScalarBuilder b(op);
    Value zero = b.zero(op.getType());
    Value isPositive = b.equal(b.less(op.getLhs(), zero), b.less(op.getRhs(), zero));
    Value down = arith::FloorDivSIOp::create(b, op.getLhs(), op.getRhs());
    Value up = arith::CeilDivSIOp::create(b, op.getLhs(), op.getRhs());
    op.replaceAllUsesWith(b.select(isPositive, down, up));
    op.erase();
  }
}

void lowerShapes(func::FuncOp function) {
  lowerHostDivisions(function);
  for (Operation *op :
       collectAny<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp, memref::DimOp,
                  memref::ExpandShapeOp, memref::CollapseShapeOp>(function)) {
    ScalarBuilder b(op);
    Value lowered = TypeSwitch<Operation *, Value>(op)
                        .Case<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(
                            [&](auto affine) { return lowerAffine(b, op, affine.getMap()); })
                        .Case([&](memref::DimOp dim) {
                          Value view = dim.getSource();
                          int64_t which = dim.getConstantIndex().value_or(-1);
                          bool isMade = storageOf(view) != view ||
                                        isa_and_present<memref::AllocOp, memref::AllocaOp>(
                                            view.getDefiningOp());
                          return isMade && which >= 0 && which < shapedTypeOf(view).getRank()
                                     ? sizeOf(b, view, which)
                                     : Value();
                        })
                        .Default([&](Operation *) { return lowerReshape(b, op); });
    if (lowered) {
      op->getResult(0).replaceAllUsesWith(lowered);
      op->erase();
    }
  }
}

void lowerAccesses(func::FuncOp function) {
  for (cf::AssertOp check : collect<cf::AssertOp>(function))
    if (check->getParentOfType<KernelOp>())
      IRRewriter(check).replaceOpWithNewOp<AssertOp>(check, check.getArg(), check.getMsgAttr());
  for (Operation *op : collectAny<memref::LoadOp, memref::StoreOp>(function)) {
    if (!op->getParentOfType<KernelOp>())
      continue;
    ScalarBuilder b(op);
    auto coordinates = [&](ValueRange indices) {
      return llvm::map_to_vector(indices, [&](Value index) { return coordinateOf(b, index); });
    };
    if (auto load = dyn_cast<memref::LoadOp>(op))
      load.replaceAllUsesWith(loadThrough(b, load.getMemRef(), coordinates(load.getIndices())));
    else if (auto store = dyn_cast<memref::StoreOp>(op))
      storeThrough(b, store.getValue(), store.getMemRef(), coordinates(store.getIndices()));
    op->erase();
  }
  SmallVector<Operation *> ops = collect<Operation *>(function);
  for (Operation *op : llvm::reverse(ops))
    if (op->getNumResults() == 1 && op->use_empty() && isUpstreamView(op->getResult(0)))
      op->erase();
}

} // namespace mlir::tile
