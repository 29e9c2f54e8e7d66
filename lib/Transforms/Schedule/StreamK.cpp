// Where the tiles of a matrix product leave many processors idle in the last round, all the blocks
// share the steps of those tiles (stream-K). If there are blocks enough, each tile is cut in equal
// parts. Otherwise the spare blocks take the ends of the tiles. With three tiles and four blocks:
//
//   steps of the tiles    0 0 0 0   1 1 1 1   2 2 2 2
//   their blocks          a a a d   b b b d   c c c d
//
// Even runs through all the steps would have the blocks at different depths, where they share
// nothing in L2.
//
// A block that has only a part of a tile's sums leaves it in a workspace. Whichever arrives last
// adds up all the parts in their order, and goes on with the rest of the program. So no block waits
// for another, and the bits are the same on every run. Many parts are added in a tree.

#include "tile/Analysis/Cycles.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Sharing.h"
#include "tile/Analysis/Workspace.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/Tiles.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILESTREAMK
#include "tile/Transforms/Passes.h.inc"

/// The most parts that one block adds up at a time.
constexpr int64_t kFanIn = 6;

static int64_t levelsToAdd(int64_t parts) {
  return parts <= 1 ? 0 : 1 + levelsToAdd(llvm::divideCeilSigned(parts, kFanIn));
}

/// The accumulators of `loop`, if it leaves nothing else behind, and only its gemms touch them.
static SmallVector<Value> sumsOf(scf::ForOp loop) {
  SmallVector<Value> sums;
  for (Value root : Effects::of(loop).writes) {
    auto onlyAddsTo = [&](Operation *use) {
      auto gemm = dyn_cast<GemmOp>(use);
      return !loop->isAncestor(use) || (gemm && gemm.getC() == root && !gemm.getClear() &&
                                        rootOf(gemm.getA()) != root && rootOf(gemm.getB()) != root);
    };
    if (isPrivateToIteration(loop, root))
      continue;
    if (spaceOf(root) != Space::Fragment || elementBytes(root) < 4 ||
        !loop.isDefinedOutsideOfLoop(root) || !llvm::all_of(accessorsOf(root), onlyAddsTo))
      return {};
    sums.push_back(root);
  }
  return sums;
}

/// Whether several blocks can each run what precedes `loop`, and some of its steps.
static bool canBeShared(KernelOp kernel, scf::ForOp loop) {
  auto isBeyondBlock = [](Operation *op) {
    return needsItsOwnBlock(op) || isObservable(op) ||
           isa<RolesOp, BarriersOp, AwaitPredecessorOp>(op);
  };
  auto writesGlobal = [](Operation &op) {
    return llvm::any_of(Effects::of(&op).writes,
                        [](Value root) { return spaceOf(root) == Space::Global; });
  };
  BlockDependence dependence(kernel);
  auto isSameInAllBlocks = [&](Value bound) {
    Operation *op = bound.getDefiningOp();
    return dependence.of(bound) == 0 &&
           (!op || (isPure(op) && llvm::all_of(inputsWithin(kernel, op), isPure)));
  };
  return kernel.getClusterSize() == 1 && !isThreadLevel(kernel) &&
         !containsOp(kernel, isBeyondBlock) && loop.getNumResults() == 0 &&
         isOneInteger(loop.getStep()) && isSameInAllBlocks(loop.getLowerBound()) &&
         isSameInAllBlocks(loop.getUpperBound()) &&
         std::none_of(kernel.getBody()->begin(), loop->getIterator(), writesGlobal);
}

/// Whether a rough count of cycles promises a clear gain. Sizes that only a call knows promise
/// none.
static bool gainsByStreaming(KernelOp kernel, scf::ForOp loop, ArrayRef<Value> sums,
                             const Chip &chip) {
  // In a cycle: the bytes of products for one processor, and of memory for all.
  constexpr double kProducts = 4096, kMemory = 1700;
  constexpr double kCyclesForLevel = 7000, kLeastGain = 1.2, kLargeTile = 64 << 10;
  std::optional<APInt> trips = loop.getStaticTripCount();
  std::optional<SmallVector<int64_t>> grid =
      getConstantIntValues(getAsOpFoldResult(kernel.getGrid()));
  if (!trips || !grid || llvm::any_of(*grid, [](int64_t extent) { return extent < 1; }))
    return false;
  double steps = trips->roundToDouble(), tiles = 1, products = 0, loads = 0, tensors = 0, sum = 0;
  for (int64_t extent : *grid)
    tiles *= static_cast<double>(extent);
  for (GemmOp gemm : collect<GemmOp>(loop))
    products +=
        static_cast<double>(gemm.getM() * gemm.getN() * gemm.getK() * elementBytes(gemm.getA()));
  Effects effects = Effects::of(loop);
  for (Value root : effects.writes)
    loads += spaceOf(root) == Space::Shared ? static_cast<double>(totalBytes(root)) : 0;
  for (Value root : effects.reads)
    if (spaceOf(root) == Space::Global)
      tensors += shapedTypeOf(root).hasStaticShape() ? static_cast<double>(totalBytes(root))
                                                     : tiles * steps * loads;
  for (Value each : sums)
    sum += static_cast<double>(totalBytes(each));

  auto processors = static_cast<double>(chip.processors);
  double rest = std::fmod(tiles, processors);
  // Small blocks that share a processor fill each other's gaps, which one alone could not.
  if (rest == 0 || (tiles > processors && sum < kLargeTile))
    return false;
  double tile = steps * std::max(products / kProducts, loads / kLoadBytesPerCycle);
  double least = std::min(tensors, tiles * steps * loads) / kMemory;
  auto parts = std::max<int64_t>(static_cast<int64_t>(processors / rest), 2);
  double ends = std::ceil(rest / (processors - rest));
  double share = 2 * rest > processors ? ends / (ends + 1) : 1 / static_cast<double>(parts);
  double level =
      kCyclesForLevel + static_cast<double>(1 + std::min(parts, kFanIn)) * sum / kLoadBytesPerCycle;
  return std::max(std::ceil(tiles / processors) * tile, least) >=
         kLeastGain * (std::max((std::floor(tiles / processors) + share) * tile, least) +
                       static_cast<double>(levelsToAdd(parts)) * level);
}

namespace {
/// A block's part of one tile.
struct Piece {
  Value tile, firstStep, endStep;
  /// Its place among the tile's parts, their number, and where the first lies in the workspace.
  Value part, parts, firstSlot;
};

/// How the blocks share the work. Each has some whole tiles, and then parts of the remaining ones.
class Shares {
public:
  Shares(ScalarBuilder &b, Value block, Value blocks, Value tiles, Value trips)
      : b(b), block(block), blocks(blocks), steps(atLeastOne(trips)), rounds(b.div(tiles, blocks)),
        rest(b.rem(tiles, blocks)), spare(b.sub(blocks, rest)) {
    constexpr int64_t kFewestSteps = 4;
    Value equalParts = b.div(blocks, atLeastOne(rest));
    Value end = b.div(steps, b.add(ceilDiv(rest, spare), 1));
    share = b.select(b.less(equalParts, 2), b.sub(steps, end), ceilDiv(steps, equalParts));
    share = b.max(share, b.i32(kFewestSteps));
    parts = ceilDiv(steps, share);
  }

  /// Of the parts, a block has the one with its number. A spare one also has every `spare`th after.
  Value countPieces() {
    Value left = b.max(b.sub(b.mul(rest, parts), block), b.i32(0));
    return b.add(rounds, b.select(b.less(block, rest), b.i32(1), ceilDiv(left, spare)));
  }

  Piece piece(Value number) {
    Value isWhole = b.less(number, rounds), zero = b.i32(0);
    Value own = b.add(block, b.mul(b.max(b.sub(number, rounds), zero), spare));
    Value tile = b.rem(own, atLeastOne(rest));
    Value part = b.select(isWhole, zero, b.div(own, atLeastOne(rest))), first = b.mul(part, share);
    return {b.add(b.mul(b.min(number, rounds), blocks), b.select(isWhole, block, tile)),
            first,
            b.select(isWhole, steps, b.add(first, b.min(share, b.sub(steps, first)))),
            part,
            b.select(isWhole, b.i32(1), parts),
            b.mul(tile, parts)};
  }

private:
  Value atLeastOne(Value value) { return b.max(value, b.i32(1)); }
  Value ceilDiv(Value lhs, Value rhs) { return b.div(b.add(lhs, b.add(rhs, -1)), rhs); }

  ScalarBuilder &b;
  Value block, blocks, steps, rounds, rest, spare;
  /// The steps of each part but the last, and the parts of each remaining tile.
  Value share, parts;
};
} // namespace

static void clearSums(ScalarBuilder &b, ArrayRef<Value> sums) {
  for (Value each : sums)
    FillOp::create(b, each, b.zero(getValueType(each.getType())));
}

/// Gives whether this block has come to hold the sums of the whole tile.
static Value addUpParts(ScalarBuilder &b, KernelOp kernel, ArrayRef<Value> sums, Piece piece,
                        int64_t slots, int64_t levels) {
  // One access of a warp covers such a patch of an accumulator.
  constexpr int64_t kPatch = 8;
  Value arrivals =
      addWorkspace(kernel, MemRefType::get({levels, slots}, b.getI32Type()), "arrivals", kZeroed);
  auto workspaces = llvm::map_to_vector(sums, [&](Value each) {
    ShapedType type = shapedTypeOf(each);
    auto patches = [&](unsigned dim) {
      return llvm::divideCeilSigned(type.getDimSize(dim), kPatch);
    };
    return addWorkspace(
        kernel,
        MemRefType::get({slots, patches(0), patches(1), kPatch, kPatch}, type.getElementType()),
        bareNameOf(each) + " (parts)", kUndefined);
  });
  auto forEachElement = [&](Value slot, auto body) {
    Value known = b.createOrFold<arith::MinUIOp>(slot, b.i32(slots - 1));
    for (auto [own, parts] : llvm::zip(sums, workspaces))
      b.parallel(shapedTypeOf(own).getShape(), [&](ValueRange at) {
        body(own, at, parts,
             SmallVector<Value>{known, b.div(at[0], kPatch), b.div(at[1], kPatch),
                                b.rem(at[0], kPatch), b.rem(at[1], kPatch)});
      });
  };
  Value earlier = allocShared(b, 1, b.getI32Type(), "arrivals");
  Value holds = b.variable(b.getI1Type(), "holds"),
        distance = b.variable(b.getI32Type(), "distance");
  b.write(holds, b.constant(b.getBoolAttr(true)));
  b.write(distance, b.i32(1));
  b.loop(b.i32(0), b.i32(levels), b.i32(1), [&](Value level) {
    Value apart = b.read(distance), reach = b.mul(apart, kFanIn);
    b.write(distance, reach);
    b.when(b.both(b.read(holds), b.less(apart, piece.parts)), [&] {
      auto roundDown = [&](Value unit) { return b.sub(piece.part, b.rem(piece.part, unit)); };
      Value group = roundDown(reach), first = b.add(piece.firstSlot, group);
      Value others = b.div(b.add(b.min(reach, b.sub(piece.parts, group)), -1), apart);
      forEachElement(b.add(piece.firstSlot, roundDown(apart)),
                     [&](Value own, ValueRange at, Value parts, ValueRange there) {
                       StoreOp::create(b, LoadOp::create(b, own, at), parts, there);
                     });
      b.parallel(1, [&](ValueRange only) {
        Value count = AtomicOp::create(b, AtomicKind::Add, arrivals, ValueRange{level, first},
                                       b.i32(1), MemoryOrder::AcquireRelease);
        StoreOp::create(b, count, earlier, only);
      });
      Value isLast = b.equal(LoadOp::create(b, earlier, b.i32(0)), others);
      b.write(holds, isLast);
      b.when(isLast, [&] {
        clearSums(b, sums);
        b.loop(b.i32(0), b.add(others, 1), b.i32(1), [&](Value member) {
          forEachElement(b.add(first, b.mul(member, apart)),
                         [&](Value own, ValueRange at, Value parts, ValueRange there) {
                           Value before = LoadOp::create(b, own, at);
                           Value term = LoadOp::create(b, parts, there);
                           StoreOp::create(b, b.combine(Combiner::Add, before, term), own, at);
                         });
        });
      });
    });
  });
  return b.read(holds);
}

static void stream(KernelOp kernel, scf::ForOp loop, ArrayRef<Value> sums, const Chip &chip) {
  auto statements = llvm::to_vector(llvm::make_pointer_range(*kernel.getBody()));
  Value tiles = countTiles(kernel);
  ScalarBuilder b(loop.getLoc(), statements.front());
  IRMapping early;
  auto atStart = [&](Value bound) {
    if (Operation *op = bound.getDefiningOp(); op && kernel->isAncestor(op))
      cloneWithInputs(b, kernel, op, early);
    return early.lookupOrDefault(bound);
  };
  Value begin = atStart(loop.getLowerBound()), end = atStart(loop.getUpperBound());
  Shares shares(b, kernel.getBody()->getArgument(0), NumBlocksOp::create(b), tiles,
                b.sub(b.max(end, begin), begin));
  b.loop(b.i32(0), shares.countPieces(), b.i32(1), [&](Value number) {
    Piece piece = shares.piece(number);
    workForTile(b, kernel, statements, piece.tile);
    b.setInsertionPoint(loop);
    // The sums' first values count once.
    b.when(b.less(b.i32(0), piece.part), [&] { clearSums(b, sums); });
    loop.setLowerBound(b.max(b.add(begin, piece.firstStep), begin));
    loop.setUpperBound(b.min(b.add(begin, piece.endStep), end));
    b.setInsertionPointAfter(loop);
    // There is a part for each block, or there are two for each tile.
    int64_t most = std::min(IntegerFacts().rangeOf(tiles).hi, chip.processors);
    int64_t slots = std::max(chip.processors, 2 * most);
    Value holds = addUpParts(b, kernel, sums, piece, slots, levelsToAdd(chip.processors));
    b.when(holds, [&] {
      for (Operation *op : llvm::make_range(llvm::find(statements, loop) + 1, statements.end()))
        op->moveBefore(b.getBlock(), b.getInsertionPoint());
    });
  });
  b.setInsertionPoint(kernel);
  makePersistent(kernel, b.mul(b.min(tiles, b.i32(1)), chip.processors));
  promoteVariables(kernel);
}

static LogicalResult streamIfBetter(KernelOp kernel, const Chip &chip) {
  auto loops = llvm::filter_to_vector(kernel.getBody()->getOps<scf::ForOp>(), [](scf::ForOp loop) {
    return containsOp(loop, llvm::IsaPred<GemmOp>);
  });
  if (!chip.hasTma() || loops.size() != 1 || kernel.getPersistent() ||
      hasOption(kernel, "disable_stream_k") || hasOption(kernel, "disable_persistence"))
    return success();
  scf::ForOp loop = loops.front();
  SmallVector<Value> sums = sumsOf(loop);
  bool isAsked = hasOption(kernel, "always_stream_k");
  if (!isAsked && (sums.empty() || !gainsByStreaming(kernel, loop, sums, chip)))
    return success();
  if (sums.empty() || !canBeShared(kernel, loop)) {
    remarkMissed(loop, "not-stream-k", "loop: blocks do not share its steps, as {reason}",
                 {{"reason", sums.empty() ? "it does more than add products to wide sums"
                                          : "its bounds, or the rest of the kernel, need a block "
                                            "for each tile"}});
    return success();
  }
  remarkPassed(loop, "stream-k",
               "loop: stream-K; all blocks share the steps of the last round's tiles, and add up "
               "their parts of {buffers} in a fixed order",
               {{"buffers", ArrayRef(sums)}});
  stream(kernel, loop, sums, chip);
  return success();
}

namespace {
struct StreamK : impl::TileStreamKBase<StreamK> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), streamIfBetter)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
