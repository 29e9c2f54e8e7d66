#include "tile/Analysis/Contiguity.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/AlignmentGuess.h"

namespace mlir::tile {

ContiguityAnalysis::Behaviour ContiguityAnalysis::behaviourOf(Value value, int64_t width) {
  if (!body->getParent()->isAncestor(value.getParentRegion()))
    return {Kind::Constant, facts.multipleOf(value)};
  if (auto cached = cache.find({value, width}); cached != cache.end())
    return cached->second;
  Behaviour behaviour = compute(value, width);
  return cache[{value, width}] = behaviour;
}

bool ContiguityAnalysis::isUnchanged(Value buffer) {
  if (!effects)
    effects = Effects::of(body->getParentOp());
  return !effects->mayWrite(buffer);
}

ContiguityAnalysis::Behaviour ContiguityAnalysis::compute(Value value, int64_t width) {
  auto isConstant = [&](Value operand) {
    return behaviourOf(operand, width).kind == Kind::Constant;
  };
  auto constant = [&] { return Behaviour{Kind::Constant, facts.multipleOf(value)}; };
  constexpr Behaviour kOther{Kind::Other};

  if (auto argument = dyn_cast<BlockArgument>(value)) {
    if (argument.getOwner() == body)
      return argument.getArgNumber() == dim ? Behaviour{Kind::Consecutive, width} : constant();
    scf::ForOp inner = loopCountedBy(value);
    return inner && isConstant(inner.getLowerBound()) && isConstant(inner.getStep()) ? constant()
                                                                                     : kOther;
  }

  Operation *op = value.getDefiningOp();
  auto load = dyn_cast<LoadOp>(op);
  bool isFunction = load
                        ? spaceOf(load.getBuffer()) != Space::Local || isUnchanged(load.getBuffer())
                        : op->getNumRegions() == 0 && isMemoryEffectFree(op);
  if (!isFunction)
    return kOther;
  // An iteration that skips a load does not get its value, and cannot stand for those that do.
  for (Operation *inner = op; load && inner->getBlock() != body; inner = inner->getParentOp())
    if (auto branch = dyn_cast<scf::IfOp>(inner->getParentOp());
        branch && !isConstant(branch.getCondition()))
      return kOther;
  if (llvm::all_of(op->getOperands(), isConstant))
    return constant();
  if (isa<arith::ExtSIOp, arith::TruncIOp, arith::IndexCastOp>(op))
    return bytesOf(value.getType()) >= 4 && bytesOf(op->getOperand(0).getType()) >= 4
               ? behaviourOf(op->getOperand(0), width)
               : kOther;
  if (load || op->getNumOperands() != 2)
    return kOther;

  Behaviour lhs = behaviourOf(op->getOperand(0), width);
  Behaviour rhs = behaviourOf(op->getOperand(1), width);
  auto compare = dyn_cast<arith::CmpIOp>(op);
  bool swapped = lhs.kind == Kind::Constant;
  if (swapped && (compare || isa<arith::AddIOp>(op)))
    std::swap(lhs, rhs);
  if (lhs.kind != Kind::Consecutive || rhs.kind != Kind::Constant)
    return kOther;

  int64_t multiple = std::min(lhs.multiple, rhs.multiple);
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return {Kind::Consecutive, multiple, lhs.repeats};
  int64_t count = width / lhs.repeats, divisor = getConstantIntValue(op->getOperand(1)).value_or(0);
  if (isa<arith::FloorDivSIOp>(op) && divisor > 0 && llvm::isPowerOf2_64(divisor) &&
      divisor < count && lhs.multiple >= divisor)
    return {Kind::Consecutive, lhs.multiple / divisor, lhs.repeats * divisor};
  // A run that is aligned, like the divisor or the bound, never straddles a multiple of that.
  if (multiple < count)
    return kOther;
  if (isa<arith::FloorDivSIOp, ModOp>(op) && facts.rangeOf(op->getOperand(1)).lo >= 0)
    return isa<ModOp>(op) ? Behaviour{Kind::Consecutive, multiple, lhs.repeats}
                          : Behaviour{Kind::Constant};
  using Predicate = arith::CmpIPredicate;
  if (compare &&
      (swapped ? llvm::is_contained({Predicate::sgt, Predicate::sle}, compare.getPredicate())
               : llvm::is_contained({Predicate::slt, Predicate::sge}, compare.getPredicate())))
    return {Kind::Constant};
  return kOther;
}

int64_t ContiguityAnalysis::constancy(Value value, int64_t limit) {
  int64_t width = limit;
  while (width > 1 && behaviourOf(value, width).kind != Kind::Constant)
    width /= 2;
  return width;
}

bool ContiguityAnalysis::countsWithRun(Value value, int64_t width) {
  Behaviour behaviour = behaviourOf(value, width);
  return behaviour.kind == Kind::Consecutive && behaviour.repeats == 1 &&
         behaviour.multiple >= width;
}

bool ContiguityAnalysis::isContiguous(Value buffer, ValueRange indices) {
  return hasUnitInnerStride(buffer) && behaviourOf(indices.back(), 2).kind == Kind::Consecutive;
}

int64_t ContiguityAnalysis::vectorWidth(Value buffer, ValueRange indices, int64_t limit,
                                        int64_t repeats) {
  auto isVector = [&](int64_t width) {
    SmallVector<int64_t> multiples;
    for (auto [position, index] : llvm::enumerate(indices)) {
      Behaviour behaviour = behaviourOf(index, width * repeats);
      if (position + 1 < indices.size()
              ? behaviour.kind != Kind::Constant
              : behaviour.kind != Kind::Consecutive || behaviour.repeats != repeats)
        return false;
      multiples.push_back(behaviour.multiple);
    }
    return facts.isAlignedRun(buffer, multiples, width);
  };
  int64_t width = limit;
  while (width > 1 && !isVector(width))
    width /= 2;
  return std::max<int64_t>(width, 1);
}

std::optional<int64_t> vectorLoopLength(Operation *op) {
  constexpr int64_t kLongest = 64;
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop || !loop->hasAttr(kVectorizeAttr) || loop->getParentOfType<ParallelOp>() ||
      loop.getNumResults() != 0 || !isZeroInteger(loop.getLowerBound()) ||
      !isOneInteger(loop.getStep()))
    return std::nullopt;
  int64_t length = getConstantIntValue(loop.getUpperBound()).value_or(0);
  auto isPlain = [](Operation &nested) {
    return isa<LoadOp, StoreOp, AtomicOp>(nested)
               ? !isHandshake(&nested)
               : nested.getNumRegions() == 0 && isMemoryEffectFree(&nested);
  };
  if (length < 1 || length > kLongest || !llvm::all_of(*loop.getBody(), isPlain))
    return std::nullopt;
  // What is written may be used again only as the iteration's own element of a local buffer.
  IntegerFacts facts;
  ContiguityAnalysis contiguity(facts, loop);
  SmallVector<ElementAccess> accesses = elementAccessesIn(loop);
  for (const ElementAccess &write : accesses)
    for (const ElementAccess &other : accesses)
      if (write.isWrite && other.op != write.op && mayAlias(write.buffer, other.buffer) &&
          (spaceOf(write.buffer) != Space::Local || write.buffer != other.buffer ||
           !llvm::equal(write.indices, other.indices) ||
           !contiguity.isContiguous(write.buffer, write.indices)))
        return std::nullopt;
  return length;
}

/// Whether the iterations along some dimension read the same element, so that few accesses are
/// made.
static bool isBroadcast(IntegerFacts &facts, ParallelOp loop, const ElementAccess &access) {
  return isa<LoadOp>(access.op) &&
         llvm::any_of(llvm::enumerate(loop.getExtents()), [&](auto extent) {
           ContiguityAnalysis along(facts, loop, static_cast<int64_t>(extent.index()));
           return extent.value() != 1 && along.constancy(access.op->getResult(0), 2) == 2;
         });
}

Vectorization preferredVectorization(IntegerFacts &known, ParallelOp loop, const Chip &chip) {
  AlignmentGuess guess = AlignmentGuess::of(loop);
  IntegerFacts tested = guess.facts(), &facts = guess.empty() ? known : tested;
  int64_t instructions = 0;
  loop->walk([&](Operation *op) { instructions += op->getNumResults() == 1 && !isa<LoadOp>(op); });
  auto rank = static_cast<int64_t>(loop.getExtents().size());
  SmallVector<ElementAccess> accesses = elementAccessesIn(loop);
  Vectorization best{rank - 1, 1, {.instructions = instructions}};
  int64_t bestScore = 0;
  bool touchesFragment = llvm::any_of(accesses, [](const ElementAccess &access) {
    return spaceOf(access.buffer) == Space::Fragment;
  });
  for (int64_t dim = rank - 1; dim >= 0; --dim) {
    int64_t extent = loop.getExtents()[dim];
    if (extent == 1)
      continue;
    ContiguityAnalysis contiguity(facts, loop, dim);
    int64_t score = 0, width = 1, widestGlobal = 0;
    Workload workload{.instructions = instructions};
    for (const ElementAccess &access : accesses) {
      Space space = spaceOf(access.buffer);
      // Packed elements, two to a byte, ask for longer runs, but decide nothing else.
      if (space != Space::Local && space != Space::Fragment && !access.isWrite &&
          elementBytes(access.buffer) == 1 && !access.indices.empty())
        if (int64_t bytes = contiguity.vectorWidth(access.buffer, access.indices, 8, 2);
            bytes > 1) {
          widestGlobal = width = std::max(width, 2 * bytes);
          workload.streams.push_back({1, 2 * bytes, false});
        }
      if (space == Space::Local)
        continue;
      // Steps along a row, as in `X[i, 4 * j + 1]`, at least stay in few lines.
      bool isPeeled = access.op->hasAttr(kPeeledAttr) && dim + 1 == rank;
      if (!isPeeled && !contiguity.isContiguous(access.buffer, access.indices)) {
        auto isFixed = [&](Value index) { return contiguity.constancy(index, 2) == 2; };
        if (space == Space::Global && !access.indices.empty() && !isFixed(access.indices.back()) &&
            llvm::all_of(access.indices.drop_back(), isFixed))
          score += 3;
        continue;
      }
      // Scattered global accesses cost far more than bank conflicts, and stores most of all.
      score += space == Space::Global ? 8 + access.isWrite : 1;
      int64_t limit = chip.vectorBytes / elementBytes(access.buffer);
      int64_t own = isPeeled ? limit : contiguity.vectorWidth(access.buffer, access.indices, limit);
      width = std::max(width, own);
      if (space != Space::Fragment && !isBroadcast(facts, loop, access))
        workload.streams.push_back(
            {elementBytes(access.buffer), own, space == Space::Global && access.isWrite});
      if (space == Space::Global)
        widestGlobal = std::max(widestGlobal, own);
    }
    // If global memory is reached element by element, a run in each thread would spread every
    // instruction over many cache lines. That costs more than wide shared accesses save.
    if (widestGlobal == 1 && !touchesFragment)
      width = 1;
    // An odd extent cuts its last run, which is then moved element by element. That is no loss in
    // a long loop, but an asynchronous copy cannot do it.
    constexpr int64_t kManyRuns = 64;
    if (ShapedType::isStatic(extent) &&
        (extent < kManyRuns * width || containsOp(loop, llvm::IsaPred<AsyncLoadOp>)))
      width = std::min(width, multipleOfConstant(extent));
    if (std::optional<uint64_t> hint = loop.getMaxVector())
      width = std::min(width, multipleOfConstant(static_cast<int64_t>(*hint)));
    if (score > bestScore) {
      bestScore = score;
      best = {dim, width, workload};
    }
  }
  return best;
}

} // namespace mlir::tile
