#include "tile/Conversion/Linalg/Forms.h"

#include "tile/Analysis/Updates.h"
#include "tile/Dialect/ElementTypes.h"

namespace mlir::tile {

Type sumTypeOf(Type element) {
  Type type = getValueType(element);
  if (!type.isIntOrFloat() || type.isInteger(1) || isStorageOnly(type) || bitsOf(type) >= 32)
    return type;
  Builder b(type.getContext());
  return isa<FloatType>(type) ? Type(b.getF32Type()) : b.getI32Type();
}

static llvm::SmallBitVector loopsOf(linalg::GenericOp op, OpOperand *operand) {
  return getUnusedDimsBitVector(op.getMatchingIndexingMap(operand)).flip();
}

BodySlice BodySlice::of(linalg::GenericOp op, ValueRange values) {
  BodySlice slice{{}, {}, llvm::SmallBitVector(op.getNumLoops())};
  DenseSet<Value> wanted(values.begin(), values.end());
  for (Operation &statement : llvm::reverse(op.getBody()->without_terminator())) {
    if (llvm::none_of(statement.getResults(), [&](Value each) { return wanted.contains(each); }) &&
        !containsOp(&statement, llvm::IsaPred<cf::AssertOp>))
      continue;
    slice.ops.push_back(&statement);
    statement.walk([&](Operation *inner) {
      wanted.insert_range(inner->getOperands());
      if (auto index = dyn_cast<linalg::IndexOp>(inner))
        slice.loops.set(index.getDim());
    });
  }
  std::ranges::reverse(slice.ops);
  for (OpOperand &operand : op->getOpOperands())
    if (wanted.contains(op.getMatchingBlockArgument(&operand))) {
      slice.operands.push_back(&operand);
      slice.loops |= loopsOf(op, &operand);
    }
  return slice;
}

static std::optional<Reduction> reductionInto(linalg::GenericOp op, OpOperand &output) {
  Value old = op.getMatchingBlockArgument(&output);
  if (!old.hasOneUse())
    return std::nullopt;
  OpOperand &use = *old.use_begin();
  Operation *update = use.getOwner();
  std::optional<Combiner> combiner = combinerOf(use);
  if (!combiner || !update->hasTrait<OpTrait::IsCommutative>() || !update->hasOneUse() ||
      update->getResult(0) != op.getMatchingYieldValue(&output)->get() ||
      !old.getType().isIntOrFloat() ||
      (old.getType().isInteger(1) && !isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(update)))
    return std::nullopt;
  return Reduction{*combiner, update->getOperand(1 - use.getOperandNumber())};
}

/// The narrowest type that matrix instructions take and that holds the value exactly, if any does.
static Type narrowTypeOf(Value value) {
  Type type = value.getType();
  if (type.isF16() || type.isBF16() || type.isInteger(8))
    return type;
  // Tensor cores keep only some 14 bits of a sum of fp8 products.
  return isa<FloatType>(type) && bitsOf(type) == 8 && !isStorageOnly(type)
             ? Float16Type::get(type.getContext())
             : Type();
}

static void chooseOperandType(Contraction &product, Type sum) {
  auto source = [](Value value) {
    Operation *op = value.getDefiningOp();
    return isa_and_present<arith::ExtFOp, arith::ExtSIOp>(op) ? op->getOperand(0) : value;
  };
  std::array<Value, 2> &factors = product.factors;
  for (std::array<Value, 2> tried : {{source(factors[0]), source(factors[1])}, factors})
    if (Type narrow = narrowTypeOf(tried[0]);
        narrow && narrow == narrowTypeOf(tried[1]) && bitsOf(sum) == 32) {
      factors = tried;
      product.operandType = narrow;
      return;
    }
  product.operandType = sum;
}

static std::optional<Contraction> contractionIn(linalg::GenericOp op, const Form &form) {
  Operation *multiply = form.reductions.front().term.getDefiningOp();
  if (containsOp(op, llvm::IsaPred<cf::AssertOp>) || form.reductions.size() != 1 ||
      form.reductions.front().combiner != Combiner::Add ||
      !isa_and_present<arith::MulFOp, arith::MulIOp>(multiply))
    return std::nullopt;
  Contraction product{{multiply->getOperand(0), multiply->getOperand(1)}};
  llvm::SmallBitVector left = BodySlice::of(op, product.factors[0]).loops;
  llvm::SmallBitVector right = BodySlice::of(op, product.factors[1]).loops;
  auto longest = [&](const llvm::SmallBitVector &loops) {
    std::optional<unsigned> best;
    // A dynamic extent is the longest as an unsigned number.
    for (unsigned loop : loops.set_bits())
      if (form.extents[loop] != 1 && (!best || static_cast<uint64_t>(form.extents[loop]) >=
                                                   static_cast<uint64_t>(form.extents[*best])))
        best = loop;
    return best;
  };
  std::optional<unsigned> m = longest(left & ~right & ~form.reduces),
                          n = longest(right & ~left & ~form.reduces),
                          k = longest(left & right & form.reduces);
  if (!m || !n || !k)
    return std::nullopt;
  // An accumulator's columns should be neighbours in the output.
  AffineMap output = op.getIndexingMapsArray().back();
  auto place = [&](unsigned loop) {
    return output.getResultPosition(getAffineDimExpr(loop, op.getContext()));
  };
  if (place(*m) > place(*n)) {
    std::swap(m, n);
    std::swap(product.factors[0], product.factors[1]);
  }
  std::tie(product.m, product.n, product.k) = std::tie(*m, *n, *k);
  chooseOperandType(product, sumTypeOf(multiply->getResult(0).getType()));
  return product;
}

static SmallVector<int64_t> extentsOf(linalg::GenericOp op) {
  SmallVector<int64_t> extents(op.getNumLoops(), ShapedType::kDynamic);
  for (OpOperand &operand : op->getOpOperands())
    for (auto [expr, size] :
         llvm::zip(op.getMatchingIndexingMap(&operand).getResults(), op.getShape(&operand)))
      if (auto loop = dyn_cast<AffineDimExpr>(expr); loop && ShapedType::isStatic(size))
        extents[loop.getPosition()] = size;
  return extents;
}

Form Form::of(linalg::GenericOp op) {
  Form form{Elementwise, extentsOf(op), llvm::SmallBitVector(op.getNumLoops())};
  llvm::SmallBitVector isLong(op.getNumLoops());
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray())) {
    isLong[loop] = form.extents[loop] != 1;
    form.reduces[loop] = iterator == utils::IteratorType::reduction;
  }
  // Whatever they are called, iterations that write one element must keep their order.
  for (OpOperand &output : op.getDpsInitsMutable())
    form.reduces |= op.getMatchingIndexingMap(&output).isProjectedPermutation(true)
                        ? ~loopsOf(op, &output)
                        : llvm::SmallBitVector(op.getNumLoops());
  form.reduces &= isLong;
  if (form.reduces.none())
    return form;
  form.kind = Serial;
  for (OpOperand &output : op.getDpsInitsMutable()) {
    std::optional<Reduction> reduction = reductionInto(op, output);
    if (!reduction || !op.getMatchingIndexingMap(&output).isProjectedPermutation(true) ||
        loopsOf(op, &output).anyCommon(form.reduces))
      return form;
    form.reductions.push_back(*reduction);
  }
  std::optional<Contraction> product = contractionIn(op, form);
  form.kind = product ? Contracting : Reducing;
  form.contraction = product.value_or(Contraction{});
  return form;
}

constexpr StringLiteral kLoopsKey = "loops";

Hints Hints::of(Operation *op) {
  auto carrier = op->getLoc()->findInstanceOf<FusedLocWith<DictionaryAttr>>();
  if (!carrier)
    return {};
  // The copy that bufferization makes for an op has its location too.
  DictionaryAttr hints = carrier.getMetadata();
  auto loops = hints.getAs<IntegerAttr>(kLoopsKey);
  if (!loops || loops.getInt() != cast<linalg::LinalgOp>(op).getNumLoops())
    return {};
  return {hints.getAs<DenseI64ArrayAttr>(kSizesAttr), hints.getAs<IntegerAttr>(kThreadsAttr),
          hints.getAs<IntegerAttr>(kStagesAttr)};
}

LogicalResult Hints::adopt(linalg::LinalgOp op) {
  constexpr int64_t kLongestTile = 65536, kMostThreadsOrStages = 1024;
  NamedAttrList hints;
  for (NamedAttribute attribute : llvm::to_vector(op->getDiscardableAttrs())) {
    StringRef name = attribute.getName();
    auto sizes = dyn_cast<DenseI64ArrayAttr>(attribute.getValue());
    auto number = dyn_cast<IntegerAttr>(attribute.getValue());
    auto isSize = [&](int64_t size) { return size >= 0 && size <= kLongestTile; };
    if (!name.starts_with("tile."))
      continue;
    if (name == kSizesAttr) {
      if (!sizes || sizes.size() != op.getNumLoops() || !llvm::all_of(sizes.asArrayRef(), isSize))
        return op.emitOpError("has ")
               << op.getNumLoops() << " loops, so its tile sizes are an array<i64: ...> of "
               << op.getNumLoops() << " numbers up to " << kLongestTile << ", with 0 for a default";
    } else if (name != kThreadsAttr && name != kStagesAttr) {
      return op.emitOpError("has the unknown attribute '")
             << name << "'; it can have " << kSizesAttr << ", " << kThreadsAttr << " and "
             << kStagesAttr;
    } else if (!number || number.getValue().isZero() ||
               number.getValue().ugt(kMostThreadsOrStages)) {
      return op.emitOpError("needs a number from 1 to ") << kMostThreadsOrStages << " as " << name;
    }
    hints.append(attribute);
    op->removeDiscardableAttr(name);
  }
  if (hints.empty())
    return success();
  hints.set(kLoopsKey, Builder(op.getContext()).getI64IntegerAttr(op.getNumLoops()));
  op->setLoc(FusedLoc::get({op.getLoc()}, hints.getDictionary(op.getContext()), op.getContext()));
  return success();
}

} // namespace mlir::tile
