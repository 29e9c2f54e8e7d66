// Attention that runs over all the keys spends many iterations on tiles that its mask hides wholly.
// Those change nothing, so the loop's bounds are narrowed to the first and the last tile that
// shows:
//
//   for k in 0 to n: body(k)     =>     for k in 0 to n: if not hidden(k): end = k + 1
//                                       for k in 0 to end: body(k)
//
// A NaN in the values of such a tile would have reached the result, so this needs fast math.

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Sharing.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/IdleIterations.h"
#include "tile/Transforms/Schedule/Masks.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESKIPMASKEDTILES
#include "tile/Transforms/Passes.h.inc"

/// Tests in the loop's body, each of which shows that the iteration changes nothing.
static SmallVector<Operation *> testsOfIdleness(scf::ForOp loop, BlockDependence &dependence) {
  Effects effects = Effects::of(loop);
  auto isKnownAhead = [&](Operation *op) {
    auto load = dyn_cast<LoadOp>(op);
    return isPure(op) || (load && spaceOf(load.getBuffer()) == Space::Global &&
                          !effects.mayWrite(load.getBuffer()));
  };
  SmallVector<Operation *> tests;
  for (ParallelOp parallel : loop.getOps<ParallelOp>())
    for (auto [mask, usual] : masksIn(parallel, loop)) {
      Value condition = conditionOf(mask).get();
      ScalarBuilder b(parallel);
      Value test = isa<LoadOp>(mask) ? Value() : testWholeTile(b, parallel, condition, !usual);
      // A mask that is the same in all blocks only trims the last tile.
      if (Operation *op = test ? test.getDefiningOp() : nullptr;
          op && loop->isAncestor(op) && dependence.of(test) != 0 && isKnownAhead(op) &&
          llvm::all_of(inputsWithin(loop, op), isKnownAhead) && isIdleIf(loop, condition, !usual))
        tests.push_back(op);
    }
  return tests;
}

/// Whether the ranges of its integers show that a test of `testWholeTile` never holds.
static bool neverHolds(Value test, IntegerFacts &facts) {
  Operation *op = test.getDefiningOp();
  auto never = [&](Value part) { return neverHolds(part, facts); };
  if (isa_and_present<arith::AndIOp>(op))
    return llvm::any_of(op->getOperands(), never);
  if (isa_and_present<arith::OrIOp>(op))
    return llvm::all_of(op->getOperands(), never);
  auto compare = dyn_cast_if_present<arith::CmpIOp>(op);
  if (!compare)
    return matchPattern(test, m_Zero());
  Interval x = facts.rangeOf(compare.getLhs()), y = facts.rangeOf(compare.getRhs());
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate order = compare.getPredicate();
  return (order == slt && x.lo >= y.hi) || (order == sle && x.lo > y.hi) ||
         (order == sgt && x.hi <= y.lo) || (order == sge && x.hi < y.lo);
}

static void narrowBounds(scf::ForOp loop, BlockDependence dependence) {
  Value begin = loop.getLowerBound(), end = loop.getUpperBound();
  SmallVector<Operation *> tests = testsOfIdleness(loop, dependence);
  ScalarBuilder b(loop);
  auto testsAt = [&](Value index) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), index);
    return llvm::map_to_vector(tests, [&](Operation *test) -> Value {
      return cloneWithInputs(b, loop, test, mapping)->getResult(0);
    });
  };
  // A bound that follows the block is taken for the author's own narrowing.
  auto mayNarrow = [&](Value bound, int64_t inwards) {
    IntegerFacts facts;
    return dependence.of(bound) == 0 &&
           !llvm::all_of(testsAt(b.add(bound, inwards)),
                         [&](Value test) { return neverHolds(test, facts); });
  };
  bool narrowsBegin = mayNarrow(begin, 0), narrowsEnd = mayNarrow(end, -1);
  if (!narrowsBegin && !narrowsEnd)
    return;
  remarkPassed(loop, "masked-tiles-skipped",
               "loop: it leaves out the tiles at its {ends} that its mask hides wholly",
               {{"ends", !narrowsEnd    ? "start"
                         : narrowsBegin ? "start and end"
                                        : "end"}});
  auto scan = scf::ForOp::create(
      b, begin, end, loop.getStep(), ValueRange{end, begin},
      [&](OpBuilder &builder, Location, Value index, ValueRange shown) {
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPointToEnd(builder.getBlock());
        Value shows;
        for (Value isHidden : testsAt(index))
          shows = b.both(shows, b.negate(isHidden));
        scf::YieldOp::create(b, ValueRange{b.select(shows, b.min(shown[0], index), shown[0]),
                                           b.select(shows, b.add(index, 1), shown[1])});
      });
  // The clamps keep the counter's range known.
  if (narrowsBegin)
    loop.setLowerBound(b.max(scan.getResult(0), begin));
  if (narrowsEnd)
    loop.setUpperBound(b.min(scan.getResult(1), end));
}

namespace {
struct SkipMaskedTiles : impl::TileSkipMaskedTilesBase<SkipMaskedTiles> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation())) {
      if (!hasOption(kernel, "fast_math") || hasOption(kernel, "disable_mask_skipping") ||
          isThreadLevel(kernel))
        continue;
      auto loops = llvm::filter_to_vector(collect<scf::ForOp>(kernel), [](scf::ForOp loop) {
        return !loop.getOps<GemmOp>().empty() && isOneInteger(loop.getStep());
      });
      SetVector<Block *> tested;
      for (scf::ForOp loop : llvm::reverse(loops)) {
        narrowBounds(loop, BlockDependence(kernel));
        tested.insert_range(std::array{loop.getBody(), loop->getBlock()});
      }
      // Only scalars are erased, so all of these blocks stay.
      for (Block *block : tested)
        eraseDeadScalars(*block);
    }
  }
};
} // namespace

} // namespace mlir::tile
