// A pipelined loop runs its tiles ahead, but waits for each plain load beside them, such as that of
// a scale. Those loads read shared memory instead, which an engine fills. If all that the loop will
// read is small, that is copied once:
//
//   for k: parallel (i): .. S[r + i, k] ..   =>   copy S[r :, 0 :] to s
//                                                 for k: parallel (i): .. s[i, k] ..
//
// Otherwise each iteration copies its own part, which `--tile-pipeline` then runs ahead. That
// matters where the block's own threads issue the tiles, as a plain load returns only after those.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Streams.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESTAGELOADS
#include "tile/Transforms/Passes.h.inc"

namespace {
/// An index as the sum of terms that stay the same throughout a loop, and terms that move.
struct SplitIndex {
  SmallVector<Value> fixed, moving;
  /// The sum of the moving terms is below this, and not negative.
  int64_t extent = 1;
};
} // namespace

static bool staysSameIn(Operation *scope, Value value) {
  auto countsInScope = [&](Value operand) {
    return isa<BlockArgument>(operand) &&
           scope->isAncestor(operand.getParentBlock()->getParentOp());
  };
  Operation *op = value.getDefiningOp();
  if (!op || !scope->isAncestor(op))
    return !countsInScope(value);
  SetVector<Operation *> ops = inputsWithin(scope, op);
  ops.insert(op);
  return llvm::none_of(
      ops, [&](Operation *each) { return llvm::any_of(each->getOperands(), countsInScope); });
}

static std::optional<SplitIndex> splitIndex(Value index, Operation *scope, int64_t longest,
                                            IntegerFacts &facts) {
  constexpr size_t kMostTerms = 8;
  SplitIndex split;
  SmallVector<Value> terms{index};
  for (size_t next = 0; next < terms.size(); ++next) {
    Value term = terms[next];
    auto sum = term.getDefiningOp<arith::AddIOp>();
    if (staysSameIn(scope, term))
      split.fixed.push_back(term);
    else if (sum && terms.size() < 2 * kMostTerms)
      llvm::append_range(terms, sum->getOperands());
    else
      split.moving.push_back(term);
  }
  for (Value term : split.moving) {
    Interval range = facts.rangeOf(term);
    if (range.lo < 0 || range.hi >= longest)
      return std::nullopt;
    split.extent += range.hi;
  }
  return index.getType().isInteger(32) ? std::optional(split) : std::nullopt;
}

/// Copies all that `load` reads during `scope` to shared memory before that, if it has at most
/// `room` bytes and `engine` can move it. Gives the bytes, or zero.
static int64_t stageLoad(LoadOp load, Operation *scope, int64_t room, Engine engine,
                         const Chip &chip) {
  Value tensor = load.getBuffer();
  IntegerFacts facts;
  SmallVector<SplitIndex> indices;
  SmallVector<int64_t> dims, shape;
  int64_t bytes = elementBytes(tensor);
  for (auto [dim, index] : llvm::enumerate(load.getIndices())) {
    std::optional<SplitIndex> split = splitIndex(index, scope, room, facts);
    if (!split || (bytes *= split->extent) > room)
      return 0;
    indices.push_back(*split);
    if (!split->moving.empty()) {
      dims.push_back(static_cast<int64_t>(dim));
      shape.push_back(split->extent);
    }
  }
  if (indices.back().extent * elementBytes(tensor) % chip.vectorBytes != 0)
    return 0;

  ScalarBuilder b(load.getLoc(), scope);
  Type element = getElementTypeOrSelf(tensor);
  Value staging = allocShared(b, shape, element, bareNameOf(tensor) + " (staged)", /*swizzle=*/0);
  IRMapping outside;
  auto origin = llvm::map_to_vector(indices, [&](const SplitIndex &index) {
    Value sum = b.i32(0);
    for (Value term : index.fixed) {
      if (Operation *op = term.getDefiningOp(); op && scope->isAncestor(op))
        cloneWithInputs(b, scope, op, outside);
      sum = b.add(outside.lookupOrDefault(term), sum);
    }
    return sum;
  });
  Value part = SliceOp::create(b, RegionType::get(b.getContext(), shape, element), tensor, origin,
                               dims, DenseI64ArrayAttr(), ValueRange());
  auto copy = CopyOp::create(b, part, staging);
  copy.setFillAttr(load.getFillAttr());
  IntegerFacts fresh;
  if (!Transfer::of(copy, fresh, chip)->refusal(engine, fresh, chip).empty()) {
    eraseBetween(staging.getDefiningOp(), scope);
    staging.getDefiningOp()->erase();
    return 0;
  }

  remarkPassed(load, "load-staged",
               "{buffer}: these loads read a copy in shared memory, made {when}",
               {{"buffer", tensor},
                {"when", isa<ParallelOp>(scope) ? "for each iteration" : "before the loop"}});
  b.setInsertionPoint(load);
  SmallVector<Value> within;
  for (int64_t dim : dims) {
    Value &sum = within.emplace_back(b.i32(0));
    for (Value term : indices[dim].moving)
      sum = b.add(term, sum);
  }
  load.getBufferMutable().assign(staging);
  load.getIndicesMutable().assign(within);
  return bytes;
}

static bool loadsTiles(scf::ForOp loop) {
  return llvm::any_of(loop.getOps<CopyOp>(), [](CopyOp copy) {
    return spaceOf(copy.getSource()) == Space::Global && spaceOf(copy.getDest()) == Space::Shared;
  });
}

/// The streams that feed fragments, less those whose author has said how they should move.
static SmallVector<LoadOp> candidatesIn(scf::ForOp loop, const Effects &ofKernel) {
  SmallVector<LoadOp> streams = streamsOf(loop, ofKernel);
  if (streams.empty())
    return streams;
  Divergence divergence(cast<KernelOp>(loop->getParentOp()));
  llvm::erase_if(streams, [&](LoadOp load) {
    auto parallel = cast<ParallelOp>(load->getParentOp());
    // One copy serves all threads, so its place may not depend on the thread.
    auto isOwn = [&](Value source) {
      return !parallel->isAncestor(source.getParentBlock()->getParentOp())
                 ? divergence.varies(source)
                 : source.getDefiningOp() && isThreadVarying(source.getDefiningOp());
    };
    return parallel.getEngine() || parallel.getEviction() || load->hasAttr(kPeeledAttr) ||
           fragmentAccessesIn(parallel).empty() || divergence.isPerThread(parallel) ||
           llvm::any_of(indexSourcesOf(load), isOwn);
  });
  return streams;
}

static void stageStreams(scf::ForOp loop, const Effects &ofKernel, const Chip &chip) {
  constexpr int64_t kMostBytes = 16 << 10, kFewestIterations = 4;
  auto kernel = cast<KernelOp>(loop->getParentOp());
  auto stages = loop->getAttrOfType<IntegerAttr>(kStagesAttr);
  std::optional<APInt> trips = loop.getStaticTripCount();
  // A gemm in flight hides a plain load, and needs the shared memory for its own stages.
  auto isInFlight = [](GemmOp gemm) { return gemm.getAsyncUnit() != AsyncUnit::None; };
  if (!stages || stages.getInt() < 2 || !loadsTiles(loop) ||
      (trips && trips->ult(kFewestIterations)) || llvm::any_of(collect<GemmOp>(loop), isInFlight))
    return;
  bool hasProducers = chip.hasTma() && !hasOption(kernel, "disable_tma") &&
                      !hasOption(kernel, "disable_warp_specialization");
  int64_t left = kMostBytes;
  for (LoadOp load : candidatesIn(loop, ofKernel)) {
    Operation *parallel = load->getParentOp();
    int64_t room = std::min(left, spareSharedBytesAt(parallel, chip));
    int64_t bytes =
        stageLoad(load, loop, room, hasProducers ? Engine::Tma : Engine::AsyncCopy, chip);
    if (bytes == 0 && !hasProducers)
      bytes = stages.getInt() *
              stageLoad(load, parallel, room / stages.getInt(), Engine::AsyncCopy, chip);
    left -= bytes;
  }
}

namespace {
struct StageLoads : impl::TileStageLoadsBase<StageLoads> {
  void runOnOperation() override {
    auto stageAll = [](KernelOp kernel, const Chip &chip) {
      // A copy reads more than the load does, and earlier.
      auto ordersLoads = [](Operation *op) {
        return isHandshake(op) || isa<AwaitPredecessorOp>(op);
      };
      if (hasOption(kernel, "disable_load_staging") || hasOption(kernel, "disable_bounds_checks") ||
          hasOption(kernel, "disable_barriers"))
        return success();
      Effects ofKernel = Effects::of(kernel);
      for (scf::ForOp loop : llvm::to_vector(kernel.getBody()->getOps<scf::ForOp>()))
        if (!containsOp(loop, ordersLoads))
          stageStreams(loop, ofKernel, chip);
      return success();
    };
    if (failed(forEachKernel(getOperation(), stageAll)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
