// A row of an odd pitch starts anywhere, so no run of a loop over it is known to be aligned. Turned
// by a few places, all its runs are, but for the last, which takes both of the row's edges:
//
//   parallel j in 4096:            shift = the elements from X[r, 0] to a multiple of 16 bytes
//     x[j] = X[r, j]         =>    parallel j in 4096:
//                                    x[j] = X[r, (j + shift) % 4096]
//
// A fragment then holds its row turned, so all the loops that sweep it turn alike, and a reduction
// of the row does not mind. Any shift gives the same result, as each run tests its own address.

#include "tile/Analysis/AlignmentGuess.h"
#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/LayoutObservers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

namespace {
/// The loops and the fragments that must be turned together.
class Sweep {
public:
  Sweep(ParallelOp first, const ThreadObservers &observers, const Chip &chip)
      : length(first.getExtents().back()), observers(observers), chip(chip) {
    loops.insert(first);
  }

  /// Finds them, and gives whether they can be turned.
  bool gather();
  /// Turns them, if that makes their accesses wider.
  void peel();

  SetVector<ParallelOp> loops;

private:
  bool addLoop(ParallelOp loop);
  bool addFragment(Value fragment);
  /// The statement before which the shift must be chosen.
  Operation *findStart() const;
  /// Builds `index` at a run's start, less any multiples of `width`. Without a builder it only
  /// lists the values that this takes. Gives nothing if one of them does not exist yet at `start`.
  std::optional<Value> residueOf(Value index, Operation *start, SmallVector<Value> &terms,
                                 ScalarBuilder *b);
  void turn(ParallelOp loop, Value shift);

  int64_t length, width = 1;
  const ThreadObservers &observers;
  const Chip &chip;
  SetVector<Value> fragments;
  /// The accesses of global memory that go along the row.
  SmallVector<ElementAccess> streams;
  IntegerFacts facts;
};
} // namespace

static bool follows(Value value, ParallelOp loop) {
  Value column = loop.getIndices().back();
  auto usesColumn = [&](Operation *op) {
    return llvm::any_of(column.getUsers(), [&](Operation *user) { return op->isAncestor(user); });
  };
  Operation *op = value.getDefiningOp();
  return value == column || (op && loop->isAncestor(op) &&
                             (usesColumn(op) || llvm::any_of(inputsWithin(loop, op), usesColumn)));
}

bool Sweep::addLoop(ParallelOp loop) {
  // In a serial loop, the thread with the edges would wait for memory twice in every step, which
  // costs more than narrow accesses do.
  if (!loop.hasStaticExtents() || loop.getExtents().empty() || loop.getExtents().back() != length ||
      loop->getParentOfType<LoopLikeOpInterface>() || loop.getLayout() || loop.getPin() ||
      loop.getMaxVector() || observers.ofStatement(loop) || !AlignmentGuess::of(loop).empty() ||
      containsOp(loop, isObservable))
    return false;
  ContiguityAnalysis along(facts, loop, std::ssize(loop.getExtents()) - 1);
  for (const ElementAccess &access : elementAccessesIn(loop)) {
    auto moves = [&](Value index) { return follows(index, loop); };
    if (!access.indices.empty() && llvm::any_of(access.indices.drop_back(), moves))
      return false;
    if (llvm::none_of(access.indices, moves)) {
      if (access.isWrite && spaceOf(access.buffer) == Space::Local)
        return false;
    } else if (spaceOf(access.buffer) == Space::Fragment) {
      fragments.insert(access.buffer);
    } else if (spaceOf(access.buffer) == Space::Global && isa<LoadOp, StoreOp>(access.op) &&
               along.isContiguous(access.buffer, access.indices)) {
      // A vector that every row uses stays in the cache, where narrow loads cost little.
      if (!access.isWrite && shapedTypeOf(access.buffer).getShape() == ArrayRef(length))
        continue;
      if (along.vectorWidth(access.buffer, access.indices, 2) > 1)
        return false;
      streams.push_back(access);
    } else {
      return false;
    }
  }
  return true;
}

bool Sweep::addFragment(Value fragment) {
  auto alloc = fragment.getDefiningOp<AllocOp>();
  ShapedType type = shapedTypeOf(fragment);
  if (!alloc || alloc.getPin() || layoutOf(fragment) || type.getShape().back() != length)
    return false;
  return llvm::all_of(fragment.getUsers(), [&](Operation *user) {
    if (auto reduce = dyn_cast<ReduceOp>(user))
      return reduce.getDest() != fragment && std::cmp_equal(reduce.getDim(), type.getRank() - 1);
    auto loop = user->getParentOfType<ParallelOp>();
    if (!loop || loop.getExtents().empty() || !isa<LoadOp, StoreOp, AccumulateOp>(user))
      return false;
    loops.insert(loop);
    return elementAccessesIn(user).front().indices.back() == loop.getIndices().back();
  });
}

bool Sweep::gather() {
  for (size_t loop = 0, fragment = 0; loop < loops.size(); ++loop) {
    if (!addLoop(loops[loop]))
      return false;
    for (; fragment < fragments.size(); ++fragment)
      if (!addFragment(fragments[fragment]))
        return false;
  }
  return true;
}

Operation *Sweep::findStart() const {
  SmallVector<Operation *> uses(loops.begin(), loops.end());
  for (Value fragment : fragments)
    llvm::append_range(uses, fragment.getUsers());
  auto isCommon = [&](Block *block) {
    return llvm::all_of(uses, [&](Operation *use) { return block->findAncestorOpInBlock(*use); });
  };
  Block *block = uses.front()->getBlock();
  while (!isCommon(block))
    block = block->getParentOp()->getBlock();
  for (Operation *&use : uses)
    use = block->findAncestorOpInBlock(*use);
  return *llvm::min_element(uses, std::mem_fn(&Operation::isBeforeInBlock));
}

std::optional<Value> Sweep::residueOf(Value index, Operation *start, SmallVector<Value> &terms,
                                      ScalarBuilder *b) {
  Operation *op = index.getDefiningOp();
  auto loop = op ? ParallelOp() : dyn_cast<ParallelOp>(index.getParentBlock()->getParentOp());
  if (facts.multipleOf(index) >= width ||
      (loop && (index == loop.getIndices().back() ||
                loop.getExtents()[cast<BlockArgument>(index).getArgNumber()] == 1)))
    return b ? b->i32(0) : Value();
  if (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ExtSIOp>(op)) {
    SmallVector<Value> parts;
    for (Value operand : op->getOperands()) {
      std::optional<Value> part = residueOf(operand, start, terms, b);
      if (!part)
        return std::nullopt;
      parts.push_back(*part);
    }
    if (!b || parts.size() == 1)
      return parts.front();
    return isa<arith::AddIOp>(op)   ? b->add(parts[0], parts[1])
           : isa<arith::SubIOp>(op) ? b->sub(parts[0], parts[1])
                                    : b->mul(parts[0], parts[1]);
  }
  if (std::optional<int64_t> known = getConstantIntValue(index)) {
    terms.push_back(index);
    return b ? b->i32(*known % width) : Value();
  }
  Operation *statement = index.getParentBlock()->findAncestorOpInBlock(*start);
  if (!statement || (op && !op->isBeforeInBlock(statement)))
    return std::nullopt;
  terms.push_back(index);
  return index;
}

void Sweep::turn(ParallelOp loop, Value shift) {
  Value column = loop.getIndices().back();
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : column.getUses()) {
    SmallVector<ElementAccess> accesses = elementAccessesIn(use.getOwner());
    if (!isa<ElementAccessOpInterface>(use.getOwner()) ||
        !fragments.contains(accesses.front().buffer) ||
        &use != &accesses.front().indices.getBase()[accesses.front().indices.size() - 1])
      uses.push_back(&use);
  }
  if (uses.empty())
    return;
  ScalarBuilder b(&loop.getBody()->front());
  Value turned = ModOp::create(b, b.add(column, shift), b.i32(length));
  for (OpOperand *use : uses)
    use->set(turned);
}

void Sweep::peel() {
  auto *lead = llvm::min_element(streams, [](const ElementAccess &a, const ElementAccess &b) {
    return elementBytes(a.buffer) < elementBytes(b.buffer);
  });
  // Elements of four bytes fill their sectors one by one.
  if (lead == streams.end() || elementBytes(lead->buffer) >= 4)
    return;
  width = chip.vectorBytes / elementBytes(lead->buffer);

  // Rows that start at other places than the lead's would only get worse.
  Operation *start = findStart();
  auto describe = [&](const ElementAccess &access) -> std::optional<SmallVector<Value>> {
    SmallVector<Value> terms;
    for (Value index : access.indices)
      if (!residueOf(index, start, terms, nullptr))
        return std::nullopt;
    return terms;
  };
  auto isAlike = [&](const ElementAccess &access) {
    return describe(access) == describe(*lead) &&
           shapedTypeOf(access.buffer).getShape().drop_front() ==
               shapedTypeOf(lead->buffer).getShape().drop_front();
  };
  if (!isa<BlockArgument>(lead->buffer) || !describe(*lead) || !llvm::all_of(streams, isAlike))
    return;

  ScalarBuilder b(start);
  SmallVector<Value> terms;
  auto indices = llvm::map_to_vector(
      lead->indices, [&](Value index) { return *residueOf(index, start, terms, &b); });
  Value address = b.resize(AddressOp::create(b, lead->buffer, indices), b.getI32Type());
  Value shift =
      b.div(b.rem(b.sub(b.i32(0), address), chip.vectorBytes), elementBytes(lead->buffer));
  remarkPassed(lead->op->getParentOfType<ParallelOp>(), "edges-peeled",
               "loop: the edges of each row of {buffer} are peeled, so that the rest is aligned",
               {{"buffer", lead->buffer}});
  for (const ElementAccess &access : streams)
    access.op->setAttr(kPeeledAttr, b.getUnitAttr());
  for (ParallelOp each : loops)
    turn(each, shift);
}

void peelEdges(KernelOp kernel, const Chip &chip, bool withFragments) {
  // In a shorter row, too many warps would meet an edge.
  constexpr int64_t kShortest = 4096;
  auto candidates = llvm::filter_to_vector(collect<ParallelOp>(kernel), [&](ParallelOp loop) {
    return !loop.getExtents().empty() && loop.getExtents().back() >= kShortest &&
           fragmentAccessesIn(loop).empty() != withFragments;
  });
  if (candidates.empty() || chip.vendor != Vendor::Nvidia ||
      hasOption(kernel, "disable_edge_peeling"))
    return;
  ThreadObservers observers(kernel);
  DenseSet<ParallelOp> seen;
  for (ParallelOp loop : candidates) {
    if (seen.contains(loop))
      continue;
    Sweep sweep(loop, observers, chip);
    if (sweep.gather())
      sweep.peel();
    seen.insert_range(sweep.loops);
  }
}

} // namespace mlir::tile
