// Layouts spread from the given ones: a loop takes the layout that registers serve best, and a tile
// takes the projection of the first loop that sweeps it. Where that stops, one loop's layout is a
// free choice, and spreading goes on from there.
//
// The first candidate of a free choice suits the largest undecided loop. It may suit the rest of
// the kernel badly, so the others are followed to the end too, and the cheapest whole kernel wins.

#include "tile/Layout/LayoutProblem.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <map>
#include <set>

namespace mlir::tile {

namespace {
using Loop = LayoutProblem::Loop;
using Use = LayoutProblem::Use;

struct Choice {
  size_t loop;
  Layout layout;
};

/// A solution under way. It is copied to follow a choice.
class Solver {
public:
  Solver(const LayoutProblem &problem, LayoutAssignment given)
      : problem(&problem), decided(std::move(given)),
        order(llvm::to_vector(llvm::seq(problem.loops.size()))), isProjected(order.size()),
        isReduced(problem.tiles.size()), users(problem.tiles.size()) {
    // A row vector must learn its layout from the matrix that it is broadcast over.
    llvm::stable_sort(order, [&](size_t a, size_t b) { return sizeOf(a) > sizeOf(b); });
    for (const LayoutProblem::Reduction &reduction : problem.reductions)
      isReduced[reduction.dest] = true;
    for (size_t loop : order)
      for (const Use &use : usesOf(loop))
        users[use.tile].insert(loop);
    spread();
  }

  /// The candidates for the next free choice, of which there are none if all loops are decided.
  std::vector<Choice> choices(bool onlyFirst) const;

  void choose(const Choice &choice) {
    decided.loops[choice.loop] = choice.layout;
    spread();
  }

  /// Takes the first candidate of every choice that is left.
  LayoutAssignment finish() && {
    for (std::vector<Choice> next; !(next = choices(/*onlyFirst=*/true)).empty();)
      choose(next.front());
    for (auto [number, tile] : llvm::enumerate(problem->tiles))
      if (!decided.tiles[number] && !isReduced[number]) {
        decided.tiles[number] =
            cheapestBlocked(tile.shape, tile.threads, std::ssize(tile.shape) - 1, 1, {});
        spread();
      }
    return std::move(decided);
  }

private:
  const Loop &loopAt(size_t loop) const { return problem->loops[loop]; }
  ArrayRef<Use> usesOf(size_t loop) const { return loopAt(loop).uses; }
  int64_t sizeOf(size_t loop) const { return llvm::product_of(loopAt(loop).extents); }
  bool isFree(const Use &use) const { return !decided.tiles[use.tile] && !isReduced[use.tile]; }

  void spread() {
    auto adoptSuggestion = [&](size_t loop) {
      std::vector<Layout> suggestions = decided.loops[loop] || awaitsLargerLoop(loop)
                                            ? std::vector<Layout>()
                                            : suggestionsFor(loop);
      if (!suggestions.empty())
        decided.loops[loop] = bestServed(loop, suggestions);
      return !suggestions.empty();
    };
    while (project() || llvm::any_of(order, adoptSuggestion) ||
           llvm::any_of(order, [&](size_t loop) { return layOutThroughLinks(loop); })) {
    }
  }

  bool project();
  bool layOutThroughLinks(size_t loop);
  bool awaitsLargerLoop(size_t loop) const;
  std::vector<Layout> suggestionsFor(size_t loop) const;
  Layout bestServed(size_t loop, ArrayRef<Layout> candidates) const;
  Coordinates extentsToSpread(size_t loop) const;
  Layout spreadLayout(size_t loop, const Vectorization &wanted) const;
  Layout firstChoiceFor(size_t loop) const;

  const LayoutProblem *problem;
  LayoutAssignment decided;
  /// The loops, largest first, and whether each has passed its layout on to the tiles that it
  /// sweeps.
  SmallVector<size_t> order;
  std::vector<bool> isProjected;
  /// For each tile: whether a reduction gives it its layout, and the loops that use it.
  std::vector<bool> isReduced;
  std::vector<std::set<size_t>> users;
};
} // namespace

bool Solver::project() {
  bool changed = false;
  for (size_t loop : order) {
    if (!decided.loops[loop] || isProjected[loop])
      continue;
    isProjected[loop] = true;
    for (const Use &use : usesOf(loop))
      if (isFree(use) && use.access.projection()) {
        decided.tiles[use.tile] = use.access.wantedBy(*decided.loops[loop]);
        changed = true;
      }
  }
  for (const LayoutProblem::Reduction &reduction : problem->reductions) {
    if (!decided.tiles[reduction.source] || decided.tiles[reduction.dest])
      continue;
    Coordinates kept =
        llvm::to_vector<4>(llvm::seq(std::ssize(problem->tiles[reduction.dest].shape)));
    kept[reduction.dim] = Digit::kCopies;
    decided.tiles[reduction.dest] = decided.tiles[reduction.source]->project(kept);
    changed = true;
  }
  return changed;
}

/// Lays out a tile that a decided loop indexes as in `f[i, j // 2]`.
bool Solver::layOutThroughLinks(size_t loop) {
  constexpr int64_t kFewRegisters = 32;
  for (const Use &use : usesOf(loop)) {
    if (!decided.loops[loop] || !isFree(use))
      continue;
    const Layout &own = *decided.loops[loop];
    std::optional<Layout> layout = use.access.wantedBy(own);
    // A loop over one column must not put whole rows into a few threads.
    int64_t affordable = std::max({kFewRegisters, own.numRegisters(),
                                   2 * llvm::product_of(use.access.shape) / own.numThreads()});
    if (layout && layout->numRegisters() <= affordable && use.access.registersUsed(own, *layout)) {
      decided.tiles[use.tile] = layout;
      return true;
    }
  }
  return false;
}

/// The loop's layout that a tile asks for, if each iteration uses another of its elements.
static std::optional<Layout> suggestionOf(const TileAccess &access, const Layout &tile) {
  int64_t iterations = llvm::product_of(access.extents);
  if (std::optional<Coordinates> projection = access.projection())
    return llvm::product_of(access.shape) == iterations ? std::optional(tile.project(*projection))
                                                        : std::nullopt;
  SmallVector<Link> links = access.links().value_or(SmallVector<Link>());
  int64_t covered = 1;
  for (Link &link : links) {
    std::swap(link.from, link.to);
    covered *= link.to.radix;
  }
  std::optional<Layout> carried = links.empty() || covered < iterations
                                      ? std::nullopt
                                      : tile.carry(links, access.shape, access.extents);
  return carried && access.registersUsed(*carried, tile) ? carried : std::nullopt;
}

/// Whether a larger, undecided loop is yet to say how it needs one of this loop's tiles.
bool Solver::awaitsLargerLoop(size_t loop) const {
  auto isAwaited = [&](size_t other) {
    return !decided.loops[other] && sizeOf(other) > sizeOf(loop);
  };
  return llvm::any_of(usesOf(loop), [&](const Use &use) {
    return !decided.tiles[use.tile] &&
           (isReduced[use.tile] ||
            (sizeOf(loop) < sizeOf(order.front()) && llvm::any_of(users[use.tile], isAwaited)));
  });
}

/// The layouts of the tiles that the loop sweeps once, those that it writes first.
std::vector<Layout> Solver::suggestionsFor(size_t loop) const {
  std::vector<Layout> layouts;
  std::set<size_t> asked;
  for (const auto &[tile, access] : usesOf(loop)) {
    // An unrolled loop has many accesses of a tile, which all ask for the same layout.
    if (!decided.tiles[tile] || (!access.projection() && !asked.insert(tile).second))
      continue;
    if (std::optional<Layout> layout = suggestionOf(access, *decided.tiles[tile]))
      layouts.insert(access.isWrite ? layouts.begin() : layouts.end(), *layout);
  }
  return layouts;
}

/// The first of the candidates under which the fewest bytes would have to change their layout.
Layout Solver::bestServed(size_t loop, ArrayRef<Layout> candidates) const {
  if (llvm::all_equal(candidates))
    return candidates.front();
  SmallVector<int64_t> costs = llvm::map_to_vector(candidates, [&](const Layout &layout) {
    int64_t bytes = 0;
    for (const auto &[tile, access] : usesOf(loop))
      if (decided.tiles[tile] && !access.isServed(layout, *decided.tiles[tile]))
        bytes += llvm::product_of(access.shape) * problem->tiles[tile].elementBytes;
    return bytes;
  });
  return candidates[llvm::min_element(costs) - costs.begin()];
}

/// The loop's extents, with 1 for each along which it reads across a large, undecided tile, as
/// `x[i, j] += b[0, j]` does along `i`. One thread should run the iterations that share `b`.
Coordinates Solver::extentsToSpread(size_t loop) const {
  Coordinates extents = loopAt(loop).extents;
  for (const auto &[tile, access] : usesOf(loop)) {
    if (access.isWrite || decided.tiles[tile] || access.projection() ||
        llvm::product_of(access.shape) < sizeOf(loop))
      continue;
    if (std::optional<SmallVector<Link>> links = access.links())
      for (int64_t dim : llvm::seq(std::ssize(extents)))
        if (llvm::none_of(*links, [&](const Link &link) { return link.from.dim == dim; }))
          extents[dim] = 1;
  }
  bool keepsAllBusy = llvm::product_of(extents) >= loopAt(loop).threads;
  return keepsAllBusy ? extents : loopAt(loop).extents;
}

/// A blocked layout of `extentsToSpread`, with the rest of the loop in registers.
Layout Solver::spreadLayout(size_t loop, const Vectorization &wanted) const {
  const Loop &own = loopAt(loop);
  Coordinates extents = extentsToSpread(loop);
  SmallVector<Link> links;
  for (int64_t dim : llvm::seq(std::ssize(extents)))
    if (extents[dim] > 1)
      links.push_back({{dim, extents[dim], 1}, {dim, extents[dim], 1}});
  if (own.extents != extents && extents[wanted.dim] > 1)
    if (std::optional<Layout> carried =
            blockedLayout(extents, own.threads, wanted).carry(links, extents, own.extents))
      return *carried;
  return blockedLayout(own.extents, own.threads, wanted);
}

/// The loops of one shape tend to share tiles, so their accesses are weighed together.
Layout Solver::firstChoiceFor(size_t loop) const {
  const Loop &own = loopAt(loop);
  std::vector<Layout> candidates = suggestionsFor(loop);
  Vectorization wanted = problem->vectorizationOf(loop);
  std::map<int64_t, Workload> workloads;
  for (size_t other : order) {
    const Loop &its = loopAt(other);
    if (its.extents != own.extents || its.firstThread != own.firstThread ||
        its.threads != own.threads)
      continue;
    if (decided.loops[other]) {
      candidates.push_back(*decided.loops[other]);
      continue;
    }
    const Vectorization &asked = problem->vectorizationOf(other);
    workloads[asked.dim].add(asked.workload);
    if (asked.width > wanted.width)
      wanted = asked;
  }
  wanted.workload = workloads[wanted.dim];
  wanted.workload.isReduced =
      llvm::any_of(problem->reductions, [&](const LayoutProblem::Reduction &reduction) {
        return llvm::product_of(problem->tiles[reduction.source].shape) == sizeOf(loop);
      });
  candidates.insert(candidates.begin(), spreadLayout(loop, wanted));
  return bestServed(loop, candidates);
}

std::vector<Choice> Solver::choices(bool onlyFirst) const {
  constexpr size_t kMostLeaders = 4;
  SmallVector<size_t> open =
      llvm::filter_to_vector(order, [&](size_t loop) { return !decided.loops[loop]; });
  if (open.empty())
    return {};
  // A loop that only sweeps can take any layout, so one with needs of its own chooses first.
  size_t *demanding = llvm::find_if(open, [&](size_t loop) {
    return sizeOf(loop) == sizeOf(open.front()) && loopAt(loop).extents != extentsToSpread(loop);
  });
  size_t first = demanding == open.end() ? open.front() : *demanding;
  std::vector<Choice> found{{first, firstChoiceFor(first)}};
  if (onlyFirst)
    return found;

  // A loop of another shape may lead instead, best the one that decides the most tiles. Or this one
  // may have shorter or longer runs.
  auto freeElements = [&](size_t loop) {
    int64_t elements = 0;
    for (const Use &use : usesOf(loop))
      elements += isFree(use) ? llvm::product_of(use.access.shape) : 0;
    return elements;
  };
  llvm::stable_sort(open, [&](size_t a, size_t b) { return freeElements(a) > freeElements(b); });
  for (size_t loop : open)
    if (found.size() < kMostLeaders && sizeOf(loop) >= loopAt(loop).threads &&
        llvm::none_of(found, [&](const Choice &choice) {
          return loopAt(choice.loop).extents == loopAt(loop).extents;
        }))
      found.push_back({loop, firstChoiceFor(loop)});
  const Loop &own = loopAt(first);
  Vectorization runs = vectorizationOf(found.front().layout);
  for (int64_t run : {runs.width / 2, runs.width * 2})
    if (run > 0 && run <= kLongestRun && own.extents[runs.dim] % run == 0 &&
        run * own.threads <= sizeOf(first))
      found.push_back({first, Layout::blocked(own.extents, own.threads, run, runs.dim)});
  return found;
}

LayoutAssignment solveLayouts(const LayoutProblem &problem, const LayoutAssignment &given) {
  // The costs are estimates, so another candidate must be clearly better. Following one takes time
  // in proportion to the kernel, so a long kernel has few of its choices searched.
  constexpr double kClearGain = 0.9;
  constexpr int64_t kSearchBudget = 2048, kMostSearched = 4;
  int64_t uses = 1;
  for (const Loop &loop : problem.loops)
    uses += std::ssize(loop.uses);

  Solver solver(problem, given);
  for (int64_t left = std::min(kMostSearched, kSearchBudget / (8 * uses)); left > 0; --left) {
    std::vector<Choice> choices = solver.choices(/*onlyFirst=*/false);
    if (choices.empty())
      break;
    auto costs = llvm::map_to_vector(choices, [&](const Choice &choice) {
      Solver trial = solver;
      trial.choose(choice);
      return choices.size() == 1 ? 0 : costOf(problem, std::move(trial).finish());
    });
    costs.front() *= kClearGain;
    solver.choose(choices[llvm::min_element(costs) - costs.begin()]);
  }
  return std::move(solver).finish();
}

} // namespace mlir::tile
