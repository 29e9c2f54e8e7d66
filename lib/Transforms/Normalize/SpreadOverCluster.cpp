// Gives each block of a cluster a part of a row that is too long for one:
//
//   parallel j in 65536: x[j] = X[r, j]       parallel j in 16384: x[j] = X[r, 16384 * rank + j]
//   reduce x into peak                    =>  reduce x into peak
//                                             combine the peaks of all the blocks
//
// Fragments with that dimension, and the loops that sweep it, are *parted*. Every block carries out
// all the other statements, and so has the same values and takes the same branches. Only the first
// block makes their writes to global memory.

#include "tile/Layout/AccessCosts.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Normalize/Reductions.h"
#include "tile/Transforms/Normalize/Threads.h"

namespace mlir::tile {

namespace {
class Spreader {
public:
  Spreader(KernelOp kernel, int64_t blocks) : kernel(kernel), blocks(blocks) {
    for (AllocOp alloc : collect<AllocOp>(kernel))
      if (spaceOf(alloc) == Space::Fragment)
        for (int64_t extent : shapedTypeOf(alloc).getShape())
          length = std::max(length, extent);
    // Parts that start at a multiple of this keep the accesses as wide as they were.
    part = llvm::divideCeilSigned(length, blocks * kLongestRun) * kLongestRun;
  }

  /// Finds the parted loops, and whether each block can do without the other parts.
  bool analyze();
  void rewrite(unsigned gridDim);

private:
  /// The parted dimension of a fragment.
  std::optional<int64_t> dimOf(Value tile) const {
    ArrayRef<int64_t> shape = shapedTypeOf(tile).getShape();
    if (spaceOf(tile) != Space::Fragment || !llvm::is_contained(shape, length))
      return std::nullopt;
    return llvm::find(shape, length) - shape.begin();
  }
  bool isParted(Operation *statement) const {
    auto loop = dyn_cast<ParallelOp>(statement);
    return loop && loops.contains(loop);
  }
  bool canStayApart(Operation *statement);
  void orderBlocks();
  void partLoop(ParallelOp loop, BlockArgument index);
  void neutralizePadding(ScalarBuilder &b, Value fragment, int64_t dim, Combiner combiner);
  /// Combines the `totals` of those blocks for which `counts` gives true or null.
  void exchange(ScalarBuilder &b, Value totals, Combiner combiner,
                function_ref<Value(int64_t)> counts);
  void joinScan(ScanOp scan);

  KernelOp kernel;
  int64_t blocks, length = 0, part;
  /// Each parted loop, and its index along the parted dimension.
  llvm::MapVector<ParallelOp, BlockArgument> loops;
  SmallVector<Operation *> statements;
  Value rank;
};
} // namespace

static SmallVector<Value> globalRootsIn(const SetVector<Value> &roots) {
  return llvm::filter_to_vector(roots, [](Value root) { return spaceOf(root) == Space::Global; });
}

static void synchronizeCluster(ScalarBuilder &b) {
  ClusterArriveOp::create(b);
  ClusterWaitOp::create(b);
}

bool Spreader::canStayApart(Operation *statement) {
  Effects effects = Effects::of(statement);
  if (isParted(statement))
    return llvm::all_of(effects.writes, [&](Value root) {
      return spaceOf(root) == Space::Global || dimOf(root) ||
             statement->isAncestor(root.getDefiningOp());
    });
  // The first block's write could overtake the reads of the others.
  return !containsOp(statement, [&](Operation *op) {
    return op->getNumRegions() == 0 && !isa<AtomicOp>(op) &&
           llvm::any_of(globalRootsIn(effects.writes),
                        [&](Value root) { return Effects::of(op).mayRead(root); });
  });
}

bool Spreader::analyze() {
  for (AllocOp alloc : collect<AllocOp>(kernel)) {
    if (!dimOf(alloc))
      continue;
    if (llvm::count(shapedTypeOf(alloc).getShape(), length) > 1)
      return false;
    for (Operation *user : alloc->getUsers()) {
      if (isa<ReduceOp, ScanOp>(user))
        continue;
      auto loop = user->getParentOfType<ParallelOp>();
      if (!loop || !isa<LoadOp, StoreOp, AccumulateOp>(user))
        return false;
      auto index = dyn_cast<BlockArgument>(elementAccessesIn(user).front().indices[*dimOf(alloc)]);
      if (!index || index.getOwner() != loop.getBody() ||
          loop.getExtents()[index.getArgNumber()] != length ||
          loops.try_emplace(loop, index).first->second != index)
        return false;
    }
  }
  statements = collectIf(kernel, [](Operation *op) {
    return isa<ParallelOp>(op) || (op->getNumRegions() == 0 && !isMemoryEffectFree(op) &&
                                   !isAllocation(op) && !op->getParentOfType<ParallelOp>());
  });
  return llvm::all_of(statements, [&](Operation *op) { return canStayApart(op); });
}

/// The statements of one block see each other's writes, so those of the cluster must too.
void Spreader::orderBlocks() {
  auto effects = llvm::map_to_vector<0>(statements, [](Operation *statement) {
    Effects all = Effects::of(statement), global;
    global.reads.insert_range(globalRootsIn(all.reads));
    global.writes.insert_range(globalRootsIn(all.writes));
    return global;
  });
  Effects later;
  for (auto [statement, own] : llvm::reverse(llvm::zip(statements, effects))) {
    Effects next = later;
    for (Operation *loop = statement->getParentOp(); loop != kernel; loop = loop->getParentOp())
      if (isa<LoopLikeOpInterface>(loop)) {
        next.reads.insert_range(Effects::of(loop).reads);
        next.writes.insert_range(Effects::of(loop).writes);
      }
    if (own.conflictsWith(next)) {
      ScalarBuilder b(statement);
      b.setInsertionPointAfter(statement);
      synchronizeCluster(b);
    }
    later.reads.insert_range(own.reads);
    later.writes.insert_range(own.writes);
  }
}

void Spreader::partLoop(ParallelOp loop, BlockArgument index) {
  SmallVector<int64_t> extents(loop.getExtents());
  extents[index.getArgNumber()] = part;
  loop.setExtents(extents);
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : index.getUses()) {
    SmallVector<ElementAccess> accesses = elementAccessesIn(use.getOwner());
    std::optional<int64_t> dim = isa<ElementAccessOpInterface>(use.getOwner())
                                     ? dimOf(accesses.front().buffer)
                                     : std::nullopt;
    if (!dim || accesses.front().indices.getBeginOperandIndex() + *dim != use.getOperandNumber())
      uses.push_back(&use);
  }
  auto body = llvm::to_vector(llvm::make_pointer_range(*loop.getBody()));
  ScalarBuilder b(body.front());
  Value whole = b.add(b.mul(rank, part), index);
  for (OpOperand *use : uses)
    use->set(whole);
  if (part * blocks > length)
    b.when(b.less(whole, length), [&] {
      for (Operation *op : body)
        op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
    });
}

void Spreader::neutralizePadding(ScalarBuilder &b, Value fragment, int64_t dim, Combiner combiner) {
  if (part * blocks == length)
    return;
  Value neutral = neutralOf(b, combiner, getValueType(fragment.getType()));
  b.parallel(shapedTypeOf(fragment).getShape(), [&](ValueRange at) {
    b.when(b.negate(b.less(b.add(b.mul(rank, part), at[dim]), length)),
           [&] { StoreOp::create(b, neutral, fragment, at); });
  });
}

void Spreader::exchange(ScalarBuilder &b, Value totals, Combiner combiner,
                        function_ref<Value(int64_t)> counts) {
  ArrayRef<int64_t> shape = shapedTypeOf(totals).getShape();
  SmallVector<int64_t> stacked{blocks};
  llvm::append_range(stacked, shape);
  Value received;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(kernel.getBody());
    received = allocShared(b, stacked, getElementTypeOrSelf(totals),
                           bareNameOf(totals) + " (of each block)");
  }
  auto rowOf = [](Value block, ValueRange at) {
    SmallVector<Value> indices{block};
    llvm::append_range(indices, at);
    return indices;
  };
  // The peers have started, and have read what an earlier iteration sent them.
  synchronizeCluster(b);
  for (int64_t peer : llvm::seq(blocks)) {
    Value to = b.i32(peer);
    b.parallel(shape, [&](ValueRange at) {
      PeerStoreOp::create(b, LoadOp::create(b, totals, at), received, rowOf(rank, at), to);
    });
  }
  synchronizeCluster(b);
  b.parallel(shape, [&](ValueRange at) {
    Value neutral = neutralOf(b, combiner, getValueType(totals.getType())), total;
    for (int64_t peer : llvm::seq(blocks)) {
      Value term =
          b.select(counts(peer), LoadOp::create(b, received, rowOf(b.i32(peer), at)), neutral);
      total = total ? b.combine(combiner, total, term) : term;
    }
    StoreOp::create(b, total, totals, at);
  });
}

void Spreader::joinScan(ScanOp scan) {
  Value x = scan.getFragment();
  auto dim = static_cast<int64_t>(scan.getDim());
  ScalarBuilder b(scan);
  neutralizePadding(b, x, dim, scan.getCombiner());
  SmallVector<int64_t> shape(shapedTypeOf(x).getShape());
  shape[dim] = 1;
  Value carry = allocFragment(b, shape, getElementTypeOrSelf(x), bareNameOf(x) + " (carry)");
  ReduceOp::create(b, scan.getCombiner(), x, carry, dim);
  exchange(b, carry, scan.getCombiner(), [&](int64_t peer) {
    return scan.getReverse() ? b.less(rank, peer) : b.less(b.i32(peer), rank);
  });
  b.setInsertionPointAfter(scan);
  b.parallel(shapedTypeOf(x).getShape(), [&](ValueRange at) {
    SmallVector<Value> line(at);
    line[dim] = b.i32(0);
    Value before = LoadOp::create(b, carry, line), own = LoadOp::create(b, x, at);
    StoreOp::create(b, b.combine(scan.getCombiner(), before, own), x, at);
  });
}

void Spreader::rewrite(unsigned gridDim) {
  ScalarBuilder b(kernel);
  kernel.getGridMutable()[gridDim].assign(b.i32(blocks));
  SmallVector<int64_t> cluster(kernel.getGrid().size(), 1);
  cluster[gridDim] = blocks;
  kernel.setCluster(cluster);
  kernel.removeRasterGroupAttr();
  b.setInsertionPointToStart(kernel.getBody());
  rank = kernel.getBody()->getArgument(gridDim);
  rank.replaceAllUsesWith(b.i32(0));

  orderBlocks();
  for (Operation *statement :
       llvm::make_filter_range(statements, [&](auto *op) { return !isParted(op); }))
    for (Operation *op : collectIf(statement, [](Operation *op) {
           return op->getNumRegions() == 0 && !globalRootsIn(Effects::of(op).writes).empty();
         })) {
      b.setInsertionPoint(op);
      b.when(b.equal(rank, 0),
             [&] { op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint()); });
    }
  for (auto [loop, index] : loops)
    partLoop(loop, index);

  auto reductions = llvm::filter_to_vector(collect<ReduceOp>(kernel), [&](ReduceOp op) {
    return dimOf(op.getSource()) == static_cast<int64_t>(op.getDim());
  });
  auto scans = llvm::filter_to_vector(collect<ScanOp>(kernel), [&](ScanOp op) {
    return dimOf(op.getFragment()) == static_cast<int64_t>(op.getDim());
  });
  for (AllocOp alloc : collect<AllocOp>(kernel))
    if (std::optional<int64_t> dim = dimOf(alloc)) {
      SmallVector<int64_t> shape(shapedTypeOf(alloc).getShape());
      shape[*dim] = part;
      alloc.getBuffer().setType(
          FragmentType::get(b.getContext(), shape, getElementTypeOrSelf(alloc.getType()), {}));
    }
  for (ReduceOp reduce : reductions) {
    ScalarBuilder at(reduce);
    neutralizePadding(at, reduce.getSource(), static_cast<int64_t>(reduce.getDim()),
                      reduce.getCombiner());
    at.setInsertionPointAfter(reduce);
    exchange(at, reduce.getDest(), reduce.getCombiner(), [](int64_t) { return Value(); });
  }
  for (ScanOp scan : scans)
    joinScan(scan);
}

LogicalResult spreadOverCluster(KernelOp kernel, int64_t blocks) {
  auto spare = llvm::find_if(kernel.getGrid(), [](Value extent) { return isOneInteger(extent); });
  bool usesOldValue =
      containsOp(kernel, [](Operation *op) { return isa<AtomicOp>(op) && !op->use_empty(); });
  if (spare == kernel.getGrid().end() || kernel.getCluster() || usesOldValue)
    return failure();
  // The analysis wants copies as loops, which is wasteful if the answer is no. So it gets a clone.
  auto trial = cast<KernelOp>(OpBuilder(kernel).clone(*kernel));
  expandCopiesAndFills(trial);
  bool isPossible = Spreader(trial, blocks).analyze();
  trial.erase();
  if (!isPossible)
    return failure();
  expandCopiesAndFills(kernel);
  Spreader spreader(kernel, blocks);
  spreader.analyze();
  spreader.rewrite(spare - kernel.getGrid().begin());
  return success();
}

} // namespace mlir::tile
