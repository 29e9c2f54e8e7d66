// Makes a kernel time its own statements, for `kernel.profile()`. It runs after every choice has
// been made, so what is measured is the schedule of the plain kernel.
//
//   await full[slot]      =>     start = clock;  await full[slot];  end = clock
//                                if this lane records:
//                                  totals[span] += end - start
//                                  events[cursor++] = start, end - start, span
//
// A span is one statement, or a run of like statements from one line. A few blocks record, into an
// argument that this pass adds to the function. docs/architecture.md describes its form.

#include "tile/Analysis/Effects.h"
#include "tile/Transforms/Launch/LaunchPlan.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEINSTRUMENT
#include "tile/Transforms/Passes.h.inc"

namespace json = llvm::json;

constexpr int64_t kSampleBits = 4, kEvents = 2048, kSpanBits = 20;

/// What a statement waits for, or nothing if it works.
static StringRef awaitedBy(Operation *op) {
  if (auto await = dyn_cast<AwaitOp>(op))
    return await.getBarriers().getDefiningOp<BarriersOp>().getName();
  if (isa<GemmWaitOp>(op))
    return "gemms";
  if (auto turn = dyn_cast<TurnOp>(op); turn && turn.getStep() == TurnStep::Take)
    return "its turn";
  if (isa<AwaitPredecessorOp>(op))
    return "earlier kernels";
  auto [scope, kind] = synchronizationOf(op);
  if (!isa<SynchronizingOpInterface>(op) || isa<ElementAccessOpInterface>(op) ||
      scope == SyncScope::None || kind == SyncKind::Signal)
    return "";
  return scope == SyncScope::Thread ? "copies" : "other threads";
}

/// Reading the clock in a loop of single accesses would cost more than the loop does.
static bool isTimedInParts(Operation *op) {
  return !isa<ParallelOp>(op) && containsOp(op, [&](Operation *inner) {
    return inner != op && (isCollective(inner) || asyncUnitOf(inner) != AsyncUnit::None ||
                           !awaitedBy(inner).empty());
  });
}

/// Arithmetic counts towards the statement that follows it.
static bool isStatement(Operation *op) {
  if (op->hasTrait<OpTrait::IsTerminator>() || isAllocation(op))
    return false;
  return op->getNumRegions() > 0 || !isMemoryEffectFree(op);
}

namespace {
struct TimedSpan {
  Operation *first, *last;
  json::Value description;
};

class Instrumenter {
public:
  Instrumenter(KernelOp kernel, const Chip &chip) : kernel(kernel), chip(chip), b(kernel) {}

  void run() {
    findSpans(*kernel.getBody());
    addRecords();
    b.setInsertionPointToStart(kernel.getBody());
    chooseRecorders();
    json::Array descriptions;
    for (auto [number, span] : llvm::enumerate(spans)) {
      measure(span, static_cast<int64_t>(number));
      descriptions.push_back(span.description);
    }
    setProfile(kernel, json::Object{{"argument", records.getArgNumber()},
                                    {"shape", json::Array(shapedTypeOf(records).getShape())},
                                    {"span_bits", kSpanBits},
                                    {"spans", std::move(descriptions)}});
  }

private:
  static json::Value describe(Operation *op) {
    json::Object description = describePlace(op);
    ThreadRange threads = threadsOf(op);
    description["threads"] = json::Array{threads.begin, threads.end};
    description["waits_for"] = json::fixUTF8(awaitedBy(op));
    return description;
  }

  void findSpans(Block &block) {
    Operation *first = nullptr;
    bool followsSpan = false;
    for (Operation &op : block) {
      first = first ? first : &op;
      if (!isStatement(&op))
        continue;
      if (isTimedInParts(&op)) {
        for (Region &region : op.getRegions())
          for (Block &inner : region)
            findSpans(inner);
        followsSpan = false;
      } else if (isa<WarpBarrierOp>(op)) {
        // The first lane would count the elected lane's time again.
        followsSpan = false;
      } else if (json::Value own = describe(&op); followsSpan && spans.back().description == own) {
        spans.back().last = &op;
      } else {
        spans.push_back({first, &op, std::move(own)});
        followsSpan = true;
      }
      first = nullptr;
    }
  }

  int64_t firstEvent() const { return 1 + std::ssize(spans); }
  int64_t numWords() const { return firstEvent() + 2 * kEvents; }

  void addRecords() {
    auto function = kernel->getParentOfType<func::FuncOp>();
    auto warps = static_cast<int64_t>(llvm::divideCeil(kernel.getThreads(), chip.warpSize));
    auto type = MemRefType::get({1 << kSampleBits, warps, 2, numWords()}, b.getI64Type());
    unsigned position = function.getNumArguments();
    (void)function.insertArgument(position, type, {}, kernel.getLoc());
    records = function.getArgument(position);
  }

  /// The blocks are cut into runs of a power of two, and one block of each run records. Its place
  /// in the run is scrambled, since the first of each might all lie on one edge of the grid.
  void chooseRecorders() {
    Type i64 = b.getI64Type();
    Value block = b.i64(0), blocks = b.i64(1);
    for (auto [index, extent] : llvm::zip(kernel.getBody()->getArguments(), kernel.getGrid())) {
      block = b.add(block, b.mul(blocks, index));
      blocks = b.mul(blocks, extent);
    }
    if (kernel.getPersistent())
      blocks = b.resize(NumBlocksOp::create(b), i64);
    Value longest = b.div(b.add(blocks, -1), 1 << kSampleBits);
    Value shift = b.sub(b.i64(64), math::CountLeadingZerosOp::create(b, longest));
    Value run = arith::ShRUIOp::create(b, block, shift);
    Value mask = b.add(arith::ShLIOp::create(b, b.i64(1), shift), -1);
    constexpr int64_t kGoldenRatio = 0x9E3779B1;
    Value offset = arith::AndIOp::create(b, b.sub(block, b.mul(run, kGoldenRatio)), mask);
    isSampled = b.equal(offset, 0);
    sample = b.resize(run, b.getI32Type());

    Value thread = ThreadIdOp::create(b);
    warp = b.div(thread, chip.warpSize);
    isFirstLane = b.both(isSampled, b.equal(b.rem(thread, chip.warpSize), 0));
    b.when(isFirstLane, [&] {
      StoreOp::create(b, b.add(block, 1), records, ValueRange{sample, warp, b.i32(0), b.i32(0)});
    });
    auto type = MemRefType::get({2}, b.getI32Type(), AffineMap(), LocalAttr::get(b.getContext()));
    cursors = AllocOp::create(b, type, "cursors");
    for (int64_t recorder : {0, 1})
      StoreOp::create(b, b.i32(firstEvent()), cursors, b.i32(recorder));
  }

  void measure(const TimedSpan &span, int64_t number) {
    b.setLoc(span.last->getLoc());
    b.setInsertionPoint(span.first);
    Value start = ClockOp::create(b);
    b.setInsertionPointAfter(span.last);
    Value end = ClockOp::create(b);
    // The elected lane need not be the first, so it keeps a record of its own.
    bool isElected = span.last->getParentOfType<ElectOp>();
    b.when(isElected ? isSampled : isFirstLane, [&] {
      Value recorder = b.i32(isElected), cycles = b.sub(end, start);
      auto at = [&](Value word) { return SmallVector<Value>{sample, warp, recorder, word}; };
      AtomicOp::create(b, b.getI64Type(), AtomicKind::Add, records, at(b.i32(1 + number)), cycles);
      Value cursor = LoadOp::create(b, cursors, recorder);
      b.when(b.less(cursor, numWords()), [&] {
        StoreOp::create(b, start, records, at(cursor));
        Value packed = b.add(b.mul(cycles, 1 << kSpanBits), 1 + number);
        StoreOp::create(b, packed, records, at(b.add(cursor, 1)));
        StoreOp::create(b, b.add(cursor, 2), cursors, recorder);
      });
    });
  }

  KernelOp kernel;
  const Chip &chip;
  ScalarBuilder b;
  std::vector<TimedSpan> spans;
  BlockArgument records;
  Value sample, warp, isSampled, isFirstLane, cursors;
};

struct Instrument : impl::TileInstrumentBase<Instrument> {
  void runOnOperation() override {
    auto instrument = [](KernelOp kernel, const Chip &chip) {
      if (hasOption(kernel, "profile") && !kernel.getProfile())
        Instrumenter(kernel, chip).run();
      return success();
    };
    if (failed(forEachKernel(getOperation(), instrument)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
