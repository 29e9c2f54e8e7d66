// Warpgroups that start together issue their gemms together, and then all compute while the tensor
// cores are idle. Made to take turns, one computes while another's gemms run:
//
//   for k: gemms; arithmetic    =>    for k: take the turn; gemms; pass it on; arithmetic
//
// The gemms at the end of an iteration and those at the start of the next make one turn.
//
// A warpgroup may wait for a load while it has the turn. That cannot deadlock if the channel has a
// slot to spare, since the others have then released the load's slot in an earlier turn.

#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Cycles.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILETAKETURNS
#include "tile/Transforms/Passes.h.inc"

/// Whether the warpgroups can be at different places in the loop.
static bool runsApart(scf::ForOp loop) {
  return !synchronizes(loop) && !containsOp(loop, llvm::IsaPred<ProduceOp, BarrierOp>) &&
         llvm::all_of(collect<WaitOp>(loop), [](WaitOp wait) {
           ChannelOp channel = channelOf(wait.getChannel());
           return std::cmp_greater(channel.getDepth(), slotsHeldAtOnce(channel));
         });
}

/// Handing the turn on takes time, which a short turn does not repay. And where the others' gemms
/// take much longer than a warpgroup's arithmetic, one of them is ready anyway.
static bool gainsByTurns(const Cycles &iteration, int64_t groups) {
  constexpr double kShortestTurn = 512, kAmple = 1.75;
  return iteration.tensorCores >= kShortestTurn &&
         static_cast<double>(groups - 1) * iteration.tensorCores < kAmple * iteration.arithmetic();
}

/// The first and the last gemm of a turn, if the loop has one run of gemms and gains by turns.
static std::optional<std::pair<Operation *, Operation *>> findTurn(scf::ForOp loop,
                                                                   int64_t groups) {
  Cycles all;
  SmallVector<Operation *> work;
  for (Operation &op : *loop.getBody()) {
    Cycles own = Cycles::of(&op);
    all += own;
    if (containsOp(&op, llvm::IsaPred<GemmOp>) && !asWarpgroupGemm(&op))
      return std::nullopt;
    if (own.tensorCores + own.issue > 0)
      work.push_back(&op);
  }
  SmallVector<Operation *> firsts, lasts;
  for (auto [position, op] : llvm::enumerate(work)) {
    Operation *next = work[(position + 1) % work.size()];
    if (isa<GemmOp>(op) && !isa<GemmOp>(next))
      lasts.push_back(op);
    if (!isa<GemmOp>(op) && isa<GemmOp>(next))
      firsts.push_back(next);
  }
  if (firsts.size() != 1 || !gainsByTurns(all, groups))
    return std::nullopt;
  return std::pair(firsts.front(), lasts.front());
}

static void place(Operation *op, TurnStep before, Operation *last, TurnStep after) {
  OpBuilder builder(op);
  TurnOp::create(builder, op->getLoc(), before);
  builder.setInsertionPointAfter(last);
  TurnOp::create(builder, last->getLoc(), after);
}

static LogicalResult takeTurns(KernelOp kernel, const Chip &chip) {
  // An author's barriers could wait for a warpgroup that waits for its turn.
  if (!chip.hasWarpgroupMma() || hasOption(kernel, "disable_turns") || isThreadLevel(kernel) ||
      containsOp(kernel, isBlockHandshake))
    return success();
  SetVector<Block *> roles;
  for (scf::ForOp loop : collect<scf::ForOp>(kernel)) {
    int64_t groups = threadsOf(loop).size() / chip.warpgroupSize;
    auto turn = groups > 1 ? findTurn(loop, groups) : std::nullopt;
    if (!turn || !runsApart(loop))
      continue;
    auto [first, last] = *turn;
    place(first, TurnStep::Take, last, TurnStep::Pass);
    if (last->isBeforeInBlock(first))
      place(loop, TurnStep::Take, loop, TurnStep::Pass);
    remarkPassed(loop, "turns", "loop: its {groups} warpgroups take turns at the tensor cores",
                 {{"groups", groups}});
    Operation *statement = loop;
    while (!isa<KernelOp, RolesOp>(statement->getParentOp()))
      statement = statement->getParentOp();
    roles.insert(statement->getBlock());
  }
  // The turn is opened only once, or it could be given to the first warpgroup twice.
  for (Block *role : roles)
    place(&role->front(), TurnStep::Open, &role->back(), TurnStep::Close);
  return success();
}

namespace {
struct TakeTurns : impl::TileTakeTurnsBase<TakeTurns> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), takeTurns)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
