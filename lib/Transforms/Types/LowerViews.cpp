// Registers have no addresses, so an access through a view of a fragment becomes one to the
// fragment itself. The same goes for a private buffer that is seen as sub-byte elements, each of
// which has a register of its own. Other views of memory stay, as they only change addresses.
//  1. Where a view is written in narrower elements than the buffer has, the buffer is allocated in
//     those. Iterations that write parts of one element then need not be the same thread's.
//  2. A copy or fill of a view becomes a loop. Any other tile operation gets a copy of the view.
//  3. An index that may be outside the view is tested, as it may well be inside the buffer.
// No data moves for any of this, if layout inference can follow the new indices.

#include "tile/Analysis/Ranges.h"
#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Types/Bits.h"
#include "tile/Transforms/Types/Indices.h"
#include "tile/Transforms/Types/Rescale.h"
#include "tile/Transforms/Types/Statements.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILELOWERVIEWS
#include "tile/Transforms/Passes.h.inc"

static Type elementOf(Value tile) { return shapedTypeOf(tile).getElementType(); }

static bool isWritten(Value tile) {
  return llvm::any_of(tile.getUsers(), [&](Operation *op) {
    auto effects = dyn_cast<MemoryEffectOpInterface>(op);
    if (isa<SliceOp>(op))
      return isWritten(op->getResult(0));
    return !effects || effects.getEffectOnValue<MemoryEffects::Write>(tile).has_value();
  });
}

/// The views of `buffer` that must go, each made a view of the buffer itself.
static SmallVector<ViewOp> viewsToLower(AllocOp buffer) {
  auto views = llvm::map_to_vector(llvm::drop_begin(viewsOf(buffer)),
                                   [](Value view) { return view.getDefiningOp<ViewOp>(); });
  auto hasSubBytes = [](Value tile) { return isSubByte(elementOf(tile)); };
  if (spaceOf(buffer) != Space::Fragment &&
      (spaceOf(buffer) != Space::Local ||
       (!hasSubBytes(buffer) && llvm::none_of(views, hasSubBytes))))
    return {};
  for (ViewOp view : views)
    view.getSourceMutable().assign(buffer);
  return views;
}

/// Rule 1. The buffer's old uses get a view of the old type, which joins `views`.
static void narrowBuffer(AllocOp buffer, SmallVector<ViewOp> &views) {
  int64_t held = bitsOf(elementOf(buffer)), bits = held;
  for (ViewOp view : views)
    if (isWritten(view))
      bits = std::min(bits, bitsOf(elementOf(view)));
  if (bits == held)
    return;
  ShapedType type = shapedTypeOf(buffer);
  SmallVector<int64_t> shape(type.getShape());
  if (shape.empty())
    shape.push_back(1);
  shape.back() *= held / bits;
  splitPinnedElements(buffer, held / bits);

  ScalarBuilder b(buffer);
  b.setInsertionPointAfter(buffer);
  auto whole = ViewOp::create(b, type, buffer, ValueRange());
  buffer.getBuffer().replaceUsesWithIf(whole,
                                       [](OpOperand &use) { return !isa<ViewOp>(use.getOwner()); });
  buffer->getResult(0).setType(type.cloneWith(shape, b.getIntegerType(bits, /*isSigned=*/false)));
  views.push_back(whole);
}

/// Gives the op a fragment of its own in place of `operand`.
static LogicalResult stageOperand(OpOperand &operand) {
  Operation *op = operand.getOwner();
  Value tile = operand.get();
  auto effects = dyn_cast<MemoryEffectOpInterface>(op);
  if (!effects || !isCollective(op) || op->hasAttr("is_async"))
    return emitError(op->getLoc())
           << "this cannot take a view of " << nameOf(tile) << "; T.copy the view to a plain tile";
  ScalarBuilder b(op);
  Value copy = allocFragment(b, tile, elementOf(tile), bareNameOf(tile));
  operand.set(copy);
  if (effects.getEffectOnValue<MemoryEffects::Read>(copy))
    buildCopyLoop(b, tile, copy);
  b.setInsertionPointAfter(op);
  if (effects.getEffectOnValue<MemoryEffects::Write>(copy))
    buildCopyLoop(b, copy, tile);
  return success();
}

namespace {
/// Reaches the elements of a view in its buffer. The indices are first reshaped into rows of the
/// buffer's, if those hold whole elements of the view, and otherwise into one long row.
class ViewAccess {
public:
  ViewAccess(ScalarBuilder &b, ViewOp view, ValueRange indices)
      : b(b), buffer(view.getSource()), type(getValueType(view.getType())),
        held(getValueType(buffer.getType())) {
    SmallVector<int64_t> rows(shapedTypeOf(buffer).getShape());
    if (rows.empty() || rows.back() * bitsOf(held) % bitsOf(type) != 0)
      rows = {ShapedType::getNumElements(rows)};
    SmallVector<int64_t> shape = rows;
    shape.back() = rows.back() * bitsOf(held) / bitsOf(type);
    SmallVector<Value> place = reshapeIndices(b, indices, view.getType().getShape(), shape);

    int64_t count = std::max<int64_t>(bitsOf(type) / bitsOf(held), 1);
    if (bitsOf(type) < bitsOf(held))
      std::tie(place.back(), position) =
          divideIndex(b, IndexSum(place.back()), bitsOf(held) / bitsOf(type));
    Value first = b.mul(place.back(), count);
    for (int64_t part = 0; part < count; ++part) {
      place.back() = b.add(first, part);
      places.push_back(reshapeIndices(b, place, rows, shapedTypeOf(buffer).getShape()));
    }
  }

  /// Gives zero where `mask` is false.
  Value load(Value mask) {
    auto parts = llvm::map_to_vector(places, [&](ValueRange place) -> Value {
      return LoadOp::create(b, buffer, place, mask, TypedAttr());
    });
    return position ? extractBits(b, parts.front(), position, type)
                    : regroupBits(b, parts, type).front();
  }

  /// By rule 1, the value is whole elements of the buffer.
  void store(Value value) {
    for (auto [part, place] : llvm::zip_equal(regroupBits(b, value, held), places))
      StoreOp::create(b, part, buffer, place);
  }

private:
  ScalarBuilder &b;
  Value buffer;
  Type type, held;
  /// The elements of the buffer that hold the view's element. If the latter is the narrower,
  /// `position` says which piece of the buffer's element it is.
  SmallVector<SmallVector<Value>> places;
  Value position;
};

class ViewLowering {
public:
  explicit ViewLowering(KernelOp kernel) : kernel(kernel) {
    for (AllocOp buffer : collect<AllocOp>(kernel)) {
      SmallVector<ViewOp> found = viewsToLower(buffer);
      narrowBuffer(buffer, found);
      views.insert_range(found);
    }
  }

  LogicalResult run() {
    return views.empty() ? success() : keepingStatementsWhole(kernel, [&] { return lower(); });
  }

private:
  LogicalResult lower() {
    if (failed(expandTileOperations()))
      return failure();
    // Test all the indices before rewriting any access, since `ranges` caches facts about the ops.
    SmallVector<std::pair<ElementAccess, Value>> accesses;
    Ranges ranges;
    for (const ElementAccess &access : elementAccessesIn(kernel)) {
      if (!isView(access.buffer))
        continue;
      FailureOr<Value> isInside = testIndices(access, ranges);
      if (failed(isInside))
        return failure();
      accesses.emplace_back(access, *isInside);
    }
    for (auto &[access, isInside] : accesses)
      rewrite(access, isInside);
    for (ViewOp view : views) {
      for (Operation *slice : llvm::make_early_inc_range(view->getUsers()))
        slice->erase();
      view.erase();
    }
    return success();
  }

  bool isView(Value tile) {
    auto slice = tile.getDefiningOp<SliceOp>();
    return views.contains((slice ? slice.getBuffer() : tile).getDefiningOp<ViewOp>());
  }

  /// Rule 2.
  LogicalResult expandTileOperations() {
    SmallVector<Operation *> ops = collect<Operation *>(kernel);
    llvm::erase_if(ops, [&](Operation *op) {
      return isa<LoadOp, StoreOp, SliceOp>(op) ||
             llvm::none_of(op->getOperands(), [&](Value tile) { return isView(tile); });
    });
    for (Operation *op : ops) {
      if (isa<CopyOp, FillOp>(op) && llvm::none_of(op->getOperands(), isInTensorMemory)) {
        if (failed(expandIntoElements(op)))
          return failure();
        continue;
      }
      for (OpOperand &operand : op->getOpOperands())
        if (isView(operand.get()) && failed(stageOperand(operand)))
          return failure();
    }
    return success();
  }

  /// Rule 3. Gives null if the indices are certainly inside the view.
  static FailureOr<Value> testIndices(const ElementAccess &access, Ranges &ranges) {
    ScalarBuilder b(access.op);
    Value isInside;
    for (auto [dim, index, size] :
         llvm::enumerate(access.indices, shapedTypeOf(access.buffer).getShape())) {
      if (ranges.isWithin(access.op, index, {0, size - 1}))
        continue;
      if (std::optional<int64_t> known = getConstantIntValue(index);
          known && !access.op->getParentOfType<scf::IfOp>())
        return emitError(access.op->getLoc())
               << "index " << *known << " is outside dimension " << dim << " of a view of "
               << nameOf(access.buffer) << ", which has " << size
               << " elements; enlarge the buffer or guard the access";
      if (!hasOption(access.op, "disable_bounds_checks"))
        isInside = b.both(isInside, b.compare(arith::CmpIPredicate::ult, index, b.number(size)));
    }
    return isInside;
  }

  static void rewrite(const ElementAccess &access, Value isInside) {
    ScalarBuilder b(access.op);
    ViewAccess element(b, access.buffer.getDefiningOp<ViewOp>(), access.indices);
    if (auto load = dyn_cast<LoadOp>(access.op)) {
      Value mask = b.both(load.getMask(), isInside), value = element.load(mask);
      load.replaceAllUsesWith(load.getFill() ? b.select(mask, value, b.constant(load.getFillAttr()))
                                             : value);
    } else {
      b.when(isInside, [&] { element.store(cast<StoreOp>(access.op).getValue()); });
    }
    access.op->erase();
  }

  KernelOp kernel;
  SetVector<ViewOp> views;
};

struct LowerViews : impl::TileLowerViewsBase<LowerViews> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation()))
      if (failed(ViewLowering(kernel).run()))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
