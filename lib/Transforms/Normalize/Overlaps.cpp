// The iterations of a copy or a parallel loop run in any order. Where one may overwrite what
// another reads, because two of its tensors overlap, the reads get a statement of their own:
//
//   parallel i: B[i] = f(A[i + 1])      =>      parallel i: saved[i] = A[i + 1]
//                                               parallel i: B[i] = f(saved[i])
//
// What is too large for registers goes a chunk at a time, in the direction that `memmove` takes.

#include "tile/Transforms/Normalize/Overlaps.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// The elements that each thread may hold for a whole statement, and those that it holds of a
/// chunk.
constexpr int64_t kMostHeld = 256, kHeldOfChunk = 32;

namespace {
/// The part of a parallel loop that can run again elsewhere: scalars, and loads that no write of
/// the same iteration precedes. Branches turn into masks.
class ReplayableSlice {
public:
  explicit ReplayableSlice(ParallelOp loop) : loop(loop) {
    Effects earlier;
    addBlock(*loop.getBody(), earlier);
  }

  bool contains(Operation *op) const { return ops.contains(op); }

  bool provides(Value value) {
    return !loop.getBodyRegion().isAncestor(value.getParentRegion()) ||
           llvm::is_contained(loop.getIndices(), value) || ops.contains(value.getDefiningOp());
  }

  /// Builds `values` as they are in the iteration at `position`.
  SmallVector<Value> replay(ScalarBuilder &b, ValueRange position, ValueRange values) {
    DenseSet<Value> needed(values.begin(), values.end());
    SmallVector<Operation *> slice;
    for (Operation *op : llvm::reverse(ops)) {
      if (llvm::none_of(op->getResults(), [&](Value result) { return needed.contains(result); }))
        continue;
      slice.push_back(op);
      needed.insert_range(op->getOperands());
      for (Operation *branch = op->getParentOp(); branch != loop; branch = branch->getParentOp())
        needed.insert(branch->getOperand(0));
    }
    IRMapping mapping;
    mapping.map(loop.getIndices(), position);
    for (Operation *op : llvm::reverse(slice)) {
      Value guard = isa<LoadOp>(op) ? guardOf(b, op, mapping) : Value();
      if (auto load = dyn_cast<LoadOp>(b.clone(*op, mapping)); load && guard) {
        OpBuilder::InsertionGuard restore(b);
        b.setInsertionPoint(load);
        load.getMaskMutable().assign(b.both(guard, load.getMask()));
      }
    }
    return llvm::map_to_vector(values, [&](Value value) { return mapping.lookupOrDefault(value); });
  }

private:
  void addBlock(Block &block, Effects &earlier) {
    for (Operation &op : block) {
      bool hasInputs = llvm::all_of(op.getOperands(), [&](Value value) { return provides(value); });
      auto load = dyn_cast<LoadOp>(op);
      if (hasInputs && isa<scf::IfOp>(op)) {
        Effects before = earlier;
        for (Region &side : op.getRegions()) {
          Effects onSide = before;
          for (Block &nested : side)
            addBlock(nested, onSide);
          earlier.writes.insert_range(onSide.writes);
        }
      } else if (hasInputs && (load ? spaceOf(load.getBuffer()) != Space::Local &&
                                          !earlier.mayWrite(load.getBuffer())
                                    : op.getNumRegions() == 0 && isMemoryEffectFree(&op))) {
        ops.insert(&op);
      } else {
        earlier.writes.insert_range(Effects::of(&op).writes);
      }
    }
  }

  Value guardOf(ScalarBuilder &b, Operation *op, const IRMapping &mapping) {
    Value guard;
    for (; op->getParentOp() != loop; op = op->getParentOp()) {
      auto branch = cast<scf::IfOp>(op->getParentOp());
      Value condition = mapping.lookupOrDefault(branch.getCondition());
      guard = b.both(guard, op->getBlock() == branch.thenBlock() ? condition : b.negate(condition));
    }
    return guard;
  }

  ParallelOp loop;
  SetVector<Operation *> ops;
};
} // namespace

/// Whether `write` may hit what `load` reads in another iteration. Within one tensor that is left
/// to `tile-find-reductions`, unless the loop names an engine, and so stands for a copy.
static bool mayOverwrite(const ElementAccess &write, LoadOp load) {
  return write.isWrite && spaceOf(write.buffer) == Space::Global &&
         mayAlias(write.buffer, load.getBuffer()) &&
         (write.buffer != load.getBuffer() || load->getParentOfType<ParallelOp>().getEngine());
}

static SmallVector<LoadOp> clobberedLoads(ParallelOp loop, const ReplayableSlice &replayable) {
  // One write of each tensor stands for all.
  DenseSet<Value> seen;
  SmallVector<ElementAccess> writes;
  for (const ElementAccess &access : elementAccessesIn(loop))
    if (access.isWrite && seen.insert(access.buffer).second)
      writes.push_back(access);
  return llvm::filter_to_vector(collect<LoadOp>(loop), [&](LoadOp load) {
    return replayable.contains(load) && load.getType().isIntOrFloat() &&
           llvm::any_of(writes,
                        [&](const ElementAccess &write) { return mayOverwrite(write, load); });
  });
}

static void hoistLoads(ParallelOp loop) {
  ReplayableSlice replayable(loop);
  SmallVector<LoadOp> loads = clobberedLoads(loop, replayable);
  ScalarBuilder b(loop);
  SmallVector<Value> values, saved;
  for (LoadOp load : loads) {
    remarkMissed(load, "read-before-writes",
                 "{buffer} is read before the statement writes anything, as it may overlap what is "
                 "written",
                 {{"buffer", load.getBuffer()}});
    auto type = FragmentType::get(b.getContext(), loop.getExtents(),
                                  getElementTypeOrSelf(load.getBuffer()), {});
    values.push_back(load);
    saved.push_back(AllocOp::create(b, type, bareNameOf(load.getBuffer()) + " (saved)"));
  }
  b.parallel(loop.getExtents(), [&](ValueRange position) {
    for (auto [value, fragment] : llvm::zip(replayable.replay(b, position, values), saved))
      StoreOp::create(b, value, fragment, position);
  });
  for (auto [load, fragment] : llvm::zip(loads, saved)) {
    b.setInsertionPoint(load);
    load.replaceAllUsesWith(LoadOp::create(b, fragment, loop.getIndices()).getResult());
    load.erase();
  }
}

/// Builds the test of whether the last iteration writes above where it reads.
static Value writesAhead(ScalarBuilder &b, ParallelOp loop, ValueRange extents) {
  ReplayableSlice replayable(loop);
  LoadOp load = clobberedLoads(loop, replayable).front();
  auto last = llvm::map_to_vector(extents,
                                  [&](Value extent) { return b.max(b.add(extent, -1), b.i32(0)); });
  auto addressOf = [&](ArrayRef<Value> place) -> Value {
    SmallVector<Value> values = replayable.replay(b, last, place);
    return AddressOp::create(b, values.front(), ArrayRef(values).drop_front());
  };
  for (const ElementAccess &write : elementAccessesIn(loop)) {
    SmallVector<Value> from{load.getBuffer()}, to{write.buffer};
    llvm::append_range(from, load.getIndices());
    llvm::append_range(to, write.indices);
    if (!mayOverwrite(write, load) ||
        !llvm::all_of(to, [&](Value value) { return replayable.provides(value); }))
      continue;
    Value source = addressOf(from);
    // The top 16 bits of a pointer may be a tag, and two tensors that overlap agree in the rest.
    return b.less(b.mul(b.sub(source, addressOf(to)), int64_t{1} << 16), 0);
  }
  return b.zero(b.getI1Type());
}

/// Replaces `loop` by serial loops over chunks of at most `room` iterations, and returns the loop
/// over one chunk.
static ParallelOp cutIntoChunks(ParallelOp loop, int64_t room) {
  ScalarBuilder b(loop);
  SmallVector<Value> extents =
      llvm::map_to_vector(loop.getMixedExtents(), [&](OpFoldResult extent) {
        auto dynamic = dyn_cast<Value>(extent);
        return dynamic ? dynamic : b.i32(*getConstantIntValue(extent));
      });
  // A chunk is whole rows or part of one, so that chunks follow each other in memory.
  SmallVector<int64_t> shape(loop.getExtents());
  for (int64_t &extent : llvm::reverse(shape)) {
    bool fits = ShapedType::isStatic(extent) && extent <= room;
    extent = fits ? extent : room;
    room /= extent;
  }

  Value isBackward = writesAhead(b, loop, extents);
  SmallVector<Value> starts;
  for (auto [extent, size] : llvm::zip(extents, shape)) {
    Value count = b.createOrFold<arith::CeilDivSIOp>(extent, b.i32(size)), chunk = b.i32(0);
    if (!isOneInteger(count)) {
      auto serial = scf::ForOp::create(b, b.i32(0), count, b.i32(1));
      b.setInsertionPointToStart(serial.getBody());
      Value step = serial.getInductionVar();
      chunk = b.select(isBackward, b.sub(b.add(count, -1), step), step);
    }
    starts.push_back(b.mul(chunk, size));
  }
  ParallelOp chunk = b.parallel(shape, [&](ValueRange position) {
    IRMapping mapping;
    Value isInside;
    for (auto [dim, index] : llvm::enumerate(loop.getIndices())) {
      mapping.map(index, b.add(starts[dim], position[dim]));
      if (ShapedType::isDynamic(loop.getExtents()[dim]) || loop.getExtents()[dim] % shape[dim] != 0)
        isInside = b.both(isInside, b.less(position[dim], b.sub(extents[dim], starts[dim])));
    }
    b.when(isInside, [&] {
      for (Operation &op : *loop.getBody())
        b.clone(op, mapping);
    });
  });
  copyHints(loop, chunk);
  loop.erase();
  return chunk;
}

static void separate(ParallelOp loop, const Divergence &divergence) {
  auto loads = std::ssize(clobberedLoads(loop, ReplayableSlice(loop)));
  if (loads == 0 || loop.getExtents().empty() || llvm::is_contained(loop.getExtents(), 0))
    return;
  // A loop cannot be split if its iterations depend on their thread, or synchronize with others.
  SetVector<Value> inputs;
  getUsedValuesDefinedAbove(loop.getBodyRegion(), inputs);
  if (loop.getLayout() || divergence.varies(inputs.getArrayRef()) || synchronizes(loop) ||
      containsOp(loop, [](Operation *op) { return isThreadVarying(op) || isa<AsyncLoadOp>(op); }))
    return;
  int64_t threads = threadsOf(loop).size();
  bool fits = loop.hasStaticExtents() &&
              ShapedType::getNumElements(loop.getExtents()) <= threads * kMostHeld / loads;
  // Registers cannot be indexed by the number of a chunk.
  bool usesFragments = llvm::any_of(elementAccessesIn(loop), [](const ElementAccess &access) {
    return spaceOf(access.buffer) == Space::Fragment;
  });
  if (fits || (usesFragments && loop.hasStaticExtents()))
    return hoistLoads(loop);
  hoistLoads(cutIntoChunks(loop, threads * std::max<int64_t>(1, kHeldOfChunk / loads)));
}

static void separate(CopyOp copy) {
  Value source = copy.getSource(), dest = copy.getDest();
  if (copy.getResult() || !mayAlias(source, dest))
    return;
  auto runsBackwards = [](Value tile) {
    return llvm::any_of(Window::of(tile).steps, [](int64_t step) { return step < 0; });
  };
  ShapedType type = shapedTypeOf(source);
  if (!type.hasStaticShape() ||
      (spaceOf(source) == Space::Global && !runsBackwards(source) && !runsBackwards(dest) &&
       type.getNumElements() > threadsOf(copy).size() * kMostHeld)) {
    copy.setEngine(copy.getEngine().value_or(Engine::Threads));
    expandCopy(copy);
    return;
  }
  ScalarBuilder b(copy);
  Value saved = allocFragment(b, source, getElementTypeOrSelf(dest), "copy");
  b.setInsertionPointAfter(copy);
  CopyOp::create(b, saved, dest).setAdds(copy.getAdds());
  copy.getDestMutable().assign(saved);
  copy.setAdds(false);
}

void separateOverlaps(KernelOp kernel) {
  for (CopyOp copy : collect<CopyOp>(kernel))
    separate(copy);
  Divergence divergence(kernel);
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    separate(loop, divergence);
}

} // namespace mlir::tile
