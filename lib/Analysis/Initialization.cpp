// Walks through a kernel as it would run, with the set of a buffer's elements that are certainly
// written, until that is all of them. Most walks end at the buffer's first use.
//  1. A loop with constant bounds is run iteration by iteration, and a statement that depends on
//     the thread is run thread by thread, for as long as a budget lasts.
//  2. Any other loop is run for its first iteration, and for an arbitrary one. What it writes
//     counts afterwards only if it cannot be empty.
//  3. After a branch that cannot be decided, what both sides wrote counts. The rest counts again
//     under the same condition.
//  4. A write at an unknown index serves a read at that same index. Any other read at an unknown
//     index needs all the elements in the index's range.

#include "tile/Analysis/Initialization.h"

#include "tile/Analysis/Evaluator.h"
#include "tile/Analysis/LayoutObservers.h"

#include "llvm/Support/SaveAndRestore.h"

namespace mlir::tile {

namespace {
/// The written pieces of a buffer, as a set whose latest additions can be undone.
class Written {
public:
  /// A *piece* is an element of the buffer's narrowest view. It is named by a *frame* and a number:
  /// `s[n + 2]` is number 2 in the frame of the unknown index `n`. Known indices have frame zero.
  using Piece = std::pair<unsigned, int64_t>;
  static constexpr unsigned kKnownFrame = 0;
  static constexpr Piece kEverything{kKnownFrame, -1};

  explicit Written(int64_t pieces) : missing(pieces) {}

  bool isComplete() const { return missing == 0 || set.contains(kEverything); }
  bool contains(Piece piece) const { return set.contains(piece); }
  size_t mark() const { return trail.size(); }

  void add(Piece piece) {
    if (!set.insert(piece).second)
      return;
    trail.push_back(piece);
    missing -= isCounted(piece);
  }

  /// Removes those of the pieces since `mark` that pass the test, and gives them.
  std::vector<Piece> takeSince(size_t mark, function_ref<bool(Piece)> test = nullptr) {
    std::vector<Piece> taken;
    auto take = [&](Piece piece) {
      if (test && !test(piece))
        return false;
      taken.push_back(piece);
      set.erase(piece);
      missing += isCounted(piece);
      return true;
    };
    trail.erase(std::remove_if(trail.begin() + mark, trail.end(), take), trail.end());
    return taken;
  }

private:
  static bool isCounted(Piece piece) { return piece.first == kKnownFrame && piece != kEverything; }

  DenseSet<Piece> set;
  std::vector<Piece> trail;
  int64_t missing;
};

/// The indices that an access takes along one dimension of a buffer.
struct Progression {
  Number first;
  int64_t count = 1, step = 1;
};

/// Each `visit` says whether all the reads that it met were of written elements.
class Interpreter {
public:
  Interpreter(AllocOp buffer, ArrayRef<Operation *> opaqueOps, const Divergence &divergence,
              Ranges &ranges)
      : root(buffer), space(spaceOf(buffer)), divergence(divergence), ranges(ranges),
        pieceBytes(narrowestElementOf(buffer)), written(totalBytes(buffer) / pieceBytes),
        isTooLarge(totalBytes(buffer) / pieceBytes > kMostPieces),
        budget(isTooLarge ? 0 : kLeastBudget + kBudgetPerPiece * totalBytes(buffer) / pieceBytes) {
    DenseSet<Operation *> seen;
    for (Operation *use : accessorsOf(root, opaqueOps)) {
      bool writes = Effects::of(use).writes.contains(root);
      for (Operation *op = use; !isa<KernelOp>(op); op = op->getParentOp()) {
        if (writes)
          writers.insert(op);
        if (seen.insert(op).second)
          statements[op->getBlock()].push_back(op);
      }
    }
    for (SmallVector<Operation *> &list : llvm::make_second_range(statements))
      llvm::sort(list, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  }

  /// Counts all that `op` may write as written.
  void trust(Operation *op) {
    llvm::SaveAndRestore trusting(isTrusting, true);
    visitAccesses(op);
  }

  Operation *run(KernelOp kernel) {
    // Each thread has its own private buffer, so what the others do is of no help to it.
    if (space != Space::Local)
      threads = llvm::to_vector(llvm::seq(static_cast<int64_t>(kernel.getThreads())));
    return visit(kernel.getBodyRegion()) ? nullptr : lastRead;
  }

private:
  static constexpr int64_t kLeastBudget = 1 << 14, kBudgetPerPiece = 16, kMostPieces = 1 << 18;
  using Piece = Written::Piece;

  static int64_t narrowestElementOf(Value buffer) {
    int64_t bytes = elementBytes(buffer);
    for (Operation *user : buffer.getUsers())
      if (isa<ViewOp>(user))
        bytes = std::min(bytes, narrowestElementOf(user->getResult(0)));
    return bytes;
  }

  bool visit(Region &region) {
    auto found = region.empty() ? statements.end() : statements.find(&region.front());
    return found == statements.end() || llvm::all_of(found->second, [&](Operation *op) {
             return written.isComplete() || visit(op);
           });
  }

  bool visit(Operation *op) {
    --budget;
    if (isOpaque(op))
      return read(op, Window::whole(root));
    bool varies = op->getNumRegions() == 0 ? divergence.varies(op->getOperands())
                                           : divergence.splitsThreads(op);
    if (varies && !threads.empty() && !evaluator.hasThread())
      return visitDivergent(op);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return visitBranch(branch);
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return visitFor(loop);
    if (auto loop = dyn_cast<ParallelOp>(op))
      return visitParallel(loop);
    if (auto loop = dyn_cast<scf::WhileOp>(op))
      return visitWhile(loop);
    if (op->getNumRegions() == 0)
      return visitAccesses(op);
    llvm::SaveAndRestore unknown(threads, {});
    return llvm::all_of(op->getRegions(), [&](Region &region) { return visit(region); });
  }

  bool visitDivergent(Operation *op) {
    bool isCollectiveInside = containsOp(op, isCollective);
    // Outside a tile operation, a thread may write only its own copy of a fragment's element.
    bool isPerThread = !isCollectiveInside && (space == Space::Shared || op->getNumRegions() == 0);
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && (isPerThread || isCollectiveInside))
      if (std::optional<std::array<SmallVector<int64_t>, 2>> sides = split(branch.getCondition()))
        return llvm::all_of(llvm::seq(2), [&](int side) {
          llvm::SaveAndRestore narrowed(threads, (*sides)[side]);
          return threads.empty() || visit(op->getRegion(side));
        });
    if (!isPerThread || budget < 0) {
      llvm::SaveAndRestore unknown(threads, {});
      return visit(op);
    }
    bool isFine = llvm::all_of(SmallVector<int64_t>(threads), [&](int64_t thread) {
      evaluator.setThread(thread);
      return written.isComplete() || visit(op);
    });
    evaluator.setThread(std::nullopt);
    return isFine;
  }

  /// The threads in which the condition holds, and the others.
  std::optional<std::array<SmallVector<int64_t>, 2>> split(Value condition) {
    std::array<SmallVector<int64_t>, 2> sides;
    bool isKnown = llvm::all_of(threads, [&](int64_t thread) {
      evaluator.setThread(thread);
      Number outcome = evaluator.evaluate(condition);
      sides[outcome.offset == 0].push_back(thread);
      return !outcome.unknown;
    });
    evaluator.setThread(std::nullopt);
    return isKnown ? std::optional(sides) : std::nullopt;
  }

  bool visitBranch(scf::IfOp branch) {
    Number condition = evaluator.evaluate(branch.getCondition());
    if (!condition.unknown)
      return visit(branch->getRegion(condition.offset == 0));
    bool isRemembered = condition.offset == 0 && isSameInAllThreads(condition.unknown) &&
                        !branch->getParentOfType<ParallelOp>();
    unsigned frame = frameOf({condition.unknown});
    size_t mark = written.mark();
    std::array<std::vector<Piece>, 2> sides;
    std::array<bool, 2> isComplete;
    for (unsigned side : {0, 1}) {
      for (auto [number, earlier] : llvm::enumerate(underCondition[frame]))
        if (earlier.side == side && written.contains({frame, number}))
          addAll(earlier.pieces);
      if (!visit(branch->getRegion(side)))
        return false;
      isComplete[side] = written.isComplete();
      sides[side] = written.takeSince(mark);
    }
    DenseSet<Piece> second(sides[1].begin(), sides[1].end());
    for (Piece piece : sides[isComplete[0] ? 1 : 0])
      if (isComplete[0] || isComplete[1] || second.contains(piece))
        written.add(piece);
    for (unsigned side = 0; side < 2 && isRemembered && budget >= 0; ++side) {
      llvm::erase_if(sides[side], [](Piece piece) { return piece.first != Written::kKnownFrame; });
      if (sides[side].empty())
        continue;
      written.add({frame, underCondition[frame].size()});
      underCondition[frame].push_back({side, std::move(sides[side])});
    }
    return true;
  }

  void addAll(ArrayRef<Piece> pieces) {
    budget -= std::ssize(pieces);
    for (Piece piece : pieces)
      written.add(piece);
  }

  /// What was written at indices that the loop computes says nothing of the next iteration.
  bool visitIteration(Region &body) {
    size_t mark = written.mark();
    bool isFine = visit(body);
    written.takeSince(mark, [&](Piece piece) {
      return llvm::any_of(frames[piece.first], [&](Value unknown) {
        return unknown && body.getParentOp()->isAncestor(unknown.getParentBlock()->getParentOp());
      });
    });
    return isFine;
  }

  bool visitAnyIteration(Region &body) {
    for (Value argument : body.getArguments())
      evaluator.bind(argument, std::nullopt);
    return visitIteration(body);
  }

  /// Whether one arbitrary iteration tells all there is to tell, and if so its outcome.
  std::optional<bool> visitWithoutCounting(Operation *loop) {
    size_t mark = written.mark();
    bool isForced = budget < 0 || loop->isAncestor(root.getDefiningOp()) ||
                    (space == Space::Local && isa<ParallelOp>(loop));
    if (!isForced && writers.contains(loop))
      return std::nullopt;
    bool isFine = visitAnyIteration(loop->getRegion(0));
    written.takeSince(mark);
    return isFine || isForced ? std::optional(isFine) : std::nullopt;
  }

  bool visitFor(scf::ForOp loop) {
    if (std::optional<bool> outcome = visitWithoutCounting(loop))
      return *outcome;
    auto evaluate = [&](Value value) { return evaluator.evaluate(value); };
    Number index = evaluate(loop.getLowerBound()), end = evaluate(loop.getUpperBound()),
           step = evaluate(loop.getStep());
    SmallVector<Number> carried = llvm::map_to_vector(loop.getInitArgs(), evaluate);
    bool isCounted = !index.unknown && !end.unknown && step.constant().value_or(0) > 0;
    size_t mark = written.mark();
    for (bool isFirst = true; isCounted ? budget >= 0 : isFirst; isFirst = false) {
      if (written.isComplete() || (isCounted && index.offset >= end.offset))
        return true;
      evaluator.bind(loop.getInductionVar(), index);
      for (auto [argument, number] : llvm::zip(loop.getRegionIterArgs(), carried))
        evaluator.bind(argument, isFirst || !number.unknown ? std::optional(number) : std::nullopt);
      --budget;
      if (!visitIteration(loop.getRegion()))
        return false;
      carried = llvm::map_to_vector(loop.getYieldedValues(), evaluate);
      if (llvm::AddOverflow(index.offset, step.offset, index.offset))
        index = end;
    }
    size_t counted = written.mark();
    bool isFine = visitAnyIteration(loop.getRegion());
    bool isEntered =
        isCounted || ranges.at(loop, loop.getUpperBound(), loop.getLowerBound(), -1).lo > 0;
    written.takeSince(isEntered ? counted : mark);
    return isFine;
  }

  bool visitParallel(ParallelOp loop) {
    llvm::SaveAndRestore unknown(threads, {});
    if (std::optional<bool> outcome = visitWithoutCounting(loop))
      return *outcome;
    if (overwrites(loop, root)) {
      written.add(Written::kEverything);
      return true;
    }
    SmallVector<int64_t> extents, position(loop.getExtents().size());
    for (OpFoldResult extent : loop.getMixedExtents())
      extents.push_back(evaluator.evaluate(extent).constant().value_or(0));
    bool isCounted = llvm::all_of(extents, [](int64_t extent) { return extent > 0; });
    while (isCounted && budget >= 0) {
      for (auto [index, coordinate] : llvm::zip(loop.getIndices(), position))
        evaluator.bind(index, Number{{}, coordinate});
      if (!visitIteration(loop.getBodyRegion()))
        return false;
      if (!advance(position, extents) || written.isComplete())
        return true;
    }
    size_t mark = written.mark();
    bool isFine = visitAnyIteration(loop.getBodyRegion());
    written.takeSince(mark);
    return isFine;
  }

  bool visitWhile(scf::WhileOp loop) {
    if (!visitIteration(loop.getBefore()))
      return false;
    size_t mark = written.mark();
    bool isFine = visitIteration(loop.getAfter());
    written.takeSince(mark);
    return isFine;
  }

  bool visitAccesses(Operation *op) {
    auto isFalse = [&](Value condition) { return evaluator.evaluate(condition).constant() == 0; };
    if (auto load = dyn_cast<LoadOp>(op))
      return load->use_empty() || (load.getMask() && isFalse(load.getMask())) ||
             read(op, elementAt(load.getBuffer(), load.getIndices()));
    if (auto update = dyn_cast<AccumulateOp>(op))
      return read(op, elementAt(update.getBuffer(), update.getIndices()));
    if (isa<ElementAccessOpInterface>(op)) {
      ElementAccess access = elementAccessesIn(op).back();
      Window window = elementAt(access.buffer, access.indices);
      if (auto copy = dyn_cast<AsyncLoadOp>(op); copy && copy.getWidth())
        window = {window.buffer,
                  window.origin,
                  {std::ssize(window.origin) - 1},
                  {lengthInRowOf(copy)},
                  {1}};
      if (auto atomic = dyn_cast<AtomicOp>(op); atomic && atomic.getKind() != AtomicKind::Store)
        return read(op, window);
      write(op, window);
      return true;
    }

    SmallVector<MemoryEffects::EffectInstance> effects;
    if (auto interface = dyn_cast<MemoryEffectOpInterface>(op))
      interface.getEffects(effects);
    llvm::erase_if(effects, [&](auto &e) { return !e.getValue() || rootOf(e.getValue()) != root; });
    OpOperand *cleared = nullptr;
    if (auto gemm = dyn_cast<GemmOp>(op); gemm && gemm.getClear())
      if (evaluator.evaluate(gemm.getClear()).constant().value_or(isTrusting) != 0)
        cleared = &gemm.getCMutable();
    for (const MemoryEffects::EffectInstance &effect : effects)
      if (isa<MemoryEffects::Read>(effect.getEffect()) &&
          (!cleared || effect.getEffectValue<OpOperand *>() != cleared) &&
          !read(op, Window::of(effect.getValue())))
        return false;
    for (const MemoryEffects::EffectInstance &effect : effects)
      if (isa<MemoryEffects::Write>(effect.getEffect()))
        write(op, Window::of(effect.getValue()));
    return true;
  }

  static Window elementAt(Value buffer, ValueRange indices) {
    return {buffer, SmallVector<OpFoldResult>(indices.begin(), indices.end())};
  }

  static bool isPlain(const Window &window) {
    Value buffer = window.buffer;
    while (auto view = buffer.getDefiningOp<ViewOp>())
      buffer = view.getSource();
    return buffer.getDefiningOp<AllocOp>() && shapedTypeOf(window.buffer).hasStaticShape() &&
           !ShapedType::isDynamicShape(window.shape) && !ShapedType::isDynamicShape(window.steps);
  }

  /// A limit that is not known counts as `unknownLimit`.
  SmallVector<Progression> progressionsOf(const Window &window, int64_t unknownLimit) {
    auto progressions = llvm::map_to_vector(
        window.origin, [&](OpFoldResult start) { return Progression{evaluator.evaluate(start)}; });
    for (auto [position, dim] : llvm::enumerate(window.dims)) {
      int64_t limit =
          window.limits.empty()
              ? kNoLimit
              : evaluator.evaluate(window.limits[position]).constant().value_or(unknownLimit);
      progressions[dim].count = std::min(window.shape[position], limit);
      progressions[dim].step = window.steps[position];
    }
    return progressions;
  }

  /// Replaces each unknown progression by all the indices that it may take.
  void widen(Operation *op, const Window &window, MutableArrayRef<Progression> progressions) {
    for (auto [progression, start, size] :
         llvm::zip(progressions, window.origin, shapedTypeOf(window.buffer).getShape())) {
      if (!progression.first.unknown || progression.count < 1)
        continue;
      Interval range = ranges.at(op, start);
      int64_t span =
          (std::min(progression.count, kNoLimit) - 1) * std::clamp(progression.step, -size, size);
      int64_t first = std::clamp(range.lo, -kNoLimit, kNoLimit) + std::min<int64_t>(span, 0);
      int64_t last = std::clamp(range.hi, -kNoLimit, kNoLimit) + std::max<int64_t>(span, 0);
      first = std::max<int64_t>(first, 0);
      progression = {{{}, first}, std::min(last, size - 1) - first + 1};
    }
  }

  /// Whether all the pieces pass the test. An index outside the buffer names no piece if it is
  /// known, and fails if it is counted from an unknown.
  bool allPieces(Value buffer, ArrayRef<Progression> progressions, function_ref<bool(Piece)> test) {
    if (isTooLarge)
      return false;
    SmallVector<Value> unknowns{buffer};
    for (const Progression &progression : progressions)
      unknowns.push_back(progression.first.unknown);
    bool isKnown =
        llvm::none_of(progressions, [](const Progression &s) { return !!s.first.unknown; });
    if (!isKnown && !llvm::all_of(ArrayRef(unknowns).drop_front(),
                                  [&](Value unknown) { return isSameInAllThreads(unknown); }))
      return false;
    return allPieces(isKnown ? Written::kKnownFrame : frameOf(unknowns), 0, progressions,
                     shapedTypeOf(buffer).getShape(), elementBytes(buffer) / pieceBytes, test);
  }

  bool allPieces(unsigned frame, int64_t outer, ArrayRef<Progression> progressions,
                 ArrayRef<int64_t> shape, int64_t perElement, function_ref<bool(Piece)> test) {
    if (progressions.empty()) {
      budget -= perElement;
      return llvm::all_of(llvm::seq(perElement),
                          [&](int64_t part) { return test({frame, outer * perElement + part}); });
    }
    auto [first, count, step] = progressions.front();
    if (count > kMostPieces)
      return false;
    for (int64_t position = 0; position < count; ++position) {
      __int128 index = first.offset + __int128{position} * step;
      if (index < 0 || index >= shape.front()
              ? !!first.unknown
              : !allPieces(frame, outer * shape.front() + static_cast<int64_t>(index),
                           progressions.drop_front(), shape.drop_front(), perElement, test))
        return false;
    }
    return true;
  }

  bool read(Operation *op, const Window &window) {
    lastRead = op;
    if (isTrusting || !isPlain(window))
      return false;
    auto isWritten = [&](Piece piece) { return written.contains(piece); };
    SmallVector<Progression> progressions = progressionsOf(window, kNoLimit);
    if (allPieces(window.buffer, progressions, isWritten))
      return true;
    widen(op, window, progressions);
    return allPieces(window.buffer, progressions, isWritten);
  }

  void write(Operation *op, const Window &window) {
    if (!isPlain(window) || (asyncUnitOf(op) == AsyncUnit::Peer && !isTrusting))
      return;
    SmallVector<Progression> progressions = progressionsOf(window, isTrusting ? kNoLimit : 0);
    if (isTrusting)
      widen(op, window, progressions);
    auto spans = [](const Progression &progression, int64_t size) {
      return progression.first.constant() == 0 && progression.count >= size &&
             progression.step == 1;
    };
    if (llvm::all_of_zip(progressions, shapedTypeOf(window.buffer).getShape(), spans))
      return written.add(Written::kEverything);
    allPieces(window.buffer, progressions, [&](Piece piece) {
      written.add(piece);
      return true;
    });
  }

  bool isSameInAllThreads(Value value) const {
    return space == Space::Local || !value || !divergence.varies(value);
  }

  unsigned frameOf(ArrayRef<Value> unknowns) {
    auto key = llvm::map_to_vector(unknowns, [](Value v) { return v.getAsOpaquePointer(); });
    auto [entry, isNew] = frameNumbers.try_emplace(key, frames.size());
    if (isNew)
      frames.emplace_back(unknowns);
    return entry->second;
  }

  static constexpr int64_t kNoLimit = std::numeric_limits<int32_t>::max();

  Value root;
  Space space;
  const Divergence &divergence;
  Ranges &ranges;
  /// The size of the narrowest element that any view has.
  int64_t pieceBytes;
  Written written;
  /// Only writes of the whole buffer count then.
  bool isTooLarge;
  int64_t budget;

  /// The ops that are or hold a use, in order, and those that are or hold a write.
  DenseMap<Block *, SmallVector<Operation *>> statements;
  DenseSet<Operation *> writers;

  Evaluator evaluator;
  /// The threads that run the current statement, or none if that is not known.
  SmallVector<int64_t> threads;
  std::vector<SmallVector<Value>> frames{1};
  std::map<SmallVector<void *>, unsigned> frameNumbers;
  /// What a side of a branch wrote, by the frame of its condition. The piece of that frame with the
  /// entry's number says that the branch has certainly been passed.
  struct Side {
    unsigned side;
    std::vector<Piece> pieces;
  };
  std::map<unsigned, std::vector<Side>> underCondition;
  bool isTrusting = false;
  Operation *lastRead = nullptr;
};
} // namespace

Initialization::Initialization(KernelOp kernel)
    : divergence(kernel), opaqueOps(collectIf(kernel, isOpaque)),
      hasHandshakes(containsOp(kernel, isBlockHandshake)) {}

bool Initialization::isOrderedByAuthor(AllocOp buffer) const {
  if (spaceOf(buffer) != Space::Shared)
    return spaceOf(buffer) == Space::TensorMemory;
  return llvm::any_of(accessorsOf(buffer), [&](Operation *use) {
    return Effects::of(use).writes.contains(buffer) &&
           (isLeftInFlight(use) || (hasHandshakes && divergence.splitAround(use)));
  });
}

Operation *Initialization::firstUnwrittenRead(AllocOp buffer) {
  Interpreter interpreter(buffer, opaqueOps, divergence, ranges);
  if (isOrderedByAuthor(buffer))
    for (Operation *use : accessorsOf(buffer))
      interpreter.trust(use);
  return interpreter.run(buffer->getParentOfType<KernelOp>());
}

} // namespace mlir::tile
