// Upstream's fusion and One-Shot Bufferize, with the policies that suit a GPU.

#include "tile/Conversion/Linalg/Steps.h"

#include "tile/Conversion/Linalg/Forms.h"
#include "tile/Conversion/Linalg/Transforms.h"
#include "tile/Target/Tiles.h"
#include "tile/Transforms/Normalize/Input.h"

#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::tile {

/// Whether it only fills, broadcasts or permutes, so that each user may as well do that itself.
static bool onlyMoves(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && generic.hasPureTensorSemantics() && generic.isAllParallelLoops() &&
         generic.getNumDpsInputs() <= 1 && generic.getNumDpsInits() == 1 &&
         llvm::hasSingleElement(*generic.getBody()) && Hints::of(op).empty();
}

/// Gives each use a value of its own. It can then be fused, and needs no copy of a shared buffer.
static void duplicateCheapOps(func::FuncOp function) {
  SmallVector<Operation *> ops = collectAny<tensor::EmptyOp, linalg::GenericOp>(function);
  for (Operation *op : llvm::reverse(ops)) {
    if (!isa<tensor::EmptyOp>(op) && !onlyMoves(op))
      continue;
    auto generic = dyn_cast<linalg::GenericOp>(op);
    bool readsNothing = !generic || llvm::all_of(generic.getDpsInputOperands(),
                                                 [&](OpOperand *x) { return generic.isScalar(x); });
    for (OpOperand *use : llvm::to_vector(llvm::make_pointer_range(op->getUses())))
      if (!op->hasOneUse() && (readsNothing || isa<linalg::GenericOp>(use->getOwner())))
        use->set(OpBuilder(op).clone(*op)->getResult(0));
  }
}

/// A row that registers cannot hold would go through memory to its users, so each computes it.
static bool duplicateLongRows(linalg::GenericOp op) {
  constexpr int64_t kMostUses = 3;
  if (!op.hasPureTensorSemantics() || !op.isAllParallelLoops() || op.getNumResults() != 1 ||
      op->hasOneUse() || op.getResult(0).hasNUsesOrMore(kMostUses + 1) || !Hints::of(op).empty())
    return false;
  auto type = cast<ShapedType>(op.getResult(0).getType());
  auto isWhole = [&](OpOperand *input) { return op.getRank(input) >= type.getRank(); };
  auto reducesLongRow = [&](OpOperand &use) {
    auto user = cast<linalg::GenericOp>(use.getOwner());
    Form form = Form::of(user);
    return form.kind == Form::Reducing && llvm::any_of(form.reduces.set_bits(), [&](unsigned loop) {
             int64_t width = form.extents[loop];
             return ShapedType::isDynamic(width) ||
                    chooseRowTile(width, bytesOf(type.getElementType())).columns < width;
           });
  };
  auto isInput = [](OpOperand &use) {
    auto user = dyn_cast<linalg::GenericOp>(use.getOwner());
    return user && user.isDpsInput(&use);
  };
  if (llvm::count_if(op.getDpsInputOperands(), isWhole) > 1 ||
      !llvm::all_of(op->getUses(), isInput) || llvm::none_of(op->getUses(), reducesLongRow))
    return false;
  while (!op->hasOneUse())
    op->use_begin()->set(OpBuilder(op).clone(*op)->getResult(0));
  return true;
}

static bool isProduct(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return generic && generic.getNumReductionLoops() > 0 &&
         Form::of(generic).kind == Form::Contracting;
}

/// Whether the op would be the epilogue of a product.
static bool followsProduct(linalg::GenericOp op) {
  constexpr size_t kMostVisited = 32;
  SetVector<Operation *> visited;
  visited.insert(op);
  for (size_t next = 0; next < std::min(visited.size(), kMostVisited); ++next)
    for (Value operand : visited[next]->getOperands())
      if (auto producer = operand.getDefiningOp<linalg::GenericOp>(); isProduct(producer))
        return true;
      else if (producer && producer.isAllParallelLoops())
        visited.insert(producer);
  return false;
}

static bool shouldFuse(OpOperand *operand) {
  // Each fusion copies both bodies, so without a limit a long chain takes quadratic time.
  constexpr size_t kLongestBody = 1024, kMostOperands = 32;
  auto producer = operand->get().getDefiningOp<linalg::GenericOp>();
  auto consumer = dyn_cast<linalg::GenericOp>(operand->getOwner());
  if (!producer || !consumer)
    return true;
  // Upstream would keep such an output, and update it in every iteration of the consumer.
  auto isRead = [](BlockArgument old) { return !old.use_empty(); };
  if (llvm::any_of(producer.getRegionOutputArgs(), isRead))
    return false;
  if (!producer->hasOneUse() || !Hints::of(producer).empty() ||
      producer->getNumOperands() + consumer->getNumOperands() > kMostOperands ||
      producer.getBody()->getOperations().size() + consumer.getBody()->getOperations().size() >
          kLongestBody)
    return false;
  // An epilogue is computed once, and a prologue again for each tile of the other operand.
  return onlyMoves(producer) || !isProduct(consumer) || !followsProduct(producer);
}

/// A long reduction to few elements would leave most of the chip idle, so it becomes two.
static void splitReduction(linalg::GenericOp op) {
  constexpr int64_t kEnoughBlocks = 128, kMostParts = 1024, kShortestPart = 16384;
  Form form = Form::of(op);
  if (form.kind != Form::Reducing || !op.hasPureTensorSemantics() || op.getNumDpsInits() != 1 ||
      op.hasDynamicShape() || op.hasIndexSemantics() || !Hints::of(op).empty())
    return;
  Type element = getElementTypeOrSelf(op.getResult(0));
  int64_t outputs = cast<ShapedType>(op.getResult(0).getType()).getNumElements(), length = 1;
  ReassociationIndices loops;
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray()))
    if (iterator == utils::IteratorType::reduction) {
      loops.push_back(static_cast<int64_t>(loop));
      length *= form.extents[loop];
    }
  if (outputs == 0 || outputs >= kEnoughBlocks || sumTypeOf(element) != element ||
      !llvm::isInt<32>(length) || loops.empty())
    return;
  int64_t parts = std::min(kMostParts / outputs, length / kShortestPart);
  while (parts > 1 && length % parts != 0)
    --parts;
  auto isPlain = [](AffineMap map) { return map.isProjectedPermutation(); };
  if (parts < 4 || !llvm::all_of(op.getIndexingMapsArray(), isPlain))
    return;
  IRRewriter rewriter(op);
  linalg::LinalgOp single = op;
  if (loops.size() > 1) {
    if (loops.back() - loops.front() >= std::ssize(loops) ||
        !linalg::areDimSequencesPreserved(op.getIndexingMapsArray(), loops))
      return;
    FailureOr<linalg::CollapseResult> merged = linalg::collapseOpIterationDims(op, loops, rewriter);
    if (failed(merged))
      return;
    rewriter.replaceOp(op, merged->results);
    single = merged->collapsedOp;
  }
  (void)linalg::splitReduction(rewriter, single, [&](linalg::LinalgOp) {
    return linalg::SplitReductionOptions{parts, 0, false};
  });
}

/// Whether the op certainly writes every element of the output.
static bool overwrites(linalg::GenericOp op, OpOperand &output) {
  AffineMap map = op.getMatchingIndexingMap(&output);
  for (auto [index, size] : llvm::zip(map.getResults(), op.getShape(&output)))
    if (!isa<AffineDimExpr>(index) && size != 1)
      return false;
  for (auto [loop, extent] : llvm::enumerate(Form::of(op).extents))
    if (!map.isFunctionOfDim(loop) && extent <= 0)
      return false;
  return map.isProjectedPermutation(true);
}

constexpr StringLiteral kKeepsOutputAttr = "tile.keeps_output";

void keepPartialOutputs(func::FuncOp function) {
  for (linalg::GenericOp op : collect<linalg::GenericOp>(function))
    for (OpOperand &output : op.getDpsInitsMutable()) {
      if (!isa<TensorType>(output.get().getType()) || op.payloadUsesValueFromOperand(&output) ||
          overwrites(op, output))
        continue;
      // Until bufferization has ended, this stands for a read of the old value.
      OpOperand *yielded = op.getMatchingYieldValue(&output);
      OpBuilder b(yielded->getOwner());
      auto read = UnrealizedConversionCastOp::create(
          b, op.getLoc(), yielded->get().getType(),
          ValueRange{yielded->get(), op.getMatchingBlockArgument(&output)});
      read->setAttr(kKeepsOutputAttr, b.getUnitAttr());
      yielded->set(read.getResult(0));
    }
}

/// Without host code, a scalar that is taken from a tensor must be read in each body that uses it.
static void sinkExtracts(func::FuncOp function) {
  DenseSet<Value> isRead;
  for (Operation &op : function.getOps())
    if (isa<tensor::ExtractOp>(op) ||
        (op.getNumRegions() == 0 && op.getNumResults() == 1 &&
         !isa<ShapedType>(op.getResult(0).getType()) &&
         llvm::any_of(op.getOperands(), [&](Value each) { return isRead.contains(each); })))
      isRead.insert(op.getResult(0));
  for (linalg::GenericOp op : function.getOps<linalg::GenericOp>()) {
    for (OpOperand *input : op.getDpsInputOperands())
      if (isRead.contains(input->get()))
        op.getMatchingBlockArgument(input).replaceAllUsesWith(input->get());
    for (Operation *host = op->getPrevNode(); host && !isRead.empty(); host = host->getPrevNode()) {
      auto isInside = [&](OpOperand &use) { return op->isProperAncestor(use.getOwner()); };
      if (host->getNumResults() == 1 && isRead.contains(host->getResult(0)) &&
          llvm::any_of(host->getUses(), isInside))
        host->replaceUsesWithIf(OpBuilder::atBlockBegin(op.getBody()).clone(*host)->getResults(),
                                isInside);
    }
  }
}

LogicalResult fuseTensorOps(func::FuncOp function) {
  if (failed(generalize(function, [](Operation *) { return false; })))
    return failure();
  sinkExtracts(function);
  simplify(function, linalg::populateEraseUnusedOperandsAndResultsPatterns);
  duplicateCheapOps(function);
  auto fusion = [](RewritePatternSet &patterns) {
    linalg::populateElementwiseOpsFusionPatterns(patterns, shouldFuse);
  };
  simplify(function, fusion);
  if (llvm::count_if(collect<linalg::GenericOp>(function), duplicateLongRows) > 0)
    simplify(function, fusion);
  llvm::for_each(collect<linalg::GenericOp>(function), splitReduction);
  duplicateCheapOps(function);
  return success();
}

/// So that One-Shot Bufferize sees memrefs at the boundary, and leaves other functions alone.
static void convertBoundary(func::FuncOp function) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  for (BlockArgument argument : function.getArguments())
    if (auto type = dyn_cast<RankedTensorType>(argument.getType())) {
      argument.setType(MemRefType::get(type.getShape(), type.getElementType()));
      auto tensor = bufferization::ToTensorOp::create(b, type, argument, /*restrict=*/true);
      argument.replaceAllUsesExcept(tensor, tensor);
    } else if (auto memref = dyn_cast<MemRefType>(argument.getType());
               memref && memref.isStrided() &&
               ShapedType::isDynamic(memref.getStridesAndOffset().second)) {
      // A call passes the address of the first element.
      argument.setType(MemRefType::Builder(memref).setLayout(
          StridedLayoutAttr::get(b.getContext(), 0, memref.getStridesAndOffset().first)));
      auto cast = memref::CastOp::create(b, memref, argument);
      argument.replaceAllUsesExcept(cast, cast);
    }
  Operation *exit = function.front().getTerminator();
  b.setInsertionPoint(exit);
  for (OpOperand &result : exit->getOpOperands())
    if (auto type = dyn_cast<RankedTensorType>(result.get().getType()))
      result.set(bufferization::ToBufferOp::create(
          b, bufferization::getMemRefTypeWithFullyDynamicLayout(type), result.get(),
          /*read_only=*/true));
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), exit->getOperandTypes()));
}

LogicalResult bufferizeFunction(func::FuncOp function) {
  convertBoundary(function);
  bufferization::OneShotBufferizationOptions options;
  options.bufferAlignment = 0;
  // A strided `memref.copy` stands for a call of a host routine.
  options.memCpyFn = [](OpBuilder &builder, Location loc, Value source, Value dest) {
    linalg::CopyOp::create(builder, loc, source, dest);
    return success();
  };
  for (Operation *op : collect<Operation *>(function))
    if (llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                     [](Value each) { return isa<TensorType>(each.getType()); }) &&
        !isa<bufferization::BufferizableOpInterface, scf::ConditionOp>(op))
      return op->emitOpError("is not supported on tensors; ") << adviceFor(op);
  IRRewriter rewriter(function.getContext());
  bufferization::OneShotAnalysisState analysis(function, options);
  bufferization::BufferizationState state;
  if (failed(bufferization::analyzeOp(function, analysis)) ||
      failed(bufferization::eliminateEmptyTensors(rewriter, function, analysis)) ||
      failed(bufferization::runOneShotBufferize(function, options, state)))
    return failure();
  for (auto read : collect<UnrealizedConversionCastOp>(function))
    if (read->hasAttr(kKeepsOutputAttr))
      rewriter.replaceOp(read, read.getOperand(0));
  // Equal views must be one value, or a copy of a slice onto itself would stay.
  DominanceInfo dominance;
  simplify(function);
  eliminateCommonSubExpressions(rewriter, dominance, function);
  simplify(function);
  return success();
}

} // namespace mlir::tile
