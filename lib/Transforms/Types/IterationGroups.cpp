// Unrolls a loop so that one iteration has all the elements of a byte:
//
//   parallel j in 80:              parallel j in 40:
//     Q[j] = f(j)          =>        Q[2 j], Q[2 j + 1] = f(2 j), f(2 j + 1)
//
// The members of a group still run one after another. Only these move, and so have rules:
//  1. A store waits for the end of its group. Nothing else in the loop may touch its buffer,
//     but for earlier loads of the same element.
//  2. What precedes a branch around the store is done for all members before the branch is. So it
//     may neither write, nor read what the loop writes.

#include "tile/Analysis/Aliases.h"
#include "tile/Transforms/Types/Indices.h"
#include "tile/Transforms/Types/NarrowTypes.h"

namespace mlir::tile {

namespace {
/// Tells which values are the same for all the members of a group.
class Uniformity {
public:
  Uniformity(BlockArgument index, int64_t size) : index(index), size(size) {
    // One sweep in the order of the text sees each definition before its uses.
    varying.insert(index);
    Effects effects = Effects::of(index.getOwner()->getParentOp());
    for (Operation &top : *index.getOwner()) {
      top.walk<WalkOrder::PreOrder>([&](Operation *op) {
        auto load = dyn_cast<LoadOp>(op);
        bool isFunction = load ? !effects.mayWrite(load.getBuffer())
                               : op->getNumRegions() == 0 && isMemoryEffectFree(op);
        if (!isFunction || !holdsForAll(op->getOperands()))
          varying.insert_range(op->getResults());
      });
    }
  }

  bool holdsForAll(ValueRange values) const {
    return llvm::none_of(values, [&](Value value) { return varying.contains(value); });
  }

  /// Whether the members have consecutive values, of which the first is a multiple of `size`.
  bool isAlignedRun(Value value) const {
    IndexSum sum(value);
    auto *own = llvm::find(sum.terms, std::pair<Value, int64_t>(index, 1));
    if (own == sum.terms.end())
      return false;
    sum.terms.erase(own);
    return holdsForAll(llvm::to_vector(llvm::make_first_range(sum.terms))) &&
           sum.isMultipleOf(size);
  }

  bool isOneByte(ValueRange indices) const {
    return holdsForAll(indices.drop_back()) && isAlignedRun(indices.back());
  }

  bool agreeOn(Value condition) const {
    if (holdsForAll(condition))
      return true;
    if (auto both = condition.getDefiningOp<arith::AndIOp>())
      return agreeOn(both.getLhs()) && agreeOn(both.getRhs());
    auto test = condition.getDefiningOp<arith::CmpIOp>();
    using Predicate = arith::CmpIPredicate;
    return test && llvm::is_contained({Predicate::slt, Predicate::sge}, test.getPredicate()) &&
           isAlignedRun(test.getLhs()) && holdsForAll(test.getRhs()) &&
           IndexSum(test.getRhs()).isMultipleOf(size);
  }

private:
  Value index;
  int64_t size;
  DenseSet<Value> varying;
};
} // namespace

/// A copy within one tensor, whose loads `tile-simplify` moves ahead of all its stores.
static bool readsFirst(Operation *loop) {
  auto parallel = dyn_cast<ParallelOp>(loop);
  return parallel && parallel.getEngine();
}

static Operation *lastStatementOf(Block *block) {
  return block->mightHaveTerminator() ? block->back().getPrevNode() : &block->back();
}

/// Rule 2.
static bool canEnterTogether(scf::IfOp branch, Operation *loop) {
  Effects written = Effects::of(loop);
  return branch.getNumResults() == 0 && branch.getElseRegion().empty() &&
         branch == lastStatementOf(branch->getBlock()) &&
         std::all_of(branch->getBlock()->begin(), branch->getIterator(), [&](Operation &op) {
           Effects effects = Effects::of(&op);
           return effects.writes.empty() && (readsFirst(loop) || !effects.conflictsWith(written));
         });
}

/// Rule 1.
static bool canWait(const ElementAccess &store, Operation *loop) {
  Value buffer = store.buffer;
  return !containsOp(loop, [&](Operation *op) {
    if (op == store.op || op->getNumRegions() != 0 || !Effects::of(op).touches(buffer))
      return false;
    auto load = dyn_cast<LoadOp>(op);
    if (!load)
      return true;
    // A parallel loop reads the tensors that merely may overlap before it writes anything.
    if (readsFirst(loop) || (isa<ParallelOp>(loop) && rootOf(load.getBuffer()) != rootOf(buffer)))
      return false;
    Operation *statement = store.op->getBlock()->findAncestorOpInBlock(*op);
    return load.getBuffer() != buffer || !llvm::equal(load.getIndices(), store.indices) ||
           (statement && store.op->isBeforeInBlock(statement));
  });
}

static bool canUnroll(Operation *loop) {
  if (loop->getNumResults() != 0 || synchronizes(loop))
    return false;
  if (auto parallel = dyn_cast<ParallelOp>(loop))
    return !parallel.getLayout() && !parallel.getPin();
  auto serial = dyn_cast<scf::ForOp>(loop);
  return serial && isZeroInteger(serial.getLowerBound()) && isOneInteger(serial.getStep()) &&
         !loop->hasAttr(kStageListAttr) && !containsOp(loop, isCollective);
}

std::optional<IterationGroups> IterationGroups::of(const ElementAccess &access, int64_t size,
                                                   function_ref<bool(Operation *)> isPacked) {
  Operation *loop = access.op->getParentOp();
  while (isa<scf::IfOp>(loop))
    loop = loop->getParentOp();
  if (!canUnroll(loop))
    return std::nullopt;
  Block *body = &loop->getRegion(0).front(), *block = access.isWrite ? access.op->getBlock() : body;
  for (Operation *branch = block->getParentOp(); branch != loop; branch = branch->getParentOp())
    if (!canEnterTogether(cast<scf::IfOp>(branch), loop))
      return std::nullopt;

  for (BlockArgument index : body->getArguments()) {
    Uniformity uniformity(index, size);
    if (!uniformity.isOneByte(access.indices))
      continue;
    SmallVector<ElementAccess> stores = elementAccessesIn(loop);
    llvm::erase_if(stores, [&](const ElementAccess &store) {
      return !store.isWrite || store.op->getBlock() != block || !isPacked(store.op) ||
             !uniformity.isOneByte(store.indices) || !canWait(store, loop);
    });
    if (!access.isWrite || !stores.empty())
      return IterationGroups{loop, index, size, block, stores};
  }
  return std::nullopt;
}

/// Makes the loop count groups. If the last may be short, the body gets a branch that tests the
/// old bound, and this returns it.
static scf::IfOp divideExtent(Operation *loop, BlockArgument index, int64_t size) {
  ScalarBuilder b(loop);
  auto parallel = dyn_cast<ParallelOp>(loop);
  SmallVector<int64_t> shape(parallel ? parallel.getExtents() : ArrayRef<int64_t>());
  unsigned dim = index.getArgNumber();
  OpOperand *bound = nullptr;
  if (!parallel)
    bound = &cast<scf::ForOp>(loop).getUpperBoundMutable();
  else if (ShapedType::isDynamic(shape[dim]))
    bound = &parallel.getDynamicExtentsMutable()[llvm::count_if(ArrayRef(shape).take_front(dim),
                                                                ShapedType::isDynamic)];
  Value extent = bound ? bound->get() : b.i32(shape[dim]);
  bool isWhole = IndexSum(extent).isMultipleOf(size);
  if (!bound) {
    shape[dim] = llvm::divideCeilSigned(shape[dim], size);
    parallel.setExtents(shape);
  } else if (isWhole) {
    bound->set(b.resize(divideIndex(b, IndexSum(extent), size).first, extent.getType()));
  } else {
    bound->set(b.createOrFold<arith::CeilDivSIOp>(extent, b.integer(extent.getType(), size)));
  }
  if (isWhole)
    return {};

  Block *body = index.getOwner();
  Block::iterator first = body->begin(), end = std::next(lastStatementOf(body)->getIterator());
  b.setInsertionPointToStart(body);
  auto branch = scf::IfOp::create(b, b.less(index, extent), /*withElseRegion=*/false);
  Block *inside = branch.thenBlock();
  inside->getOperations().splice(inside->begin(), body->getOperations(), first, end);
  return branch;
}

void IterationGroups::merge(StoreFn storeGroup) {
  Block *body = index.getOwner();
  if (scf::IfOp branch = divideExtent(loop, index, size); branch && block == body)
    block = branch.thenBlock();
  Uniformity uniformity(index, size);
  auto statementsOf = [](Block *source) {
    return llvm::map_to_vector(
        llvm::make_range(source->begin(), std::next(lastStatementOf(source)->getIterator())),
        [](Operation &op) { return &op; });
  };
  SmallVector<Operation *> old = statementsOf(body);

  ScalarBuilder b(old.front());
  SmallVector<IRMapping> members(size);
  Value first = b.mul(index, size);
  for (auto [position, member] : llvm::enumerate(members))
    member.map(index, b.add(first, static_cast<int64_t>(position)));
  auto ofEachMember = [&](Value value) {
    return llvm::map_to_vector(members,
                               [&](IRMapping &member) { return member.lookupOrDefault(value); });
  };

  auto waiting = llvm::map_to_vector(stores, [](const ElementAccess &store) { return store.op; });
  std::function<void(ArrayRef<Operation *>)> emit = [&](ArrayRef<Operation *> ops) {
    auto branch = ops.back()->getBlock() == block ? scf::IfOp() : cast<scf::IfOp>(ops.back());
    for (IRMapping &member : members)
      for (Operation *op : ops)
        if (op != branch && !llvm::is_contained(waiting, op))
          b.clone(*op, member);
    if (!branch) {
      for (Operation *store : waiting)
        storeGroup(elementAccessesIn(b.clone(*store, members.front())).front(),
                   ofEachMember(store->getOperand(0)));
      return;
    }
    SmallVector<Value> conditions = ofEachMember(branch.getCondition());
    // A second clone with one mapping would drop the arguments of the loops inside the branch.
    SmallVector<IRMapping> outside(members);
    auto together = [&] {
      emit(statementsOf(branch.thenBlock()));
      return SmallVector<Value>();
    };
    auto apart = [&] {
      for (IRMapping &member : outside)
        b.clone(*branch, member);
      return SmallVector<Value>();
    };
    if (uniformity.agreeOn(branch.getCondition()))
      b.when(conditions.front(), together);
    else
      b.branch(b.all(conditions), together, apart);
  };
  emit(old);
  for (Operation *op : llvm::reverse(old))
    op->erase();
}

} // namespace mlir::tile
