// A plain gemm comes to use the ops that an author would write:
//
//   for k: gemm a, b, acc    =>    copy acc to sums;  for k: gemm a, b, sums;  copy sums to acc

#include "tile/Analysis/TensorMemory.h"
#include "tile/Analysis/Remarks.h"

#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

bool isWholeWarpgroups(ThreadRange threads) {
  return threads.begin % kTmemLanes == 0 && threads.size() % kTmemLanes == 0;
}

static std::string plainGemmRefusal(GemmOp gemm, const Chip &chip) {
  IntegerFacts facts;
  ThreadRange threads = threadsOf(gemm);
  if (hasOption(gemm, "disable_wgmma"))
    return "it is switched off";
  if (precisionOf(gemm) == Precision::Tf32x3)
    return "it would multiply float32 as TF32";
  if (!isWholeWarpgroups(threads) || gemm.getM() % kTmemLanes != 0)
    return "the threads or the rows are not whole groups of 128";
  if (!hasRoomForAccumulator(gemm, chip))
    return "the accumulator leaves too few registers";
  return tmemGemmRefusal(gemm, chip, facts);
}

/// The outermost loop around `gemm` in which only `gemms` use its accumulator, or else `gemm`.
static Operation *residenceOf(GemmOp gemm, ArrayRef<GemmOp> gemms) {
  Value sums = gemm.getC();
  Operation *residence = gemm;
  for (Operation *parent = gemm->getParentOp();
       isa<FragmentType>(sums.getType()) && isa<scf::ForOp, scf::WhileOp, scf::IfOp>(parent) &&
       !parent->isAncestor(sums.getDefiningOp());
       parent = parent->getParentOp()) {
    auto accumulates = [&](Operation *use) {
      auto other = dyn_cast<GemmOp>(use);
      return other && llvm::is_contained(gemms, other) && other.getC() == sums &&
             rootOf(other.getA()) != sums && threadsOf(other) == threadsOf(gemm);
    };
    if (!llvm::all_of(accessorsOf(sums),
                      [&](Operation *use) { return !parent->isAncestor(use) || accumulates(use); }))
      break;
    if (!isa<scf::IfOp>(parent))
      residence = parent;
  }
  return residence;
}

namespace {
/// Hands out tensor memory while it lasts.
class Pool {
public:
  explicit Pool(KernelOp kernel) : kernel(kernel) {}

  Value take(Value like, Type element) {
    auto b = ScalarBuilder(like.getLoc(), kernel.getContext());
    b.setInsertionPointToStart(kernel.getBody());
    auto type = MemRefType::get(shapedTypeOf(like).getShape(), element, AffineMap(),
                                TmemAttr::get(b.getContext()));
    Value buffer = AllocOp::create(b, type, bareNameOf(like));
    columns += static_cast<int64_t>(llvm::alignTo(tmemColumnsOf(buffer), kTmemAlignment));
    return buffer;
  }

  bool hasRoomFor(GemmOp gemm) const {
    int64_t words =
        (gemm.isOnTensorMemory() ? 0 : gemm.getN()) +
        (spaceOf(gemm.getA()) == Space::Shared ? 0 : gemm.getK() * elementBytes(gemm.getA()) / 4);
    return columns + gemm.getM() / kTmemLanes * words <= kTmemColumns;
  }

private:
  KernelOp kernel;
  int64_t columns = 0;
};
} // namespace

static void moveAccumulator(GemmOp gemm, ArrayRef<GemmOp> gemms, Pool &pool) {
  Value original = gemm.getC(), sums = pool.take(original, mmaAccumulatorType(gemm));
  Operation *residence = residenceOf(gemm, gemms);
  for (GemmOp other : gemms)
    if (residence->isAncestor(other) && other.getC() == original)
      other.getCMutable().assign(sums);
  ScalarBuilder b(residence);
  b.setLoc(gemm.getLoc());
  if (!overwrites(residence, sums))
    CopyOp::create(b, original, sums);
  b.setInsertionPointAfter(residence);
  CopyOp::create(b, sums, original);
}

static void moveGemms(KernelOp kernel, const Chip &chip) {
  // Blocks that wait for each other must not also wait for each other's tensor memory.
  bool isTaken = containsOp(kernel, [](Operation *op) {
    return isa<GridBarrierOp>(op) || (isa<AllocOp>(op) && isInTensorMemory(op->getResult(0)));
  });
  if (!chip.hasTensorMemory() || isTaken)
    return;
  auto decline = [](GemmOp gemm, StringRef reason) {
    remarkMissed(gemm, "not-in-tensor-memory", "gemm: not in tensor memory, as {reason}",
                 {{"reason", reason}});
  };
  SmallVector<GemmOp> gemms;
  for (GemmOp gemm : collect<GemmOp>(kernel)) {
    if (gemm.getMmaAttr() || gemm.getIsAsync() || gemm.getMetadata())
      continue;
    if (std::string reason = plainGemmRefusal(gemm, chip); !reason.empty())
      decline(gemm, reason);
    else
      gemms.push_back(gemm);
  }
  Pool pool(kernel);
  // Only gemms that need nothing more can share an accumulator that is already there.
  auto fromShared = llvm::filter_to_vector(
      gemms, [](GemmOp gemm) { return spaceOf(gemm.getA()) == Space::Shared; });
  for (GemmOp gemm : gemms) {
    if (gemm.isOnTensorMemory())
      continue;
    if (!pool.hasRoomFor(gemm)) {
      decline(gemm, "that is full");
      continue;
    }
    Value a = gemm.getA();
    if (spaceOf(a) == Space::Shared) {
      moveAccumulator(gemm, fromShared, pool);
      continue;
    }
    gemm.getAMutable().assign(pool.take(a, getElementTypeOrSelf(a)));
    ScalarBuilder b(gemm);
    CopyOp::create(b, a, gemm.getA());
    moveAccumulator(gemm, gemm, pool);
  }
}

static LogicalResult stageCopy(CopyOp copy, OpOperand &side) {
  Value tile = side.get();
  IntegerFacts facts;
  std::string reason = tmemTileRefusal(tile, facts);
  if (!isWholeWarpgroups(threadsOf(copy)))
    reason = "its threads are not whole groups of 128, which it takes to reach every lane";
  if (!reason.empty())
    return emitError(copy.getLoc())
           << "this copy cannot reach " << nameOf(tile) << " in tensor memory, as " << reason;
  ScalarBuilder b(copy);
  Value fragment = allocFragment(b, tile, getElementTypeOrSelf(tile), bareNameOf(tile));
  setLayout(fragment, tmemLayout(shapedTypeOf(tile), threadsOf(copy).size()));
  side.set(fragment);
  bool isLoad = &side == &copy.getSourceMutable();
  if (!isLoad)
    b.setInsertionPointAfter(copy);
  TmemCopyOp::create(b, isLoad ? tile : fragment, isLoad ? fragment : tile);
  return success();
}

LogicalResult anchorTensorMemory(KernelOp kernel, const Chip &chip) {
  moveGemms(kernel, chip);
  for (CopyOp copy : collect<CopyOp>(kernel))
    for (OpOperand &side : copy->getOpOperands())
      if (isInTensorMemory(side.get()) && failed(stageCopy(copy, side)))
        return failure();
  for (AllocOp buffer : collect<AllocOp>(kernel))
    for (Operation *use :
         isInTensorMemory(buffer) ? accessorsOf(buffer) : SmallVector<Operation *>())
      if (!isa<GemmOp, TmemCopyOp, ScaleCopyOp>(use))
        return emitError(use->getLoc())
               << nameOf(buffer) << " is in tensor memory, which only copies and gemms can reach";
  return success();
}

} // namespace mlir::tile
