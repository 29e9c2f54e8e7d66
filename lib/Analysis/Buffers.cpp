#include "tile/Analysis/Buffers.h"

#include "tile/Analysis/Aliases.h"

namespace mlir::tile {

Value rootOf(Value tile) {
  while (auto view = tile.getDefiningOp<ViewLikeOpInterface>())
    tile = view.getViewSource();
  return tile;
}

Space spaceOf(Value tile) {
  auto memref = dyn_cast<BaseMemRefType>(rootOf(tile).getType());
  if (!memref)
    return Space::Fragment;
  if (isa_and_present<SharedAttr>(memref.getMemorySpace()))
    return Space::Shared;
  if (isa_and_present<TmemAttr>(memref.getMemorySpace()))
    return Space::TensorMemory;
  return isa_and_present<LocalAttr>(memref.getMemorySpace()) ? Space::Local : Space::Global;
}

StringRef spaceName(Space space) {
  static constexpr StringLiteral kNames[] = {"global", "shared", "local", "fragment", "tensor"};
  return kNames[static_cast<int>(space)];
}

std::string bareNameOf(Value tile) {
  Value root = rootOf(tile);
  if (auto alloc = root.getDefiningOp<AllocOp>())
    return alloc.getName().str();
  if (auto barriers = root.getDefiningOp<BarriersOp>())
    return barriers.getName().str();
  auto argument = dyn_cast<BlockArgument>(root);
  if (!argument)
    return root.getDefiningOp<FromAddressOp>() ? "tensor at an address" : "unnamed";
  if (auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
    if (auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr))
      return name.str();
  return "argument " + std::to_string(argument.getArgNumber());
}

unsigned swizzleOf(Value buffer) {
  auto memref = dyn_cast<MemRefType>(buffer.getType());
  auto shared = memref ? dyn_cast_if_present<SharedAttr>(memref.getMemorySpace()) : SharedAttr();
  return shared ? shared.getSwizzle() : 0;
}

const Layout *layoutOf(Value fragment) {
  auto type = dyn_cast<FragmentType>(fragment.getType());
  return type && type.getLayout() ? &type.getLayout().getValue() : nullptr;
}

/// Subviews take `index` operands, but the analyses and the hardware work on the integers.
static OpFoldResult withoutIndexCast(OpFoldResult value) {
  if (auto dynamic = dyn_cast<Value>(value))
    if (auto cast = dynamic.getDefiningOp<arith::IndexCastOp>())
      return cast.getIn();
  return value;
}

Window Window::whole(Value buffer) {
  Window window;
  window.buffer = buffer;
  window.shape.assign(shapedTypeOf(buffer).getShape());
  size_t rank = window.shape.size();
  window.origin.assign(rank, Builder(buffer.getContext()).getI32IntegerAttr(0));
  window.dims = llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(rank)));
  window.steps.assign(rank, 1);
  return window;
}

Window Window::of(Value tile) {
  Window window = whole(tile);
  if (auto slice = tile.getDefiningOp<SliceOp>()) {
    window.buffer = slice.getBuffer();
    window.origin = getAsOpFoldResult(slice.getOrigin());
    window.dims.assign(slice.getDims());
    if (slice.getSteps())
      window.steps.assign(*slice.getSteps());
    window.limits = slice.getLimits();
  } else if (auto subview = tile.getDefiningOp<memref::SubViewOp>()) {
    window.buffer = subview.getSource();
    window.origin = llvm::map_to_vector(subview.getMixedOffsets(), withoutIndexCast);
    window.dims.clear();
    window.steps.clear();
    llvm::SmallBitVector dropped = subview.getDroppedDims();
    for (auto [dim, step] : llvm::enumerate(subview.getStaticStrides())) {
      if (dropped[dim])
        continue;
      window.dims.push_back(static_cast<int64_t>(dim));
      window.steps.push_back(step);
    }
  }
  return window;
}

int64_t Window::extentAlong(int64_t bufferDim) const {
  const auto *found = llvm::find(dims, bufferDim);
  return found == dims.end() ? 1 : shape[found - dims.begin()];
}

bool Window::isDense() const {
  return limits.empty() && llvm::all_of(steps, [](int64_t step) { return step == 1; });
}

bool Window::isWholeBuffer() const {
  for (auto [dim, size] : llvm::enumerate(shapedTypeOf(buffer).getShape()))
    if (!isZeroInteger(origin[dim]) || extentAlong(static_cast<int64_t>(dim)) != size)
      return false;
  return isDense();
}

SmallVector<Value> Window::indicesAt(ScalarBuilder &b, ValueRange position) const {
  SmallVector<Value> indices;
  for (OpFoldResult start : origin) {
    std::optional<int64_t> known = getConstantIntValue(start);
    Value value = known ? b.number(*known) : cast<Value>(start);
    indices.push_back(value.getType().isIndex() ? b.resize(value, b.getI64Type()) : value);
  }
  for (auto [dim, step, offset] : llvm::zip(dims, steps, position))
    indices[dim] = b.add(indices[dim], b.mul(offset, step));
  return indices;
}

Value Window::withinLimits(ScalarBuilder &b, ValueRange position) const {
  Value within;
  for (auto [limit, extent, offset] : llvm::zip(limits, shape, position))
    if (getConstantIntValue(limit).value_or(0) < extent)
      within = b.both(within, b.less(offset, limit));
  return within;
}

/// The buffers that an op could reach without naming them.
static SetVector<Value> allRootsAround(Operation *op) {
  SetVector<Value> roots;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      if (isa<MemRefType, FragmentType>(value.getType()))
        roots.insert(rootOf(value));
  };
  if (auto function = op->getParentOfType<func::FuncOp>()) {
    add(function.getArguments());
    function.walk([&](Operation *nested) { add(nested->getResults()); });
  }
  return roots;
}

Effects Effects::of(Operation *op) {
  Effects effects;
  bool isUnknown = false;
  op->walk([&](Operation *nested) {
    SmallVector<MemoryEffects::EffectInstance> instances;
    if (auto declared = dyn_cast<MemoryEffectOpInterface>(nested))
      declared.getEffects(instances);
    else
      isUnknown |= !nested->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
    for (const MemoryEffects::EffectInstance &instance : instances) {
      // Our own ops name no buffer where they only synchronize or print.
      if (!instance.getValue())
        isUnknown |= !isa<TileDialect>(nested->getDialect());
      else if (isa<MemoryEffects::Read>(instance.getEffect()))
        effects.reads.insert(rootOf(instance.getValue()));
      else if (isa<MemoryEffects::Write>(instance.getEffect()))
        effects.writes.insert(rootOf(instance.getValue()));
    }
  });
  if (isUnknown)
    effects.reads = effects.writes = allRootsAround(op);
  return effects;
}

static bool anyAliases(const SetVector<Value> &roots, Value tile) {
  return llvm::any_of(roots, [&](Value root) { return mayAlias(root, tile); });
}

bool Effects::mayRead(Value tile) const { return anyAliases(reads, tile); }

bool Effects::mayWrite(Value tile) const { return anyAliases(writes, tile); }

bool Effects::conflictsWith(const Effects &other) const {
  return llvm::any_of(writes, [&](Value root) { return other.touches(root); }) ||
         llvm::any_of(reads, [&](Value root) { return other.mayWrite(root); });
}

SmallVector<Operation *> accessorsOf(Value root) {
  SetVector<Operation *> accessors;
  for (Operation *user : root.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      accessors.insert_range(accessorsOf(user->getResult(0)));
    else if (!isa<memref::DimOp, AddressOp>(user))
      accessors.insert(user);
  }
  return accessors.takeVector();
}

bool onlyAdds(Operation *op) {
  if (auto atomic = dyn_cast<AtomicOp>(op))
    return atomic.getKind() == AtomicKind::Add && atomic->use_empty() && !isHandshake(op);
  return isa<CopyOp, TmaStoreOp>(op) && op->hasAttr("adds");
}

/// Whether the iterations of `loop` index every element of `buffer` with `indices`.
static bool sweeps(ParallelOp loop, Value buffer, ValueRange indices) {
  DenseSet<Value> seen;
  for (auto [index, size] : llvm::zip(indices, shapedTypeOf(buffer).getShape())) {
    if (size == 1 && isZeroInteger(index))
      continue;
    auto argument = dyn_cast<BlockArgument>(index);
    if (!argument || argument.getOwner() != loop.getBody() || !seen.insert(index).second ||
        loop.getExtents()[argument.getArgNumber()] != size)
      return false;
  }
  return loop.getDynamicExtents().empty();
}

bool overwrites(Operation *op, Value root) {
  auto isAll = [&](Value tile) {
    if (rootOf(tile) != root)
      return false;
    Window window = Window::of(tile);
    return window.isWholeBuffer() &&
           (window.buffer == root ||
            (shapedTypeOf(window.buffer).hasStaticShape() && shapedTypeOf(root).hasStaticShape() &&
             totalBytes(window.buffer) == totalBytes(root)));
  };
  if (auto gemm = dyn_cast<GemmOp>(op))
    return gemm.getClear() && matchPattern(gemm.getClear(), m_One()) && isAll(gemm.getC()) &&
           !mayAlias(gemm.getA(), root) && !mayAlias(gemm.getB(), root);
  if (Effects::of(op).mayRead(root))
    return false;
  if (isa<CopyOp, Im2colOp, TmaLoadOp, TmaIm2colOp, TmemCopyOp, ReduceOp, linalg::CopyOp,
          memref::CopyOp>(op))
    return isAll(op->getOperand(1));
  if (auto store = dyn_cast<StoreOp>(op))
    return store.getBuffer() == root && shapedTypeOf(root).hasStaticShape() &&
           shapedTypeOf(root).getNumElements() == 1;
  if (auto fill = dyn_cast<FillOp>(op))
    return isAll(fill.getDest());
  if (auto produce = dyn_cast<ProduceOp>(op))
    return llvm::any_of(*produce.getBody(), [&](Operation &o) { return overwrites(&o, root); });
  auto loop = dyn_cast<ParallelOp>(op);
  return loop && llvm::any_of(elementAccessesIn(op), [&](const ElementAccess &access) {
           return access.isWrite && !isa<PeerStoreOp>(access.op) &&
                  access.op->getParentOp() == op && isAll(access.buffer) &&
                  sweeps(loop, access.buffer, access.indices);
         });
}

} // namespace mlir::tile
