// Plans a conversion from two tables: the element that each thread holds in each register, and the
// one that it wants there. Tables serve any radices, copies and padding alike.
//
// The core is a gather. For each wanted register, every thread looks up a lane and a register that
// hold its element. A shuffle reads the same register in all lanes, so where threads name different
// registers, each of those is shuffled and selects pick one. That is right for any pair of layouts
// whose elements stay within their warps, but transposing n registers with n lanes takes n^2
// shuffles. So the threads first swap registers, each in its own way, until they all name the same
// one, and swap the results back afterwards. For two lanes that hold ab and cd, and want ac and bd:
//
//            held    swapped    gathered    swapped back
//   lane 0   a b     a b        a c         a c
//   lane 1   c d     d c        d b         b d
//
// The gather works on the swapped tables, so the choice of swaps affects only the cost.

#include "tile/Layout/ConversionPlan.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::tile {

using StepKind = ConversionPlan::Step::Kind;
using Word = ConversionPlan::Word;

constexpr int64_t kWordBits = 32;
/// An element that is padding, or a value that no thread needs.
constexpr int64_t kNothing = -1;
// A multiprocessor issues four selects in the time that shared memory's crossbar takes to carry one
// word for a warp, be it for a load, a store or a shuffle.
constexpr int64_t kCrossbarCost = 4, kLookupCost = 4, kBarrierCost = 32;

/// The binary digit that is bit `bit` of the thread's number, if the radices have one there.
static std::optional<Digit> threadBit(const Layout &layout, int64_t bit) {
  auto [low, high] = splitDigits(layout.threads(), int64_t{1} << bit);
  if (countOf(low) != int64_t{1} << bit || high.empty() || high.front().radix % 2 != 0)
    return std::nullopt;
  return Digit{high.front().dim, 2, high.front().weight};
}

/// The distance between two registers whose elements differ only in the binary digit `bit`.
static std::optional<int64_t> registerStride(const Layout &layout, std::optional<Digit> bit) {
  int64_t stride = 1;
  for (const Digit &digit : layout.registers()) {
    if (bit && digit.dim == bit->dim && bit->weight % digit.weight == 0 &&
        digit.radix % (2 * bit->weight / digit.weight) == 0)
      return stride * bit->weight / digit.weight;
    stride *= digit.radix;
  }
  return std::nullopt;
}

/// The binary digits along which narrow elements share a word.
static SmallVector<Digit> packedDigits(const Layout &from, const Layout &to, int64_t elementBits) {
  SmallVector<Digit> packed;
  for (Digit rest : from.registers())
    for (; rest.radix % 2 == 0; rest = {rest.dim, rest.radix / 2, rest.weight * 2})
      if (2 * countOf(packed) * elementBits <= kWordBits && registerStride(to, rest))
        packed.push_back({rest.dim, 2, rest.weight});
  return packed;
}

namespace {
/// The threads whose number has `bit` set swap the registers that are `stride` apart.
struct Swap {
  int64_t bit, stride;

  int64_t partnerOf(int64_t reg) const { return reg / stride % 2 ? reg - stride : reg + stride; }
};

/// One of the two layouts. A word goes by its first register, and by its first element.
class Side {
public:
  Side(const Layout &layout, ArrayRef<int64_t> shape, ArrayRef<Digit> packed)
      : layout(layout), shape(shape) {
    for (int64_t thread : llvm::seq(layout.numThreads()))
      origins.push_back(layout.elementAt(thread, 0, shape.size()));
    for (int64_t reg : llvm::seq(layout.numRegisters())) {
      offsets.push_back(layout.elementAt(0, reg, shape.size()));
      if (llvm::any_of(packed, [&](Digit bit) { return bit.valueAt(offsets[reg][bit.dim]); }))
        continue;
      Word &word = words.emplace_back(Word{reg});
      for (Digit bit : packed)
        for (int64_t part : Word(word))
          word.push_back(part + *registerStride(layout, bit));
    }
  }

  /// The row-major number of the element that is in `reg` after the swaps.
  int64_t elementAt(int64_t thread, int64_t reg) const {
    for (Swap swap : llvm::reverse(swaps))
      reg = (thread >> swap.bit & 1) ? swap.partnerOf(reg) : reg;
    int64_t element = 0;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      int64_t coordinate = origins[thread][dim] + offsets[reg][dim];
      if (coordinate >= shape[dim])
        return kNothing;
      element = element * shape[dim] + coordinate;
    }
    return element;
  }

  const Layout &layout;
  std::vector<Word> words;
  SmallVector<Swap> swaps;

private:
  ArrayRef<int64_t> shape;
  std::vector<Coordinates> origins, offsets;
};

/// Where the threads find one word: a table of lanes, and one of registers.
struct Fetch {
  SmallVector<int64_t, 0> lanes, registers;
};

/// Builds a program in which no step or function occurs twice.
class ProgramBuilder {
public:
  ProgramBuilder(const Side &source, int64_t warpSize) : warpSize(warpSize) {
    plan.sources = source.words;
  }

  /// `values` has an entry for each register.
  SmallVector<int64_t> swapped(ArrayRef<int64_t> values, Swap swap) {
    ThreadFunction isSet{0, {{-swap.bit, 1}}};
    return llvm::map_to_vector(llvm::seq(std::ssize(values)), [&](int64_t reg) {
      return select(isSet, values[swap.partnerOf(reg)], values[reg]);
    });
  }

  int64_t fetched(ArrayRef<int64_t> values, const Fetch &fetch);
  ConversionPlan finish(const Side &dest, ArrayRef<int64_t> values);

private:
  int64_t select(ThreadFunction condition, int64_t ifSet, int64_t ifClear) {
    if (ifSet == kNothing || ifClear == kNothing || ifSet == ifClear)
      return std::max(ifSet, ifClear);
    if (std::exchange(condition.constant, 0) != 0)
      std::swap(ifSet, ifClear);
    return add(StepKind::Select, condition, ifSet, ifClear);
  }

  int64_t add(StepKind kind, const ThreadFunction &function, int64_t operand, int64_t otherwise) {
    int64_t index = llvm::find(plan.functions, function) - plan.functions.begin();
    if (index == std::ssize(plan.functions))
      plan.functions.push_back(function);
    auto [entry, isNew] = numbers.try_emplace({kind, index, operand, otherwise},
                                              plan.sources.size() + plan.steps.size());
    if (isNew)
      plan.steps.push_back({kind, index, operand, otherwise});
    return entry->second;
  }

  int64_t warpSize;
  ConversionPlan plan;
  DenseMap<std::tuple<StepKind, int64_t, int64_t, int64_t>, int64_t> numbers;
};
} // namespace

int64_t ProgramBuilder::fetched(ArrayRef<int64_t> values, const Fetch &fetch) {
  SmallVector<bool> isNamed(values.size()), isRemote(values.size());
  for (auto [thread, lane, reg] : llvm::enumerate(fetch.lanes, fetch.registers)) {
    if (reg == ThreadFunction::kAny)
      continue;
    isNamed[reg] = true;
    isRemote[reg] |= lane != static_cast<int64_t>(thread) % warpSize;
  }
  ThreadFunction lane = ThreadFunction::fit(fetch.lanes, warpSize);
  SmallVector<int64_t> candidates, ranks;
  for (auto [reg, value] : llvm::enumerate(values)) {
    ranks.push_back(std::ssize(candidates));
    if (isNamed[reg])
      candidates.push_back(isRemote[reg] ? add(StepKind::Shuffle, lane, value, value) : value);
  }

  // A tree of selects, with a level for each bit of the rank of the register that a thread names.
  for (int64_t level = 0; candidates.size() > 1; ++level) {
    auto bits = llvm::map_to_vector(fetch.registers, [&](int64_t reg) {
      return reg == ThreadFunction::kAny ? reg : ranks[reg] >> level & 1;
    });
    ThreadFunction isOdd = ThreadFunction::fit(bits, warpSize);
    candidates.resize(llvm::alignTo(candidates.size(), 2), kNothing);
    for (size_t pair = 0; 2 * pair < candidates.size(); ++pair)
      candidates[pair] = select(isOdd, candidates[2 * pair + 1], candidates[2 * pair]);
    candidates.truncate(candidates.size() / 2);
  }
  return candidates.empty() ? kNothing : candidates.front();
}

/// Keeps only the steps and functions that the results need.
ConversionPlan ProgramBuilder::finish(const Side &dest, ArrayRef<int64_t> values) {
  std::vector<ConversionPlan::Step> steps = std::exchange(plan.steps, {});
  std::vector<ThreadFunction> functions = std::exchange(plan.functions, {});
  numbers.clear();
  auto renumbered = llvm::to_vector(llvm::seq(std::ssize(plan.sources)));
  renumbered.append(steps.size(), kNothing);
  auto keep = [&](auto &self, int64_t value) -> int64_t {
    if (renumbered[value] == kNothing) {
      auto [kind, function, operand, otherwise] = steps[value - plan.sources.size()];
      operand = self(self, operand);
      otherwise = self(self, otherwise);
      renumbered[value] = add(kind, functions[function], operand, otherwise);
    }
    return renumbered[value];
  };
  for (const Word &word : dest.words)
    if (values[word.front()] != kNothing)
      plan.results.push_back({word, keep(keep, values[word.front()])});
  return std::move(plan);
}

/// Where a bit of the receiver's number chooses a register of the source, a bit of the sender's
/// number takes over that choice. It is one in which senders hold copies, or else one that chooses
/// a register of the result. Threads exchange data within groups of `reach`.
static void chooseSwaps(Side &source, Side &dest, int64_t reach) {
  int64_t bits = llvm::Log2_64(source.layout.numThreads()), laneBits = llvm::Log2_64(reach);
  SmallVector<bool> hasSender(bits), hasReceiver(bits);
  auto tryToPair = [&](int64_t sender, int64_t receiver) {
    std::optional<int64_t> sent = registerStride(source.layout, threadBit(dest.layout, receiver));
    std::optional<Digit> held = threadBit(source.layout, sender);
    std::optional<int64_t> received =
        sender < laneBits ? registerStride(dest.layout, held) : std::nullopt;
    if (hasReceiver[sender] || hasSender[receiver] || !sent || !held ||
        (!held->isCopies() && !received))
      return;
    hasReceiver[sender] = hasSender[receiver] = true;
    source.swaps.push_back({sender, *sent});
    if (received)
      dest.swaps.push_back({receiver, *received});
  };
  // Paired with itself, a bit leaves some or all of the words in their threads.
  for (int64_t bit : llvm::seq(bits))
    tryToPair(bit, bit);
  for (int64_t receiver : llvm::seq(std::min(bits, laneBits)))
    for (int64_t sender : llvm::seq(std::min(bits, laneBits)))
      tryToPair(sender, receiver);
}

/// For each word of `dest`, where the threads find it within their groups of `reach`.
static std::optional<std::vector<Fetch>> locate(const Side &source, const Side &dest, int64_t reach,
                                                int64_t warpSize) {
  int64_t threads = source.layout.numThreads();
  std::vector<Fetch> fetches(dest.words.size());
  // The lowest register in which the group holds an element, and the lanes that have it there.
  DenseMap<int64_t, std::pair<int64_t, uint64_t>> holders;
  for (int64_t first = 0; first < threads; first += reach) {
    auto group = llvm::seq(first, std::min(first + reach, threads));
    holders.clear();
    for (const Word &word : source.words) {
      for (int64_t thread : group) {
        auto &[reg, lanes] =
            holders.try_emplace(source.elementAt(thread, word[0]), word[0], 0).first->second;
        lanes |= reg == word[0] ? uint64_t{1} << thread % warpSize : 0;
      }
    }
    for (auto [word, fetch] : llvm::zip(dest.words, fetches)) {
      for (int64_t thread : group) {
        int64_t element = dest.elementAt(thread, word[0]);
        int64_t &lane = fetch.lanes.emplace_back(ThreadFunction::kAny);
        int64_t &reg = fetch.registers.emplace_back(ThreadFunction::kAny);
        if (element == kNothing)
          continue;
        auto found = holders.find(element);
        if (found == holders.end())
          return std::nullopt;
        // Of several copies, take the one whose lane differs least from the thread's own.
        int64_t own = thread % warpSize;
        reg = found->second.first;
        for (uint64_t rest = found->second.second; rest != 0; rest &= rest - 1)
          if (int64_t other = llvm::countr_zero(rest); lane < 0 || (other ^ own) < (lane ^ own))
            lane = other;
      }
    }
  }
  return fetches;
}

static std::optional<ConversionPlan> planWithin(int64_t reach, Side source, Side dest,
                                                int64_t warpSize) {
  chooseSwaps(source, dest, reach);
  std::optional<std::vector<Fetch>> fetches = locate(source, dest, reach, warpSize);
  if (!fetches)
    return std::nullopt;

  ProgramBuilder builder(source, warpSize);
  SmallVector<int64_t> held(source.layout.numRegisters(), kNothing);
  SmallVector<int64_t> wanted(dest.layout.numRegisters(), kNothing);
  for (auto [value, word] : llvm::enumerate(source.words))
    held[word.front()] = static_cast<int64_t>(value);
  for (Swap swap : source.swaps)
    held = builder.swapped(held, swap);
  for (auto [word, fetch] : llvm::zip(dest.words, *fetches))
    wanted[word.front()] = builder.fetched(held, fetch);
  for (Swap swap : llvm::reverse(dest.swaps))
    wanted = builder.swapped(wanted, swap);
  return builder.finish(dest, wanted);
}

int64_t ConversionPlan::count(StepKind kind) const {
  return llvm::count_if(steps, [&](const Step &step) { return step.kind == kind; });
}

ConversionPlan ConversionPlan::of(const Layout &from, const Layout &to, ArrayRef<int64_t> shape,
                                  int64_t elementBits, int64_t warpSize) {
  SmallVector<Digit> packed = packedDigits(from, to, elementBits);
  Side source(from, shape, packed), dest(to, shape, packed);
  int64_t parts = llvm::divideCeilSigned(elementBits, kWordBits);
  ConversionPlan shared;
  shared.cost = (std::ssize(source.words) + std::ssize(dest.words)) * parts * kCrossbarCost +
                2 * kBarrierCost;

  for (auto [method, reach] :
       {std::pair(Method::Registers, int64_t{1}), {Method::Shuffles, warpSize}}) {
    std::optional<ConversionPlan> plan = planWithin(reach, source, dest, warpSize);
    if (!plan)
      continue;
    plan->method = method;
    plan->cost =
        (plan->count(StepKind::Select) + plan->count(StepKind::Shuffle) * kCrossbarCost) * parts;
    for (const ThreadFunction &function : plan->functions)
      for (const ThreadFunction::Lookup &lookup : function.lookups)
        plan->cost += std::ssize(lookup.lanes) * kLookupCost;
    return plan->cost <= shared.cost ? std::move(*plan) : shared;
  }
  shared.crossesWarps = true;
  return shared;
}

} // namespace mlir::tile
