// Settles which threads run each statement of a kernel that is written in terms of threads.
//
// A test on the thread's number around tile operations becomes roles:
//
//   if thread < 32: A  else: B   =>   roles threads [0, 32) { A } threads [32, 128) { B }
//
// Tile operations need whole warps, so a block or a role that ends inside a warp gets the rest of
// it. The added threads share in tile operations, and skip what each thread does for itself.
#include "tile/Analysis/Divergence.h"
#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

#include "mlir/Transforms/RegionUtils.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEASSIGNTHREADS
#include "tile/Transforms/Passes.h.inc"

/// What `value` is in one thread, or null unless it follows from that thread's number alone.
static Attribute valueIn(int64_t thread, Value value, DenseMap<Value, Attribute> &known) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<ThreadIdOp>(op))
    return IntegerAttr::get(value.getType(), thread);
  if (!op || (!isa<arith::ArithDialect>(op->getDialect()) && !isa<ModOp>(op)))
    return {};
  if (auto found = known.find(value); found != known.end())
    return found->second;
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return valueIn(thread, operand, known); });
  SmallVector<OpFoldResult> folded;
  if (llvm::is_contained(operands, Attribute()) || failed(op->fold(operands, folded)) ||
      folded.size() != 1)
    return known[value] = Attribute();
  auto same = dyn_cast<Value>(folded.front());
  Attribute result = same ? valueIn(thread, same, known) : cast<Attribute>(folded.front());
  return known[value] = result;
}

static bool dependsOnThreadAlone(Value condition) {
  DenseMap<Value, Attribute> known;
  return valueIn(0, condition, known) != nullptr;
}

/// Drops the threads in which `condition` does not have the outcome. Fails if it cannot be told.
static LogicalResult keepWhere(SmallVector<int64_t> &threads, Value condition, bool outcome) {
  bool isKnown = true;
  llvm::erase_if(threads, [&](int64_t thread) {
    DenseMap<Value, Attribute> known;
    auto result = dyn_cast_if_present<IntegerAttr>(valueIn(thread, condition, known));
    isKnown &= result != nullptr;
    return result && result.getValue().getBoolValue() != outcome;
  });
  return success(isKnown);
}

/// The threads as a range, unless they have gaps.
static std::optional<ThreadRange> asRange(ArrayRef<int64_t> threads) {
  ThreadRange range =
      threads.empty() ? ThreadRange{0, 0} : ThreadRange{threads.front(), threads.back() + 1};
  return range.size() == std::ssize(threads) ? std::optional(range) : std::nullopt;
}

static SmallVector<int64_t> listOf(ThreadRange threads) {
  return llvm::to_vector(llvm::seq(threads.begin, threads.end));
}

static std::optional<ThreadRange> threadsWhere(Value condition, bool outcome, ThreadRange among) {
  SmallVector<int64_t> threads = listOf(among);
  return succeeded(keepWhere(threads, condition, outcome)) ? asRange(threads) : std::nullopt;
}

/// Whether `op` orders threads in a way that its author has chosen.
static bool meetsOthers(Operation *op) { return isa<NamedBarrierOp, ArriveOp, AwaitOp>(op); }

static bool gainsFromRole(Operation *op) {
  return isCollective(op) || isIssuedOnce(op) || isa<ArriveOp, AwaitOp>(op);
}

/// The lanes that exchange values. AMD's wavefronts have two such groups, which may part.
constexpr int64_t kLanesTogether = 32;

static bool needsAllLanes(Operation *op) { return isa<ShuffleOp, BallotOp, WarpBarrierOp>(op); }

static bool holds(Region &side, function_ref<bool(Operation *)> test) {
  return llvm::any_of(side.getOps(), [&](Operation &op) { return containsOp(&op, test); });
}

/// Whether the threads of this side may pass data to each other, for which they need barriers.
static bool exchangesData(Region &side, const Divergence &divergence) {
  SetVector<Value> written;
  for (Operation &op : side.getOps()) {
    Effects effects = Effects::of(&op);
    if (llvm::any_of(effects.reads, [&](Value root) {
          return isExchangedThrough(root, divergence) &&
                 (written.contains(root) || (op.getNumRegions() && effects.writes.contains(root)));
        }))
      return true;
    written.insert_range(effects.writes);
  }
  return false;
}

/// Whether a statement of this side stores what all its threads agree on, which one can do for all.
static bool storesAsOne(Region &side, const Divergence &divergence) {
  return holds(side, [&](Operation *op) {
    return isa<StoreOp>(op) && !divergence.varies(op->getOperands()) &&
           llvm::is_contained({Space::Shared, Space::Global}, spaceOf(op->getOperand(1)));
  });
}

/// `if thread < 32 and c: A else: B` becomes `if thread < 32: (if c: A else: B) else: B`. Returns
/// the outer branch.
static scf::IfOp peelThreadTest(scf::IfOp branch) {
  Operation *both = branch.getCondition().getDefiningOp();
  auto select = dyn_cast_if_present<arith::SelectOp>(both);
  if (branch.getNumResults() != 0 || dependsOnThreadAlone(branch.getCondition()) ||
      !(isa_and_present<arith::AndIOp>(both) ||
        (select && matchPattern(select.getFalseValue(), m_Zero()))))
    return branch;
  for (unsigned side : {0, 1}) {
    if (!dependsOnThreadAlone(both->getOperand(side)))
      continue;
    ScalarBuilder b(branch);
    auto outer = scf::IfOp::create(b, both->getOperand(side), /*withElseRegion=*/false);
    IRMapping mapping;
    branch.getElseRegion().cloneInto(&outer.getElseRegion(), mapping);
    branch->moveBefore(outer.thenYield());
    branch.getConditionMutable().assign(both->getOperand(1 - side));
    return outer;
  }
  return branch;
}

/// Roles that follow each other and meet at barriers must run at the same time.
static void mergeWithPrevious(RolesOp roles) {
  Operation *op = roles->getPrevNode();
  while (op && (isa<AllocOp>(op) || (isMemoryEffectFree(op) && !isa<RolesOp>(op))))
    op = op->getPrevNode();
  auto previous = dyn_cast_if_present<RolesOp>(op);
  SmallVector<std::pair<int64_t, int64_t>> ranges;
  for (RolesOp each : {previous, roles}) {
    if (!each || !containsOp(each, meetsOthers))
      return;
    for (auto [begin, end] : llvm::zip(each.getBegins(), each.getEnds())) {
      if (llvm::any_of(ranges,
                       [&](auto other) { return begin < other.second && other.first < end; }))
        return;
      ranges.emplace_back(begin, end);
    }
  }
  ScalarBuilder b(roles);
  auto merged = RolesOp::create(b, ranges);
  for (auto [to, from] :
       llvm::zip(merged.getRoles(), llvm::concat<Region>(previous.getRoles(), roles.getRoles())))
    to.takeBody(from);
  previous.erase();
  roles.erase();
}

/// Finds what only the members may do. Warp operations need the added threads too.
static LogicalResult findOwnStatements(Block &block, const Divergence &divergence, bool sharesWork,
                                       SmallVector<Operation *> &found) {
  for (Operation &op : block) {
    if (isCollective(&op) || isa<AllocOp, BarriersOp>(op))
      continue;
    bool needsWholeWarps = containsOp(
        &op, llvm::IsaPred<ShuffleOp, BallotOp, BarrierOp, WarpBarrierOp, NamedBarrierOp>);
    bool isOwn = op.getNumRegions() == 0 ? !isMemoryEffectFree(&op) && divergence.isPerThread(&op)
                                         : divergence.splitsThreads(&op);
    // Nobody waits for an added thread, so it could miss a phase, and has no need to see it unless
    // it has work to share.
    isOwn |= isa<AwaitOp>(op) && !sharesWork;
    if (isa<BallotOp>(op) || (isOwn && !needsWholeWarps)) {
      found.push_back(&op);
      continue;
    }
    // The added threads have no data of their own by which to follow the others.
    if (divergence.splitsThreads(&op) &&
        !(isa<scf::IfOp>(op) && dependsOnThreadAlone(op.getOperand(0))))
      return emitError(op.getLoc(),
                       "threads may take this differently, and it holds a barrier, "
                       "shuffle or vote, so the threads around it must be whole warps");
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        if (failed(findOwnStatements(nested, divergence, sharesWork, found)))
          return failure();
  }
  return success();
}

static void restrictTo(ThreadRange members, Operation *op) {
  ScalarBuilder b(op);
  Value isMember = b.compare(arith::CmpIPredicate::ult,
                             b.add(ThreadIdOp::create(b), -members.begin), b.i32(members.size()));
  if (auto ballot = dyn_cast<BallotOp>(op))
    return ballot.getPredicateMutable().assign(b.both(ballot.getPredicate(), isMember));
  auto inside = [&] { return SmallVector<Value>(b.clone(*op)->getResults()); };
  auto outside = [&] {
    return llvm::map_to_vector(op->getResultTypes(), [&](Type type) { return b.zero(type); });
  };
  op->replaceAllUsesWith(b.branch(isMember, inside, outside));
  op->erase();
}

static bool usesPrivateData(ParallelOp loop, const Divergence &divergence) {
  SetVector<Value> used;
  getUsedValuesDefinedAbove(loop.getBodyRegion(), used);
  return divergence.varies(used.getArrayRef());
}

/// Replaces `loop` by a serial one in which the members take its iterations in turn.
static void dealOut(ThreadRange members, ParallelOp loop) {
  ScalarBuilder b(loop);
  SmallVector<Value> extents;
  Value total = b.i64(1);
  auto dynamic = loop.getDynamicExtents().begin();
  for (int64_t extent : loop.getExtents()) {
    extents.push_back(ShapedType::isDynamic(extent) ? b.max(*dynamic++, b.i64(0)) : b.i64(extent));
    total = b.mul(total, extents.back());
  }
  Value first = b.resize(b.add(ThreadIdOp::create(b), -members.begin), b.getI64Type());
  b.loop(first, total, b.i64(members.size()), [&](Value rest) {
    IRMapping mapping;
    for (auto [index, extent] : llvm::reverse(llvm::zip(loop.getIndices(), extents))) {
      mapping.map(index, b.resize(arith::RemUIOp::create(b, rest, extent), index.getType()));
      rest = arith::DivUIOp::create(b, rest, extent);
    }
    for (Operation &op : *loop.getBody())
      b.clone(op, mapping);
  });
  loop.erase();
}

namespace {
class Assigner {
public:
  Assigner(KernelOp kernel, const Chip &chip) : kernel(kernel), chip(chip) {}

  LogicalResult run() {
    ThreadRange declared{0, static_cast<int64_t>(kernel.getThreads())};
    members[kernel.getBody()] = declared;
    kernel.setThreads(wholeWarps(declared).end);
    if (!isThreadLevel(kernel))
      return success();
    formRolesIn(kernel);
    llvm::for_each(collect<RolesOp>(kernel), mergeWithPrevious);
    if (hasFailed || failed(checkCollectives(Divergence(kernel))) || failed(checkLanes()) ||
        failed(electIssuers()))
      return failure();
    keepPrivateLoopsToMembers();
    splitBranchesAtExchanges(kernel);
    Divergence divergence(kernel);
    SmallVector<Operation *> own;
    for (auto [block, threads] : members)
      if (threads != wholeWarps(threads) &&
          failed(
              findOwnStatements(*block, divergence, holds(*block->getParent(), isCollective), own)))
        return failure();
    for (Operation *op : own)
      restrictTo(membersAround(op), op);
    return success();
  }

private:
  ThreadRange wholeWarps(ThreadRange threads) const {
    return {threads.begin / chip.warpSize * chip.warpSize,
            llvm::divideCeilSigned(threads.end, chip.warpSize) * chip.warpSize};
  }

  ThreadRange membersAround(Operation *op) const {
    while (!isa<KernelOp, RolesOp>(op->getParentOp()))
      op = op->getParentOp();
    auto *found = members.find(op->getBlock());
    return found == members.end() ? threadsOf(op) : found->second;
  }

  /// An added thread has no values of its own, and what it left in its variables would be lost.
  void keepPrivateLoopsToMembers() {
    Divergence divergence(kernel);
    auto loops = llvm::filter_to_vector(collect<ParallelOp>(kernel), [&](ParallelOp loop) {
      ThreadRange threads = membersAround(loop);
      return threads != wholeWarps(threads) && usesPrivateData(loop, divergence);
    });
    for (ParallelOp loop : loops)
      dealOut(membersAround(loop), loop);
  }

  /// Sides that share a warp run one after the other, so one that waits must come last.
  SmallVector<unsigned, 2> inTurn(scf::IfOp branch, SmallVector<unsigned, 2> sides) {
    auto waits = [&](unsigned side) {
      return holds(branch->getRegion(side), llvm::IsaPred<AwaitOp>);
    };
    if (sides.size() == 2 && llvm::all_of(sides, waits) && !std::exchange(hasFailed, true))
      emitError(branch.getLoc())
          << "both sides of this test wait on barriers, but they have threads "
             "of the same warp; split the threads at a multiple of "
          << chip.warpSize;
    if (sides.size() == 2 && waits(sides.front()))
      std::swap(sides.front(), sides.back());
    return sides;
  }

  void formRoles(scf::IfOp branch) {
    std::array<std::optional<ThreadRange>, 2> ranges;
    SmallVector<unsigned, 2> sides;
    for (auto [side, region] : llvm::enumerate(branch->getRegions())) {
      ranges[side] = threadsWhere(branch.getCondition(), side == 0, membersAround(branch));
      if (!ranges[side])
        continue;
      bool isWhole = *ranges[side] == wholeWarps(*ranges[side]);
      bool cutsLanes = std::gcd(ranges[side]->begin, ranges[side]->end) % kLanesTogether != 0;
      if (holds(region, gainsFromRole) || (cutsLanes && holds(region, needsAllLanes)) ||
          (holds(region, meetsOthers)
               ? isWhole
               : ranges[side]->size() > 1 &&
                     (exchangesData(region, asWritten) || storesAsOne(region, asWritten))))
        sides.push_back(side);
    }
    if (sides.empty())
      return;
    replaceResults(branch);
    ScalarBuilder b(branch);
    auto addRoles = [&](ArrayRef<unsigned> group) {
      auto roles = RolesOp::create(b, llvm::map_to_vector(group, [&](unsigned side) {
                                     ThreadRange warps = wholeWarps(*ranges[side]);
                                     return std::pair(warps.begin, warps.end);
                                   }));
      for (auto [side, role] : llvm::zip(group, roles.getRoles())) {
        moveStatements(branch->getRegion(side), &role.front(), role.front().end());
        members[&role.front()] = *ranges[side];
      }
    };
    llvm::erase_if(sides, [&](unsigned side) {
      if (ranges[side]->size() == 0)
        branch->getRegion(side).getBlocks().clear();
      return ranges[side]->size() == 0;
    });
    if (sides.size() == 2 &&
        wholeWarps(*ranges[0]).size() + wholeWarps(*ranges[1]).size() == threadsOf(branch).size())
      addRoles(sides);
    else
      llvm::for_each(inTurn(branch, sides), addRoles);
    for (auto [side, region] : llvm::enumerate(branch->getRegions())) {
      if (region.empty() || llvm::hasSingleElement(region.front()))
        continue;
      auto rest = scf::IfOp::create(
          b, side == 0 ? branch.getCondition() : b.negate(branch.getCondition()), false);
      moveStatements(region, rest.thenBlock(), rest.thenBlock()->begin());
    }
    branch.erase();
  }

  void formRolesIn(Operation *root) {
    for (Region &region : root->getRegions()) {
      for (Block &block : region) {
        for (scf::IfOp branch : llvm::to_vector(block.getOps<scf::IfOp>())) {
          scf::IfOp outer = containsOp(branch, gainsFromRole) ? peelThreadTest(branch) : branch;
          if (dependsOnThreadAlone(outer.getCondition()))
            formRoles(outer);
        }
        for (Operation &op : block)
          if (!isa<ParallelOp>(op))
            formRolesIn(&op);
      }
    }
  }

  /// Where whole warps reach an op that is issued once, its conversion elects a thread. Elsewhere
  /// the author's own tests must, or else leave a range whose first thread can.
  LogicalResult electIssuers() {
    Divergence divergence(kernel);
    for (Operation *op : llvm::filter_to_vector(collect<Operation *>(kernel), isIssuedOnce)) {
      ThreadRange role = membersAround(op);
      if (!divergence.splitAround(op) && role == wholeWarps(role))
        continue;
      SmallVector<int64_t> threads = listOf(role);
      bool isKnown = true;
      for (Operation *inner = op; !isa<KernelOp, RolesOp>(inner->getParentOp());
           inner = inner->getParentOp()) {
        auto branch = dyn_cast<scf::IfOp>(inner->getParentOp());
        if (divergence.splitsThreads(inner->getParentOp()))
          isKnown &= branch && succeeded(keepWhere(threads, branch.getCondition(),
                                                   inner->getBlock() == branch.thenBlock()));
      }
      auto shareWarp = [&](int64_t a, int64_t b) { return a / chip.warpSize == b / chip.warpSize; };
      bool areElected = llvm::adjacent_find(threads, shareWarp) == threads.end();
      if (!areElected && !(isKnown && asRange(threads)))
        return emitError(op->getLoc())
               << "one thread issues this for all that reach it, but they may not all do so; put "
                  "it under T.shuffle_elect, or a test that picks a static range of threads";
      if (!areElected || !divergence.splitAround(op))
        restrictTo({threads.front(), threads.front() + 1}, op);
    }
    return success();
  }

  /// A range of threads has become a role by now, which the rest of its warps help.
  LogicalResult checkLanes() const {
    for (Operation *op : llvm::filter_to_vector(collect<Operation *>(kernel), needsAllLanes)) {
      SmallVector<int64_t> all = listOf(membersAround(op)), present = all;
      for (Operation *inner = op; !isa<KernelOp, RolesOp>(inner->getParentOp());
           inner = inner->getParentOp())
        if (auto branch = dyn_cast<scf::IfOp>(inner->getParentOp());
            branch && dependsOnThreadAlone(branch.getCondition()))
          (void)keepWhere(present, branch.getCondition(), inner->getBlock() == branch.thenBlock());
      for (auto [thread, next] : llvm::zip(all, llvm::drop_begin(all)))
        if (next % kLanesTogether != 0 &&
            llvm::binary_search(present, thread) != llvm::binary_search(present, next))
          return emitError(op->getLoc())
                 << "all the lanes of a warp carry this out together, but only one of threads "
                 << thread << " and " << next
                 << " comes here; move it out of the test on the thread";
    }
    return success();
  }

  LogicalResult checkCollectives(const Divergence &divergence) const {
    for (Operation *op : collect<Operation *>(kernel)) {
      // An author's barrier is theirs to place: the threads may agree in ways that we cannot see.
      if (!isCollective(op) || isa<BarrierOp>(op))
        continue;
      if (divergence.splitAround(op))
        return emitError(op->getLoc())
               << "threads carry this out together, but they may not all reach it; only a test "
                  "that picks a static, contiguous range of threads can stand around it";
      if (llvm::any_of(op->getOperands(), [&](Value operand) {
            return divergence.varies(operand) && !operand.getDefiningOp<AllocOp>();
          }))
        return emitError(op->getLoc())
               << "threads carry this out together, but its indices or values may differ between "
                  "them; compute those without the thread's index, or use a serial loop";
    }
    return success();
  }

  KernelOp kernel;
  /// Before any test has become a role.
  Divergence asWritten{kernel};
  const Chip &chip;
  /// The threads that the author meant, for the block and for each new role.
  llvm::MapVector<Block *, ThreadRange> members;
  bool hasFailed = false;
};

struct AssignThreads : impl::TileAssignThreadsBase<AssignThreads> {
  void runOnOperation() override {
    auto assign = [](KernelOp kernel, const Chip &chip) {
      return failure(failed(Assigner(kernel, chip).run()) || failed(assignRegisters(kernel, chip)));
    };
    if (failed(forEachKernel(getOperation(), assign)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
