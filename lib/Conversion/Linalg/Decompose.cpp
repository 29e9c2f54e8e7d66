// Brings every computation on tensors into the form of a `linalg.generic`.

#include "tile/Conversion/Linalg/Steps.h"

#include "tile/Conversion/Linalg/Transforms.h"
#include "tile/Dialect/Builder.h"

#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"

namespace mlir::tile {

void simplify(func::FuncOp function, function_ref<void(RewritePatternSet &)> addPatterns) {
  MLIRContext *context = function.getContext();
  RewritePatternSet patterns(context);
  for (Dialect *dialect : context->getLoadedDialects())
    dialect->getCanonicalizationPatterns(patterns);
  for (RegisteredOperationName op : context->getRegisteredOperations())
    op.getCanonicalizationPatterns(patterns, context);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  if (addPatterns)
    addPatterns(patterns);
  (void)applyPatternsGreedily(function, std::move(patterns),
                              GreedyRewriteConfig().setUseTopDownTraversal());
}

/// Replaces `op` by a generic that computes each element from its indices.
static void generate(Operation *op, ArrayRef<OpFoldResult> sizes,
                     function_ref<Value(ScalarBuilder &, ValueRange)> elementAt) {
  ScalarBuilder b(op);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  Value empty = tensor::EmptyOp::create(b, sizes, type.getElementType());
  SmallVector<utils::IteratorType> loops(type.getRank(), utils::IteratorType::parallel);
  auto body = [&](OpBuilder &builder, Location loc, ValueRange) {
    ScalarBuilder inner(loc, builder);
    SmallVector<Value> indices;
    for (int64_t dim = 0; dim < type.getRank(); ++dim)
      indices.push_back(linalg::IndexOp::create(inner, dim));
    linalg::YieldOp::create(inner, elementAt(inner, indices));
  };
  auto generic = linalg::GenericOp::create(b, empty.getType(), ValueRange(), empty,
                                           b.getMultiDimIdentityMap(type.getRank()), loops, body);
  op->getResult(0).replaceAllUsesWith(b.createOrFold<tensor::CastOp>(type, generic.getResult(0)));
  op->erase();
}

static Value cloneBody(ScalarBuilder &b, Block &body, ValueRange indices) {
  IRMapping mapping;
  mapping.map(body.getArguments(), indices);
  for (Operation &op : body.without_terminator())
    b.clone(op, mapping);
  return mapping.lookupOrDefault(body.back().getOperand(0));
}

/// Upstream would fill the result and then copy into it, which is two kernels that nothing fuses.
static void decomposePad(tensor::PadOp pad, ArrayRef<OpFoldResult> sizes) {
  ScalarBuilder before(pad);
  SmallVector<Value> low =
      getValueOrCreateConstantIndexOp(before, pad.getLoc(), pad.getMixedLowPad());
  generate(pad, sizes, [&](ScalarBuilder &b, ValueRange indices) {
    SmallVector<Value> source;
    Value inside;
    for (auto [dim, index] : llvm::enumerate(indices)) {
      Type i32 = b.getI32Type();
      Value at = b.sub(b.resize(index, i32), b.resize(low[dim], i32));
      Value size = b.resize(b.createOrFold<tensor::DimOp>(pad.getSource(), dim), i32);
      if (!isZeroInteger(low[dim]))
        inside = b.both(inside, b.compare(arith::CmpIPredicate::sge, at, b.i32(0)));
      inside = b.both(inside, b.less(at, size));
      source.push_back(b.resize(at, b.getIndexType()));
    }
    auto read = [&] {
      return SmallVector<Value>{tensor::ExtractOp::create(b, pad.getSource(), source)};
    };
    auto fill = [&] { return SmallVector<Value>{cloneBody(b, *pad.getBody(), indices)}; };
    return b.branch(inside, read, fill).front();
  });
}

static DenseIntOrFPElementsAttr elementsOf(arith::ConstantOp constant) {
  Attribute value = constant.getValue();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    ShapedType type = resource.getType();
    ArrayRef<char> bytes = resource.getData();
    if (type.getElementTypeBitWidth() % 8 == 0 &&
        std::ssize(bytes) * 8 == type.getNumElements() * type.getElementTypeBitWidth())
      value = DenseElementsAttr::getFromRawBuffer(type, bytes);
  }
  return dyn_cast<DenseIntOrFPElementsAttr>(value);
}

/// A kernel has no constant memory, so it selects among the elements.
static LogicalResult decomposeList(Operation *op) {
  constexpr int64_t kLongestList = 256;
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  ScalarBuilder before(op);
  SmallVector<Value> elements(op->getOperands());
  auto constant = dyn_cast<arith::ConstantOp>(op);
  DenseIntOrFPElementsAttr dense = constant ? elementsOf(constant) : nullptr;
  bool isSplat = dense && dense.isSplat();
  if ((constant && !dense) || !type.getElementType().isSignlessIntOrFloat() ||
      (!isSplat && type.getNumElements() > kLongestList))
    return emitError(op->getLoc())
           << "a tensor can list at most " << kLongestList
           << " signless integers or floats, or repeat one; pass this one as an argument";
  if (isSplat)
    elements.push_back(before.constant(dense.getSplatValue<TypedAttr>()));
  else if (dense)
    for (TypedAttr element : dense.getValues<TypedAttr>())
      elements.push_back(before.constant(element));
  generate(op, getAsIndexOpFoldResult(op->getContext(), type.getShape()),
           [&](ScalarBuilder &b, ValueRange indices) {
             Value number = b.i32(0), chosen = b.zero(type.getElementType());
             for (auto [index, size] : llvm::zip(indices, type.getShape()))
               number = b.add(b.mul(number, size), b.resize(index, b.getI32Type()));
             for (auto [place, element] : llvm::enumerate(elements))
               chosen = place == 0 ? element
                                   : b.select(b.equal(number, static_cast<int64_t>(place)), element,
                                              chosen);
             return chosen;
           });
  return success();
}

static LogicalResult decompose(Operation *op) {
  IRRewriter rewriter(op);
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op)) {
    if (!softmax.hasPureTensorSemantics())
      return op->emitOpError("works only on tensors; on memrefs, write it as linalg.generic ops");
    FailureOr<SmallVector<Value>> results = softmax.decomposeOperation(rewriter);
    if (succeeded(results))
      rewriter.replaceOp(op, *results);
    return results;
  }
  if (op->getNumResults() != 1 || !isa<RankedTensorType>(op->getResult(0).getType()))
    return success();
  if (isa<arith::ConstantOp, tensor::FromElementsOp>(op))
    return decomposeList(op);
  ReifiedRankedShapedTypeDims sizes;
  if (failed(reifyResultShapes(rewriter, op, sizes)))
    return op->emitOpError("has sizes that cannot be computed");
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    decomposePad(pad, sizes.front());
  else
    generate(op, sizes.front(), [&](ScalarBuilder &b, ValueRange indices) {
      return isa<tensor::SplatOp>(op) ? op->getOperand(0)
                                      : cloneBody(b, op->getRegion(0).front(), indices);
    });
  return success();
}

/// Upstream's decomposition would leave a part of the result unwritten if the sizes differed.
static void assertSizesAgree(tensor::ConcatOp concat) {
  ScalarBuilder b(concat);
  for (Value input : concat.getInputs().drop_front())
    for (int64_t dim = 0; dim < concat.getRank(); ++dim)
      if (std::cmp_not_equal(dim, concat.getDim()))
        cf::AssertOp::create(b,
                             b.equal(b.createOrFold<tensor::DimOp>(input, dim),
                                     b.createOrFold<tensor::DimOp>(concat.getOperand(0), dim)),
                             "the parts of a concat must agree in their other sizes");
}

/// Through one dimension, since the two shapes need have nothing in common.
static void decomposeReshape(tensor::ReshapeOp op) {
  ScalarBuilder b(op);
  auto from = cast<RankedTensorType>(op.getSource().getType());
  auto to = cast<RankedTensorType>(op.getType());
  if (!from.hasStaticShape() || !to.hasStaticShape() || from.getRank() == 0 || to.getRank() == 0)
    return;
  auto all = [](RankedTensorType type) {
    return SmallVector<ReassociationIndices>{llvm::to_vector<2>(llvm::seq(type.getRank()))};
  };
  Value flat = b.createOrFold<tensor::CollapseShapeOp>(op.getSource(), all(from));
  IRRewriter(b).replaceOp(op, b.createOrFold<tensor::ExpandShapeOp>(to, flat, all(to)));
}

LogicalResult decomposeTensorOps(func::FuncOp function) {
  keepPartialOutputs(function);
  llvm::for_each(collect<tensor::ConcatOp>(function), assertSizesAgree);
  llvm::for_each(collect<tensor::ReshapeOp>(function), decomposeReshape);
  // Those that upstream cannot lower are refused later.
  IRRewriter rewriter(function.getContext());
  for (Operation *op : collectAny<linalg::PackOp, linalg::UnPackOp>(function)) {
    rewriter.setInsertionPoint(op);
    if (auto pack = dyn_cast<linalg::PackOp>(op))
      (void)linalg::lowerPack(rewriter, pack);
    else
      (void)linalg::lowerUnPack(rewriter, cast<linalg::UnPackOp>(op));
  }
  simplify(function, [](RewritePatternSet &patterns) {
    linalg::populateElementwiseToLinalgConversionPatterns(patterns);
    tensor::populateDecomposeTensorConcatPatterns(patterns);
  });
  SmallVector<Operation *> ops =
      collectAny<linalg::SoftmaxOp, arith::ConstantOp, tensor::FromElementsOp, tensor::PadOp,
                 tensor::SplatOp, tensor::GenerateOp>(function);
  // Inner ops come first, as an outer one is cloned and erased.
  for (Operation *op : llvm::reverse(ops))
    if (failed(decompose(op)))
      return failure();
  return success();
}

LogicalResult generalize(func::FuncOp function, function_ref<bool(Operation *)> keeps) {
  IRRewriter rewriter(function.getContext());
  for (Operation *op : collectAny<linalg::LinalgOp, memref::CopyOp>(function)) {
    if (isa<linalg::GenericOp>(op) || keeps(op))
      continue;
    rewriter.setInsertionPoint(op);
    if (isa<memref::CopyOp>(op))
      op = rewriter.replaceOpWithNewOp<linalg::CopyOp>(op, op->getOperand(0), op->getOperand(1));
    if (failed(linalg::generalizeNamedOp(rewriter, cast<linalg::LinalgOp>(op))))
      return op->emitOpError("cannot be generalized; write it as a linalg.generic");
  }
  return success();
}

} // namespace mlir::tile
