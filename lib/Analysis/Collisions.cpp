// The form of the indices settles most loops. For the others, iterations are enumerated.

#include "tile/Analysis/Collisions.h"

#include "tile/Analysis/Fingerprints.h"
#include "tile/Analysis/Integers.h"

namespace mlir::tile {

namespace {
/// An index as a sum of multiples of other values.
using Multiples = llvm::SmallMapVector<Value, int64_t, 4>;

class Separation {
public:
  Separation(ParallelOp loop, const Divergence &divergence)
      : loop(loop), divergence(divergence), dims(loop.getExtents().size()) {
    for (auto [dim, extent] : llvm::enumerate(loop.getExtents()))
      dims[dim] = extent == 1;
  }

  /// Deduces which values are equal in two iterations that agree on this index. Returns whether it
  /// found a new one.
  bool learnFrom(Value index) {
    Multiples form;
    addTerms(index, 1, form, 0);
    form.remove_if([&](auto term) { return term.second == 0 || isAgreed(term.first, 0); });
    auto terms = form.takeVector();
    llvm::sort(terms, [](auto x, auto y) { return std::abs(x.second) > std::abs(y.second); });
    // As in a number system, a digit can be read off if all the lower ones cannot add up to it.
    size_t known = dims.count();
    for (auto [position, term] : llvm::enumerate(terms)) {
      double reach = 0;
      for (auto [value, factor] : ArrayRef(terms).drop_front(position + 1)) {
        Interval range = facts.rangeOf(value);
        reach += (static_cast<double>(range.hi) - static_cast<double>(range.lo)) *
                 static_cast<double>(std::abs(factor));
      }
      if (reach >= static_cast<double>(std::abs(term.second)))
        break;
      if (term.first.getParentBlock() == loop.getBody() && isa<BlockArgument>(term.first))
        dims.set(cast<BlockArgument>(term.first).getArgNumber());
    }
    return dims.count() > known;
  }

  llvm::SmallBitVector result() const { return dims; }

private:
  static constexpr int kDeepest = 8;

  void addTerms(Value value, int64_t factor, Multiples &form, int depth) {
    Operation *op =
        depth < kDeepest && !isAgreed(value, kDeepest) ? value.getDefiningOp() : nullptr;
    std::optional<int64_t> scale =
        isa_and_present<arith::MulIOp>(op) ? getConstantIntValue(op->getOperand(1)) : std::nullopt;
    if (isa_and_present<arith::AddIOp, arith::SubIOp>(op)) {
      addTerms(op->getOperand(0), factor, form, depth + 1);
      addTerms(op->getOperand(1), isa<arith::AddIOp>(op) ? factor : -factor, form, depth + 1);
    } else if (isa_and_present<arith::ExtSIOp>(op)) {
      addTerms(op->getOperand(0), factor, form, depth);
    } else if (scale && llvm::isInt<32>(*scale) && llvm::isInt<24>(factor)) {
      addTerms(op->getOperand(0), factor * *scale, form, depth + 1);
    } else {
      form[value] += factor;
    }
  }

  /// Whether the value is the same in iterations that agree in the dimensions found so far.
  bool isAgreed(Value value, int depth) {
    if (!loop.getBodyRegion().isAncestor(value.getParentRegion()))
      return !divergence.varies(value);
    if (auto index = dyn_cast<BlockArgument>(value))
      return index.getOwner() == loop.getBody() && dims[index.getArgNumber()];
    Operation *op = value.getDefiningOp();
    if (depth >= kDeepest)
      return false;
    auto load = dyn_cast<LoadOp>(op);
    if (load && !effects)
      effects = Effects::of(loop);
    return (load ? !effects->mayWrite(load.getBuffer())
                 : op->getNumRegions() == 0 && isMemoryEffectFree(op) && !isa<ThreadIdOp>(op)) &&
           llvm::all_of(op->getOperands(), [&](Value x) { return isAgreed(x, depth + 1); });
  }

  ParallelOp loop;
  const Divergence &divergence;
  llvm::SmallBitVector dims;
  std::optional<Effects> effects;
  IntegerFacts facts;
};
} // namespace

llvm::SmallBitVector separatingDims(ParallelOp loop, ArrayRef<ElementAccess> accesses,
                                    const Divergence &divergence) {
  SmallVector<Value> common;
  for (auto [dim, index] : llvm::enumerate(accesses.front().indices))
    if (llvm::all_of(accesses, [&](const ElementAccess &a) { return a.indices[dim] == index; }))
      common.push_back(index);
  Separation separation(loop, divergence);
  while (!separation.result().all() &&
         llvm::count_if(common, [&](Value index) { return separation.learnFrom(index); }) > 0) {
  }
  return separation.result();
}

namespace {
/// Runs through the iterations that agree in the separating dimensions, and the steps of the serial
/// loops inside them, and remembers who has touched each element.
class Enumeration {
public:
  Enumeration(ParallelOp loop, ArrayRef<ElementAccess> accesses, llvm::SmallBitVector separating,
              const Divergence &divergence)
      : loop(loop), accesses(accesses), separating(std::move(separating)), inputs(chooseInputs()),
        fingerprints(loop, inputs, divergence) {
    for (const ElementAccess &access : accesses)
      sites.push_back(siteOf(access));
  }

  Collisions run() {
    shorten();
    SmallVector<int64_t> point(extents.size());
    for (int64_t step = 0; step == 0 || advance(point, extents); ++step) {
      Fingerprints::Evaluation values = fingerprints.evaluate(point);
      for (size_t site = 0; site < sites.size(); ++site)
        visit(site, step, values);
    }
    found.areSuspected |= isSample || mayShareElements();
    return found;
  }

private:
  /// An access, with positions in an evaluation.
  struct Site {
    SmallVector<size_t> indices;
    SmallVector<std::pair<size_t, bool>> guards;
    /// It stands in a loop that may have no step.
    bool isOptional = false;
  };
  struct Visit {
    size_t site;
    int64_t step;
    /// A hash of the conditions that are not known, or zero.
    uint64_t guard;
    /// Its iteration has written the element before.
    bool rewrites = false;
  };

  SmallVector<Value> chooseInputs() {
    constexpr int64_t kSampleOfDynamic = 64;
    SmallVector<Value> chosen;
    for (auto [index, extent] : llvm::zip(loop.getIndices(), loop.getExtents())) {
      if (separating[index.getArgNumber()])
        continue;
      chosen.push_back(index);
      hasDynamic |= ShapedType::isDynamic(extent);
      extents.push_back(ShapedType::isDynamic(extent) ? kSampleOfDynamic : extent);
    }
    parallelRank = chosen.size();
    isSample = hasDynamic;
    for (const ElementAccess &access : accesses)
      for (Operation *op = access.op; op != loop; op = op->getParentOp())
        if (auto inner = dyn_cast<scf::ForOp>(op);
            inner && isZeroInteger(inner.getLowerBound()) && isOneInteger(inner.getStep()) &&
            getConstantIntValue(inner.getUpperBound()).value_or(0) > 0 &&
            !llvm::is_contained(chosen, inner.getInductionVar())) {
          chosen.push_back(inner.getInductionVar());
          extents.push_back(*getConstantIntValue(inner.getUpperBound()));
        }
    return chosen;
  }

  Site siteOf(const ElementAccess &access) {
    Site site;
    for (Value index : access.indices)
      site.indices.push_back(fingerprints.add(index));
    if (auto load = dyn_cast<LoadOp>(access.op); load && load.getMask())
      site.guards.emplace_back(fingerprints.add(load.getMask()), true);
    for (Region *region = access.op->getParentRegion(); region->getParentOp() != loop;
         region = region->getParentRegion()) {
      Operation *parent = region->getParentOp();
      if (auto branch = dyn_cast<scf::IfOp>(parent))
        site.guards.emplace_back(fingerprints.add(branch.getCondition()),
                                 region == &branch.getThenRegion());
      else
        site.isOptional |= !isa<scf::ForOp>(parent) ||
                           !llvm::is_contained(inputs, cast<scf::ForOp>(parent).getInductionVar());
    }
    return site;
  }

  /// Bounds the time by leaving out the far end of the longest dimensions.
  void shorten() {
    constexpr double kMostWork = 1 << 21;
    auto work = [&] {
      auto product = static_cast<double>(fingerprints.size() + 8 * sites.size());
      for (int64_t extent : extents)
        product *= static_cast<double>(extent);
      return product;
    };
    while (work() > kMostWork && *llvm::max_element(extents) > 1) {
      *llvm::max_element(extents) /= 2;
      isSample = true;
    }
  }

  int64_t iterationOf(int64_t step) const {
    return step / ShapedType::getNumElements(ArrayRef(extents).drop_front(parallelRank));
  }

  void visit(size_t site, int64_t step, const Fingerprints::Evaluation &values) {
    uint64_t guard = sites[site].isOptional ? static_cast<uint64_t>(step) + 1 : 0;
    for (auto [position, wanted] : sites[site].guards) {
      const Fingerprint &condition = values[position];
      if (!condition.isKnown())
        guard = llvm::hash_combine(guard, condition.symbolic, condition.offset, wanted);
      else if ((condition.offset != 0) != wanted)
        return;
    }
    // A negative index names no element, so the access is dropped.
    if (llvm::any_of(sites[site].indices, [&](size_t position) {
          return values[position].isKnown() && values[position].offset < 0;
        }))
      return;
    llvm::hash_code element = 0;
    for (size_t position : sites[site].indices) {
      element = llvm::hash_combine(element, values[position].symbolic, values[position].offset);
      places.push_back(values[position]);
    }
    Visit now = visits.emplace_back(Visit{site, step, guard});
    // The top bit is dropped, since DenseMap reserves the two largest keys.
    auto &[read, written] = elements[static_cast<uint64_t>(element) >> 1];
    auto isOthers = [&](const std::optional<Visit> &earlier) {
      return earlier && iterationOf(earlier->step) != iterationOf(step);
    };
    if (isOthers(written))
      meet(*written, now);
    if (accesses[site].isWrite) {
      found.needOrder |= isOthers(read);
      now.rewrites = written && !isOthers(written);
      written = now;
    } else if (!read && !written) {
      read = now;
    }
  }

  void meet(const Visit &write, const Visit &later) {
    found.shareWrite |= write.site == later.site;
    // With a run-time extent, the later iteration may not exist.
    bool isCertain = !found.certain && write.guard == later.guard && !hasDynamic;
    if (!accesses[later.site].isWrite || write.site != later.site) {
      found.needOrder = true;
      isCertain &= !accesses[later.site].isWrite;
    } else if (!isa<StoreOp>(accesses[write.site].op) || !isWorthComparing()) {
      return;
    } else {
      size_t value = fingerprints.add(cast<StoreOp>(accesses[write.site].op).getValue());
      Fingerprints::Evaluation first = fingerprints.evaluate(pointAt(write.step)),
                               second = fingerprints.evaluate(pointAt(later.step));
      // What an iteration reads back or overwrites need not be its result.
      bool isTemporary = write.rewrites ||
                         !llvm::all_of(accesses, [](const ElementAccess &a) { return a.isWrite; });
      found.needOrder |= isTemporary && first[value] != second[value];
      isCertain &= !isTemporary && fingerprints.differs(value, first, second);
    }
    if (isCertain)
      found.certain = Collision{accesses[write.site], accesses[later.site], indicesAt(write.step),
                                indicesAt(later.step)};
  }

  /// Many iterations often store the same value, so after the first pairs only a sample is
  /// compared.
  bool isWorthComparing() {
    constexpr int64_t kAlwaysCompared = 256, kStride = 61;
    ++comparisons;
    return comparisons <= kAlwaysCompared || comparisons % kStride == 0;
  }

  SmallVector<int64_t> pointAt(int64_t step) const {
    SmallVector<int64_t> point(extents.size());
    for (size_t dim = point.size(); dim-- > 0; step /= extents[dim])
      point[dim] = step % extents[dim];
    return point;
  }

  SmallVector<std::optional<int64_t>> indicesAt(int64_t step) const {
    SmallVector<std::optional<int64_t>> indices(separating.size());
    for (auto [input, value] : llvm::zip(ArrayRef(inputs).take_front(parallelRank), pointAt(step)))
      indices[cast<BlockArgument>(input).getArgNumber()] = value;
    return indices;
  }

  /// Only the dimensions whose run-time part is always the same can tell elements apart.
  bool mayShareElements() const {
    size_t rank = sites.front().indices.size();
    SmallVector<bool> tells(rank, true);
    for (auto [position, place] : llvm::enumerate(places))
      if (place.symbolic != places[position % rank].symbolic)
        tells[position % rank] = false;
    struct Users {
      int64_t iteration;
      bool areSeveral = false, write = false;
    };
    DenseMap<uint64_t, Users> classes;
    for (auto [number, each] : llvm::enumerate(visits)) {
      llvm::hash_code key = 0;
      for (size_t dim = 0; dim < rank; ++dim)
        key = llvm::hash_combine(key, tells[dim] ? places[number * rank + dim].offset : 0);
      int64_t iteration = iterationOf(each.step);
      Users &users =
          classes.try_emplace(static_cast<uint64_t>(key) >> 1, Users{iteration}).first->second;
      users.areSeveral |= users.iteration != iteration;
      users.write |= accesses[each.site].isWrite;
      if (users.areSeveral && users.write)
        return true;
    }
    return false;
  }

  ParallelOp loop;
  ArrayRef<ElementAccess> accesses;
  llvm::SmallBitVector separating;
  /// Of the inputs: the loop's own indices, and then those of serial loops.
  SmallVector<int64_t> extents;
  size_t parallelRank = 0;
  bool hasDynamic = false, isSample = false;
  SmallVector<Value> inputs;
  Fingerprints fingerprints;
  SmallVector<Site> sites;

  /// For each element, the first read of what it held before the loop, and the last write.
  DenseMap<uint64_t, std::pair<std::optional<Visit>, std::optional<Visit>>> elements;
  /// Every visit, and its indices.
  std::vector<Visit> visits;
  std::vector<Fingerprint> places;
  int64_t comparisons = 0;
  Collisions found;
};
} // namespace

Collisions Collisions::of(ParallelOp loop, ArrayRef<ElementAccess> accesses,
                          const Divergence &divergence) {
  llvm::SmallBitVector separating = separatingDims(loop, accesses, divergence);
  return separating.all() ? Collisions()
                          : Enumeration(loop, accesses, separating, divergence).run();
}

} // namespace mlir::tile
