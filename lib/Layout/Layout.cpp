#include "tile/Layout/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <limits>
#include <numeric>

namespace mlir::tile {

/// Drops digits of radix one and merges neighbours that count on from each other.
static SmallVector<Digit, 6> canonical(ArrayRef<Digit> digits) {
  SmallVector<Digit, 6> result;
  for (const Digit &digit : digits) {
    if (digit.radix == 1)
      continue;
    if (!result.empty() && result.back().dim == digit.dim &&
        result.back().weight * result.back().radix == digit.weight)
      result.back().radix *= digit.radix;
    else
      result.push_back(digit);
  }
  return result;
}

Layout::Layout(ArrayRef<Digit> registers, ArrayRef<Digit> threads)
    : registerDigits(canonical(registers)), threadDigits(canonical(threads)) {}

int64_t countOf(ArrayRef<Digit> digits) {
  int64_t count = 1;
  for (const Digit &digit : digits)
    count *= digit.radix;
  return count;
}

void addDigits(ArrayRef<Digit> digits, int64_t number, MutableArrayRef<int64_t> coordinates) {
  for (const Digit &digit : digits) {
    if (!digit.isCopies())
      coordinates[digit.dim] += number % digit.radix * digit.weight;
    number /= digit.radix;
  }
}

std::pair<SmallVector<Digit>, SmallVector<Digit>> splitDigits(ArrayRef<Digit> digits,
                                                              int64_t limit) {
  SmallVector<Digit> low, high;
  for (const Digit &digit : digits) {
    int64_t part = high.empty() ? std::min(digit.radix, limit) : 1;
    while (digit.radix % part != 0)
      --part;
    limit /= part;
    if (part > 1)
      low.push_back({digit.dim, part, digit.weight});
    if (part < digit.radix)
      high.push_back({digit.dim, digit.radix / part, digit.weight * part});
  }
  return {low, high};
}

namespace {
/// Searches the ways of factoring a thread count over some dimensions, fastest first.
struct ThreadSplit {
  ArrayRef<int64_t> runs;
  Coordinates current, best;
  double bestCost = std::numeric_limits<double>::infinity();

  void search(int64_t threads) {
    if (current.size() + 1 == runs.size()) {
      current.push_back(threads);
      score();
      current.pop_back();
      return;
    }
    for (int64_t part = threads; part >= 1; --part) {
      if (threads % part != 0)
        continue;
      current.push_back(part);
      search(threads / part);
      current.pop_back();
    }
  }

  void score() {
    double cost = 1;
    for (auto [extent, threads] : llvm::zip(runs, current))
      cost *= static_cast<double>(llvm::divideCeil(extent, threads));
    // Fewer than eight neighbours in a row waste memory sectors, which is worth some padding.
    int64_t wanted = std::min<int64_t>(runs[0], 8);
    if (current[0] < wanted)
      cost *= 1 + 0.25 * static_cast<double>(wanted) / static_cast<double>(current[0]);
    // Between equals, waste no threads on a row and keep it within a warp, for reductions.
    if (current[0] > std::min<int64_t>(runs[0], 32))
      cost *= 1 + 1e-6 * static_cast<double>(current[0]);
    if (cost < bestCost) {
      bestCost = cost;
      best = current;
    }
  }
};
} // namespace

Layout Layout::blocked(ArrayRef<int64_t> shape, int64_t threads, int64_t vector, int64_t fastDim) {
  // Unit dimensions get no digits, so that dropping them changes nothing.
  Coordinates order, runs;
  for (int64_t dim = static_cast<int64_t>(shape.size()) - 1; dim >= 0; --dim)
    if (shape[dim] > 1)
      order.insert(dim == fastDim ? order.begin() : order.end(), dim);
  if (order.empty())
    return replicated(shape, threads);
  if (order.front() != fastDim)
    return blocked(shape, threads, 1, order.front());
  for (int64_t dim : order)
    runs.push_back(llvm::divideCeilSigned(shape[dim], dim == fastDim ? vector : 1));

  ThreadSplit split{runs};
  split.search(threads);

  SmallVector<Digit> registers{{fastDim, vector, 1}}, threadDigits;
  for (auto [dim, run, count] : llvm::zip(order, runs, split.best)) {
    int64_t weight = dim == fastDim ? vector : 1;
    threadDigits.push_back({dim, count, weight});
    registers.push_back({dim, llvm::divideCeilSigned(run, count), weight * count});
  }
  return {registers, threadDigits};
}

Layout Layout::replicated(ArrayRef<int64_t> shape, int64_t threads) {
  SmallVector<Digit> registers;
  for (int64_t dim = static_cast<int64_t>(shape.size()) - 1; dim >= 0; --dim)
    registers.push_back({dim, shape[dim], 1});
  return {registers, Digit::copies(threads)};
}

int64_t Layout::numRegisters() const { return countOf(registerDigits); }

int64_t Layout::numThreads() const { return countOf(threadDigits); }

int64_t Layout::numCopies() const { return paddedExtent(Digit::kCopies); }

int64_t Layout::paddedExtent(int64_t dim) const {
  int64_t extent = 1;
  for (const Digit &digit : llvm::concat<const Digit>(registerDigits, threadDigits))
    if (digit.dim == dim)
      extent *= digit.radix;
  return extent;
}

bool Layout::covers(ArrayRef<int64_t> shape) const {
  if (llvm::any_of(registerDigits, [](const Digit &digit) { return digit.isCopies(); }))
    return false;
  auto digits = llvm::to_vector_of<Digit>(llvm::concat<const Digit>(registerDigits, threadDigits));
  llvm::sort(digits, [](const Digit &a, const Digit &b) { return a.weight < b.weight; });
  Coordinates reach(shape.size(), 1);
  for (const Digit &digit : digits) {
    if (digit.isCopies())
      continue;
    if (digit.dim >= static_cast<int64_t>(shape.size()) || digit.weight != reach[digit.dim])
      return false;
    reach[digit.dim] *= digit.radix;
  }
  return llvm::all_of_zip(reach, shape, std::greater_equal<>());
}

Coordinates Layout::elementAt(int64_t thread, int64_t reg, size_t rank) const {
  Coordinates element(rank, 0);
  addDigits(threadDigits, thread, element);
  addDigits(registerDigits, reg, element);
  return element;
}

int64_t Layout::registerOf(ArrayRef<int64_t> element) const {
  int64_t reg = 0;
  for (const Digit &digit : llvm::reverse(registerDigits))
    reg = reg * digit.radix + digit.valueAt(element[digit.dim]);
  return reg;
}

bool Layout::holds(int64_t thread, ArrayRef<int64_t> element) const {
  for (const Digit &digit : threadDigits) {
    if (!digit.isCopies() && thread % digit.radix != digit.valueAt(element[digit.dim]))
      return false;
    thread /= digit.radix;
  }
  return true;
}

Layout Layout::project(ArrayRef<int64_t> newDims) const {
  auto rename = [&](Digit digit) {
    if (digit.isCopies() || newDims[digit.dim] == Digit::kCopies)
      return Digit::copies(digit.radix);
    return Digit{newDims[digit.dim], digit.radix, digit.weight};
  };
  SmallVector<Digit> registers, threads;
  for (const Digit &digit : registerDigits)
    if (!rename(digit).isCopies())
      registers.push_back(rename(digit));
  for (const Digit &digit : threadDigits)
    threads.push_back(rename(digit));
  return {registers, threads};
}

/// Appends the parts of `digit` as the other side of the links sees them.
static bool carryDigit(Digit digit, ArrayRef<Link> links, ArrayRef<int64_t> fromShape,
                       ArrayRef<int64_t> toShape, SmallVector<Digit> &parts) {
  while (!digit.isCopies() && digit.radix > 1) {
    const Link *inside = nullptr;
    int64_t end = digit.weight * digit.radix;
    for (const Link &link : links) {
      if (link.from.dim != digit.dim)
        continue;
      // A link that is the top digit on both sides takes the padding along.
      int64_t top = link.from.weight * link.from.radix;
      if (top >= fromShape[digit.dim] && link.to.weight * link.to.radix >= toShape[link.to.dim])
        top = std::numeric_limits<int64_t>::max();
      if (link.from.weight <= digit.weight && digit.weight < top)
        inside = &link;
      for (int64_t edge : {link.from.weight, top})
        end = edge > digit.weight ? std::min(end, edge) : end;
    }
    int64_t radix = end / digit.weight;
    if (end % digit.weight != 0 || digit.radix % radix != 0 ||
        (inside && digit.weight % inside->from.weight != 0))
      return false;
    parts.push_back(inside ? Digit{inside->to.dim, radix,
                                   digit.weight / inside->from.weight * inside->to.weight}
                           : Digit::copies(radix));
    digit = {digit.dim, digit.radix / radix, end};
  }
  parts.push_back(Digit::copies(digit.radix));
  return true;
}

std::optional<Layout> Layout::carry(ArrayRef<Link> links, ArrayRef<int64_t> fromShape,
                                    ArrayRef<int64_t> toShape) const {
  SmallVector<Digit> registers, threads;
  for (auto [digits, parts] :
       {std::pair(&registerDigits, &registers), std::pair(&threadDigits, &threads)})
    for (const Digit &digit : *digits)
      if (!carryDigit(digit, links, fromShape, toShape, *parts))
        return std::nullopt;
  llvm::erase_if(registers, [](const Digit &digit) { return digit.isCopies(); });

  auto reached = llvm::to_vector_of<Digit>(llvm::concat<Digit>(registers, threads));
  llvm::sort(reached, [](const Digit &a, const Digit &b) { return a.weight < b.weight; });
  for (auto dim = static_cast<int64_t>(toShape.size()) - 1; dim >= 0; --dim) {
    int64_t reach = 1;
    auto fillUpTo = [&](int64_t weight) {
      // Neighbours in a row come first, so that they can make a vector.
      bool isFastest = reach == 1 && dim + 1 == static_cast<int64_t>(toShape.size());
      registers.insert(isFastest ? registers.begin() : registers.end(),
                       {dim, llvm::divideCeilSigned(weight, reach), reach});
    };
    for (const Digit &digit : reached) {
      if (digit.dim != dim)
        continue;
      fillUpTo(digit.weight);
      reach = digit.weight * digit.radix;
    }
    fillUpTo(toShape[dim]);
  }
  Layout carried(registers, threads);
  return carried.covers(toShape) ? std::optional(carried) : std::nullopt;
}

/// The part of a thread digit that is whole bits of the lane number. `stride` is the count of the
/// digits below it.
static int64_t laneBitsRadix(const Digit &digit, int64_t stride, int64_t warpSize) {
  return warpSize % stride == 0 ? std::gcd(digit.radix, warpSize / stride) : 1;
}

Layout Layout::reduced(int64_t dim, int64_t warpSize) const {
  SmallVector<Digit> registers, threads;
  for (const Digit &digit : registerDigits)
    if (digit.dim != dim)
      registers.push_back(digit);
  int64_t stride = 1, partials = 1;
  for (const Digit &digit : threadDigits) {
    if (digit.dim == dim) {
      int64_t joined = laneBitsRadix(digit, stride, warpSize);
      threads.push_back(Digit::copies(joined));
      threads.push_back({dim, digit.radix / joined, partials});
      partials *= digit.radix / joined;
    } else {
      threads.push_back(digit);
    }
    stride *= digit.radix;
  }
  return {registers, threads};
}

int64_t Layout::shuffledLaneBits(int64_t dim, int64_t warpSize) const {
  int64_t bits = 0, stride = 1;
  for (const Digit &digit : threadDigits) {
    if (digit.dim == dim)
      bits |= (laneBitsRadix(digit, stride, warpSize) - 1) * stride;
    stride *= digit.radix;
  }
  return bits;
}

int64_t Layout::shuffledRun(int64_t dim, int64_t warpSize) const {
  int64_t run = paddedExtent(dim), stride = 1;
  for (const Digit &digit : threadDigits) {
    if (int64_t joined = laneBitsRadix(digit, stride, warpSize);
        digit.dim == dim && joined < digit.radix)
      run = std::min(run, digit.weight * joined);
    stride *= digit.radix;
  }
  return run;
}

llvm::hash_code hash_value(const Layout &layout) {
  llvm::hash_code hash = llvm::hash_value(layout.registers().size());
  for (ArrayRef<Digit> digits : {layout.registers(), layout.threads()})
    for (const Digit &digit : digits)
      hash = llvm::hash_combine(hash, digit.dim, digit.radix, digit.weight);
  return hash;
}

} // namespace mlir::tile
