// Sends each access of a tensor that has a layout to the element's place:
//
//   tensor_layout A in S { (i, j) -> (j / 8, i, j % 8) }
//   x = load A[r, c]                                   =>      x = load S[c / 8, r, c % 8]
//
//  1. An index outside the tensor may well have a place inside the storage, so it is tested.
//  2. A layout that only permutes dimensions keeps a tile whole, as long as the tile's own
//     dimensions stay in order. TMA can then still move it. Any other tile op becomes a loop.
//  3. The tensor's other views name the same elements in row-major order, as they would without
//     the layout.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Im2col.h"
#include "tile/Transforms/Passes.h"

#include "mlir/IR/Dominance.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEAPPLYTENSORLAYOUTS
#include "tile/Transforms/Passes.h.inc"

namespace {
class Rewriter {
public:
  explicit Rewriter(TensorLayoutOp layout)
      : layout(layout), map(layout.getMap().front()), root(rootOf(layout.getTensor())),
        views(viewsOf(root)), start(layout) {
    start.setInsertionPointAfterValue(root);
    first = &*start.getInsertionPoint();
  }

  LogicalResult run() {
    SetVector<Value> inputs;
    getUsedValuesDefinedAbove(layout.getMap(), inputs);
    inputs.insert_range(ValueRange{layout.getTensor(), layout.getStorage()});
    if (!llvm::all_of(inputs, [&](Value value) { return hoist(value); }))
      return emitError(layout.getLoc())
             << "the layout of " << nameOf(root)
             << " holds for the whole function, so it can depend only on indices and arguments";
    for (Value view : views)
      addStorage(getElementTypeOrSelf(view));
    for (Value view : views)
      for (Operation *user : llvm::to_vector(view.getUsers()))
        if (auto slice = dyn_cast<SliceOp>(user))
          permute(slice);
    for (Operation *use : accessorsOf(root))
      expand(use);
    for (Value view : views)
      for (Operation *user : llvm::to_vector(view.getUsers()))
        if (failed(redirect(user, view)))
          return failure();
    return success();
  }

private:
  /// Computes `value` again where the tensor is defined, so that every access can use it.
  bool hoist(Value value) {
    if (hoisted.contains(value) || dominance.properlyDominates(value, first))
      return true;
    Operation *op = value.getDefiningOp();
    if (!op || op->getNumRegions() != 0 || !isMemoryEffectFree(op) || isThreadVarying(op) ||
        !llvm::all_of(op->getOperands(), [&](Value operand) { return hoist(operand); }))
      return false;
    start.clone(*op, hoisted);
    return true;
  }

  /// Views the storage in elements of a type as wide as the tensor's. That is a new value even if
  /// the shape is the same, so that rewritten accesses differ from those still to be done.
  void addStorage(Type element) {
    Value given = hoisted.lookupOrDefault(layout.getStorage());
    ShapedType type = shapedTypeOf(given);
    if (storages.contains(element) || bitsOf(element) != bitsOf(type.getElementType()))
      return;
    SmallVector<Value> sizes;
    for (int64_t dim = 0; dim < type.getRank(); ++dim)
      if (type.isDynamicDim(dim))
        sizes.push_back(sizeOf(start, given, dim));
    storages[element] = ViewOp::create(start, type.clone(element), root, sizes);
  }

  Value storageFor(Value view) const { return storages.lookup(getElementTypeOrSelf(view)); }

  static Value sizeOf(ScalarBuilder &b, Value buffer, int64_t dim) {
    ShapedType type = shapedTypeOf(buffer);
    if (!type.isDynamicDim(dim))
      return b.number(type.getDimSize(dim));
    if (auto view = buffer.getDefiningOp<ViewOp>())
      return view.getDynamicSizes()[type.getDynamicDimIndex(dim)];
    return b.resize(b.createOrFold<memref::DimOp>(buffer, dim), b.getI64Type());
  }

  /// The dimension of the storage that takes this index of the tensor as it is, if there is one.
  std::optional<int64_t> passedOnAs(int64_t dim) {
    OperandRange place = map.getTerminator()->getOperands();
    auto found = llvm::find(place, map.getArgument(dim));
    return found == place.end() ? std::nullopt : std::optional(found - place.begin());
  }

  /// Rule 2.
  void permute(SliceOp slice) {
    if (slice.getBuffer() != layout.getTensor() ||
        map.getTerminator()->getNumOperands() != map.getNumArguments())
      return;
    SmallVector<Value> origin(map.getNumArguments());
    for (auto [dim, index] : llvm::enumerate(slice.getOrigin())) {
      std::optional<int64_t> stored = passedOnAs(static_cast<int64_t>(dim));
      if (!stored)
        return;
      origin[*stored] = index;
    }
    auto dims = llvm::map_to_vector(slice.getDims(),
                                    [&](int64_t dim) { return passedOnAs(dim).value_or(0); });
    if (!llvm::is_sorted(dims))
      return;
    slice.getBufferMutable().assign(storageFor(slice.getBuffer()));
    slice.getOriginMutable().assign(origin);
    slice.setDims(dims);
  }

  void expand(Operation *op) {
    if (llvm::none_of(op->getOperands(), [&](Value tile) {
          return isa<ShapedType>(tile.getType()) &&
                 llvm::is_contained(views, Window::of(tile).buffer);
        }))
      return;
    if (auto fill = dyn_cast<FillOp>(op)) {
      expandFill(fill);
    } else if (auto gather = dyn_cast<Im2colOp>(op)) {
      expandIm2col(gather);
    } else if (isCopy(op)) {
      // A loop that names an engine stands for a copy, which reads before it writes.
      if (mayAlias(op->getOperand(0), op->getOperand(1)) && !op->hasAttr("engine"))
        op->setAttr("engine", EngineAttr::get(op->getContext(), Engine::Threads));
      bool isAsync = isLeftInFlight(op);
      ParallelOp loop = expandCopy(op);
      if (isAsync)
        loadAsynchronously(loop);
    }
  }

  /// Rule 3.
  SmallVector<Value> inTensor(ScalarBuilder &b, Value view, ValueRange indices) {
    Value position = b.i64(0), tensor = hoisted.lookupOrDefault(layout.getTensor());
    for (auto [dim, index] : llvm::enumerate(indices))
      position = b.add(b.mul(position, sizeOf(b, view, static_cast<int64_t>(dim))), index);
    SmallVector<Value> result(map.getNumArguments());
    for (int64_t dim = std::ssize(result) - 1; dim >= 0; --dim) {
      Value size = b.resize(sizeOf(b, tensor, dim), b.getI64Type());
      result[dim] = dim == 0 ? position : b.createOrFold<ModOp>(position, size);
      position = b.createOrFold<arith::FloorDivSIOp>(position, size);
    }
    return result;
  }

  /// Rule 1. The storage's own bounds stand in for those of the indices that it takes as they are.
  Value isInside(ScalarBuilder &b, Value view, ValueRange indices) {
    Value inside;
    IntegerFacts facts;
    for (auto [position, index] : llvm::enumerate(indices)) {
      auto dim = static_cast<int64_t>(position);
      Interval range = facts.rangeOf(index);
      if (facts.isInBounds(view, dim, range) || (view == layout.getTensor() && passedOnAs(dim) &&
                                                 index.getType() == map.getArgument(dim).getType()))
        continue;
      if (range.lo < 0)
        inside =
            b.both(inside, b.compare(arith::CmpIPredicate::sge, index, b.zero(index.getType())));
      inside = b.both(inside, b.less(index, sizeOf(b, view, dim)));
    }
    return inside;
  }

  void redirect(OpOperand &buffer, MutableOperandRange indices) {
    Operation *op = buffer.getOwner();
    ScalarBuilder b(op);
    Value view = buffer.get();
    SmallVector<Value> given(indices.getAsOperandRange());
    IRMapping mapping = hoisted;
    for (auto [argument, index] : llvm::zip(
             map.getArguments(), view == layout.getTensor() ? given : inTensor(b, view, given)))
      mapping.map(argument, b.resize(index, argument.getType()));
    for (Operation &step : map.without_terminator())
      b.clone(step, mapping);
    auto place = llvm::map_to_vector(map.getTerminator()->getOperands(),
                                     [&](Value index) { return mapping.lookupOrDefault(index); });
    if (!place.empty() && !isa<AddressOp>(op) && !hasOption(op, "disable_bounds_checks"))
      place[0] = b.select(isInside(b, view, given), place[0], b.integer(place[0].getType(), -1));
    buffer.set(storageFor(view));
    indices.assign(place);
  }

  LogicalResult redirect(Operation *op, Value view) {
    if (isa<ViewOp, memref::DimOp, TensorLayoutOp>(op) || (isa<SliceOp>(op) && op->use_empty()))
      return success();
    if (!storageFor(view))
      return emitError(op->getLoc()) << nameOf(root)
                                     << " has a layout, so it cannot be viewed in elements of "
                                        "another width; pass a tensor of this type as well";
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case<LoadOp, StoreOp, AtomicOp, AddressOp>([&](auto access) {
          redirect(access.getBufferMutable(), access.getIndicesMutable());
          return success();
        })
        .Case([&](AsyncLoadOp load) {
          // A run is cut off at the end of its row, so the storage's rows must be whole runs.
          ArrayRef<int64_t> shape = shapedTypeOf(storageFor(view)).getShape();
          if (load.getWidth() && (shape.empty() || (ShapedType::isStatic(shape.back()) &&
                                                    shape.back() % *load.getWidth() != 0)))
            return refuseScattered(load);
          redirect(load.getSourceMutable(), load.getSourceIndicesMutable());
          return success();
        })
        .Default([&](Operation *) {
          return refuseScattered(isa<SliceOp>(op) ? *op->user_begin() : op);
        });
  }

  LogicalResult refuseScattered(Operation *op) const {
    return emitError(op->getLoc()) << "this needs a rectangle of memory, which the layout of "
                                   << nameOf(root) << " scatters; use T.copy";
  }

  TensorLayoutOp layout;
  Block &map;
  Value root;
  /// The tensor's views in the author's program.
  SmallVector<Value> views;
  /// Inserts where the tensor is defined, before `first`.
  ScalarBuilder start;
  Operation *first;
  DominanceInfo dominance;
  IRMapping hoisted;
  DenseMap<Type, Value> storages;
};

struct ApplyTensorLayouts : impl::TileApplyTensorLayoutsBase<ApplyTensorLayouts> {
  void runOnOperation() override {
    DenseSet<Value> done;
    SmallVector<TensorLayoutOp> layouts = collect<TensorLayoutOp>(getOperation());
    for (TensorLayoutOp layout : llvm::reverse(layouts)) {
      auto isIdentity = [&](Block &map) {
        return llvm::equal(map.getArguments(), map.getTerminator()->getOperands());
      };
      if (done.insert(rootOf(layout.getTensor())).second && !isIdentity(layout.getMap().front()) &&
          failed(Rewriter(layout).run()))
        return signalPassFailure();
      layout.erase();
    }
  }
};
} // namespace

} // namespace mlir::tile
