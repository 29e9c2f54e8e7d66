// Carries out tile.accumulate in up to two steps.
//
// Iterations that differ only in digits which do not choose the element meet in registers. Each
// has an element of its own in a *partial* fragment, which tile.reduce then folds:
//
//   for k: parallel (i, j):             fill partial
//     accumulate y[i], x[k, i, j]   =>  for k: parallel (i, j):
//                                         accumulate partial[i, j], x[k, i, j]
//                                       reduce partial into total dim 1
//                                       parallel (i): accumulate y[i], total[i, 0]
//
// On a GPU, layout inference later shrinks the partial to one register for each of a thread's
// results; see Layout/Partials.cpp. The CPU keeps it whole, which lets LLVM vectorise the loop.
//
// What is left becomes a plain update if no iterations meet any more, and atomics if they may.
// A fragment has no atomics, so they go to a partial in shared memory.

#include "tile/Analysis/Collisions.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Normalize/Reductions.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILELOWERREDUCTIONS
#include "tile/Transforms/Passes.h.inc"

Value exactIdentity(ScalarBuilder &b, Combiner combiner, Type type) {
  auto floats = dyn_cast<FloatType>(type);
  return floats && combiner == Combiner::Add ? b.constant(b.getFloatAttr(floats, -0.0))
                                             : b.identity(combiner, type);
}

Value neutralOf(ScalarBuilder &b, Combiner combiner, Type type) {
  auto floats = dyn_cast<FloatType>(type);
  return floats && llvm::is_contained({Combiner::Max, Combiner::Min}, combiner)
             ? b.constant(b.getFloatAttr(floats, APFloat::getQNaN(floats.getFloatSemantics())))
             : exactIdentity(b, combiner, type);
}

/// The type of partial results. Sums and products of narrow floats would lose too much in their
/// own.
static Type partialTypeOf(AccumulateOp op) {
  Type type = op.getValue().getType();
  bool rounds = llvm::is_contained({Combiner::Add, Combiner::Mul}, op.getCombiner());
  return isa<FloatType>(type) && bytesOf(type) < (rounds ? 4 : 2)
             ? Float32Type::get(op.getContext())
             : type;
}

static Value widenedValue(ScalarBuilder &b, AccumulateOp op) {
  return b.convert(op.getValue(), op.getValue().getType(), partialTypeOf(op));
}

static void update(ScalarBuilder &b, Combiner combiner, Value buffer, ValueRange indices,
                   Value value) {
  Type element = getElementTypeOrSelf(buffer), type = value.getType();
  Value old = b.convert(LoadOp::create(b, buffer, indices), element, type);
  StoreOp::create(b, b.convert(b.combine(combiner, old, value), type, element), buffer, indices);
}

void expandAccumulate(AccumulateOp op) {
  ScalarBuilder b(op);
  update(b, op.getCombiner(), op.getBuffer(), op.getIndices(), op.getValue());
  op.erase();
}

/// An element that no iteration has updated may be out of range, or another block's to write.
static void unlessIdentity(ScalarBuilder &b, Combiner combiner, Value value,
                           function_ref<void()> body) {
  Value identity = exactIdentity(b, combiner, value.getType());
  b.when(isa<FloatType>(value.getType())
             ? arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, value, identity)
             : b.negate(b.equal(value, identity)),
         body);
}

/// The atomic that makes such an update of elements of this type.
static std::optional<AtomicKind> atomicFor(Combiner combiner, Type element) {
  if (element.getIntOrFloatBitWidth() < (isa<FloatType>(element) ? 16 : 8))
    return std::nullopt;
  bool isUnsigned = combiner == Combiner::UnsignedMax || combiner == Combiner::UnsignedMin;
  bool compares = isUnsigned || combiner == Combiner::Max || combiner == Combiner::Min;
  if (compares && isUnsigned != element.isUnsignedInteger())
    return std::nullopt;
  return symbolizeAtomicKind(stringifyCombiner(combiner).drop_front(isUnsigned));
}

namespace {
/// Accumulations that share a partial, and the statements of one block during which it lives.
struct Group {
  SmallVector<AccumulateOp> ops;
  Operation *first, *last;
  /// None for a partial in shared memory.
  std::optional<ReductionAxes> use;
};

class Lowering {
public:
  Lowering(KernelOp kernel, const Chip &chip) : kernel(kernel), chip(chip), divergence(kernel) {}

  void run() {
    for (AccumulateOp op : collect<AccumulateOp>(kernel))
      if (meets(op) && !fitsRegisters(op))
        stripMine(op, mostIterations(op));
    lowerGroups([&](AccumulateOp op) { return meets(op) && fitsRegisters(op); }, true);
    lowerGroups([&](AccumulateOp op) { return meets(op) && needsSharedPartial(op); }, false);
    for (ParallelOp loop : collect<ParallelOp>(kernel))
      lowerTheRest(loop);
  }

private:
  /// The accumulations of the same loop into the same buffer, as accesses.
  static SmallVector<ElementAccess> siblingsOf(AccumulateOp op) {
    SmallVector<ElementAccess> siblings;
    for (AccumulateOp other : collect<AccumulateOp>(op->getParentOfType<ParallelOp>()))
      if (other.getBuffer() == op.getBuffer())
        siblings.push_back({other, other.getBuffer(), other.getIndices(), true});
    return siblings;
  }

  /// Whether different iterations may update the same element of `op`'s buffer.
  bool meets(AccumulateOp op) {
    if (partials.contains(op.getBuffer()))
      return false;
    auto [entry, isNew] = meetings.try_emplace(op, false);
    if (!isNew)
      return entry->second;
    SmallVector<ElementAccess> siblings = siblingsOf(op);
    bool answer =
        Collisions::of(op->getParentOfType<ParallelOp>(), siblings, divergence).areSuspected;
    for (const ElementAccess &sibling : siblings)
      meetings[sibling.op] = answer;
    return answer;
  }

  /// A partial that cannot be shrunk may take half of a thread's registers.
  int64_t mostIterations(AccumulateOp op) const {
    int64_t threads = threadsOf(op).size();
    int64_t registers = chip.isGpu() ? (chip.registersPerThread(threads) + 1) / 2 : 128;
    // Roles are not known yet, so such a loop may be left to one warpgroup.
    if (divergence.splitAround(op))
      threads = std::min(threads, chip.warpgroupSize);
    return std::min<int64_t>(registers, 128) * threads * 4 /
           std::max<int64_t>(4, bytesOf(partialTypeOf(op)));
  }

  static bool hasAtMost(AccumulateOp op, int64_t iterations) {
    return llvm::all_of(op->getParentOfType<ParallelOp>().getExtents(), [&](int64_t extent) {
      return ShapedType::isStatic(extent) && (iterations /= extent) > 0;
    });
  }

  /// A partial that is reduced at once may also be as large as a fragment that its loop uses.
  bool fitsRegisters(AccumulateOp op) const {
    int64_t most = mostIterations(op);
    for (const ElementAccess &access : elementAccessesIn(op->getParentOfType<ParallelOp>()))
      if (spaceOf(access.buffer) == Space::Fragment && !isa<AccumulateOp>(access.op))
        most = std::max(most, totalBytes(access.buffer) / bytesOf(partialTypeOf(op)));
    return hasAtMost(op, most);
  }

  static Type sharedTypeOf(AccumulateOp op) {
    Type type = partialTypeOf(op);
    bool isUnsigned =
        llvm::is_contained({Combiner::UnsignedMax, Combiner::UnsignedMin}, op.getCombiner());
    return isUnsigned ? IntegerType::get(op.getContext(), type.getIntOrFloatBitWidth(),
                                         IntegerType::Unsigned)
                      : type;
  }

  static bool needsSharedPartial(AccumulateOp op) {
    Space space = spaceOf(op.getBuffer());
    return atomicFor(op.getCombiner(), sharedTypeOf(op)) &&
           (space == Space::Fragment ||
            (space == Space::Shared &&
             getValueType(op.getBuffer().getType()) != partialTypeOf(op)));
  }

  /// Whether the buffer's updates can be deferred past `statement` without changing what it sees.
  static bool onlyAccumulates(Operation *statement, AccumulateOp op) {
    return !synchronizes(statement) && !containsOp(statement, [&](Operation *other) {
      auto sibling = dyn_cast<AccumulateOp>(other);
      bool commutes = sibling && sibling.getBuffer() == op.getBuffer() &&
                      sibling.getCombiner() == op.getCombiner();
      return !commutes && other->getNumRegions() == 0 && Effects::of(other).touches(op.getBuffer());
    });
  }

  /// The outermost statement around `op` across which its partial can live.
  Operation *scopeOf(AccumulateOp op, ValueRange indices) const {
    SmallVector<Value> needed(indices);
    needed.push_back(op.getBuffer());
    Operation *scope = op->getParentOfType<ParallelOp>();
    for (Operation *outer = scope->getParentOp();
         isa<scf::ForOp, scf::WhileOp, scf::IfOp>(outer) && !divergence.splitsThreads(outer) &&
         onlyAccumulates(outer, op) && succeeded(recomputationOf(needed, outer));
         outer = outer->getParentOp())
      if (!isa<scf::IfOp>(outer))
        scope = outer;
    return scope;
  }

  /// Adds `op` to the last group of its kind, if nothing between the two uses the buffer.
  static bool join(Group &group, AccumulateOp op, Operation *scope,
                   const std::optional<ReductionAxes> &use) {
    AccumulateOp model = group.ops.back();
    if (group.use != use || model.getBuffer() != op.getBuffer() ||
        model.getCombiner() != op.getCombiner() || partialTypeOf(model) != partialTypeOf(op) ||
        group.last->getBlock() != scope->getBlock() || scope->isBeforeInBlock(group.last))
      return false;
    // What an index has read may change between two statements.
    FailureOr<SetVector<Operation *>> inputs = recomputationOf(model.getIndices(), group.last);
    bool readsIndices = use && llvm::any_of(*inputs, llvm::IsaPred<LoadOp>);
    if (scope != group.last &&
        (readsIndices ||
         llvm::any_of(llvm::make_range(group.last->getIterator(), std::next(scope->getIterator())),
                      [&](Operation &o) { return !onlyAccumulates(&o, op); })))
      return false;
    group.ops.push_back(op);
    group.last = scope;
    return true;
  }

  void lowerGroups(function_ref<bool(AccumulateOp)> applies, bool inRegisters) {
    SmallVector<Group, 0> groups;
    for (AccumulateOp op : collect<AccumulateOp>(kernel)) {
      if (!applies(op))
        continue;
      std::optional<ReductionAxes> use;
      SmallVector<Value> needed;
      if (inRegisters)
        llvm::append_range(needed, op.getIndices());
      needed.push_back(op.getBuffer());
      if (failed(recomputationOf(needed, op->getParentOfType<ParallelOp>())) ||
          (inRegisters && (use = ReductionAxes::of(op, divergence))->isUsed.all()))
        continue;
      Operation *scope = inRegisters && !hasAtMost(op, mostIterations(op))
                             ? op->getParentOfType<ParallelOp>()
                             : scopeOf(op, needed);
      if (llvm::none_of(llvm::reverse(groups), [&](Group &g) { return join(g, op, scope, use); }))
        groups.push_back({{op}, scope, scope, use});
    }
    for (Group &group : groups)
      inRegisters ? sumInRegisters(group) : sumInSharedMemory(group);
    meetings.clear();
  }

  static std::string partialName(AccumulateOp op) {
    return bareNameOf(op.getBuffer()) + " (partial)";
  }

  /// Repeats, at the builder's place, what `op` computes in the group's last statement.
  static void recompute(ScalarBuilder &b, ValueRange values, const Group &group,
                        IRMapping &mapping) {
    FailureOr<SetVector<Operation *>> inputs = recomputationOf(values, group.last);
    for (Operation *input : *inputs)
      b.clone(*input, mapping);
  }

  void sumInRegisters(const Group &group);
  void sumInSharedMemory(const Group &group);
  void lowerTheRest(ParallelOp loop);

  KernelOp kernel;
  const Chip &chip;
  Divergence divergence;
  DenseMap<Operation *, bool> meetings;
  /// The partials in registers.
  DenseSet<Value> partials;
};
} // namespace

void Lowering::sumInRegisters(const Group &group) {
  AccumulateOp model = group.ops.back();
  const ReductionAxes &use = *group.use;
  Combiner combiner = model.getCombiner();
  Type type = partialTypeOf(model);
  ScalarBuilder b(group.first);
  b.setLoc(model.getLoc());
  remarkPassed(model, "reduction-in-registers", "reduction: updates of {buffer} meet in registers",
               {{"buffer", model.getBuffer()}});
  auto shape = llvm::map_to_vector(use.digits, [](const Digit &digit) { return digit.radix; });
  auto allocate = [&]() -> Value { return allocFragment(b, shape, type, partialName(model)); };
  Value partial = allocate();
  partials.insert(partial);
  // The loops that fill and update it have one shape, and so come to have one layout.
  auto loop = model->getParentOfType<ParallelOp>();
  auto digitsOf = [&](ValueRange indices) {
    return llvm::map_to_vector(use.digits, [&](const Digit &digit) {
      if (digit.weight * digit.radix < loop.getExtents()[digit.dim])
        return digitOf(b, indices[digit.dim], digit);
      return b.createOrFold<arith::FloorDivSIOp>(indices[digit.dim], b.i32(digit.weight));
    });
  };
  b.parallel(loop.getExtents(), [&](ValueRange indices) {
    StoreOp::create(b, exactIdentity(b, combiner, type), partial, digitsOf(indices));
  });

  b.setInsertionPointAfter(group.last);
  Value total = partial;
  for (size_t position : llvm::reverse(llvm::seq(shape.size()))) {
    if (use.isUsed[position])
      continue;
    shape[position] = 1;
    Value source = std::exchange(total, allocate());
    ReduceOp::create(b, combiner, source, total, position);
  }
  b.parallel(shape, [&](ValueRange digits) {
    SmallVector<Value> indices(loop.getExtents().size(), b.i32(0));
    for (auto [position, digit] : llvm::enumerate(use.digits))
      if (use.isUsed[position])
        indices[digit.dim] = b.add(indices[digit.dim], b.mul(digits[position], digit.weight));
    IRMapping mapping;
    mapping.map(loop.getIndices(), indices);
    SmallVector<Value> needed(model.getIndices());
    needed.push_back(model.getBuffer());
    recompute(b, needed, group, mapping);
    Value value = LoadOp::create(b, total, digits);
    unlessIdentity(b, combiner, value, [&] {
      cast<AccumulateOp>(b.clone(*model, mapping)).getValueMutable().assign(value);
    });
  });

  for (AccumulateOp op : group.ops) {
    b.setInsertionPoint(op);
    b.setLoc(op.getLoc());
    AccumulateOp::create(b, combiner, partial,
                         digitsOf(op->getParentOfType<ParallelOp>().getIndices()),
                         widenedValue(b, op));
    op.erase();
  }
}

void Lowering::sumInSharedMemory(const Group &group) {
  AccumulateOp model = group.ops.back();
  Combiner combiner = model.getCombiner();
  ScalarBuilder b(group.first);
  b.setLoc(model.getLoc());
  ArrayRef<int64_t> shape = shapedTypeOf(model.getBuffer()).getShape();
  Value partial = allocShared(b, shape, sharedTypeOf(model), partialName(model));
  FillOp::create(b, partial, exactIdentity(b, combiner, partialTypeOf(model)));
  b.setInsertionPointAfter(group.last);
  IRMapping mapping;
  recompute(b, model.getBuffer(), group, mapping);
  b.parallel(shape.empty() ? SmallVector<int64_t>{1} : SmallVector<int64_t>(shape),
             [&](ValueRange position) {
               ValueRange indices = position.take_front(shape.size());
               Value value = LoadOp::create(b, partial, indices);
               unlessIdentity(b, combiner, value, [&] {
                 update(b, combiner, mapping.lookupOrDefault(model.getBuffer()), indices, value);
               });
             });
  for (AccumulateOp op : group.ops) {
    b.setInsertionPoint(op);
    op.getValueMutable().assign(widenedValue(b, op));
    op.getBufferMutable().assign(partial);
  }
}

void Lowering::lowerTheRest(ParallelOp loop) {
  SmallVector<AccumulateOp> ops = collect<AccumulateOp>(loop);
  auto kindOf = [](AccumulateOp op) -> std::optional<AtomicKind> {
    Type element = getElementTypeOrSelf(op.getBuffer());
    bool narrowsInteger =
        isa<IntegerType>(element) && getValueType(element) != op.getValue().getType();
    bool compares = llvm::is_contained(
        {Combiner::Max, Combiner::Min, Combiner::UnsignedMax, Combiner::UnsignedMin},
        op.getCombiner());
    if (spaceOf(op.getBuffer()) == Space::Fragment || (narrowsInteger && compares))
      return std::nullopt;
    return atomicFor(op.getCombiner(), element);
  };
  // An update that is made plainly must not meet one that is made by an atomic.
  llvm::SmallBitVector parallel(loop.getExtents().size(), true);
  SetVector<Value> atomic, ordered;
  for (AccumulateOp op : ops)
    if (meets(op))
      (kindOf(op) ? atomic : ordered).insert(op.getBuffer());
  atomic.set_subtract(ordered);
  for (AccumulateOp op : ops)
    if (ordered.contains(op.getBuffer()))
      parallel &= separatingDims(loop, siblingsOf(op), divergence);

  for (AccumulateOp op : ops) {
    meetings.erase(op);
    if (atomic.contains(op.getBuffer())) {
      remarkMissed(
          op, "reduction-by-atomics",
          "reduction: updates of {buffer} are atomics, as iterations may meet in ways that "
          "registers cannot serve",
          {{"buffer", op.getBuffer()}});
      ScalarBuilder b(op);
      Value value =
          b.convert(op.getValue(), op.getValue().getType(), getElementTypeOrSelf(op.getBuffer()));
      AtomicOp::create(b, value.getType(), *kindOf(op), op.getBuffer(), op.getIndices(), value);
      op.erase();
    } else if (!chip.isGpu() || !partials.contains(op.getBuffer())) {
      expandAccumulate(op);
    }
  }
  if (!ordered.empty())
    serialize(loop, parallel, ordered.getArrayRef());
}

namespace {
struct LowerReductions : impl::TileLowerReductionsBase<LowerReductions> {
  void runOnOperation() override {
    if (!containsOp(getOperation(), llvm::IsaPred<AccumulateOp>))
      return;
    auto lower = [](KernelOp kernel, const Chip &chip) {
      Lowering(kernel, chip).run();
      return success();
    };
    if (failed(forEachKernel(getOperation(), lower)))
      return signalPassFailure();
    // Later analyses compare indices as values.
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
  }
};
} // namespace

} // namespace mlir::tile
