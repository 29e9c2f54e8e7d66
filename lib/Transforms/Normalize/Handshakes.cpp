// In a pipelined loop, two roles that pass one slot back and forth can overlap nothing:
//
//   for k (num_stages = 2) roles {                  roles { for k (num_stages = 2) {
//     await empty; tma_load; arrive full      =>      copy
//   } {                                               gemm
//     await full; gemm; arrive empty                } }
//   }
//
// They take strict turns, so the loop means what one role doing both would. In that form the later
// passes give it its stages.

#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// The constant whose sum with `index` has the lowest bit of `value`.
static std::optional<int64_t> parityOffsetOf(Value value, Value index) {
  for (int64_t offset = 0;;) {
    if (value == index)
      return offset;
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<arith::AddIOp, arith::SubIOp, arith::XOrIOp, arith::AndIOp, ModOp>(op))
      return std::nullopt;
    std::optional<int64_t> constant = getConstantIntValue(op->getOperand(1));
    if (!constant || (isa<arith::AndIOp>(op) && *constant % 2 == 0) ||
        (isa<ModOp>(op) && *constant != 2))
      return std::nullopt;
    offset ^= isa<arith::AndIOp, ModOp>(op) ? 0 : *constant & 1;
    value = op->getOperand(0);
  }
}

namespace {
/// A role that in each iteration waits at one barrier, and later arrives at another.
struct Turn {
  Block *body;
  AwaitOp wait;
  ArriveOp arrival;

  /// `lag` is one for the role that goes first, as it waits for the iteration before.
  static std::optional<Turn> of(Block *body, scf::ForOp loop, int64_t lag) {
    SmallVector<Operation *> meetings;
    body->walk([&](Operation *op) {
      if (isHandshake(op))
        meetings.push_back(op);
    });
    if (meetings.size() != 2 || !isa<AwaitOp>(meetings[0]) || !isa<ArriveOp>(meetings[1]) ||
        llvm::any_of(meetings, [&](Operation *op) { return op->getBlock() != body; }))
      return std::nullopt;
    Turn turn{body, cast<AwaitOp>(meetings[0]), cast<ArriveOp>(meetings[1])};
    ArriveOp arrival = turn.arrival;
    int64_t arrivals = arrival.getWho() == Arrival::Each   ? threadsOf(arrival).size()
                       : arrival.getWho() == Arrival::Once ? 1
                                                           : 0;
    auto barriers = arrival.getBarriers().getDefiningOp<BarriersOp>();
    bool endsPhase = !arrival.getRank() && !arrival.getBytes() && !barriers.getCluster() &&
                     barriers.getCounts() == ArrayRef(arrivals);
    return endsPhase && parityOffsetOf(turn.wait.getParity(), loop.getInductionVar()) == lag
               ? std::optional(turn)
               : std::nullopt;
  }

  /// Whether `op` is one of its statements from the wait to the arrival.
  bool covers(Operation *op) const {
    Operation *statement = body->findAncestorOpInBlock(*op);
    return statement && !statement->isBeforeInBlock(wait) && !arrival->isBeforeInBlock(statement);
  }
};
} // namespace

static bool isPlain(Operation &op) { return op.getNumRegions() == 0 && isMemoryEffectFree(&op); }

/// Whether `producer` only loads tiles, which nobody but `consumer` in its turn uses in the loop.
static bool onlyFeeds(Turn producer, Turn consumer) {
  Value full = producer.arrival.getBarriers(), empty = consumer.arrival.getBarriers();
  auto isInTurn = [&](Operation *op) { return producer.covers(op) || consumer.covers(op); };
  if (full == empty || consumer.wait.getBarriers() != full ||
      producer.wait.getBarriers() != empty || !llvm::all_of(full.getUsers(), isInTurn) ||
      !llvm::all_of(empty.getUsers(), isInTurn) ||
      containsOp(consumer.body->getParentOp(), [&](Operation *op) {
        return isOpaque(op) || (isLeftInFlight(op) && op->getBlock() != producer.body);
      }))
    return false;
  return llvm::all_of(*producer.body, [&](Operation &op) {
    auto load = dyn_cast<TmaLoadOp>(op);
    if (!load)
      return isPlain(op) || &op == producer.wait || &op == producer.arrival;
    return load.getBarriers() == full && !load.reachesPeer() && !load.getAnnounced() &&
           spaceOf(load.getSource()) == Space::Global &&
           llvm::all_of(accessorsOf(rootOf(load.getDest())), isInTurn);
  });
}

/// Whether the kernel has no statement but `loop` for any thread outside `threads`. The barriers
/// could be ordering such a statement too.
static bool othersAreIdle(KernelOp kernel, scf::ForOp loop, ThreadRange threads) {
  return llvm::all_of(*kernel.getBody(), [&](Operation &op) {
    if (auto roles = dyn_cast<RolesOp>(op))
      return roles.getNumRegions() == 1 &&
             ThreadRange{roles.getBegins()[0], roles.getEnds()[0]} == threads;
    return &op == loop || isAllocation(&op) || isPlain(op);
  });
}

static void dissolve(scf::ForOp loop, RolesOp roles, Turn producer, Turn consumer) {
  ThreadRange threads = threadsOf(consumer.wait);
  ScalarBuilder b(consumer.wait);
  for (Operation &op : llvm::make_early_inc_range(*producer.body)) {
    if (auto load = dyn_cast<TmaLoadOp>(op)) {
      b.setLoc(load.getLoc());
      auto copy = CopyOp::create(b, load.getSource(), load.getDest());
      copy.setEngine(Engine::Tma);
      copy.setEvictionAttr(load.getEvictionAttr());
    } else if (isPlain(op)) {
      op.moveBefore(consumer.wait);
    }
  }
  Value barriers[] = {producer.wait.getBarriers(), consumer.wait.getBarriers()};
  consumer.wait.erase();
  consumer.arrival.erase();
  loop.getBody()->getOperations().splice(roles->getIterator(), consumer.body->getOperations());
  roles.erase();
  for (Value each : barriers)
    each.getDefiningOp()->erase();
  b.setInsertionPoint(loop);
  Block *body = RolesOp::create(b, std::pair(threads.begin, threads.end)).getBody(0);
  loop->moveBefore(body, body->end());
}

void dissolveHandshakes(KernelOp kernel) {
  for (auto loop : llvm::to_vector(kernel.getBody()->getOps<scf::ForOp>())) {
    auto stages = loop->getAttrOfType<IntegerAttr>(kStagesAttr);
    auto statements = llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(
        loop.getBody()->without_terminator(), [](Operation &op) { return !isPlain(op); })));
    auto roles = statements.size() == 1 ? dyn_cast<RolesOp>(statements.front()) : RolesOp();
    if (!stages || stages.getInt() < 2 || !roles || roles.getNumRegions() != 2 ||
        loop.getNumResults() != 0 || !isZeroInteger(loop.getLowerBound()) ||
        !isOneInteger(loop.getStep()) || Divergence(kernel).splitsThreads(loop))
      continue;
    for (unsigned first : {0, 1}) {
      std::optional<Turn> producer = Turn::of(roles.getBody(first), loop, 1),
                          consumer = Turn::of(roles.getBody(1 - first), loop, 0);
      if (!producer || !consumer || !onlyFeeds(*producer, *consumer) ||
          !othersAreIdle(kernel, loop, threadsOf(consumer->wait)))
        continue;
      remarkPassed(
          loop, "handshake-dissolved",
          "loop: its two roles would take turns at one slot, so one does the work of both, "
          "in stages");
      return dissolve(loop, roles, *producer, *consumer);
    }
  }
}

} // namespace mlir::tile
