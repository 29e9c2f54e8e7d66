// A strided `memref.copy` lowers to a call of a host routine, which no kernel can make, so every
// copy with a layout becomes `linalg.copy`. Copies that convert, touch fragments or may overhang
// stay `tile.copy`: TMA needs their unclamped coordinates.

#include "tile/Analysis/Explicit.h"
#include "tile/Analysis/SharedLayouts.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"

#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEBUFFERIZE
#include "tile/Transforms/Passes.h.inc"

static bool hasIdentityLayout(Value buffer) {
  auto type = dyn_cast<MemRefType>(buffer.getType());
  return !type || (type.getLayout().isIdentity() && isRowMajor(buffer));
}

static Operation *buildCopy(OpBuilder &builder, Location loc, Value source, Value dest) {
  bool isRanked = isa<MemRefType>(source.getType()) && isa<MemRefType>(dest.getType());
  if (!isRanked || (hasIdentityLayout(source) && hasIdentityLayout(dest)))
    return memref::CopyOp::create(builder, loc, source, dest);
  return linalg::CopyOp::create(builder, loc, source, dest);
}

static Value asMemRef(ScalarBuilder &b, Value tile) {
  if (isa<MemRefType>(tile.getType()))
    return tile;
  Window window = Window::of(tile);
  auto type = cast<MemRefType>(window.buffer.getType());
  if (window.isWholeBuffer() && type.getShape() == ArrayRef(window.shape))
    return window.buffer;
  auto offsets = llvm::map_to_vector(window.origin, [&](OpFoldResult start) -> OpFoldResult {
    if (std::optional<int64_t> known = getConstantIntValue(start))
      return b.getIndexAttr(*known);
    return b.resize(cast<Value>(start), b.getIndexType());
  });
  return buildSubview(b, window, offsets, getAsIndexOpFoldResult(b.getContext(), window.shape));
}

/// Whether `memref.subview` can describe the tile: it may neither overhang nor run backwards.
static bool isSubview(Value tile, IntegerFacts &facts) {
  if (isa<MemRefType>(tile.getType()))
    return true;
  Window window = Window::of(tile);
  auto hasValidStart = [&](auto start) {
    return !getConstantIntValue(start.value()) ||
           facts.isInBounds(window.buffer, start.index(), facts.reachOf(window, start.index())) ||
           spaceOf(tile) == Space::Global;
  };
  return spaceOf(tile) != Space::Fragment && !facts.mayOverhang(window) &&
         !window.buffer.getDefiningOp<memref::SubViewOp>() &&
         llvm::all_of(window.steps, [](int64_t step) { return step > 0; }) &&
         llvm::all_of(llvm::enumerate(window.origin), hasValidStart);
}

static void bufferizeCopy(Operation *copy) {
  IntegerFacts facts;
  Value source = copy->getOperand(0), dest = copy->getOperand(1);
  if (getElementTypeOrSelf(source) != getElementTypeOrSelf(dest) || isLeftInFlight(copy) ||
      onlyAdds(copy) ||
      (isa<CopyOp>(copy) && (!isSubview(source, facts) || !isSubview(dest, facts))))
    return;
  ScalarBuilder b(copy);
  if (isa<CopyOp>(copy)) {
    source = asMemRef(b, source);
    dest = asMemRef(b, dest);
  }
  copyHints(copy, buildCopy(b, copy->getLoc(), source, dest));
  copy->erase();
}

static LogicalResult bufferizeTensors(ModuleOp module) {
  auto isTensor = llvm::IsaPred<TensorType>;
  WalkResult found = module.walk([&](Operation *op) {
    return llvm::any_of(op->getOperandTypes(), isTensor) ||
                   llvm::any_of(op->getResultTypes(), isTensor)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (!found.wasInterrupted())
    return success();
  bufferization::OneShotBufferizationOptions options;
  options.bufferizeFunctionBoundaries = true;
  options.setFunctionBoundaryTypeConversion(bufferization::LayoutMapOption::IdentityLayoutMap);
  options.memCpyFn = [](OpBuilder &builder, Location loc, Value source, Value dest) {
    buildCopy(builder, loc, source, dest);
    return success();
  };
  bufferization::BufferizationState state;
  return bufferization::runOneShotModuleBufferize(module, options, state);
}

namespace {
struct Bufferize : impl::TileBufferizeBase<Bufferize> {
  void runOnOperation() override {
    if (failed(bufferizeTensors(getOperation())))
      return signalPassFailure();
    llvm::for_each(collectAny<CopyOp, memref::CopyOp>(getOperation()), bufferizeCopy);
    for (SliceOp slice : collect<SliceOp>(getOperation()))
      if (slice->use_empty())
        slice->erase();
  }
};
} // namespace

} // namespace mlir::tile
