// A plain function becomes kernels in these steps:
//  1. Upstream generalizes its ops, fuses the elementwise ones, and bufferizes them.
//  2. The ops on buffers are put into groups, each of which gets a tile and becomes a kernel.
//  3. The results, and the buffers between kernels, become arguments that a call allocates.
//
// Tiles come from the ops' indexing maps, and not from upstream's tiling. That gives ragged tiles
// of dynamic size, while a gemm and TMA need whole ones that overhang.

#include "tile/Conversion/Linalg/Steps.h"
#include "tile/Conversion/Linalg/TileWriter.h"
#include "tile/Conversion/Linalg/Views.h"
#include "tile/Conversion/Passes.h"
#include "tile/Transforms/Normalize/Input.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::tile {

#define GEN_PASS_DEF_CONVERTLINALGTOTILE
#include "tile/Conversion/Passes.h.inc"

/// Grouping compares each op with those before it.
constexpr int64_t kMostLinalgOps = 4096;

/// Whether `tile-check-input` would refuse the op, and this pass may help.
static bool needsLowering(Operation *op) {
  auto dim = dyn_cast<memref::DimOp>(op);
  if (isa<linalg::CopyOp, memref::CopyOp>(op))
    return op->getNumResults() > 0 || !op->getParentOfType<KernelOp>();
  return (dim && isUpstreamView(dim.getSource())) || isa<cf::AssertOp>(op) ||
         (isa_and_present<linalg::LinalgDialect, memref::MemRefDialect, tensor::TensorDialect,
                          affine::AffineDialect, bufferization::BufferizationDialect>(
              op->getDialect()) &&
          !isa<memref::DimOp, memref::SubViewOp, tensor::ExtractSliceOp, linalg::YieldOp>(op));
}

static LogicalResult checkType(Operation *op, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (isa<UnrankedTensorType, UnrankedMemRefType>(type) || (tensor && tensor.getEncoding()))
    return op->emitOpError("needs ranked types with no encoding, not ") << type;
  if (isa<MemRefType, TensorType>(type) && !getElementTypeOrSelf(type).isIntOrFloat() &&
      !isa<VectorType>(cast<ShapedType>(type).getElementType()))
    return op->emitOpError("needs elements that are integers or floats, such as i64, not ") << type;
  return success();
}

/// What must hold before upstream's rewrites, which would drop or hide the rest.
static LogicalResult checkSource(func::FuncOp function, bool isPlain) {
  if (!function.getBody().hasOneBlock())
    return function.emitOpError("needs a body of one block; use scf for control flow");
  if (failed(checkSize(function)))
    return failure();
  if (std::ssize(collect<linalg::LinalgOp>(function)) > kMostLinalgOps)
    return function.emitOpError("has over ") << kMostLinalgOps << " linalg ops";
  for (Type type : function.getArgumentTypes())
    if (failed(checkType(function, type)))
      return failure();
  if (!llvm::all_of(function.getResultTypes(), llvm::IsaPred<RankedTensorType, MemRefType>) ||
      (!isPlain && function.getNumResults() > 0))
    return function.emitOpError(isPlain ? "can return only tensors and memrefs; return a scalar "
                                          "as a tensor of no dimensions"
                                        : "has a kernel, so it can return nothing; give it a "
                                          "memref to write to");
  for (Operation *op : collect<Operation *>(function)) {
    for (Type type : op->getResultTypes())
      if (failed(checkType(op, type)))
        return failure();
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (structured && failed(Hints::adopt(structured)))
      return failure();
    if (op->getParentOfType<linalg::LinalgOp>() && op->getNumRegions() == 0 &&
        !isMemoryEffectFree(op) && !isa<memref::LoadOp, cf::AssertOp>(op))
      return op->emitOpError(
          "cannot stand in the body of a linalg op, which only reads and yields");
    if (structured && op->getParentOfType<linalg::LinalgOp>())
      return op->emitOpError("cannot stand in the body of another linalg op; use scf.for");
    if (op->getParentOp() == function && isa<LoopLikeOpInterface, RegionBranchOpInterface>(op) &&
        !isa<KernelOp>(op))
      return op->emitOpError("cannot stand outside a kernel, as no host code is generated; write "
                             "it as a linalg op, or put it in a tile.kernel");
  }
  return success();
}

static LogicalResult checkBufferized(func::FuncOp function) {
  for (Operation &op : function.getOps()) {
    if (isa<memref::LoadOp, memref::StoreOp>(op))
      return emitError(op.getLoc(), "no host code is generated, so an element can be read only for "
                                    "the body of a linalg op, and written only by one");
    bool isView = op.getNumResults() == 1 && (isUpstreamView(op.getResult(0)) || isa<ViewOp>(op));
    bool makesBuffer = llvm::any_of(op.getResultTypes(), llvm::IsaPred<ShapedType>);
    if (!isView && !isa<linalg::GenericOp, memref::AllocOp, memref::AllocaOp, cf::AssertOp>(op) &&
        (makesBuffer || !isMemoryEffectFree(&op)))
      return op.emitOpError("is not supported; ") << adviceFor(&op);
  }
  return success();
}

static void addTrait(func::FuncOp function, StringRef trait) {
  Builder b(function.getContext());
  SmallVector<Attribute> traits;
  if (auto known = function->getAttrOfType<ArrayAttr>(kTraitsAttr))
    llvm::append_range(traits, known);
  traits.push_back(b.getStringAttr(trait));
  function->setAttr(kTraitsAttr, b.getArrayAttr(traits));
}

/// Fusion takes it that arguments are distinct.
static LogicalResult forbidOverlap(func::FuncOp function) {
  for (unsigned position = 0; position < function.getNumArguments(); ++position)
    if (function.getArgAttr(position, kAliasedAttr))
      return function.emitOpError("has several linalg ops, so its arguments cannot be ")
             << kAliasedAttr;
  addTrait(function, "no_overlap");
  return success();
}

static LogicalResult writeKernels(func::FuncOp function, const Chip &chip) {
  auto ops = llvm::to_vector(function.getOps<linalg::GenericOp>());
  auto forms = llvm::map_to_vector(ops, Form::of);
  SmallVector<Member> members;
  for (auto [op, form] : llvm::zip(ops, forms))
    members.push_back({op, &form});
  SmallVector<Group> groups = formGroups(members);

  DenseMap<Value, const Group *> onlyUser;
  for (const Group &group : groups)
    for (const Member &member : group.members)
      for (Value storage : storageUsedBy(member.op))
        if (auto [entry, isNew] = onlyUser.try_emplace(storage, &group); entry->second != &group)
          entry->second = nullptr;
  for (Value result : function.front().getTerminator()->getOperands())
    onlyUser[storageOf(result)] = nullptr;
  auto isSeenOutside = [&](Value storage) {
    return isa<BlockArgument>(storage) || !onlyUser.lookup(storage);
  };

  ScalarBuilder b(function.front().getTerminator());
  for (const Group &group : groups) {
    FailureOr<Tiling> tiling = Tiling::of(group, chip);
    if (failed(tiling))
      return failure();
    reportTiling(group, *tiling);
    TileWriter(b, group, *tiling, isSeenOutside).writeKernel(function.getName());
  }
  for (linalg::GenericOp op : ops)
    op.erase();
  return success();
}

/// Front ends leave notes for their own tools, such as `torch.debug_module_name`.
static void dropForeignAttributes(func::FuncOp function) {
  auto isForeign = [](NamedAttribute each) {
    StringRef name = each.getName();
    return name.contains('.') && !name.starts_with("tile.") &&
           name != LLVM::LLVMDialect::getModuleLevelAsmAttrName();
  };
  SmallVector<Operation *> ops = collect<Operation *>(function);
  ops.push_back(function->getParentOp());
  for (Operation *op : ops)
    for (NamedAttribute each : llvm::filter_to_vector(op->getDiscardableAttrs(), isForeign))
      op->removeDiscardableAttr(each.getName());
  for (unsigned position = 0; position < function.getNumArguments(); ++position)
    for (NamedAttribute each : function_interface_impl::getArgAttrs(function, position))
      if (isForeign(each))
        function.removeArgAttr(position, each.getName());
}

static LogicalResult convertPlainFunction(func::FuncOp function, const Chip &chip) {
  dropForeignAttributes(function);
  bool takesMemRefs = llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<MemRefType>);
  for (BlockArgument argument : function.getArguments())
    if (auto type = dyn_cast<RankedTensorType>(argument.getType());
        type && type.hasStaticShape() && canPromiseAlignment(type))
      function.setArgAttr(argument.getArgNumber(), kAlignedAttr, UnitAttr::get(type.getContext()));
  if (failed(decomposeTensorOps(function)) || failed(fuseTensorOps(function)) ||
      failed(bufferizeFunction(function)))
    return failure();
  lowerShapes(function);
  separateResults(function);
  if (failed(generalize(function, [](Operation *) { return false; })) ||
      failed(checkBufferized(function)) || failed(recordSizes(function)))
    return failure();
  if (takesMemRefs && llvm::hasNItemsOrMore(function.getOps<linalg::GenericOp>(), 2) &&
      failed(forbidOverlap(function)))
    return failure();
  if (failed(writeKernels(function, chip)))
    return failure();
  lowerAccesses(function);
  if (failed(passAllocations(function)))
    return failure();
  // Only to make the kernels easier to read.
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  simplify(function);
  eliminateCommonSubExpressions(rewriter, dominance, function);
  return success();
}

static LogicalResult convertInsideKernels(func::FuncOp function, const Chip &chip) {
  auto makesTensor = [](Operation *op) {
    return llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  };
  auto takesTensor = [](Operation *op) {
    return llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>);
  };
  if ((containsOp(function, makesTensor) || containsOp(function, takesTensor)) &&
      (failed(decomposeTensorOps(function)) || failed(bufferizeFunction(function))))
    return failure();
  lowerShapes(function);
  for (KernelOp kernel : collect<KernelOp>(function))
    if (failed(lowerInsideKernel(kernel, chip)))
      return failure();
  lowerAccesses(function);
  return success();
}

namespace {
struct ConvertLinalgToTile : impl::ConvertLinalgToTileBase<ConvertLinalgToTile> {
  using Base::Base;

  /// The option stands for an attribute on each op that it suits.
  LogicalResult applySizes(ModuleOp module) {
    SmallVector<linalg::LinalgOp> ops = collect<linalg::LinalgOp>(module);
    llvm::erase_if(ops, [&](linalg::LinalgOp op) { return op.getNumLoops() != tileSizes.size(); });
    if (ops.empty())
      return emitError(module.getLoc()) << "tile-sizes has " << tileSizes.size()
                                        << " numbers, and no linalg op has so many loops";
    // An op with sizes starts a kernel, so those that could be fused into one get none.
    auto reduces = [](linalg::LinalgOp op) { return op.getNumReductionLoops() > 0; };
    if (llvm::any_of(ops, reduces))
      llvm::erase_if(ops, std::not_fn(reduces));
    else
      ops = {ops.back()};
    for (linalg::LinalgOp op : ops)
      if (!op->hasAttr(kSizesAttr))
        op->setAttr(kSizesAttr, DenseI64ArrayAttr::get(&getContext(), *tileSizes));
    return success();
  }

  LogicalResult convert(ModuleOp module) {
    if (!target.empty() && failed(setTarget(module, target)))
      return failure();
    if (failed(inlineCalls(module)) || (!tileSizes.empty() && failed(applySizes(module))))
      return failure();
    for (func::FuncOp function : module.getOps<func::FuncOp>()) {
      bool isPlain = !containsOp(function, llvm::IsaPred<KernelOp>);
      if (!containsOp(function, needsLowering) && (!isPlain || function.getNumResults() == 0))
        continue;
      const Chip *chip = chipOf(module);
      if (!chip || failed(checkSource(function, isPlain)))
        return failure();
      for (memref::DeallocOp dealloc : collect<memref::DeallocOp>(function))
        dealloc.erase();
      if (failed((isPlain ? convertPlainFunction : convertInsideKernels)(function, *chip)))
        return failure();
    }
    return success();
  }

  void runOnOperation() override {
    QuietDiagnostics quiet(&getContext());
    if (failed(convert(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
