// Spreads layouts from the gemms to the loops and fragments around them, and makes a free choice
// for the largest loop that this leaves undecided, until all are decided. A loop takes the layout
// that registers serve best; a fragment takes the projection of the first loop that sweeps it.

#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Ownership.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

namespace {
class Solver {
public:
  Solver(KernelOp kernel, const Chip &chip)
      : kernel(kernel), chip(chip), reductions(collect<ReduceOp>(kernel)) {
    for (ParallelOp loop : collect<ParallelOp>(kernel))
      if (loop.hasStaticExtents() && !isTooLongToUnroll(loop) && !fragmentAccessesIn(loop).empty())
        loops.push_back(loop);
    // A row vector must learn its layout from the matrix that it is broadcast over.
    llvm::stable_sort(loops, [](ParallelOp a, ParallelOp b) { return sizeOf(a) > sizeOf(b); });
  }

  void solve() {
    replicateScalars();
    do {
      while (propagate()) {
      }
    } while (chooseFreely());
  }

private:
  static int64_t sizeOf(ParallelOp loop) { return ShapedType::getNumElements(loop.getExtents()); }

  /// Every thread runs a statement outside a parallel loop, so it must hold what that uses.
  void replicateScalars() {
    for (const ElementAccess &access : fragmentAccessesIn(kernel)) {
      auto loop = access.op->getParentOfType<ParallelOp>();
      bool isFixed = llvm::all_of(access.indices, [&](Value index) {
        return !loop || !loop.getBodyRegion().isAncestor(index.getParentRegion());
      });
      Layout layout =
          Layout::replicated(shapedTypeOf(access.buffer).getShape(), threadsOf(access.op).size());
      if (isFixed && !layoutOf(access.buffer) && isHeldByAll(layout) && !isReduced(access.buffer))
        setLayout(access.buffer, layout);
    }
  }

  bool isReduced(Value fragment) {
    return llvm::any_of(reductions, [&](ReduceOp op) { return op.getDest() == fragment; });
  }

  bool propagate() {
    bool changed = false;
    for (ParallelOp loop : loops)
      if (loop.getLayout() && projected.insert(loop).second)
        changed |= layOutFragments(loop);
    for (ReduceOp reduce : reductions) {
      if (!layoutOf(reduce.getSource()) || layoutOf(reduce.getDest()))
        continue;
      Coordinates kept = llvm::to_vector<4>(llvm::seq(reduce.getSource().getType().getRank()));
      kept[reduce.getDim()] = Digit::kCopies;
      setLayout(reduce.getDest(), layoutOf(reduce.getSource())->project(kept));
      changed = true;
    }
    auto adoptSuggestion = [&](ParallelOp loop) {
      return !loop.getLayout() && !awaitsLargerLoop(loop) && adoptBest(loop, suggestionsFor(loop));
    };
    return changed || llvm::any_of(loops, adoptSuggestion) ||
           llvm::any_of(loops, [&](ParallelOp loop) { return layOutThroughLinks(loop); });
  }

  /// Lays out a fragment that a decided loop indexes as in `f[i, j // 2]`.
  bool layOutThroughLinks(ParallelOp loop) {
    constexpr int64_t kFewRegisters = 32;
    for (const ElementAccess &access : fragmentAccessesIn(loop)) {
      if (!loop.getLayout() || layoutOf(access.buffer) || isReduced(access.buffer))
        continue;
      const Layout &own = loop.getLayoutAttr().getValue();
      ShapedType type = shapedTypeOf(access.buffer);
      std::optional<Layout> layout = layoutWantedBy(loop, access);
      // A loop over one column must not put whole rows into a few threads.
      int64_t affordable = std::max(
          {kFewRegisters, own.numRegisters(), 2 * type.getNumElements() / own.numThreads()});
      if (layout && layout->numRegisters() <= affordable &&
          registersUsed(loop, own, access, *layout)) {
        setLayout(access.buffer, *layout);
        return true;
      }
    }
    return false;
  }

  /// The loop's layout that a fragment asks for, if each iteration uses another of its elements.
  static std::optional<Layout> suggestionOf(ParallelOp loop, const ElementAccess &access) {
    const Layout &layout = *layoutOf(access.buffer);
    ShapedType type = shapedTypeOf(access.buffer);
    if (std::optional<Coordinates> projection = projectionOf(loop, access))
      return type.getNumElements() == sizeOf(loop) ? std::optional(layout.project(*projection))
                                                   : std::nullopt;
    SmallVector<Link> links = linksOf(loop, access).value_or(SmallVector<Link>());
    int64_t covered = 1;
    for (Link &link : links) {
      std::swap(link.from, link.to);
      covered *= link.to.radix;
    }
    std::optional<Layout> carried = links.empty() || covered < sizeOf(loop)
                                        ? std::nullopt
                                        : layout.carry(links, type.getShape(), loop.getExtents());
    return carried && registersUsed(loop, *carried, access, layout) ? carried : std::nullopt;
  }

  /// Whether a larger, undecided loop is yet to say how it needs one of this loop's fragments.
  bool awaitsLargerLoop(ParallelOp loop) {
    return llvm::any_of(fragmentAccessesIn(loop), [&](const ElementAccess &access) {
      if (layoutOf(access.buffer))
        return false;
      if (isReduced(access.buffer))
        return true;
      return sizeOf(loop) < sizeOf(loops.front()) &&
             llvm::any_of(
                 access.buffer.getUsers(),
                 [&](Operation *user) {
                   auto other = user->getParentOfType<ParallelOp>();
                   return other && !other.getLayout() && other.hasStaticExtents() &&
                          sizeOf(other) > sizeOf(loop) && llvm::is_contained(loops, other);
                 });
    });
  }

  bool layOutFragments(ParallelOp loop) {
    bool changed = false;
    for (const ElementAccess &access : fragmentAccessesIn(loop)) {
      if (layoutOf(access.buffer) || isReduced(access.buffer))
        continue;
      if (std::optional<Coordinates> projection = projectionOf(loop, access)) {
        setLayout(access.buffer, projectToFragment(loop.getLayoutAttr().getValue(),
                                                   loop.getExtents().size(), *projection));
        changed = true;
      }
    }
    return changed;
  }

  /// The layouts of the fragments that the loop sweeps once, those that it writes first.
  static std::vector<Layout> suggestionsFor(ParallelOp loop) {
    std::vector<Layout> layouts;
    DenseSet<Value> asked;
    for (const ElementAccess &access : fragmentAccessesIn(loop)) {
      // An unrolled loop has many accesses of a fragment, which all ask for the same layout.
      if (!layoutOf(access.buffer) ||
          (!projectionOf(loop, access) && !asked.insert(access.buffer).second))
        continue;
      if (std::optional<Layout> layout = suggestionOf(loop, access))
        layouts.insert(access.isWrite ? layouts.begin() : layouts.end(), *layout);
    }
    return layouts;
  }

  static bool adoptBest(ParallelOp loop, ArrayRef<Layout> candidates) {
    if (candidates.empty())
      return false;
    // The bytes that would have to pass through shared memory.
    auto cost = [&](const Layout &layout) {
      int64_t bytes = 0;
      for (const ElementAccess &access : fragmentAccessesIn(loop))
        if (layoutOf(access.buffer) && !isServedByRegisters(loop, layout, access))
          bytes += totalBytes(access.buffer);
      return bytes;
    };
    SmallVector<int64_t> costs = llvm::all_equal(candidates)
                                     ? SmallVector<int64_t>{0}
                                     : llvm::map_to_vector(candidates, cost);
    setLayout(loop, candidates[llvm::min_element(costs) - costs.begin()]);
    return true;
  }

  /// The loop's extents, with 1 for each along which it reads across a large, undecided fragment,
  /// as `x[i, j] += b[0, j]` does along `i`. One thread should run the iterations that share `b`.
  static SmallVector<int64_t> extentsToSpread(ParallelOp loop) {
    SmallVector<int64_t> extents(loop.getExtents());
    for (const ElementAccess &access : fragmentAccessesIn(loop)) {
      if (access.isWrite || layoutOf(access.buffer) || projectionOf(loop, access) ||
          shapedTypeOf(access.buffer).getNumElements() < sizeOf(loop))
        continue;
      if (std::optional<SmallVector<Link>> links = linksOf(loop, access))
        for (int64_t dim : llvm::seq(std::ssize(extents)))
          if (llvm::none_of(*links, [&](const Link &link) { return link.from.dim == dim; }))
            extents[dim] = 1;
    }
    bool keepsAllBusy = ShapedType::getNumElements(extents) >= threadsOf(loop).size();
    return keepsAllBusy ? extents : SmallVector<int64_t>(loop.getExtents());
  }

  /// A blocked layout of `extentsToSpread`, with the rest of the loop in registers.
  static Layout spreadLayout(ParallelOp loop, const Vectorization &wanted) {
    SmallVector<int64_t> extents = extentsToSpread(loop);
    SmallVector<Link> links;
    for (int64_t dim : llvm::seq(std::ssize(extents)))
      if (extents[dim] > 1)
        links.push_back({{dim, extents[dim], 1}, {dim, extents[dim], 1}});
    int64_t threads = threadsOf(loop).size();
    if (loop.getExtents() != ArrayRef(extents) && extents[wanted.dim] > 1)
      if (std::optional<Layout> carried =
              blockedLayout(extents, threads, wanted).carry(links, extents, loop.getExtents()))
        return *carried;
    return blockedLayout(loop.getExtents(), threads, wanted);
  }

  bool chooseFreely() {
    auto *undecided = llvm::find_if(loops, [](ParallelOp loop) { return !loop.getLayout(); });
    if (undecided != loops.end()) {
      // A loop that only sweeps can take any layout, so one with needs of its own chooses first.
      auto *demanding = std::find_if(undecided, loops.end(), [&](ParallelOp loop) {
        return !loop.getLayout() && sizeOf(loop) == sizeOf(*undecided) &&
               loop.getExtents() != ArrayRef(extentsToSpread(loop));
      });
      ParallelOp loop = demanding == loops.end() ? *undecided : *demanding;
      return adoptBest(loop, freeChoicesFor(loop));
    }
    for (AllocOp alloc : collect<AllocOp>(kernel)) {
      if (spaceOf(alloc) != Space::Fragment || layoutOf(alloc) || isReduced(alloc))
        continue;
      ArrayRef<int64_t> shape = alloc.getBuffer().getType().getShape();
      Vectorization scalar{static_cast<int64_t>(shape.size()) - 1, 1};
      Operation *user = alloc->use_empty() ? alloc : *alloc->user_begin();
      setLayout(alloc, blockedLayout(shape, threadsOf(user).size(), scalar));
      return true;
    }
    return false;
  }

  /// The loops of one shape tend to share fragments, so their accesses are weighed together.
  std::vector<Layout> freeChoicesFor(ParallelOp loop) {
    std::vector<Layout> decided = suggestionsFor(loop);
    IntegerFacts facts;
    Vectorization wanted = preferredVectorization(facts, loop, chip);
    std::map<int64_t, Workload> workloads;
    for (ParallelOp other : loops) {
      if (other.getExtents() != loop.getExtents() || threadsOf(other) != threadsOf(loop))
        continue;
      if (other.getLayout()) {
        decided.push_back(other.getLayoutAttr().getValue());
        continue;
      }
      Vectorization its = preferredVectorization(facts, other, chip);
      workloads[its.dim].add(its.workload);
      if (its.width > wanted.width)
        wanted = its;
    }
    wanted.workload = workloads[wanted.dim];
    wanted.workload.isReduced = llvm::any_of(reductions, [&](ReduceOp reduce) {
      return reduce.getSource().getType().getNumElements() == sizeOf(loop);
    });
    decided.insert(decided.begin(), spreadLayout(loop, wanted));
    return decided;
  }

  KernelOp kernel;
  const Chip &chip;
  SmallVector<ReduceOp> reductions;
  SmallVector<ParallelOp> loops;
  /// The loops that have passed their layouts on to the fragments that they sweep.
  DenseSet<Operation *> projected;
};
} // namespace

void solveFragmentLayouts(KernelOp kernel, const Chip &chip) { Solver(kernel, chip).solve(); }

} // namespace mlir::tile
