// Shows the answers of each analysis as remarks, so that tests can check them directly. The
// analyses whose answers depend on the chip are in ChipPrinters.cpp.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Collisions.h"
#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Hazards.h"
#include "tile/Analysis/Initialization.h"
#include "tile/Analysis/LayoutObservers.h"
#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Passes.h"
#include "tile/Analysis/Rectangles.h"
#include "tile/Analysis/Report.h"
#include "tile/Analysis/Sharing.h"
#include "tile/Analysis/Storage.h"
#include "tile/Analysis/ThreadSets.h"
#include "tile/Analysis/Updates.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPRINTALIASES
#define GEN_PASS_DEF_TILEPRINTCHANNELS
#define GEN_PASS_DEF_TILEPRINTCOLLISIONS
#define GEN_PASS_DEF_TILEPRINTCONTIGUITY
#define GEN_PASS_DEF_TILEPRINTDIVERGENCE
#define GEN_PASS_DEF_TILEPRINTEFFECTS
#define GEN_PASS_DEF_TILEPRINTFOOTPRINTS
#define GEN_PASS_DEF_TILEPRINTHAZARDS
#define GEN_PASS_DEF_TILEPRINTINITIALIZATION
#define GEN_PASS_DEF_TILEPRINTINTEGERS
#define GEN_PASS_DEF_TILEPRINTLAYOUTOBSERVERS
#define GEN_PASS_DEF_TILEPRINTLIVENESS
#define GEN_PASS_DEF_TILEPRINTOWNERSHIP
#define GEN_PASS_DEF_TILEPRINTRECTANGLES
#define GEN_PASS_DEF_TILEPRINTSHARING
#define GEN_PASS_DEF_TILEPRINTUPDATES
#include "tile/Analysis/Passes.h.inc"

/// The ops of a kernel but for loops and branches, which count through their bodies.
static SmallVector<Operation *> leavesOf(KernelOp kernel) {
  return collectIf(kernel, [](Operation *op) {
    return !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>() || isa<linalg::CopyOp>(op);
  });
}

static void printAliases(KernelOp kernel) {
  Effects all = Effects::of(kernel);
  all.reads.insert_range(all.writes);
  for (Operation *op : leavesOf(kernel)) {
    Effects effects = Effects::of(op);
    Report(op).addBuffers("may also change", llvm::filter_to_vector(all.reads, [&](Value root) {
                            return !effects.writes.contains(root) && effects.mayWrite(root);
                          }));
  }
}

static void printChannels(KernelOp kernel) {
  for (ChannelOp channel : collect<ChannelOp>(kernel)) {
    Report report(channel);
    Effects effects = effectsOf(channel);
    report.addBuffers("reads", effects.reads.getArrayRef());
    report.addBuffers("fills", effects.writes.getArrayRef());
    report.add(llvm::formatv("a consumer holds {0} of {1} slots at once", slotsHeldAtOnce(channel),
                             channel.getDepth()));
    report.addIf(isMultiBuffered(channel), "multi-buffered");
    report.addIf(usesBarriers(channel), "completes on barriers");
  }
}

static void printCollisions(KernelOp kernel) {
  Divergence divergence(kernel);
  for (ParallelOp loop : collect<ParallelOp>(kernel)) {
    Report report(loop);
    llvm::MapVector<Value, SmallVector<ElementAccess>> byBuffer;
    for (const ElementAccess &access : elementAccessesIn(loop))
      byBuffer[access.buffer].push_back(access);
    for (auto &[buffer, accesses] : byBuffer) {
      if (llvm::none_of(accesses, std::mem_fn(&ElementAccess::isWrite)))
        continue;
      Collisions collisions = Collisions::of(loop, accesses, divergence);
      report.add(nameOf(buffer) + (collisions.certain        ? " certainly collides"
                                   : collisions.areSuspected ? " may collide"
                                                             : " has no collision"));
      report.addIf(collisions.needOrder, "the order matters");
      report.addIf(collisions.shareWrite, "one store writes an element twice");
    }
  }
}

static void printContiguity(KernelOp kernel) {
  constexpr int64_t kLimit = 16;
  IntegerFacts facts;
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    for (const ElementAccess &access : elementAccessesIn(loop)) {
      Report report(access.op);
      for (int64_t dim : llvm::seq(std::ssize(loop.getExtents()))) {
        ContiguityAnalysis contiguity(facts, loop, dim);
        int64_t constancy = kLimit;
        for (Value index : access.indices)
          constancy = contiguity.constancy(index, constancy);
        report.addIf(constancy > 1, llvm::formatv("d{0}: constancy {1}", dim, constancy));
        if (contiguity.isContiguous(access.buffer, access.indices))
          report.add(llvm::formatv("d{0}: contiguous, in vectors of {1}", dim,
                                   contiguity.vectorWidth(access.buffer, access.indices, kLimit)));
      }
    }
}

static void printDivergence(KernelOp kernel) {
  Divergence divergence(kernel);
  for (Operation *op : collect<Operation *>(kernel)) {
    Report report(op);
    report.addIf(divergence.varies(op->getResults()), "varies");
    report.addIf(divergence.splitsThreads(op), "splits the threads");
    if (auto branch = dyn_cast<scf::IfOp>(op);
        branch && dependsOnThreadAlone(branch.getCondition()))
      if (auto threads = threadsWhere(branch.getCondition(), true, threadsOf(op)))
        report.add(llvm::formatv("taken by threads [{0}, {1})", threads->begin, threads->end));
    report.addIf(op->getNumRegions() == 0 && !Effects::of(op).writes.empty() &&
                     divergence.isPerThread(op),
                 "made by each thread");
  }
}

static void printEffects(KernelOp kernel) {
  static constexpr StringLiteral kParticipants[] = {"", "issued once", "warp-collective",
                                                    "collective"};
  static constexpr StringLiteral kScopes[] = {"",      "thread",  "warp",  "role",
                                              "block", "cluster", "device"};
  static constexpr StringLiteral kKinds[] = {"signals", "waits", "is a barrier"};
  static constexpr StringLiteral kUnits[] = {"", "cp.async", "TMA", "the tensor cores",
                                             "the cluster's interconnect"};
  auto wordFor = [](ArrayRef<StringLiteral> words, auto value) {
    return words[llvm::to_underlying(value)];
  };
  for (Operation *op : leavesOf(kernel)) {
    Report report(op);
    Effects effects = Effects::of(op);
    report.addBuffers("reads", effects.reads.getArrayRef());
    report.addBuffers("writes", effects.writes.getArrayRef());
    report.addBuffers("overwrites", llvm::filter_to_vector(effects.writes, [&](Value root) {
                        return overwrites(op, root);
                      }));
    report.addIf(participantsOf(op) != Participants::Each,
                 wordFor(kParticipants, participantsOf(op)));
    auto [scope, kind] = synchronizationOf(op);
    report.addIf(scope != SyncScope::None,
                 wordFor(kKinds, kind) + " within the " + wordFor(kScopes, scope));
    report.addIf(asyncUnitOf(op) != AsyncUnit::None, "runs on " + wordFor(kUnits, asyncUnitOf(op)));
    report.addIf(isLeftInFlight(op), "left in flight");
    report.addIf(reachesPeer(op), "reaches a peer");
    report.addIf(isObservable(op), "observable");
  }
}

static void printFootprints(KernelOp kernel) {
  IntegerFacts facts;
  for (Operation *op : leavesOf(kernel)) {
    Report report(op);
    for (const Footprint &footprint : footprintsOf(op, facts)) {
      std::string part =
          footprint.bytes == Footprint::ofWhole(footprint.root, false).bytes
              ? "all"
              : llvm::formatv("bytes [{0}, {1})", footprint.bytes.begin, footprint.bytes.end).str();
      StringRef verb = footprint.update ? "updates " : footprint.isWrite ? "writes " : "reads ";
      report.add(verb + part + " of " + nameOf(footprint.root));
    }
  }
}

static void printHazards(KernelOp kernel) {
  Hazards hazards(kernel);
  PendingAccesses pending;
  for (Operation &op : *kernel.getBody()) {
    StatementAccesses statement = hazards.describe(&op);
    MissingSync missing = hazards.missingSyncOf(statement, pending);
    Report report(&op);
    report.addIf(missing.fence || missing.globalFence, "needs a fence");
    report.addIf(missing.barrier, "needs a barrier");
    pending.apply(missing);
    pending.join(statement.leaves);
  }
}

static void printInitialization(KernelOp kernel) {
  Initialization initialization(kernel);
  for (AllocOp buffer : collect<AllocOp>(kernel))
    if (Operation *read = initialization.firstUnwrittenRead(buffer))
      Report(read).add("may read " + nameOf(buffer) + " before it is written");
}

static void printIntegers(KernelOp kernel) {
  IntegerFacts facts;
  Ranges ranges;
  for (const ElementAccess &access : elementAccessesIn(kernel)) {
    Report report(access.op);
    for (Value index : access.indices) {
      Interval everywhere = facts.rangeOf(index), here = ranges.at(access.op, index);
      report.add(llvm::formatv("[{0}, {1}], here [{2}, {3}], a multiple of {4}", everywhere.lo,
                               everywhere.hi, here.lo, here.hi, facts.multipleOf(index)));
    }
  }
}

static void printLayoutObservers(KernelOp kernel) {
  ThreadObservers observers(kernel);
  for (Operation *op : collectAny<AllocOp, ParallelOp, CopyOp>(kernel)) {
    auto alloc = dyn_cast<AllocOp>(op);
    Observer observer = !alloc ? observers.ofStatement(op)
                        : spaceOf(alloc) == Space::Fragment
                            ? observers.ofFragment(alloc)
                            : observerOfAddresses(alloc, [](int64_t) { return false; });
    Report(op).addIf(observer.has_value(), "a result may depend on its layout");
  }
}

static void printLiveness(KernelOp kernel) {
  Liveness liveness(kernel);
  SmallVector<AllocOp> buffers = collect<AllocOp>(kernel);
  auto lifetimes =
      llvm::map_to_vector(buffers, [&](AllocOp buffer) { return liveness.lifetimeOf(buffer); });
  for (auto [buffer, lifetime] : llvm::zip(buffers, lifetimes)) {
    SmallVector<Value> others;
    for (auto [other, span] : llvm::zip(buffers, lifetimes))
      if (other != buffer && span.overlaps(lifetime))
        others.push_back(other);
    Report(buffer).addBuffers("alive together with", others);
  }
}

static void printOwnership(KernelOp kernel) {
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    for (const ElementAccess &access : elementAccessesIn(loop)) {
      const Layout *layout = layoutOf(access.buffer);
      if (!layout || !loop.getLayout())
        continue;
      Report report(access.op);
      if (auto registers = registersUsed(loop, loop.getLayoutAttr().getValue(), access, *layout))
        report.add(llvm::formatv("uses registers {0}", llvm::iterator_range(*registers)));
      else
        report.add("has no fixed registers");
      report.addIf(isHeldByAll(*layout), "every thread holds all of it");
    }
}

static void printRectangles(KernelOp kernel) {
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    for (const ElementAccess &access : elementAccessesIn(loop))
      if (std::optional<Rectangle> rectangle = Rectangle::of(loop, access.buffer, access.indices))
        Report(access.op).add(llvm::formatv("sweeps {0:$[x]} along dimensions {1}",
                                            llvm::iterator_range(rectangle->shape),
                                            llvm::iterator_range(rectangle->dims)));
}

static void printSharing(KernelOp kernel) {
  static constexpr StringLiteral kAxes[] = {"x", "y", "z"};
  SmallVector<TmaLoadOp> loads = onlyTmaLoads(loadsAcrossRoles(kernel));
  for (TmaLoadOp load : loads) {
    Report report(load);
    for (auto [axis, index] : llvm::zip(kAxes, kernel.getBody()->getArguments()))
      if (int64_t bytes = bytesLoadedBy(sharedAlong(index, load)))
        report.add(llvm::formatv("neighbours along {0} may share {1} bytes", axis, bytes));
  }
}

static void printUpdates(KernelOp kernel) {
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    for (StoreOp store : collect<StoreOp>(loop))
      if (std::optional<Update> update = Update::of(store, loop)) {
        Report report(store);
        report.add("combines by " + stringifyCombiner(update->combiner));
        report.addIf(update->isObserved, "its values are used elsewhere");
      }
}

namespace {
struct PrintAliases : impl::TilePrintAliasesBase<PrintAliases> {
  void runOnOperation() override { getOperation().walk(printAliases); }
};

struct PrintChannels : impl::TilePrintChannelsBase<PrintChannels> {
  void runOnOperation() override { getOperation().walk(printChannels); }
};

struct PrintCollisions : impl::TilePrintCollisionsBase<PrintCollisions> {
  void runOnOperation() override { getOperation().walk(printCollisions); }
};

struct PrintContiguity : impl::TilePrintContiguityBase<PrintContiguity> {
  void runOnOperation() override { getOperation().walk(printContiguity); }
};

struct PrintDivergence : impl::TilePrintDivergenceBase<PrintDivergence> {
  void runOnOperation() override { getOperation().walk(printDivergence); }
};

struct PrintEffects : impl::TilePrintEffectsBase<PrintEffects> {
  void runOnOperation() override { getOperation().walk(printEffects); }
};

struct PrintFootprints : impl::TilePrintFootprintsBase<PrintFootprints> {
  void runOnOperation() override { getOperation().walk(printFootprints); }
};

struct PrintHazards : impl::TilePrintHazardsBase<PrintHazards> {
  void runOnOperation() override { getOperation().walk(printHazards); }
};

struct PrintInitialization : impl::TilePrintInitializationBase<PrintInitialization> {
  void runOnOperation() override { getOperation().walk(printInitialization); }
};

struct PrintIntegers : impl::TilePrintIntegersBase<PrintIntegers> {
  void runOnOperation() override { getOperation().walk(printIntegers); }
};

struct PrintLayoutObservers : impl::TilePrintLayoutObserversBase<PrintLayoutObservers> {
  void runOnOperation() override { getOperation().walk(printLayoutObservers); }
};

struct PrintLiveness : impl::TilePrintLivenessBase<PrintLiveness> {
  void runOnOperation() override { getOperation().walk(printLiveness); }
};

struct PrintOwnership : impl::TilePrintOwnershipBase<PrintOwnership> {
  void runOnOperation() override { getOperation().walk(printOwnership); }
};

struct PrintRectangles : impl::TilePrintRectanglesBase<PrintRectangles> {
  void runOnOperation() override { getOperation().walk(printRectangles); }
};

struct PrintSharing : impl::TilePrintSharingBase<PrintSharing> {
  void runOnOperation() override { getOperation().walk(printSharing); }
};

struct PrintUpdates : impl::TilePrintUpdatesBase<PrintUpdates> {
  void runOnOperation() override { getOperation().walk(printUpdates); }
};
} // namespace

} // namespace mlir::tile
