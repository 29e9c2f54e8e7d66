// The pass, and the emitter of a thread's program for any GPU behind a portable API.

#include "tile/Analysis/Aliases.h"
#include "tile/Conversion/GPU/GpuEmitter.h"
#include "tile/Conversion/Passes.h"
#include "tile/Conversion/SPIRV/Legalizer.h"
#include "tile/Transforms/Passes.h"

#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

// This header declares a function with the name of our namespace.
#define tile tileLoops // NOLINT(readability-identifier-naming)
#include "mlir/Dialect/SCF/Utils/Utils.h"
#undef tile

namespace mlir::tile {

#define GEN_PASS_DEF_CONVERTTILETOSPIRV
#include "tile/Conversion/Passes.h.inc"

/// Whether a barrier may have to order accesses of global memory, which makes it slower.
static bool revisitsTensors(KernelOp kernel) {
  SmallVector<ElementAccess> accesses = elementAccessesIn(kernel);
  llvm::erase_if(accesses,
                 [](const ElementAccess &x) { return spaceOf(x.buffer) != Space::Global; });
  return llvm::any_of(accesses, [&](const ElementAccess &write) {
    auto meets = [&](const ElementAccess &x) {
      return x.op != write.op && mayAlias(rootOf(x.buffer), rootOf(write.buffer));
    };
    return write.isWrite &&
           (write.op->getParentOfType<scf::ForOp>() || write.op->getParentOfType<scf::WhileOp>() ||
            llvm::any_of(accesses, meets));
  });
}

namespace {
class SpirvEmitter final : public GpuEmitter {
public:
  using GpuEmitter::GpuEmitter;

private:
  Value call(StringRef name, Type result, ValueRange arguments) {
    auto callee = declare(name, result, llvm::to_vector(arguments.getTypes()));
    return LLVM::CallOp::create(b, callee, arguments).getResult();
  }
  Value emitThreadIndex() override { return call(kThreadCall, b.getI32Type(), {}); }
  Value emitBlockIndex(unsigned dim) override {
    return isOneInteger(kernel.getGrid()[dim]) ? b.i32(0)
                                               : call(kBlockCall, b.getI32Type(), b.i32(dim));
  }
  void emitBlockBarrier() override { call(kBarrierCall, {}, b.i32(ordersStorage ? 1 : 0)); }
  void emitFailure(AssertOp assertion) override {
    if (std::optional<size_t> position = plan->positionOf(assertion))
      call(kFailCall, {}, b.i32(static_cast<int64_t>(*position)));
    else
      fail(assertion, "is not in the launch plan; run --tile-plan-launch again");
  }
  /// A gemm's loads are shared among all the sums that advance together.
  int64_t pointsAtOnce() const override { return 128; }

  // Each thread is a warp.
  Value shuffleWord(ShuffleMode, Value word, Value, int64_t) override { return word; }
  Value broadcastWord(Value word) override { return word; }
  Value emitBallot(Value predicate) override { return Scalar(b, predicate).resized(64); }
  void emitWarpBarrier() override {}

  void refuse(const Twine &what) {
    if (!std::exchange(hasFailed, true))
      emitError(b.getLoc())
          << "this needs " << what << ", which " << chip.name << " does not have; "
          << "use plain tile operations, and let all the block's threads run them";
  }
  void emitNamedBarrier(int64_t, int64_t, bool) override {
    refuse("barriers for a part of a block");
  }
  void emitAsyncCopy(const MemoryAccess &, const MemoryAccess &, int64_t, Value) override {
    refuse("asynchronous copies");
  }
  void emitPrint(PrintOp, ValueRange) override { refuse("printing"); }
  void emitVendorOp(Operation *op) override {
    // There is only one proxy.
    if (!isa<FenceOp>(op))
      refuse("'" + op->getName().getStringRef() + "'");
  }

  /// A load that is masked reads the start of its array, and so needs no branch.
  Value emitLoad(const MemoryAccess &access, Value otherwise) override {
    Value pointer = access.pointer;
    if (access.condition)
      pointer = LLVM::SelectOp::create(b, access.condition, pointer,
                                       LLVM::ZeroOp::create(b, pointer.getType()));
    return b.select(access.condition, LLVM::LoadOp::create(b, otherwise.getType(), pointer),
                    otherwise);
  }

  bool hasAtomic(AtomicOp atomic) const override {
    Type element = getElementTypeOrSelf(atomic.getBuffer());
    if (llvm::is_contained({AtomicKind::Max, AtomicKind::Min}, atomic.getKind()))
      return element.isUnsignedInteger(32);
    return atomic.getKind() == AtomicKind::Add ? element.isInteger(32) : Emitter::hasAtomic(atomic);
  }

  Value callMath(Operation *op, ValueRange operands) override {
    Operation *copy = b.cloneWithoutRegions(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(operands.front().getType());
    bool isFast = hasOption(kernel, "fast_math") &&
                  isa<math::ExpOp, math::Exp2Op, math::LogOp, math::SinOp, math::CosOp>(op);
    copy->setAttr("fastmath", b.getAttr<arith::FastMathFlagsAttr>(
                                  isFast ? arith::FastMathFlags::afn : arith::FastMathFlags::none));
    return copy->getResult(0);
  }

  bool ordersStorage = revisitsTensors(kernel);
};

/// It goes before upstream's pattern for erf, which would compute in float16.
struct Expand : RewritePattern {
  explicit Expand(MLIRContext *context) : RewritePattern(MatchAnyOpTypeTag(), 2, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) || op->getNumOperands() == 0)
      return failure();
    ScalarBuilder b(op->getLoc(), rewriter);
    for (auto expand : {expandIntegerOp, expandFloatOp, expandFunction})
      if (Value value = expand(b, op)) {
        rewriter.replaceOp(op, value);
        return success();
      }
    return failure();
  }
};

/// A shader's `for` counts in a word.
struct CountLongLoop : OpRewritePattern<scf::ForOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(scf::ForOp loop, PatternRewriter &rewriter) const override {
    if (loop.getStep().getType().isInteger(32))
      return failure();
    ScalarBuilder b(loop.getLoc(), rewriter);
    SmallVector<Value> inits{loop.getLowerBound()};
    llvm::append_range(inits, loop.getInitArgs());
    auto test = [&](OpBuilder &, Location, ValueRange state) {
      scf::ConditionOp::create(b, b.less(state.front(), loop.getUpperBound()), state);
    };
    auto repeat = scf::WhileOp::create(b, ValueRange(inits).getTypes(), inits, test, nullptr);
    rewriter.mergeBlocks(loop.getBody(), repeat.getAfterBody(), repeat.getAfterArguments());
    scf::YieldOp yield = repeat.getYieldOp();
    b.setInsertionPoint(yield);
    Value next = b.add(repeat.getAfterArguments().front(), loop.getStep());
    rewriter.modifyOpInPlace(yield, [&] { yield->insertOperands(0, next); });
    rewriter.replaceOp(loop, repeat.getResults().drop_front());
    return success();
  }
};
} // namespace

/// Folds and merges ops. Canonicalization would bring back some that shaders lack.
static void simplify(Operation *root, RewritePatternSet patterns) {
  (void)applyPatternsGreedily(root, std::move(patterns));
  IRRewriter rewriter(root->getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, root);
}

static void unrollAsRequested(ModuleOp module) {
  module.walk([](scf::ForOp loop) {
    if (auto request =
            dyn_cast_if_present<LLVM::LoopAnnotationAttr>(loop->removeAttr("loop_annotation"))) {
      if (IntegerAttr count = request.getUnroll().getCount())
        (void)loopUnrollByFactor(loop, count.getInt());
      else
        (void)loopUnrollFull(loop);
    }
  });
}

static LogicalResult lowerToShaders(ModuleOp module) {
  MLIRContext *context = module.getContext();
  promoteVariables(module);
  unrollAsRequested(module);
  simplify(module, RewritePatternSet(context));
  RewritePatternSet patterns(context);
  patterns.add<Expand, CountLongLoop>(context);
  populatePolynomialApproximateErfPattern(patterns);
  simplify(module, std::move(patterns));

  llvm::json::Value launches =
      llvm::cantFail(llvm::json::parse(module->getAttrOfType<StringAttr>(kLaunchPlanAttr)));
  Operation *shaders = createShaderModule(module);
  for (const llvm::json::Value &entry : *launches.getAsArray()) {
    const llvm::json::Object &launch = *entry.getAsObject();
    auto function = module.lookupSymbol<LLVM::LLVMFuncOp>(*launch.getString("name"));
    if (failed(Legalizer(shaders, function, launch).run()))
      return failure();
  }
  while (Operation *earlier = shaders->getPrevNode())
    earlier->erase();
  simplify(module, RewritePatternSet(context));
  return finishShaderModule(shaders);
}

namespace {
struct ConvertTileToSPIRV : impl::ConvertTileToSPIRVBase<ConvertTileToSPIRV> {
  void runOnOperation() override {
    for (math::FmaOp fma : collect<math::FmaOp>(getOperation()))
      if (fma.getFastmath() == arith::FastMathFlags::none)
        fma->setAttr(kRoundsOnceAttr, UnitAttr::get(&getContext()));
    auto makeEmitter = [](KernelOp kernel, const Chip &chip) {
      return std::make_unique<SpirvEmitter>(kernel, chip);
    };
    if (failed(convertGpuKernels(getOperation(), Vendor::Spirv, makeEmitter, lowerToShaders)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
