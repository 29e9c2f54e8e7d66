// Turns channels into the waits that the hardware has, and slots into integers.
//
//   produce %ch into %s { tma_load }     elect { await empty[s] parity !p
//                                                arrive full[s] expecting bytes
//                                                tma_load on full[s] }
//   %s = wait %ch                    =>  await full[s] parity p
//   release %ch[%s]                      arrive <warps> empty[s]
//
// Each producer and each consumer has a cursor: the index of its last slot, and a phase parity
// that flips whenever the index wraps. Cursors start as variables, and end as values that loops
// carry.
//
// A channel within one role needs less. `tile-insert-barriers` has ordered the reuse of its slots,
// so a release is dropped, and engines other than TMA only count the loads that are in flight.

#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Storage.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILELOWERCHANNELS
#include "tile/Transforms/Passes.h.inc"

/// Declares a variable for `users`: in the innermost role that holds them all and is entered only
/// once, so that it can become a value, and otherwise in the kernel.
static Value declareVariable(ArrayRef<Operation *> users, StringRef name, int64_t initial) {
  auto canDeclareIn = [&](Region *region) {
    Operation *parent = region->getParentOp();
    return isa<KernelOp>(parent) ||
           (isa<RolesOp>(parent) && !parent->getParentOfType<LoopLikeOpInterface>() &&
            llvm::all_of(users,
                         [&](Operation *op) { return region->isAncestor(op->getParentRegion()); }));
  };
  Region *scope = users.front()->getParentRegion();
  while (!canDeclareIn(scope))
    scope = scope->getParentRegion();
  ScalarBuilder b(users.front());
  b.setInsertionPointToStart(&scope->front());
  Value variable = b.variable(b.getI32Type(), name);
  b.write(variable, b.i32(initial));
  return variable;
}

static Value flip(ScalarBuilder &b, Value parity) {
  return b.createOrFold<arith::XOrIOp>(parity, b.i32(1));
}

static void elect(ScalarBuilder &b, function_ref<void()> body) {
  auto op = ElectOp::create(b);
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&op.getBodyRegion());
  body();
}

/// Declares `count` barriers in the shared memory that allocation has reserved for `owner`, after
/// the first `skipped` barriers there.
static Value makeBarriers(Operation *owner, const Twine &name, int64_t count, int64_t arrivals,
                          int64_t skipped = 0, bool isOfCluster = false) {
  ScalarBuilder b(owner->getParentOfType<KernelOp>().getBody()->findAncestorOpInBlock(*owner));
  b.setLoc(owner->getLoc());
  int64_t offset = owner->getAttrOfType<IntegerAttr>("offset").getInt() + skipped * kBarrierBytes;
  return BarriersOp::create(b, name.str(), SmallVector<int64_t>(count, arrivals), isOfCluster,
                            b.getI64IntegerAttr(offset), /*generated=*/true);
}

namespace {
struct Position {
  Value slot, parity;
};

/// Where one role stands in a channel.
class Cursor {
public:
  /// `next` advances before each use. So the cursor starts on the last slot with parity 1, and the
  /// first use gets slot 0 with parity 0.
  Cursor(ChannelOp channel, ArrayRef<Operation *> users)
      : depth(static_cast<int64_t>(channel.getDepth())) {
    if (usesBarriers(channel))
      parity = declareVariable(users, "parity", 1);
    if (depth > 1)
      slot = declareVariable(users, "slot", depth - 1);
  }

  Position next(ScalarBuilder &b) const {
    Position moved{b.i32(0)};
    Value wraps;
    if (slot) {
      Value following = b.add(b.read(slot), 1);
      wraps = b.equal(following, depth);
      b.write(slot, moved.slot = b.select(wraps, moved.slot, following));
    }
    if (parity) {
      Value before = b.read(parity);
      b.write(parity, moved.parity = b.select(wraps, flip(b, before), before));
    }
    return moved;
  }

  void moveBy(ScalarBuilder &b, Value count) const {
    Value total = slot ? b.add(b.read(slot), count) : count;
    if (slot)
      b.write(slot, b.rem(total, depth));
    if (parity)
      b.write(parity, arith::XOrIOp::create(b, b.read(parity), b.rem(b.div(total, depth), 2)));
  }

private:
  int64_t depth;
  /// Variables, or null where nothing would read them.
  Value slot, parity;
};

/// How a role waits for copies that have no barrier.
class LoadCounting {
public:
  virtual ~LoadCounting() = default;

  /// `b` stands after the loads of `produce`.
  virtual void lower(ScalarBuilder &b, ProduceOp produce) = 0;
  virtual void lower(ScalarBuilder &b, SkipOp skip) = 0;
  virtual void lower(ScalarBuilder &b, WaitOp wait) = 0;

protected:
  static bool isAsync(Value channel) { return channelOf(channel).getEngine() == Engine::AsyncCopy; }
};

/// `cp.async`: each produce is a group, and so is each skip.
class CommitGroups final : public LoadCounting {
  void lower(ScalarBuilder &b, ProduceOp produce) override { commit(b, produce.getChannel()); }
  void lower(ScalarBuilder &b, SkipOp skip) override { commit(b, skip.getChannel()); }

  void lower(ScalarBuilder &b, WaitOp wait) override {
    if (isAsync(wait.getChannel()))
      GroupWaitOp::create(b, Engine::AsyncCopy, wait.getAhead(), /*only_read=*/false);
  }

  static void commit(ScalarBuilder &b, Value channel) {
    if (isAsync(channel))
      CommitOp::create(b, Engine::AsyncCopy);
  }
};

/// AMD's counter of memory instructions. A skip issues none, so a wait may leave loads in flight
/// only if enough produces have run since the last skip.
class InstructionCounter final : public LoadCounting {
public:
  InstructionCounter(KernelOp kernel, const Chip &chip) {
    SmallVector<Operation *> users = collectAny<ProduceOp, SkipOp, WaitOp>(kernel);
    llvm::erase_if(users, [](Operation *op) { return !isAsync(op->getOperand(0)); });
    auto runsAhead = [](Operation *op) { return isa<WaitOp>(op) && cast<WaitOp>(op).getAhead(); };
    if (llvm::any_of(users, runsAhead))
      producedInARow = declareVariable(users, "produced", 0);
    for (Operation *produce : llvm::make_filter_range(users, llvm::IsaPred<ProduceOp>)) {
      int64_t bytes = 0;
      for (AsyncLoadOp load : collect<AsyncLoadOp>(produce))
        bytes += totalBytes(load.getDest());
      perProduce = std::min(perProduce, bytes / threadsOf(produce).size() / chip.vectorBytes);
    }
  }

private:
  static constexpr int64_t kLargestCount = 63;

  void lower(ScalarBuilder &b, ProduceOp produce) override {
    if (producedInARow && isAsync(produce.getChannel()))
      b.write(producedInARow, b.min(b.add(b.read(producedInARow), 1), b.i32(llvm::maxIntN(16))));
  }

  void lower(ScalarBuilder &b, SkipOp skip) override {
    auto branch = dyn_cast<scf::IfOp>(skip->getParentOp());
    if (isAsync(skip.getChannel())) {
      if (producedInARow)
        b.write(producedInARow, b.i32(0));
    } else if (branch && skip->getBlock() == branch.elseBlock()) {
      // After this branch no prefetch into registers is in flight: one side has used its values,
      // and the other had none. LLVM cannot prove that, and would put a wait among the next loads.
      b.setInsertionPointAfter(branch);
      CounterWaitOp::create(b, 0);
    }
  }

  void lower(ScalarBuilder &b, WaitOp wait) override {
    if (!isAsync(wait.getChannel()))
      return;
    auto waitForAllBut = [&](int64_t count) {
      CounterWaitOp::create(b, std::min(count, kLargestCount));
      return SmallVector<Value>();
    };
    auto ahead = static_cast<int64_t>(std::min<uint64_t>(wait.getAhead(), kLargestCount));
    b.branch(
        ahead == 0 ? Value() : b.less(b.read(producedInARow), ahead),
        [&] { return waitForAllBut(0); }, [&] { return waitForAllBut(ahead * perProduce); });
  }

  Value producedInARow;
  /// The fewest instructions that any produce issues.
  int64_t perProduce = kLargestCount;
};

class ChannelLowering {
public:
  ChannelLowering(ChannelOp channel, const Chip &chip, LoadCounting &counting)
      : channel(channel), depth(static_cast<int64_t>(channel.getDepth())), counting(counting),
        buffers(effectsOf(channel).writes),
        names(llvm::join(llvm::map_range(buffers, bareNameOf), ", ")) {
    makeCursors<ProduceOp, DrainOp>(producers);
    makeCursors<WaitOp, AdvanceOp>(consumers);
    for (ReleaseOp release : usersOf<ReleaseOp>(channel))
      if (crossesRoles(channel) && !endsInWarpgroupGemms(release))
        unconverged.insert(release);
    if (usesBarriers(channel) && !channel->use_empty())
      makeSlotBarriers(chip);
  }

  void run() {
    for (Operation *user : llvm::to_vector(channel->getUsers())) {
      if (auto buffer = dyn_cast<AllocOp>(user)) {
        lower(buffer);
        continue;
      }
      // The simulator's reports name the buffers.
      ScalarBuilder b(user);
      b.setLoc(NameLoc::get(b.getStringAttr(names), user->getLoc()));
      TypeSwitch<Operation *>(user).Case<ProduceOp, SkipOp, WaitOp, AdvanceOp, ReleaseOp, DrainOp>(
          [&](auto op) { lower(b, op); });
      user->erase();
    }
    channel.erase();
  }

private:
  using Cursors = std::map<ThreadRange, Cursor>;

  template <typename... Ops>
  void makeCursors(Cursors &cursors) {
    std::map<ThreadRange, SmallVector<Operation *>> users;
    for (Operation *user : llvm::make_filter_range(channel->getUsers(), llvm::IsaPred<Ops...>))
      users[threadsOf(user)].push_back(user);
    for (auto &[threads, ops] : users)
      cursors.try_emplace(threads, channel, ops);
  }

  /// A slot is full once every producer has arrived, and empty once every warp that took it has.
  void makeSlotBarriers(const Chip &chip) {
    int64_t fillers = 0, warps = 0;
    for (ThreadRange producer : channel.getProducerThreads())
      fillers += channel.getEngine() == Engine::Tma ? 1 : producer.size();
    for (ThreadRange consumer : channel.getConsumerThreads())
      warps = (channel.getInTurns() ? 0 : warps) + consumer.size() / chip.warpSize;
    std::string prefix;
    for (Value buffer : buffers)
      prefix += bareNameOf(buffer) + ".";
    full = makeBarriers(channel, prefix + "full", depth, fillers);
    if (crossesRoles(channel))
      empty = makeBarriers(channel, prefix + "empty", depth, warps * (channel.getPaired() ? 2 : 1),
                           depth, channel.getPaired());
  }

  /// Whether the consumer uses its slots only in gemms for which each warp waits as one.
  bool endsInWarpgroupGemms(ReleaseOp release) {
    bool hasGemm = false;
    for (Value buffer : buffers) {
      for (Operation *op : accessorsOf(buffer)) {
        auto produce = op->getParentOfType<ProduceOp>();
        if (isa<GemmWaitOp>(op) || (produce && produce.getChannel() == channel) ||
            !threadsOf(release).contains(threadsOf(op)))
          continue;
        auto gemm = dyn_cast<GemmOp>(op);
        if (!gemm || !gemm.getMmaAttr() || gemm.getMmaAttr().getKind() != MmaKind::Warpgroup)
          return false;
        hasGemm = true;
      }
    }
    return hasGemm;
  }

  void awaitEmpty(ScalarBuilder &b, Position at) {
    // A fresh barrier counts as having completed the phase before its first.
    if (empty)
      AwaitOp::create(b, empty, at.slot, flip(b, at.parity));
  }

  void lower(ScalarBuilder &b, ProduceOp produce) {
    Position at = producers.at(threadsOf(produce)).next(b);
    produce.getSlot().replaceAllUsesWith(at.slot);
    auto inlineLoads = [&] {
      b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                           produce.getBody()->getOperations());
    };
    if (channel.getEngine() != Engine::Tma) {
      awaitEmpty(b, at);
      inlineLoads();
      if (!full)
        return counting.lower(b, produce);
      Arrival who = channel.getEngine() == Engine::AsyncCopy ? Arrival::Copies : Arrival::Each;
      ArriveOp::create(b, who, full, at.slot, Value(), Value());
      return;
    }

    int64_t bytes = 0;
    auto credit = [&](auto load) {
      bytes += totalBytes(load.getDest());
      load.getBarriersMutable().assign(full);
      load.getIndexMutable().assign(at.slot);
    };
    produce.walk([&](TmaIm2colOp load) { credit(load); });
    produce.walk([&](TmaLoadOp load) {
      credit(load);
      load.setAnnounced(true);
    });
    elect(b, [&] {
      // Only the thread that arrives may wait. Any other could fall a whole phase behind the
      // consumers, and then wait for ever.
      awaitEmpty(b, at);
      ArriveOp::create(b, Arrival::Once, full, at.slot, Value(), b.i32(bytes));
      inlineLoads();
    });
  }

  void lower(ScalarBuilder &b, SkipOp skip) {
    if (!full)
      counting.lower(b, skip);
  }

  void lower(ScalarBuilder &b, WaitOp wait) {
    Position at = consumers.at(threadsOf(wait)).next(b);
    wait.getSlot().replaceAllUsesWith(at.slot);
    if (full)
      AwaitOp::create(b, full, at.slot, at.parity);
    else
      counting.lower(b, wait);
  }

  void lower(ScalarBuilder &b, AdvanceOp advance) {
    consumers.at(threadsOf(advance)).moveBy(b, advance.getCount());
  }

  void lower(ScalarBuilder &b, ReleaseOp release) {
    if (!empty)
      return;
    // One lane arrives for its warp, so the others must be done with the slot.
    if (unconverged.contains(release))
      WarpBarrierOp::create(b);
    // The slot may be an integer by now, which `getSlot` does not expect.
    Value slot = depth == 1 ? b.i32(0) : release.getSlotMutable().get();
    ArriveOp::create(b, release.getPartner() ? Arrival::PairWarps : Arrival::Warps, empty, slot,
                     release.getPartner(), Value());
  }

  void lower(ScalarBuilder &b, DrainOp drain) {
    b.loop(b.i32(0), b.i32(depth), b.i32(1), [&](Value) {
      Position at = producers.at(threadsOf(drain)).next(b);
      elect(b, [&] { awaitEmpty(b, at); });
    });
  }

  void lower(AllocOp buffer) {
    buffer.getChannelMutable().clear();
    buffer.setSlots(depth);
  }

  ChannelOp channel;
  int64_t depth;
  LoadCounting &counting;
  SetVector<Value> buffers;
  std::string names;
  Cursors producers, consumers;
  /// The releases that the lanes of a warp may reach at different times.
  DenseSet<Operation *> unconverged;
  /// A barrier for each slot, or null.
  Value full, empty;
};
} // namespace

/// The gemms on tensor memory that a role waits for are a channel from the tensor cores to it. Each
/// signals the next barrier of a ring, and they end in their order. `ops` are those, then their
/// waits.
static void lowerWaitsForGemms(ArrayRef<Operation *> ops) {
  Value done = makeBarriers(ops.front(), "gemms.done", kMostGemmsInFlight, 1);
  Value issued = declareVariable(ops, "issued", 0);
  // Before the first gemm this wraps, to the phase that a fresh barrier counts as complete.
  auto awaitAllBut = [&](ScalarBuilder &b, int64_t pending) {
    Value last = b.add(b.read(issued), -1 - pending);
    AwaitOp::create(b, done, b.rem(last, kMostGemmsInFlight),
                    b.rem(b.div(last, kMostGemmsInFlight), 2));
  };
  for (Operation *op : ops) {
    ScalarBuilder b(op);
    if (auto wait = dyn_cast<GemmWaitOp>(op)) {
      awaitAllBut(b, static_cast<int64_t>(wait.getPending()));
      wait.erase();
      continue;
    }
    // No thread may still be waiting for the barrier's last phase.
    if (!isa_and_present<BarrierOp>(op->getPrevNode()))
      BarrierOp::create(b);
    b.setInsertionPointAfter(op);
    Value count = b.read(issued), slot = b.rem(count, kMostGemmsInFlight);
    elect(b, [&] {
      op->moveBefore(b.getBlock(), b.getInsertionPoint());
      ArriveOp::create(b, Arrival::Gemms, done, slot, Value(), Value());
    });
    b.write(issued, b.add(count, 1));
    auto gemm = cast<GemmOp>(op);
    if (!gemm.getIsAsync())
      awaitAllBut(b, 0);
    gemm.setIsAsync(true);
    gemm.removeOffsetAttr();
  }
}

static LogicalResult lowerChannels(KernelOp kernel, const Chip &chip) {
  SmallVector<ChannelOp> channels = collect<ChannelOp>(kernel);
  SmallVector<GemmOp> gemms = collect<GemmOp>(kernel);
  llvm::erase_if(gemms, [](GemmOp gemm) {
    return !gemm.isOnTensorMemory() || (gemm.getIsAsync() && !gemm.getOffset());
  });
  if (channels.empty() && gemms.empty())
    return success();
  SmallVector<Operation *> owners(gemms.begin(), gemms.end());
  llvm::copy_if(channels, std::back_inserter(owners), usesBarriers);
  for (Operation *owner : owners) {
    if (!chip.has(Feature::Mbarriers))
      return owner->emitOpError("needs mbarriers, which ") << chip.name << " does not have";
    if (!owner->hasAttr("offset"))
      return owner->emitOpError("has no place for its barriers; run --tile-allocate-shared first");
  }

  std::unique_ptr<LoadCounting> counting = std::make_unique<CommitGroups>();
  if (chip.vendor == Vendor::Amd)
    counting = std::make_unique<InstructionCounter>(kernel, chip);
  // Analyse every channel before rewriting any, as one's loads may fill another's buffer.
  std::vector<ChannelLowering> lowerings;
  for (ChannelOp channel : channels)
    lowerings.emplace_back(channel, chip, *counting);
  llvm::for_each(lowerings, std::mem_fn(&ChannelLowering::run));
  std::map<ThreadRange, SmallVector<Operation *>> byRole;
  for (GemmOp gemm : gemms)
    byRole[threadsOf(gemm)].push_back(gemm);
  for (GemmWaitOp wait : collect<GemmWaitOp>(kernel))
    if (byRole.contains(threadsOf(wait)))
      byRole[threadsOf(wait)].push_back(wait);
  llvm::for_each(llvm::make_second_range(byRole), lowerWaitsForGemms);

  for (NoSlotOp none : collect<NoSlotOp>(kernel)) {
    none.replaceAllUsesWith(ScalarBuilder(none).i32(0));
    none.erase();
  }
  // Only the loops and branches that carry slots still have values of that type.
  auto makeIntegers = [&](ValueRange values) {
    for (Value value : values)
      if (isa<SlotType>(value.getType()))
        value.setType(IntegerType::get(kernel.getContext(), 32));
  };
  kernel.walk([&](Operation *op) { makeIntegers(op->getResults()); });
  kernel.walk([&](Block *block) { makeIntegers(block->getArguments()); });
  promoteVariables(kernel);
  return success();
}

namespace {
struct LowerChannels : impl::TileLowerChannelsBase<LowerChannels> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), lowerChannels)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
