// Splits a kernel into two roles. Added producer warps run the loads that fill multi-buffers, with
// the loops, branches and scalars that those need; the kernel's own threads run everything else.
// The split spans the whole kernel, so the loads run ahead across outer loops too.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Carried.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/Overlap.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEWARPSPECIALIZE
#include "tile/Transforms/Passes.h.inc"

namespace {
/// The ops that the producer repeats.
class ProducerSlice {
public:
  ProducerSlice(KernelOp kernel, ArrayRef<ProduceOp> loads)
      : kernel(kernel), effects(Effects::of(kernel)) {
    llvm::for_each(loads, [&](Operation *load) { addStatement(load); });
    // What it loads may be the last kernel's result.
    for (AwaitPredecessorOp wait : collect<AwaitPredecessorOp>(kernel))
      addStatement(wait);
  }

  bool contains(Operation *op) const { return ops.contains(op); }
  /// Why the producer cannot run apart from the rest, or the empty string.
  std::string refusal;

private:
  void addStatement(Operation *op) {
    if (!ops.insert(op).second)
      return;
    for (Value root : Effects::of(op).reads)
      if (spaceOf(root) != Space::Global || effects.mayWrite(root))
        refusal = "its loads depend on " + nameOf(root) + ", which the kernel " +
                  (effects.writes.contains(root) ? "writes" : "may change");
    if (containsOp(op, isThreadVarying))
      refusal = "its loads depend on the thread";
    if (containsOp(op, [](Operation *nested) { return nested->hasAttr("pin"); }))
      refusal = "a layout says which threads make its loads";
    op->walk([&](Operation *nested) { ops.insert(nested); });
    op->walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        if (!op->isAncestor(operand.getParentRegion()->getParentOp()))
          addValue(operand);
    });
    addControl(op->getParentOp());
  }

  void addControl(Operation *op) {
    if (op == kernel || !ops.insert(op).second)
      return;
    if (auto loop = dyn_cast<scf::ForOp>(op))
      for (Value bound : {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()})
        addValue(bound);
    else if (auto branch = dyn_cast<scf::IfOp>(op))
      addValue(branch.getCondition());
    else if (auto loop = dyn_cast<scf::WhileOp>(op))
      addValue(loop.getConditionOp().getCondition());
    else
      refusal = "its loads stand inside " + op->getName().getStringRef().str();
    addControl(op->getParentOp());
  }

  void addValue(Value value) {
    if (!kernel.getBodyRegion().isAncestor(value.getParentRegion()) || !values.insert(value).second)
      return;
    auto argument = dyn_cast<BlockArgument>(value);
    Operation *op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
    if (op == kernel || isa<AllocOp, ChannelOp>(op))
      return;
    if (op->getNumRegions() == 0)
      return addStatement(op);
    addControl(op);
    for (Value incoming : incomingValuesOf(value))
      addValue(incoming);
  }

  KernelOp kernel;
  Effects effects;
  DenseSet<Operation *> ops;
  DenseSet<Value> values;
};

struct RolePlan {
  /// The threads that run the loads, and the threads that are launched for them.
  int64_t workers, producers;
  /// Zero leaves the registers as they are at launch.
  int64_t producerRegisters = 0, consumerRegisters = 0;
  /// The blocks that share the registers of a multiprocessor.
  int64_t resident = 1;
};
} // namespace

static bool starvesGemms(KernelOp kernel, int64_t registers) {
  return llvm::any_of(collect<GemmOp>(kernel), [&](GemmOp gemm) {
    return gemm.getMmaAttr() && registersAtLaunchFor(gemm, gemm.getMmaAttr()) > registers;
  });
}

/// The plan with the author's budgets, if those can be had. One that is left out takes the rest.
static std::optional<RolePlan> planAsAsked(KernelOp kernel, int64_t workers, int64_t resident,
                                           const Chip &chip) {
  constexpr int64_t kFewest = 24, kMost = 256;
  auto consumers = static_cast<int64_t>(kernel.getThreads());
  int64_t producer = static_cast<int64_t>(kernel.getProducerRegisters().value_or(kFewest));
  if (producer == 0 || kernel.getConsumerRegisters() == 0)
    return starvesGemms(kernel, chip.registersPerThread(resident * (consumers + workers)))
               ? std::nullopt
               : std::optional(RolePlan{workers, workers});
  int64_t threads = consumers + chip.warpgroupSize, granule = chip.processor.registerGranule;
  int64_t atLaunch = chip.registersPerThread(resident * threads) / granule * granule;
  if (!chip.has(Feature::RegisterBudgets) || producer < kFewest || producer > atLaunch ||
      producer % granule != 0 || starvesGemms(kernel, atLaunch))
    return std::nullopt;
  int64_t rest = std::min(kMost, (atLaunch * threads - producer * chip.warpgroupSize) / consumers /
                                     granule * granule);
  auto consumer = static_cast<int64_t>(kernel.getConsumerRegisters().value_or(rest));
  if (consumer <= atLaunch || consumer > rest || consumer % granule != 0)
    return std::nullopt;
  return RolePlan{workers, chip.warpgroupSize, producer, consumer, resident};
}

static std::optional<RolePlan> planRoles(KernelOp kernel, bool onlyTma, int64_t resident,
                                         const Chip &chip) {
  auto consumers = static_cast<int64_t>(kernel.getThreads());
  int64_t fragments = peakFragmentRegisters(kernel);
  int64_t wanted = withHeadroom(fragments + registersToOverlap(kernel, chip), Headroom::Ample);
  int64_t workers = onlyTma ? chip.warpSize : chip.warpgroupSize;
  int64_t atLaunch = chip.registersPerThread(resident * (consumers + workers));
  if (starvesGemms(kernel, atLaunch))
    return std::nullopt;
  if (wanted <= atLaunch || atLaunch == chip.registersPerThread(resident * consumers))
    return RolePlan{workers, workers};
  if (!chip.has(Feature::RegisterBudgets))
    return std::nullopt;

  // Only a whole warpgroup can give registers away.
  RolePlan plan{workers, chip.warpgroupSize, 0, 0, resident};
  atLaunch = chip.registersPerThread(resident * (consumers + plan.producers));
  int64_t pool = atLaunch * (consumers + plan.producers);
  for (int64_t kept : onlyTma ? std::vector<int64_t>{40, 24} : std::vector<int64_t>{88, 56, 40}) {
    plan.producerRegisters = std::min(kept, atLaunch);
    plan.consumerRegisters = (pool - plan.producerRegisters * plan.producers) / consumers / 8 * 8;
    if (wanted <= plan.consumerRegisters)
      break;
  }
  // The producer takes what the consumers' rounding leaves over.
  plan.producerRegisters =
      std::min(atLaunch, (pool - plan.consumerRegisters * consumers) / plan.producers / 8 * 8);
  if (starvesGemms(kernel, atLaunch) || plan.consumerRegisters <= atLaunch ||
      withHeadroom(fragments, Headroom::Least) > plan.consumerRegisters)
    return std::nullopt;
  return plan;
}

static std::optional<RolePlan> choosePlan(KernelOp kernel, bool onlyTma, const Chip &chip) {
  auto threads = static_cast<int64_t>(kernel.getThreads());
  // A lone warpgroup leaves the tensor cores idle between its gemms, so producers should not push a
  // second block off the multiprocessor.
  int64_t blocks = onlyTma && threads == chip.warpgroupSize ? 2 : 1;
  blocks = std::min(static_cast<int64_t>(kernel.getMinBlocks().value_or(blocks)),
                    chip.processor.warps * chip.warpSize / (threads + chip.warpgroupSize));
  while (blocks > 1 && sharedBytesWithProducers(kernel) > chip.sharedBytesAmong(blocks))
    --blocks;
  if (kernel.getProducerRegisters() || kernel.getConsumerRegisters()) {
    int64_t workers = onlyTma ? chip.warpSize : chip.warpgroupSize;
    for (int64_t resident = blocks; resident > 0; --resident)
      if (std::optional<RolePlan> plan = planAsAsked(kernel, workers, resident, chip))
        return plan;
    remarkMissed(
        kernel, "register-budgets-declined",
        "kernel: the register budgets that were asked for do not suit its threads or its chip");
  }
  for (; blocks > 0; --blocks)
    if (std::optional<RolePlan> plan = planRoles(kernel, onlyTma, blocks, chip))
      return plan;
  return std::nullopt;
}

/// Erases what the producer does not need from its copy of the kernel.
static void prune(Block &block, const DenseSet<Operation *> &needed) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (needed.contains(&op)) {
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          prune(nested, needed);
    } else if (!op.hasTrait<OpTrait::IsTerminator>()) {
      // What remains of its uses are loop-carried values that nothing reads.
      ScalarBuilder b(&op);
      for (Value result : op.getResults())
        if (!result.use_empty())
          result.replaceAllUsesWith(isa<SlotType>(result.getType()) ? NoSlotOp::create(b).getSlot()
                                                                    : b.zero(result.getType()));
      op.erase();
    }
  }
}

static void split(KernelOp kernel, ArrayRef<ProduceOp> loads, const ProducerSlice &slice,
                  const RolePlan &plan) {
  auto consumers = static_cast<int64_t>(kernel.getThreads());
  kernel.setThreads(consumers + plan.producers);
  if (plan.resident > 1)
    kernel.setResident(plan.resident);
  SmallVector<Operation *> statements;
  for (Operation &op : *kernel.getBody())
    if (auto buffer = dyn_cast<AllocOp>(op); buffer ? !buffer.getChannel() : !isAllocation(&op))
      statements.push_back(&op);

  auto b = ScalarBuilder(kernel.getLoc(), kernel.getContext());
  b.setInsertionPointToEnd(kernel.getBody());
  std::pair<int64_t, int64_t> ranges[] = {{consumers, consumers + plan.producers}, {0, consumers}};
  auto roles = RolesOp::create(b, ranges, {plan.producerRegisters, plan.consumerRegisters});
  Block *producer = roles.getBody(0), *consumer = roles.getBody(1);
  b.setInsertionPointToStart(producer);
  if (plan.workers < plan.producers) {
    producer = RolesOp::create(b, std::pair(consumers, consumers + plan.workers)).getBody(0);
    b.setInsertionPointToStart(producer);
  }

  IRMapping mapping;
  for (Operation *op : statements) {
    b.clone(*op, mapping);
    op->moveBefore(consumer, consumer->end());
  }
  DenseSet<Operation *> needed;
  for (auto [original, copy] : mapping.getOperationMap())
    if (slice.contains(original))
      needed.insert(copy);
  prune(*producer, needed);
  for (ProduceOp load : loads) {
    channelOf(load.getChannel()).setProducers({consumers, consumers + plan.workers});
    load.erase();
  }
}

/// Whether a load may follow an atomic access by which the kernel waits for its input.
static bool followsAcquire(KernelOp kernel, ArrayRef<ProduceOp> loads) {
  Block *body = kernel.getBody();
  auto end = std::next(body->findAncestorOpInBlock(*loads.back())->getIterator());
  return std::any_of(body->begin(), end, [](Operation &op) { return containsOp(&op, acquires); });
}

static LogicalResult specialize(KernelOp kernel, const Chip &chip) {
  SmallVector<ProduceOp> loads = collect<ProduceOp>(kernel);
  llvm::erase_if(loads,
                 [](ProduceOp load) { return !isMultiBuffered(channelOf(load.getChannel())); });
  if (loads.empty() || !chip.hasTma())
    return success();
  auto decline = [&](StringRef cause, StringRef reason) {
    remarkMissed(kernel, "not-warp-specialized", "kernel: no producer warps, as {reason}",
                 {{"cause", cause}, {"reason", reason}});
    return success();
  };

  auto usesTma = [](ProduceOp load) { return engineOf(load) == Engine::Tma; };
  auto threads = static_cast<int64_t>(kernel.getThreads());
  // Roles that only share out the arithmetic can stay among the consumers.
  auto isArranged = [](Operation *op) {
    return isa<RolesOp>(op) && (movesRegisters(op) || containsOp(op, isBlockHandshake) ||
                                containsOp(op, llvm::IsaPred<ProduceOp>));
  };
  if (containsOp(kernel, isArranged))
    return decline("has-roles", "its threads already have roles");
  if (containsOp(kernel, [](Operation *op) { return syncScopeOf(op) == SyncScope::Cluster; }))
    return decline("cluster-barrier", "they would be missed at the cluster's barrier");
  if (llvm::any_of(collect<CallExternOp>(kernel), synchronizes))
    return decline("extern-barrier", "they could be missed at a barrier in the author's C++");
  if (hasOption(kernel, "disable_warp_specialization"))
    return decline("disabled", "they are switched off");
  if (llvm::none_of(loads, usesTma) && collect<GemmOp>(kernel).empty())
    return decline("no-gain", "it has neither a TMA load nor a gemm");
  if (threads % chip.warpgroupSize != 0 || threads + chip.warpgroupSize > chip.maxThreads)
    return decline("thread-count",
                   "its threads are not whole groups of 128 with room for one more");
  if (followsAcquire(kernel, loads))
    return decline("acquire", "they would load before the atomic access that waits for the data");
  ProducerSlice slice(kernel, loads);
  if (!slice.refusal.empty())
    return decline("dependence", slice.refusal);
  std::optional<RolePlan> plan = choosePlan(kernel, llvm::all_of(loads, usesTma), chip);
  if (!plan)
    return decline("registers", "they would leave too few registers");
  if (sharedBytesWithProducers(kernel, /*maxDepth=*/1) > chip.sharedBytes)
    return decline("shared-memory",
                   "its multi-buffers could no longer share memory with other buffers");

  split(kernel, loads, slice, *plan);
  auto budget = [&](int64_t registers) {
    return plan->consumerRegisters == 0 ? std::nullopt : std::optional(registers);
  };
  remarkPassed(kernel, "warp-specialized",
               "kernel: {producers} producer threads feed {consumers} consumers"
               "[, with {producer_registers} and {consumer_registers} registers each]",
               {{"producers", plan->producers},
                {"consumers", threads},
                {"producer_registers", budget(plan->producerRegisters)},
                {"consumer_registers", budget(plan->consumerRegisters)}});
  return success();
}

namespace {
struct WarpSpecialize : impl::TileWarpSpecializeBase<WarpSpecialize> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), specialize)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
