// Checks what each stage of the pipeline promises to the later ones, so that a pass which breaks a
// promise is found next to it and not by a wrong kernel. A promise holds until the end, so each
// check includes the earlier ones.

#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Storage.h"
#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Passes.h"

#include "mlir/IR/Verifier.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEVERIFYNORMALIZED
#define GEN_PASS_DEF_TILEVERIFYLAYOUTS
#define GEN_PASS_DEF_TILEVERIFYSCHEDULED
#define GEN_PASS_DEF_TILEVERIFYLOWERED
#include "tile/Transforms/Passes.h.inc"

// Each of these functions says how `op` breaks the promise, or gives the empty string.

static StringRef checkNormalized(Operation *op) {
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<VectorType>))
    return "gives a vector that has not been replaced by its lanes";
  auto isNarrow = [](Type type) { return isStorageOnly(getElementTypeOrSelf(type)); };
  if (llvm::any_of(op->getOperandTypes(), isNarrow) || llvm::any_of(op->getResultTypes(), isNarrow))
    return "uses a storage-only type that has not been replaced by bytes";
  if (auto view = dyn_cast<ViewOp>(op); view && isa<FragmentType>(view.getType()))
    return "is a view of a fragment, which has no addresses";
  // A partial in registers takes its updates until the emitter.
  if (auto update = dyn_cast<AccumulateOp>(op);
      update && spaceOf(update.getBuffer()) != Space::Fragment)
    return "is a reduction that has not been lowered";
  if (op->hasAttr(kStageListAttr) || op->hasAttr(kOrderListAttr))
    return "has a manual schedule that has not been carried out";
  return "";
}

static bool isFragment(Value tile) {
  return isa<ShapedType>(tile.getType()) && spaceOf(tile) == Space::Fragment;
}

static StringRef checkLayouts(Operation *op) {
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>))
    return "takes a tensor that has not been bufferized";
  if (auto alloc = dyn_cast<AllocOp>(op); alloc && isFragment(alloc) && !layoutOf(alloc))
    return "is a fragment with no layout";
  if (auto gemm = dyn_cast<GemmOp>(op); gemm && !gemm.getMmaAttr())
    return "has no matrix instruction";
  if (llvm::none_of(op->getOperands(), isFragment))
    return "";
  if (isa<CopyOp, FillOp>(op))
    return "moves a fragment, and has not become a loop";
  auto loop = op->getParentOfType<ParallelOp>();
  if (!loop || loop.getLayout())
    return "";
  // Any layout that the loop gets later can read a fragment of which every thread holds all.
  auto load = dyn_cast<LoadOp>(op);
  const Layout *layout = load ? layoutOf(load.getBuffer()) : nullptr;
  return layout && isHeldByAll(*layout) ? "" : "uses a fragment in a loop that has no layout";
}

static StringRef checkOffset(AllocOp buffer) {
  if (spaceOf(buffer) != Space::Shared && spaceOf(buffer) != Space::TensorMemory)
    return "";
  if (!buffer.getOffset())
    return "has no place in its memory";
  uint64_t end = *buffer.getOffset() + slotBytes(buffer) * numSlots(buffer);
  uint64_t bytes = buffer->getParentOfType<KernelOp>().getSharedBytes().value_or(0);
  return spaceOf(buffer) == Space::Shared && end > bytes
             ? "ends past the shared memory of its kernel"
             : "";
}

/// `user` needs a slot that its threads have taken from `channel`.
static StringRef checkOrigins(Operation *user, Value slot, Value channel) {
  for (Value origin : originsOf(slot)) {
    if (origin.getDefiningOp<NoSlotOp>() && origin != slot)
      continue;
    Operation *taker =
        origin.getDefiningOp() ? origin.getDefiningOp() : origin.getParentBlock()->getParentOp();
    if (!isa<WaitOp, ProduceOp>(taker) || taker->getOperand(0) != channel)
      return "is given a slot that does not come from its channel";
    if (isa<ReleaseOp>(user) && (!isa<WaitOp>(taker) || threadsOf(taker) != threadsOf(user)))
      return "is given a slot that its threads have not waited for";
  }
  return "";
}

static StringRef checkRelease(ReleaseOp release) {
  for (Operation *use : accessorsOf(release.getSlot())) {
    Operation *statement = release->getBlock()->findAncestorOpInBlock(*use);
    if (statement && release->isBeforeInBlock(statement))
      return "hands back a slot that is used again";
  }
  return checkOrigins(release, release.getSlot(), release.getChannel());
}

static StringRef checkChannel(ChannelOp channel) {
  auto depth = static_cast<int64_t>(channel.getDepth());
  if (slotsHeldAtOnce(channel) > depth)
    return "has fewer slots than a consumer holds at once";
  auto hasOneCopy = [&](Value buffer) { return multiBufferChannelOf(buffer) != channel; };
  if (depth > 1 && llvm::any_of(effectsOf(channel).writes, hasOneCopy))
    return "has several slots, but fills a buffer that has no copy for each";
  return "";
}

static StringRef checkScheduled(Operation *op) {
  return TypeSwitch<Operation *, StringRef>(op)
      .Case<CopyOp, FillOp, Im2colOp, linalg::CopyOp, memref::CopyOp>(
          [](auto) { return "has not been given to threads or to an engine"; })
      .Case([](ParallelOp loop) { return loop.getLayout() ? "" : "has no layout"; })
      .Case<AllocOp>(checkOffset)
      .Case<ChannelOp>(checkChannel)
      .Case<ReleaseOp>(checkRelease)
      .Case([](SlotViewOp view) {
        Value channel = view.getBuffer().getDefiningOp<AllocOp>().getChannel();
        return channel ? checkOrigins(view, view.getSlot(), channel) : "";
      })
      .Default(StringRef());
}

static StringRef checkLowered(Operation *op) {
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<ChannelType, SlotType>))
    return "gives a channel or a slot";
  if (auto gemm = dyn_cast<GemmOp>(op); gemm && gemm.isOnTensorMemory() && !gemm.getIsAsync())
    return "runs on tensor memory, and has no barrier to be waited for on";
  return "";
}

/// Makes the checks of the first `stages` stages.
static LogicalResult verifyStages(ModuleOp module, size_t stages) {
  static constexpr std::pair<StringLiteral, StringRef (*)(Operation *)> kStages[] = {
      {"normalization", checkNormalized},
      {"the choice of layouts", checkLayouts},
      {"scheduling", checkScheduled},
      {"the lowering of channels", checkLowered}};
  for (KernelOp kernel : collect<KernelOp>(module))
    for (Operation *op : collect<Operation *>(kernel))
      for (auto [stage, check] : ArrayRef(kStages).take_front(stages))
        if (StringRef breach = check(op); !breach.empty())
          return op->emitOpError(breach) << "; no pass may leave that after " << stage;
  return success();
}

namespace {
struct VerifyNormalized : impl::TileVerifyNormalizedBase<VerifyNormalized> {
  void runOnOperation() override {
    if (failed(verifyStages(getOperation(), 1)))
      signalPassFailure();
  }
};

struct VerifyLayouts : impl::TileVerifyLayoutsBase<VerifyLayouts> {
  void runOnOperation() override {
    // The ops' own verifiers, which compiles otherwise skip, compare each layout with its threads.
    if (failed(verify(getOperation())) || failed(verifyStages(getOperation(), 2)))
      signalPassFailure();
  }
};

struct VerifyScheduled : impl::TileVerifyScheduledBase<VerifyScheduled> {
  void runOnOperation() override {
    if (failed(verifyStages(getOperation(), 3)))
      signalPassFailure();
  }
};

struct VerifyLowered : impl::TileVerifyLoweredBase<VerifyLowered> {
  void runOnOperation() override {
    if (failed(verifyStages(getOperation(), 4)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
