// A causal or windowed mask hides something only in the few tiles that its edge crosses. So the
// tile as a whole is tested first, and the other iterations take a form of the loop without it:
//
//   parallel (i, j):                          if row >= column + 127:
//     s[i, j] = x if row + i >= column + j      parallel (i, j): s[i, j] = x
//               else -inf                =>   else: the loop as it was
//
// Where the mask is written before a gemm that adds to it, the gemm clears its accumulator instead.

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/Masks.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESKIPMASKS
#include "tile/Transforms/Passes.h.inc"

/// Folds what the constant conditions have decided, and drops the stores that change nothing.
static void simplify(ParallelOp loop) {
  RewritePatternSet patterns(loop.getContext());
  scf::IfOp::getCanonicalizationPatterns(patterns, loop.getContext());
  (void)applyPatternsGreedily(loop.getBodyRegion(), std::move(patterns),
                              GreedyRewriteConfig().enableConstantCSE(false));
  SmallVector<ElementAccess> accesses = elementAccessesIn(loop);
  if (accesses.size() != 2 || containsOp(loop, isObservable))
    return;
  auto load = dyn_cast<LoadOp>(accesses[0].op);
  auto store = dyn_cast<StoreOp>(accesses[1].op);
  if (load && store && !load.getMask() && store.getValue() == load &&
      store.getBuffer() == load.getBuffer() && llvm::equal(store.getIndices(), load.getIndices()))
    store.erase();
}

/// The gemm that is the next to use what `loop` writes, if that is its whole accumulator.
static GemmOp gemmThatAddsTo(ParallelOp loop) {
  SetVector<Value> written = Effects::of(loop).writes;
  Operation *next = loop->getNextNode();
  while (next && written.size() == 1 && !Effects::of(next).touches(written.front()))
    next = next->getNextNode();
  auto gemm = dyn_cast_if_present<GemmOp>(next);
  return gemm && written.size() == 1 && gemm.getC() == written.front() && !gemm.getClear() &&
                 gemm.getA() != gemm.getC() && gemm.getB() != gemm.getC()
             ? gemm
             : GemmOp();
}

/// Gives the iteration a fragment of its own in place of one that `first` overwrites. Otherwise
/// its old contents would seem to be needed wherever `first` is skipped.
static void declareAnew(Value fragment, Operation *first, scf::ForOp outer) {
  auto isFromFirstOn = [&](OpOperand &use) {
    Operation *statement = outer.getBody()->findAncestorOpInBlock(*use.getOwner());
    return statement && !statement->isBeforeInBlock(first);
  };
  if (!fragment.getDefiningOp<AllocOp>() || isReadOutside(outer, fragment) ||
      !llvm::all_of(fragment.getUses(), [&](OpOperand &use) {
        return isFromFirstOn(use) == outer->isAncestor(use.getOwner()) &&
               !isa<ViewLikeOpInterface>(use.getOwner());
      }))
    return;
  Operation *fresh = OpBuilder(first).clone(*fragment.getDefiningOp());
  fragment.replaceUsesWithIf(fresh->getResult(0), isFromFirstOn);
}

static void skipMasks(ParallelOp loop, scf::ForOp outer) {
  Operation *previous = loop->getPrevNode();
  ScalarBuilder b(loop);
  Value isUsual;
  SmallVector<Mask> masks;
  for (Mask mask : masksIn(loop, outer))
    if (Value test = testWholeTile(b, loop, conditionOf(mask.op).get(), mask.usual)) {
      isUsual = b.both(isUsual, test);
      masks.push_back(mask);
    }
  if (masks.empty())
    return eraseBetween(previous, loop);

  remarkPassed(loop, "mask-skipped", "loop: its mask is applied only to the tiles that it reaches");
  IRMapping mapping;
  auto plain = cast<ParallelOp>(b.clone(*loop, mapping));
  for (auto [op, usual] : masks) {
    Operation *copy = mapping.lookup(op);
    if (auto load = dyn_cast<LoadOp>(copy)) {
      load.getMaskMutable().clear();
      load.removeFillAttr();
    } else {
      conditionOf(copy).set(ScalarBuilder(copy).constant(b.getBoolAttr(usual)));
    }
  }
  simplify(plain);
  GemmOp gemm = gemmThatAddsTo(loop);
  bool clears = gemm && onlyClears(plain, gemm.getC());
  if (clears)
    gemm.getClearMutable().assign(isUsual);
  bool isNeeded =
      !clears && (!Effects::of(plain).writes.empty() || containsOp(plain, isObservable));
  auto branch = scf::IfOp::create(b, b.negate(isUsual), /*withElseRegion=*/isNeeded);
  loop->moveBefore(branch.thenYield());
  isNeeded ? plain->moveBefore(branch.elseYield()) : plain->erase();
  if (clears && overwrites(loop, gemm.getC()))
    declareAnew(gemm.getC(), branch, outer);
}

namespace {
struct SkipMasks : impl::TileSkipMasksBase<SkipMasks> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation())) {
      // All threads must make the same test, and ptxas must see where an author's gemms end.
      if (hasOption(kernel, "disable_mask_skipping") || isThreadLevel(kernel) ||
          containsOp(kernel, llvm::IsaPred<GemmWaitOp>))
        continue;
      for (scf::ForOp outer : collect<scf::ForOp>(kernel))
        if (!outer.getOps<GemmOp>().empty())
          for (ParallelOp loop : llvm::to_vector(outer.getOps<ParallelOp>()))
            skipMasks(loop, outer);
    }
  }
};
} // namespace

} // namespace mlir::tile
