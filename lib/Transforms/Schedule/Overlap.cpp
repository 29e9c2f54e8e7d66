// Where arithmetic stands between the gemms of a loop, a warpgroup's tensor cores wait for it. So
// the last gemms are put off by one iteration, and run during the next one's arithmetic:
//
//   for k: s = q K[k]              for k: s = q K[k]
//          s = softmax(s)                 o += p V[k - 1]
//          p = s; o *= decay   =>         s = softmax(s)        the second gemm is in flight
//          o += p V[k]                    p = s; o *= decay
//
// This pass only plans the order, and tile-async-gemm places the waits. The price is that the
// operands of those gemms stay in registers for longer.

#include "tile/Transforms/Schedule/Overlap.h"

#include "tile/Analysis/Cycles.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/LoopPlan.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEOVERLAP
#include "tile/Transforms/Passes.h.inc"

namespace {
/// The parts of a step, in their order.
enum Part : uint8_t { Start, LastStart, FirstGemms, LastGemms, Meanwhile, Results, Afterwards };
} // namespace

static bool doesArithmetic(Operation *op) {
  Effects effects = Effects::of(op);
  return !asAwaitableGemm(op) &&
         llvm::any_of(llvm::concat<const Value>(effects.reads, effects.writes),
                      [](Value root) { return spaceOf(root) == Space::Fragment; });
}

/// Whether `op` only brings a gemm's sums from tensor memory to the program's own fragment.
static bool fetchesSums(Operation *op) {
  if (auto copy = dyn_cast<TmemCopyOp>(op))
    return isInTensorMemory(copy.getSource());
  Operation *previous = op->getPrevNode();
  return isa<ParallelOp>(op) && isa_and_present<TmemCopyOp>(previous) && fetchesSums(previous) &&
         elementAccessesIn(op).size() == 2 && Effects::of(op).mayRead(previous->getOperand(1));
}

/// The gemms after the loop's last arithmetic, if another gemm comes before that.
static SmallVector<GemmOp> lastGemmsOf(scf::ForOp loop) {
  SmallVector<GemmOp> last;
  bool isPastArithmetic = false;
  for (Operation &op : llvm::reverse(*loop.getBody())) {
    GemmOp gemm = asAwaitableGemm(&op);
    if (gemm && isPastArithmetic)
      return last;
    if (gemm)
      last.insert(last.begin(), gemm);
    isPastArithmetic |= doesArithmetic(&op) && !fetchesSums(&op);
  }
  return {};
}

static int64_t registersHeldBy(ArrayRef<GemmOp> gemms) {
  int64_t registers = 0;
  for (GemmOp gemm : gemms)
    registers += registersOf(gemm.getA());
  return registers;
}

static bool gainsByHiding(scf::ForOp loop, int64_t groups, double hidden) {
  // The first and the last step overlap nothing, and lengthen the code.
  constexpr int64_t kFewestIterations = 4;
  constexpr double kLeastGain = 1.03;
  Cycles all;
  for (Operation &op : *loop.getBody())
    all += Cycles::of(&op);
  IntegerFacts facts;
  return periodOf(all, groups, 0) >= kLeastGain * periodOf(all, groups, hidden) &&
         facts.rangeOf(loop.getUpperBound()).hi - kFewestIterations >=
             facts.rangeOf(loop.getLowerBound()).lo;
}

bool mayBePutOff(Operation *statement, scf::ForOp loop) {
  return llvm::is_contained(lastGemmsOf(loop), statement);
}

int64_t registersToOverlap(KernelOp kernel, const Chip &chip) {
  int64_t most = 0;
  for (scf::ForOp loop : collect<scf::ForOp>(kernel)) {
    SmallVector<GemmOp> last = lastGemmsOf(loop);
    Cycles late;
    for (GemmOp gemm : last)
      late += Cycles::of(gemm);
    if (!last.empty() &&
        gainsByHiding(loop, threadsOf(loop).size() / chip.warpgroupSize, late.tensorCores))
      most = std::max(most, registersHeldBy(last));
  }
  return hasOption(kernel, "disable_overlap") ? 0 : most;
}

/// Puts the gemms in the second stage, with the waits for their operands and all that follows from
/// either.
static void chooseStages(LoopPlan &plan, ArrayRef<Dependence> dependences, ArrayRef<GemmOp> last) {
  for (PlannedStatement &statement : plan.statements)
    statement.stage = llvm::is_contained(last, statement.op);
  for (bool grew = true; std::exchange(grew, false);) {
    for (const Dependence &dependence : dependences) {
      int64_t &first = plan.statements[dependence.first].stage,
              &second = plan.statements[dependence.second].stage;
      if (first > second || (first < second && dependence.distance == 0)) {
        first = second = 1;
        grew = true;
      }
    }
  }
}

static void chooseOrder(LoopPlan &plan, ArrayRef<Dependence> dependences) {
  std::array<Part, 2> parts{Start, LastStart};
  for (PlannedStatement &statement : plan.statements) {
    Part &part = parts[statement.stage];
    if (asAwaitableGemm(statement.op) && part <= LastStart)
      part = statement.stage == 0 ? FirstGemms : LastGemms;
    else if ((part == FirstGemms || part == LastGemms) && doesArithmetic(statement.op))
      part = statement.stage == 0 ? Meanwhile : Results;
    statement.order = part;
  }
  // What would disturb the second stage has to wait for it, and so has all that depends on that.
  for (const Dependence &dependence : dependences)
    if (plan.statements[dependence.first].stage < plan.statements[dependence.second].stage)
      plan.statements[dependence.first].order = Afterwards;
  for (const Dependence &dependence : dependences)
    if (PlannedStatement &second = plan.statements[dependence.second];
        second.stage == 0 && plan.statements[dependence.first].order == Afterwards)
      second.order = Afterwards;
}

static std::optional<Obstacle> obstacleTo(const LoopPlan &plan) {
  scf::ForOp loop = plan.loop;
  if (synchronizes(loop) || containsOp(loop, isObservable) || !isOneInteger(loop.getStep()) ||
      containsOp(loop, isLeftInFlight) || containsOp(loop, llvm::IsaPred<GemmWaitOp>))
    return Obstacle{"explicit", "it has waits, output or a step of its own"};
  if (containsOp(loop, llvm::IsaPred<ProduceOp>))
    return Obstacle{"own-loads", "no producer warps make its loads"};
  auto usesCarried = [&](Operation *op) {
    return llvm::any_of(loop.getRegionIterArgs(), [&](Value carried) {
      return llvm::any_of(carried.getUsers(), [&](Operation *use) { return op->isAncestor(use); });
    });
  };
  SetVector<Operation *> yielded = inputsWithin(loop, loop.getBody()->getTerminator());
  for (const PlannedStatement &statement : plan.statements) {
    Operation *op = statement.op;
    bool isTied = statement.stage == 0
                      ? asAwaitableGemm(op) && statement.order == Afterwards
                      : (doesArithmetic(op) && !fetchesSums(op)) || yielded.contains(op) ||
                            usesCarried(op) || llvm::any_of(inputsWithin(loop, op), usesCarried);
    if (isTied)
      return Obstacle{"dependence", "line " + std::to_string(lineOf(op)) +
                                        " shares a tile or a value with its last gemm"};
    // The producer fills the channels in the order of the iterations.
    for (WaitOp wait : collect<WaitOp>(op))
      if (ChannelOp channel = channelOf(wait.getChannel());
          statement.stage == 1 && (channel.getDepth() < 2 || usersOf<WaitOp>(channel).size() > 1))
        return Obstacle{"stages", "it has only one stage"};
  }
  return std::nullopt;
}

/// Why the plan would be no faster than the loop is.
static std::optional<Obstacle> drawbackOf(const LoopPlan &plan, int64_t extraRegisters,
                                          const Chip &chip) {
  auto kernel = plan.loop->getParentOfType<KernelOp>();
  // Overlap must not cost the processor one of its blocks.
  auto sharedBytes = static_cast<int64_t>(kernel.getSharedBytes().value_or(0));
  int64_t blocks =
      std::max<int64_t>(Occupancy::of(chip, estimateUsage(kernel, sharedBytes, chip)).blocks, 1);
  auto threads = static_cast<int64_t>(kernel.getThreads());
  int64_t budget = registerBudgetAt(plan.loop, chip);
  if (containsOp(kernel, movesRegisters))
    blocks = static_cast<int64_t>(kernel.getResident());
  else
    budget = chip.registersPerThread(blocks * threads);

  Cycles late, meanwhile;
  for (const PlannedStatement &statement : plan.statements)
    if (statement.order == LastGemms || statement.order == Meanwhile)
      (statement.stage == 1 ? late : meanwhile) += Cycles::of(statement.op);
  int64_t groups = blocks * threadsOf(plan.loop).size() / chip.warpgroupSize;
  if (!gainsByHiding(plan.loop, groups, std::min(late.tensorCores, meanwhile.arithmetic())))
    return Obstacle{"no-gain", "too little time would be saved"};

  // wgmma keeps its addresses in the uniform registers, so such a loop needs few others.
  constexpr int64_t kOtherRegisters = 18;
  int64_t needed = peakFragmentRegisters(kernel) + extraRegisters + kOtherRegisters;
  if (needed > budget)
    return Obstacle{"registers",
                    llvm::formatv("that would take {0} registers of {1}", needed, budget)};
  return std::nullopt;
}

/// After a branch, ptxas waits for the last gemms before any of the arithmetic. Yet it should be
/// free to mix what follows the wait into the longest statement, whose special functions leave it
/// gaps.
static void holdWait(const LoopPlan &plan) {
  auto meanwhile = llvm::filter_to_vector(
      plan.step(), [](const PlannedStatement *statement) { return statement->order == Meanwhile; });
  auto *longest = llvm::max_element(meanwhile, [](auto *a, auto *b) {
    return Cycles::of(a->op).arithmetic() < Cycles::of(b->op).arithmetic();
  });
  if (std::any_of(meanwhile.begin(), longest, [](auto *each) { return isa<scf::IfOp>(each->op); }))
    (*longest)->op->setAttr(kHoldsWaitAttr, UnitAttr::get(plan.loop->getContext()));
}

static void overlap(scf::ForOp loop, const Chip &chip) {
  SmallVector<GemmOp> last = lastGemmsOf(loop);
  if (last.empty())
    return;
  auto decline = [&](const Obstacle &obstacle) {
    remarkMissed(loop, "not-overlapped",
                 "loop: its last gemm does not run during the next iteration, as {reason}",
                 {{"cause", obstacle.cause}, {"reason", obstacle.reason}});
  };
  if (hasOption(loop, "overlap_was_slow"))
    return decline({"assembler", "ptxas would then spill, or run the gemms one at a time"});
  if (hasOption(loop, "disable_overlap") || hasOption(loop, "disable_async_gemms"))
    return decline({"disabled", "that is switched off"});
  SmallVector<Operation *> statements, buffers;
  for (Operation &op : loop.getBody()->without_terminator())
    if (!isMemoryEffectFree(&op))
      (isAllocation(&op) ? buffers : statements).push_back(&op);
  LoopPlan plan(loop, statements);
  std::vector<Dependence> dependences = plan.dependences();
  chooseStages(plan, dependences, last);
  chooseOrder(plan, dependences);
  std::optional<Obstacle> obstacle = obstacleTo(plan);
  if (obstacle || (obstacle = drawbackOf(plan, registersHeldBy(last), chip)))
    return decline(*obstacle);
  if (!plan.isSound())
    return decline({"dependence", "its statements cannot change their order"});

  remarkPassed(loop, "overlapped",
               "loop: its last gemm runs during the next iteration's arithmetic; a step runs lines "
               "{lines}",
               {{"lines", plan.describe()}});
  for (Operation *buffer : buffers)
    buffer->moveBefore(loop);
  if (chip.hasWarpgroupMma())
    holdWait(plan);
  plan.expand(Ends::Peeled);
}

namespace {
struct Overlap : impl::TileOverlapBase<Overlap> {
  void runOnOperation() override {
    auto overlapLoops = [](KernelOp kernel, const Chip &chip) {
      // An author's waits count gemms, in the order in which they were written.
      if (containsOp(kernel, llvm::IsaPred<GemmWaitOp>))
        return success();
      // Only the innermost loops with gemms, as a step is written out three times.
      auto holdsGemms = [](Operation *op) {
        return isa<scf::ForOp>(op) && containsOp(op, llvm::IsaPred<GemmOp>);
      };
      for (Operation *loop : collectIf(kernel, [&](Operation *op) {
             return holdsGemms(op) && collectIf(op, holdsGemms).size() == 1;
           }))
        overlap(cast<scf::ForOp>(loop), chip);
      return success();
    };
    if (failed(forEachKernel(getOperation(), overlapLoops)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
