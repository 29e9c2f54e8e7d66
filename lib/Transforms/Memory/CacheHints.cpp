// Tells the caches about the loads of a serial loop. No result depends on it.
//
// 1. Where the threads wait for each other in every iteration, a load cannot start early, and the
//    whole block waits for memory. So its lines are prefetched into L2 in an earlier iteration.
// 2. A block that sweeps a long row twice should find it in L2 the second time. So the second sweep
//    marks what it reads and writes as the first to go, which leaves the room to rows still needed.
// 3. A tensor that is larger than L2 and passes through once, as the weights of a product with few
//    rows do, would only push out everything else. So TMA marks it as the first to go too.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/CostReport.h"
#include "tile/Analysis/Evaluator.h"
#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Streams.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILECACHEHINTS
#include "tile/Transforms/Passes.h.inc"

constexpr int64_t kLineBytes = 128;

/// For each dimension of a load's parallel loop, how many iterations in a row use one line.
static SmallVector<int64_t> iterationsInLine(scf::ForOp loop, LoadOp load) {
  auto parallel = cast<ParallelOp>(load->getParentOp());
  Evaluator evaluator;
  evaluator.bind(loop.getInductionVar(), Number());
  auto indicesAt = [&](size_t dim, int64_t position) {
    for (auto [other, index] : llvm::enumerate(parallel.getIndices()))
      evaluator.bind(index, Number{{}, other == dim ? position : 0});
    return llvm::map_to_vector(load.getIndices(), [&](Value x) { return evaluator.evaluate(x); });
  };
  SmallVector<Number> start = indicesAt(0, 0);
  int64_t inLine =
      hasUnitInnerStride(load.getBuffer()) ? kLineBytes / elementBytes(load.getBuffer()) : 1;
  auto isInFirstLine = [&](ArrayRef<Number> indices) {
    return llvm::all_of(llvm::enumerate(start, indices), [&](auto each) {
      auto [dim, from, to] = each;
      return from.unknown == to.unknown &&
             std::abs(to.offset - from.offset) < (dim + 1 == start.size() ? inLine : 1);
    });
  };
  SmallVector<int64_t> counts;
  for (auto [dim, extent] : llvm::enumerate(parallel.getExtents())) {
    int64_t &count = counts.emplace_back(1);
    while (count < extent && isInFirstLine(indicesAt(dim, std::min(2 * count, extent) - 1)))
      count *= 2;
  }
  return counts;
}

/// Asks for the lines that `load` will read when the loop's counter is `counter`.
static void prefetchAt(ScalarBuilder &b, scf::ForOp loop, LoadOp load, Value counter,
                       ArrayRef<int64_t> steps, ArrayRef<int64_t> lines) {
  auto parallel = cast<ParallelOp>(load->getParentOp());
  b.parallel(lines, [&](ValueRange line) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), counter);
    for (auto [index, number, step] : llvm::zip(parallel.getIndices(), line, steps))
      mapping.map(index, b.mul(number, step));
    auto copy = cast<LoadOp>(cloneWithInputs(b, loop, load, mapping));
    // A prefetch never faults, so the element need not exist.
    b.when(b.both(b.less(counter, loop.getUpperBound()), copy.getMask()), [&] {
      PrefetchOp::create(b, AddressOp::create(b, copy.getBuffer(), copy.getIndices()), 2, nullptr);
    });
    copy.erase();
  });
}

static void prefetchStreams(scf::ForOp loop, ArrayRef<LoadOp> streams) {
  constexpr int64_t kMostStreams = 4, kMostLinesForThread = 2;
  // Such a load queues behind the tiles that a pipelined loop has in flight.
  auto stages = loop->getAttrOfType<IntegerAttr>(kStagesAttr);
  int64_t distance = stages ? std::max<int64_t>(stages.getInt(), 1) : 1;
  std::optional<APInt> trips = loop.getStaticTripCount();
  // A loop of wgmma is short of time between its gemms, and not of loads.
  if (!containsOp(loop, llvm::IsaPred<ReduceOp, ScanOp, GemmOp, WaitOp, BarrierOp>) ||
      containsOp(loop, [](Operation *op) { return asWarpgroupGemm(op) != nullptr; }) ||
      std::ssize(streams) > kMostStreams || (trips && trips->ule(distance + 1)))
    return;
  for (LoadOp load : streams) {
    SmallVector<int64_t> steps = iterationsInLine(loop, load), lines;
    for (auto [extent, step] : llvm::zip(cast<ParallelOp>(load->getParentOp()).getExtents(), steps))
      lines.push_back(llvm::divideCeilSigned(extent, step));
    if (llvm::product_of(lines) > kMostLinesForThread * threadsOf(loop).size())
      continue;
    ScalarBuilder b(load.getLoc(), loop);
    if (distance > 1)
      b.loop(b.i32(0), b.i32(distance), b.i32(1), [&](Value number) {
        Value counter = b.add(loop.getLowerBound(), b.mul(number, loop.getStep()));
        prefetchAt(b, loop, load, counter, steps, lines);
      });
    b.setInsertionPointToStart(loop.getBody());
    prefetchAt(b, loop, load, b.add(loop.getInductionVar(), b.mul(loop.getStep(), distance)), steps,
               lines);
    remarkPassed(load, "prefetched-to-cache",
                 "{buffer}: its lines are prefetched {iterations} iterations ahead",
                 {{"buffer", load.getBuffer()}, {"iterations", distance}});
  }
}

/// Whether no other block reads the same elements, and they are too many to stay in L2 anyway.
static bool isLongAndOwn(LoadOp load) {
  constexpr double kLongBytes = 64 << 10;
  auto kernel = load->getParentOfType<KernelOp>();
  auto parallel = cast<ParallelOp>(load->getParentOp());
  SetVector<Value> sources = indexSourcesOf(load);
  auto bytes = llvm::product_of(parallel.getExtents()) * elementBytes(load.getBuffer());
  return tripsOf(parallel) * static_cast<double>(bytes) >= kLongBytes &&
         llvm::all_of_zip(kernel.getBody()->getArguments(), kernel.getGrid(),
                          [&](Value index, Value extent) {
                            return isOneInteger(extent) || sources.contains(index);
                          });
}

static void markLastSweeps(KernelOp kernel, const Effects &ofKernel) {
  DenseSet<Value> swept;
  for (scf::ForOp loop : kernel.getBody()->getOps<scf::ForOp>()) {
    SmallVector<LoadOp> streams = streamsOf(loop, ofKernel);
    auto isLastUse = [&](LoadOp load) {
      return llvm::is_contained(streams, load) && swept.contains(load.getBuffer()) &&
             isLongAndOwn(load) &&
             llvm::none_of(accessorsOf(load.getBuffer()), [&](Operation *use) {
               Operation *statement = kernel.getBody()->findAncestorOpInBlock(*use);
               return statement && loop->isBeforeInBlock(statement);
             });
    };
    for (ParallelOp parallel : loop.getOps<ParallelOp>()) {
      auto loads = llvm::filter_to_vector(collect<LoadOp>(parallel), [](LoadOp load) {
        return spaceOf(load.getBuffer()) == Space::Global;
      });
      if (loads.empty() || parallel.getEviction() || !llvm::all_of(loads, isLastUse))
        continue;
      parallel.setEviction(Eviction::First);
      remarkPassed(parallel, "last-sweep",
                   "loop: it reads {buffer} for the last time, so its lines leave the cache first",
                   {{"buffer", loads.front().getBuffer()}});
    }
    for (LoadOp load : streams)
      swept.insert(load.getBuffer());
  }
}

/// The bytes that `load` fetches in a launch of one round, or zero if only a run would show.
static double bytesInOneRound(KernelOp kernel, TmaLoadOp load) {
  auto loop = load->getParentOfType<scf::ForOp>();
  std::optional<APInt> trips = loop ? loop.getStaticTripCount() : std::nullopt;
  auto outer = loop ? loop->getParentOfType<LoopLikeOpInterface>() : nullptr;
  auto tiles = dyn_cast_if_present<scf::ForOp>(outer.getOperation());
  if (!trips || (outer && !(tiles && tiles.getStep().getDefiningOp<NumBlocksOp>())))
    return 0;
  double bytes = trips->roundToDouble() * static_cast<double>(totalBytes(load.getDest()));
  for (Value extent : kernel.getGrid())
    bytes *= static_cast<double>(getConstantIntValue(extent).value_or(0));
  return bytes;
}

static void markSinglePasses(KernelOp kernel) {
  // Blocks that share a tile run together. Of many, one would lag until its lines had gone.
  constexpr double kLargerThanL2 = 64 << 20, kMostSharers = 4;
  for (TmaLoadOp load : collect<TmaLoadOp>(kernel)) {
    Value tensor = rootOf(load.getSource());
    if (load.getEviction() || !shapedTypeOf(tensor).hasStaticShape() ||
        accessorsOf(tensor).size() != 1)
      continue;
    auto size = static_cast<double>(totalBytes(tensor));
    if (double loaded = bytesInOneRound(kernel, load);
        size < kLargerThanL2 || loaded < size || loaded > kMostSharers * size)
      continue;
    load.setEviction(Eviction::First);
    remarkPassed(load, "single-pass",
                 "copy: {buffer} passes through once and is larger than the cache, so its lines "
                 "leave that first",
                 {{"buffer", tensor}});
  }
}

namespace {
struct CacheHints : impl::TileCacheHintsBase<CacheHints> {
  void runOnOperation() override {
    auto hint = [](KernelOp kernel, const Chip &chip) {
      if (chip.vendor != Vendor::Nvidia || hasOption(kernel, "disable_cache_hints"))
        return success();
      Effects ofKernel = Effects::of(kernel);
      if (chip.has(Feature::CachePolicies))
        markLastSweeps(kernel, ofKernel);
      if (chip.hasWarpgroupMma() && fitsInOneRound(kernel, chip))
        markSinglePasses(kernel);
      for (scf::ForOp loop : collect<scf::ForOp>(kernel))
        prefetchStreams(loop, streamsOf(loop, ofKernel));
      return success();
    };
    if (failed(forEachKernel(getOperation(), hint)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
