// Unrolls a parallel loop over one thread's iterations. They advance through the body side by
// side, a few at a time, so that their loads are in flight together and neighbours make vectors.

#include "tile/Conversion/GPU/GpuEmitter.h"

namespace mlir::tile {

/// A loop that touches no fragment is unrolled over no more of a thread's iterations.
constexpr int64_t kMostUnrolled = 64;

static bool touches(const SetVector<Value> &roots, Space space, ParallelOp loop) {
  return llvm::any_of(roots, [&](Value root) {
    return spaceOf(root) == space && !loop.getBodyRegion().isAncestor(root.getParentRegion());
  });
}

/// The ops that only compute where the loop accumulates. Registers are named without them.
static DenseSet<Operation *> indicesOfAccumulations(ParallelOp loop) {
  DenseSet<Operation *> indices;
  auto isIndex = [&](OpOperand &use) {
    auto update = dyn_cast<AccumulateOp>(use.getOwner());
    return update ? &use != &update.getValueMutable() : indices.contains(use.getOwner());
  };
  SmallVector<Operation *> ops =
      collectAny<arith::AddIOp, arith::MulIOp, arith::FloorDivSIOp, ModOp>(loop);
  for (Operation *op : llvm::reverse(ops))
    if (llvm::all_of(op->getUses(), isIndex))
      indices.insert(op);
  return indices;
}

void GpuEmitter::emitParallel(ParallelOp loop) {
  if (!loop.getLayout())
    return fail(loop, "has no layout; run --tile-infer-layouts and --tile-distribute-copies first");
  const Layout &layout = loop.getLayoutAttr().getValue();
  Effects effects = Effects::of(loop);
  Vectorization fastest = vectorizationOf(layout);
  // A variable from outside the loop carries a value from one of a thread's iterations to the next.
  bool isSequential = touches(effects.writes, Space::Local, loop);
  int64_t run = isSequential ? 1 : fastest.width;

  Value thread = threadWithin(loop), elected;
  int64_t stride = 1;
  for (const Digit &digit : layout.threads()) {
    if (digit.isCopies())
      elected = b.both(elected, b.equal(b.rem(b.div(thread, stride), digit.radix), 0));
    stride *= digit.radix;
  }
  bool allCopiesRun = isSequential || touches(effects.writes, Space::Fragment, loop);
  auto emit = [&] {
    distribution.emplace(
        Distribution{loop, layout, ContiguityAnalysis(facts, loop, fastest.dim), run,
                     allCopiesRun ? elected : Value(), decltype(Distribution::registers)(),
                     indicesOfAccumulations(loop), decltype(Distribution::paddingTests)()});
    SmallVector<Value> origin = coordinatesOf(layout.threads(), thread, loop.getExtents().size());
    tradeIterations(loop, origin);
    repeatAlong(0, origin);
    distribution.reset();
  };
  b.when(allCopiesRun ? Value() : elected, [&] { emitVersions(loop, {fastest.dim, run}, emit); });
}

void GpuEmitter::repeatAlong(size_t dim, SmallVector<Value> origin) {
  ParallelOp loop = distribution->loop;
  const Layout &layout = distribution->layout;
  size_t rank = origin.size();
  if (dim < rank) {
    if (ShapedType::isStatic(loop.getExtents()[dim]))
      return repeatAlong(dim + 1, origin);
    auto extent = cast<Value>(getMixedValues(loop.getExtents(), loop.getDynamicExtents(), b)[dim]);
    Value start = origin[dim];
    int64_t step = layout.paddedExtent(static_cast<int64_t>(dim));
    // A counter that went up in steps would wrap past an extent near the end of int32.
    Value end = b.max(valueOf(extent, uniform), b.i32(0));
    Value rounds = b.div(b.add(end, step - 1), step);
    return b.loop(b.i32(0), rounds, b.i32(1), [&](Value round) {
      origin[dim] = b.add(start, b.mul(round, step));
      repeatAlong(dim + 1, origin);
    });
  }

  // Registers must be named by constants, but a long loop over memory alone can stay a loop.
  Effects effects = Effects::of(loop);
  bool needsUnrolling = touches(effects.reads, Space::Fragment, loop) ||
                        touches(effects.writes, Space::Fragment, loop);
  auto [unrolled, rolled] =
      splitDigits(layout.registers(), needsUnrolling ? layout.numRegisters() : kMostUnrolled);
  if (!unrolled.empty())
    distribution->run = std::gcd(distribution->run, unrolled.front().radix);
  else
    distribution->run = 1;
  Coordinates slack(rank, 0);
  addDigits(layout.threads(), layout.numThreads() - 1, slack);
  addDigits(rolled, countOf(rolled) - 1, slack);
  if (rolled.empty())
    return emitIterations(unrolled, origin, slack);
  b.loop(b.i32(0), b.i32(countOf(rolled)), b.i32(1), [&](Value round) {
    SmallVector<Value> moved = coordinatesOf(rolled, round, rank);
    for (auto [coordinate, start] : llvm::zip(moved, origin))
      coordinate = b.add(start, coordinate);
    emitIterations(unrolled, moved, slack);
  });
}

/// `slack` is the most that `origin` can be along each static dimension.
void GpuEmitter::emitIterations(ArrayRef<Digit> registers, ArrayRef<Value> origin,
                                ArrayRef<int64_t> slack) {
  ParallelOp loop = distribution->loop;
  SmallVector<OpFoldResult> extents =
      getMixedValues(loop.getExtents(), loop.getDynamicExtents(), b);
  int64_t run = distribution->run, count = countOf(registers);
  int64_t atOnce = touches(Effects::of(loop).writes, Space::Local, loop) ? 1 : pointsAtOnce();

  std::vector<Instance> instances;
  for (int64_t first = 0; first < count; first += run) {
    Coordinates offsets(origin.size(), 0);
    addDigits(registers, first, offsets);
    bool isPadding = llvm::any_of(llvm::zip(offsets, loop.getExtents()), [](auto pair) {
      return ShapedType::isStatic(std::get<1>(pair)) && std::get<0>(pair) >= std::get<1>(pair);
    });
    // Instances that agree on a coordinate or a condition get the very same value for it.
    SmallVector<Value> coordinates(origin.size()), inside(origin.size());
    for (int64_t lane = 0; lane < (isPadding ? 0 : run); ++lane) {
      Instance &instance = instances.emplace_back();
      instance.reg = first + lane;
      for (size_t dim = 0; dim < origin.size(); ++dim) {
        if (lane == 0 || static_cast<int64_t>(dim) == registers.front().dim) {
          coordinates[dim] = addExactly(origin[dim], b.i32(offsets[dim] + lane));
          auto dynamic = dyn_cast<Value>(extents[dim]);
          if (lane % facts.multipleOf(extents[dim]) == 0 &&
              (dynamic || offsets[dim] + lane + slack[dim] >= loop.getExtents()[dim]))
            // The last round's padding may lie past the end of int32.
            inside[dim] = dynamic ? b.compare(arith::CmpIPredicate::ult,
                                              b.add(origin[dim], offsets[dim] + lane),
                                              valueOf(dynamic, uniform))
                                  : b.less(coordinates[dim], b.i32(loop.getExtents()[dim]));
          if (inside[dim] && !dynamic)
            distribution->paddingTests[inside[dim]] = static_cast<int64_t>(dim);
        }
        instance.values[loop.getIndices()[dim]] = coordinates[dim];
        if (inside[dim])
          instance.conditions.push_back(inside[dim]);
      }
    }
    if (!instances.empty() &&
        (static_cast<int64_t>(instances.size()) >= atOnce || first + run == count)) {
      emitBlock(*loop.getBody(), instances);
      instances.clear();
    }
  }
}

void GpuEmitter::emitPredicated(scf::IfOp branch, Instances instances) {
  for (Region &side : branch->getRegions()) {
    if (side.empty())
      continue;
    DenseMap<Value, Value> negations;
    for (Instance &instance : instances) {
      Value condition = valueOf(branch.getCondition(), instance);
      if (&side == &branch.getElseRegion()) {
        Value &negation = negations[condition];
        condition = negation = negation ? negation : b.negate(condition);
      }
      instance.conditions.push_back(condition);
    }
    emitBlock(side.front(), instances);
    for (Instance &instance : instances)
      instance.conditions.pop_back();
  }
  for (Instance &instance : instances) {
    for (OpResult result : branch.getResults()) {
      auto yielded = [&](scf::YieldOp yield) {
        return valueOf(yield.getOperand(result.getResultNumber()), instance);
      };
      Value value = b.select(valueOf(branch.getCondition(), instance), yielded(branch.thenYield()),
                             yielded(branch.elseYield()));
      instance.values[result] = value;
    }
  }
}

/// Gives each instance its own copy of a loop or branch, which idle instances skip.
void GpuEmitter::emitDivergent(Operation *op, Instances instances) {
  int64_t run = std::exchange(distribution->run, 1);
  for (Instance &instance : instances) {
    auto conditions = std::exchange(instance.conditions, {});
    SmallVector<Value> results = b.branch(
        b.all(conditions),
        [&] {
          Emitter::emitOp(op, instance);
          return valuesOf(op->getResults(), instance);
        },
        [&] {
          return llvm::map_to_vector(op->getResultTypes(),
                                     [&](Type type) { return undefined(lowered(type)); });
        });
    for (auto [original, result] : llvm::zip(op->getResults(), results))
      instance.values[original] = result;
    instance.conditions = conditions;
  }
  distribution->run = run;
}

void GpuEmitter::emitOp(Operation *op, Instances instances) {
  if (std::optional<int64_t> length = vectorLoopLength(op))
    return emitVersions(op, {0, multipleOfConstant(*length)},
                        [&] { emitVectorLoop(cast<scf::ForOp>(op), *length); });
  if (!distribution || !distribution->loop->isAncestor(op)) {
    b.setLoc(op->getLoc());
    return tryPacked(op, instances) ? void() : Emitter::emitOp(op, instances);
  }
  if (distribution->unneeded.contains(op))
    return;
  b.setLoc(op->getLoc());
  if (auto update = dyn_cast<AccumulateOp>(op))
    return emitAccumulate(update, instances);
  auto isInvariant = [&](Value value) { return isInvariantIn(distribution->loop, value); };
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    bool isShared = isInvariant(loop.getLowerBound()) && isInvariant(loop.getUpperBound()) &&
                    isInvariant(loop.getStep());
    return isShared ? emitFor(loop, instances) : emitDivergent(op, instances);
  }
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    if (isInvariant(branch.getCondition()))
      return emitBranch(branch, instances);
    bool hasLoops =
        op->walk([](LoopLikeOpInterface) { return WalkResult::interrupt(); }).wasInterrupted();
    return hasLoops ? emitDivergent(op, instances) : emitPredicated(branch, instances);
  }
  if (isa<scf::WhileOp>(op))
    return emitDivergent(op, instances);
  if (op->getNumResults() != 1 || !isMemoryEffectFree(op) || isa<ViewLikeOpInterface>(op))
    return Emitter::emitOp(op, instances);

  Value result = op->getResult(0);
  int64_t width = distribution->contiguity.constancy(result, distribution->run);
  if (width == 1 && tryPacked(op, instances))
    return;
  // Such as which half of a byte holds an element.
  if (int64_t period = isa<ModOp>(op) ? getConstantIntValue(op->getOperand(1)).value_or(0) : 0;
      period > 1 && distribution->run % period == 0 &&
      distribution->contiguity.countsWithRun(op->getOperand(0), period)) {
    for (Instance &instance : instances)
      instance.values[result] = b.integer(lowered(result.getType()), instance.reg % period);
    return;
  }
  for (; !instances.empty(); instances = instances.drop_front(width)) {
    Emitter::emitOp(op, instances.front());
    Value value = valueOf(result, instances.front());
    for (Instance &instance : instances.take_front(width))
      instance.values[result] = value;
  }
}

} // namespace mlir::tile
