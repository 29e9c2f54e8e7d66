#include "tile/Transforms/Types/Rescale.h"

#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Im2col.h"
#include "tile/Transforms/Types/Indices.h"

namespace mlir::tile {

namespace {
/// What becomes of a count of elements along a row. One of the two numbers is 1.
struct Scale {
  int64_t times, over;

  Scale(Value tile, Type storage) {
    int64_t from = bitsOf(shapedTypeOf(tile).getElementType()), to = bitsOf(storage);
    times = std::max<int64_t>(from / to, 1);
    over = std::max<int64_t>(to / from, 1);
  }

  int64_t operator()(int64_t count) const {
    return ShapedType::isDynamic(count) ? count : count * times / over;
  }
  Value operator()(ScalarBuilder &b, Value count) const {
    return over == 1 ? multiplyIndex(b, count, times) : divideIndex(b, IndexSum(count), over).first;
  }
  void apply(OpOperand &count) const {
    ScalarBuilder b(count.getOwner());
    count.set((*this)(b, count.get()));
  }
  /// For an operand that must stay an i32. It is clamped first, so that it cannot overflow; values
  /// beyond these bounds must have the same effect as the bounds.
  void applyWithin(OpOperand &count, int64_t least, int64_t most) const {
    ScalarBuilder b(count.getOwner());
    Value value = count.get();
    if (times > 1)
      value = b.min(b.max(value, b.i32(least)), b.i32(most));
    count.set(b.resize((*this)(b, value), value.getType()));
  }
  bool keepsWhole(Value count) const { return IndexSum(count).isMultipleOf(over); }
};
} // namespace

void forEachValue(Operation *root, function_ref<void(Value)> visit) {
  for (Region &region : root->getRegions()) {
    for (Block &block : region) {
      llvm::for_each(block.getArguments(), visit);
      for (Operation &op : block) {
        llvm::for_each(op.getResults(), visit);
        forEachValue(&op, visit);
      }
    }
  }
}

bool containsType(Operation *root, function_ref<bool(Type)> test) {
  bool found = false;
  forEachValue(root, [&](Value value) {
    found = found || test(value.getType()) || test(getElementTypeOrSelf(value));
  });
  return found;
}

void updateSignature(func::FuncOp function) {
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     function.getResultTypes()));
}

bool canRescale(Value tile, Type storage) {
  auto slice = tile.getDefiningOp<SliceOp>();
  if (!slice)
    return true;
  Window window = Window::of(slice);
  Scale scale(tile, storage);
  return !window.dims.empty() && window.dims.back() + 1 == std::ssize(window.origin) &&
         window.steps.back() == 1 && window.shape.back() % scale.over == 0 &&
         llvm::isInt<31>(scale(window.shape.back())) &&
         scale.keepsWhole(slice.getOrigin().back()) &&
         (window.limits.empty() || scale.keepsWhole(window.limits.back()));
}

static LogicalResult expandPlainCopy(CopyOp copy) {
  Value source = copy.getSource(), dest = copy.getDest();
  if (copy.getIsAsync())
    return emitError(copy.getLoc())
           << "an asynchronous copy needs a tile of whole bytes, unlike this part of "
           << nameOf(source) << "; make its bounds provably even, or use T.copy";
  if (copy.getEngine().value_or(Engine::Threads) != Engine::Threads)
    return emitError(copy.getLoc()) << "the threads themselves must copy " << nameOf(source)
                                    << " to " << nameOf(dest) << "; drop prefer_instruction";
  if (rootOf(source) != rootOf(dest) || !shapedTypeOf(source).hasStaticShape()) {
    expandCopy(copy);
    return success();
  }
  ScalarBuilder b(copy);
  Value saved = allocFragment(b, source, shapedTypeOf(source).getElementType(), bareNameOf(source));
  buildCopyLoop(b, source, saved, copy.getFillAttr());
  auto back = CopyOp::create(b, saved, dest);
  back.setAdds(copy.getAdds());
  expandCopy(back);
  eraseWithViews(copy);
  return success();
}

LogicalResult expandIntoElements(Operation *op) {
  if (auto fill = dyn_cast<FillOp>(op))
    expandFill(fill);
  else if (auto gather = dyn_cast<Im2colOp>(op))
    expandIm2col(gather);
  else
    return expandPlainCopy(cast<CopyOp>(op));
  return success();
}

static Type rescaled(ShapedType type, Type storage, Scale scale) {
  SmallVector<int64_t> shape(type.getShape());
  if (shape.empty())
    shape.push_back(1);
  shape.back() = scale(shape.back());
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref)
    return type.cloneWith(shape, storage);
  MemRefLayoutAttrInterface layout;
  if (!memref.getLayout().isIdentity() && memref.getRank() > 0) {
    SmallVector<int64_t> strides = memref.getStridesAndOffset().first;
    for (int64_t &stride : MutableArrayRef(strides).drop_back())
      stride = scale(stride);
    layout = StridedLayoutAttr::get(type.getContext(), 0, strides);
  }
  return MemRefType::get(shape, storage, layout, memref.getMemorySpace());
}

void splitPinnedElements(AllocOp buffer, int64_t parts) {
  PinAttr pin = buffer.getPinAttr();
  auto pinned = pin ? dyn_cast_if_present<LayoutAttr>(pin.getLayout()) : LayoutAttr();
  if (!pinned)
    return;
  int64_t last = std::max<int64_t>(shapedTypeOf(buffer).getRank(), 1) - 1;
  SmallVector<Digit> registers(pinned.getValue().registers()), threads(pinned.getValue().threads());
  for (Digit &digit : llvm::concat<Digit>(registers, threads))
    if (digit.dim == last)
      digit.weight *= parts;
  registers.insert(registers.begin(), {last, parts, 1});
  MLIRContext *context = buffer.getContext();
  buffer.setPinAttr(PinAttr::get(context, LayoutAttr::get(context, Layout(registers, threads)),
                                 pin.getShape(), pin.getProblem(), pin.getRun(), pin.getAt()));
}

static OpOperand &lastOf(OperandRange operands) { return operands.getBase()[operands.size() - 1]; }

/// Scales the operands of the op that makes `tile`, which still has its old type.
static void rescaleDefinition(Value tile, Scale scale) {
  ShapedType type = shapedTypeOf(tile);
  bool hasDynamicRows = type.getRank() > 0 && type.isDynamicDim(type.getRank() - 1);
  if (auto buffer = tile.getDefiningOp<AllocOp>(); buffer && scale.times > 1)
    splitPinnedElements(buffer, scale.times);
  if (auto view = tile.getDefiningOp<ViewOp>(); view && hasDynamicRows)
    scale.apply(lastOf(view.getDynamicSizes()));
  if (auto tensor = tile.getDefiningOp<FromAddressOp>()) {
    if (hasDynamicRows)
      scale.apply(lastOf(tensor.getDynamicSizes()));
    for (OpOperand &stride : tensor.getDynamicStridesMutable()) {
      ScalarBuilder b(tensor);
      stride.set(b.resize(scale(b, stride.get()), b.getI64Type()));
    }
  }
  if (auto slice = tile.getDefiningOp<SliceOp>()) {
    scale.apply(lastOf(slice.getOrigin()));
    if (!slice.getLimits().empty())
      scale.applyWithin(lastOf(slice.getLimits()), 0, type.getShape().back());
  }
}

/// Makes `dim` give the old length of a row again.
static void restoreLength(memref::DimOp dim, Scale scale) {
  for (OpOperand &use : llvm::make_early_inc_range(dim->getUses())) {
    // A product that follows the cast stays visible to `IndexSum`.
    auto cast = dyn_cast<arith::IndexCastOp>(use.getOwner());
    ScalarBuilder b(use.getOwner());
    if (cast && scale.over > 1) {
      b.setInsertionPointAfter(cast);
      Value length = b.mul(cast, scale.over);
      cast.getResult().replaceAllUsesExcept(length, length.getDefiningOp());
    } else {
      use.set(b.mul(b.div(dim, scale.times), scale.over));
    }
  }
}

static bool takesRescaled(Operation *op, Scale scale) {
  if (auto gemm = dyn_cast<GemmOp>(op))
    return scale.over > 1 && !gemm.getScales().empty();
  return isa<ViewOp, SliceOp, LoadOp, StoreOp, AtomicOp, PeerStoreOp, CopyOp, FillOp, TmaLoadOp,
             TmaStoreOp>(op);
}

/// Scales the operands that count in the tile of `use`, if the op has any.
static LogicalResult rescaleUse(OpOperand &use, Type storage) {
  Operation *op = use.getOwner();
  Value tile = use.get();
  Scale scale(tile, storage);
  auto refuseHalves = [&] {
    return emitError(op->getLoc()) << "this moves whole bytes along a row, so its part of "
                                   << nameOf(tile) << " must have provably even bounds and step 1";
  };
  if (!canRescale(tile, storage))
    return refuseHalves();

  OpOperand *column = nullptr;
  if (auto dim = dyn_cast<memref::DimOp>(op)) {
    if (dim.getConstantIndex() == shapedTypeOf(tile).getRank() - 1)
      restoreLength(dim, scale);
  } else if (auto copy = dyn_cast<AsyncLoadOp>(op); copy && copy.getWidth()) {
    bool isSource = &use == &copy.getSourceMutable();
    column = &lastOf(isSource ? copy.getSourceIndices() : copy.getDestIndices());
    if (isSource)
      copy.setWidth(scale(static_cast<int64_t>(*copy.getWidth())));
  } else if (isa<TmaGatherOp, TmaScatterOp>(op)) {
    if (spaceOf(tile) == Space::Global)
      column = isa<TmaGatherOp>(op) ? &cast<TmaGatherOp>(op).getColumnMutable()
                                    : &cast<TmaScatterOp>(op).getColumnMutable();
  } else if (!takesRescaled(op, scale)) {
    return emitError(op->getLoc())
           << "this cannot take " << nameOf(tile) << ", whose elements are "
           << shapedTypeOf(tile).getElementType() << "; T.copy it to a tile of a plain type";
  }
  if (!column)
    return success();
  if (!scale.keepsWhole(column->get()))
    return refuseHalves();
  if (isa<AsyncLoadOp>(op))
    scale.apply(*column);
  else
    scale.applyWithin(*column, llvm::minIntN(32) / scale.times, llvm::maxIntN(32) / scale.times);
  return success();
}

LogicalResult rescaleBuffers(func::FuncOp function, StorageFn storageOf) {
  for (SliceOp slice : collect<SliceOp>(function))
    if (slice->use_empty() && storageOf(slice))
      slice.erase();
  SmallVector<std::pair<Value, Type>> tiles;
  forEachValue(function, [&](Value value) {
    if (isa<MemRefType, FragmentType, RegionType>(value.getType()))
      if (Type storage = storageOf(value))
        tiles.emplace_back(value, storage);
  });

  for (auto [tile, storage] : tiles)
    for (OpOperand &use : tile.getUses())
      if (failed(rescaleUse(use, storage)))
        return failure();
  for (auto [tile, storage] : tiles) {
    Scale scale(tile, storage);
    rescaleDefinition(tile, scale);
    tile.setType(rescaled(shapedTypeOf(tile), storage, scale));
  }
  updateSignature(function);

  // A shared tile that has a view cannot be swizzled, so remove the views that are now identities.
  for (ViewOp view : collect<ViewOp>(function)) {
    if (view.getType() == view.getSource().getType() && view.getDynamicSizes().empty()) {
      view.replaceAllUsesWith(view.getSource());
      view.erase();
    }
  }
  return success();
}

} // namespace mlir::tile
