#include "tile/Layout/AccessCosts.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace mlir::tile {

/// The numbers of the aligned blocks of `unit` bytes that the lanes touch, each once.
static SmallVector<int64_t> blocksOf(ArrayRef<int64_t> addresses, int64_t bytes, int64_t unit) {
  SmallVector<int64_t> blocks;
  for (int64_t address : addresses)
    for (int64_t block = llvm::divideFloorSigned(address, unit); block * unit < address + bytes;
         ++block)
      blocks.push_back(block);
  llvm::sort(blocks);
  blocks.erase(llvm::unique(blocks), blocks.end());
  return blocks;
}

Transactions sectorsOf(ArrayRef<int64_t> addresses, int64_t bytes) {
  int64_t wanted = std::ssize(blocksOf(addresses, bytes, bytes)) * bytes;
  return {std::ssize(blocksOf(addresses, bytes, kSectorBytes)),
          llvm::divideCeilSigned(wanted, kSectorBytes)};
}

Transactions bankCyclesOf(ArrayRef<int64_t> addresses, int64_t bytes, int64_t banks) {
  // The lanes of a wide access are served in groups that ask for one word of each bank.
  auto lanes = static_cast<size_t>(banks * kBankBytes / std::max(bytes, kBankBytes));
  Transactions cycles{0, 0};
  for (; !addresses.empty(); addresses = addresses.drop_front(std::min(lanes, addresses.size()))) {
    SmallVector<int64_t> words(banks, 0);
    for (int64_t word : blocksOf(addresses.take_front(lanes), bytes, kBankBytes))
      ++words[llvm::mod(word, banks)];
    cycles.taken += *llvm::max_element(words);
    ++cycles.least;
  }
  return cycles;
}

void Workload::add(const Workload &other) {
  streams.append(other.streams);
  instructions += other.instructions;
  isReduced |= other.isReduced;
}

double Workload::cost(int64_t registers, int64_t run, int64_t pitch) const {
  // In issue slots. A store to a part of a sector is paid for in L2, and other waste in L1.
  constexpr double kAccess = 4, kAddress = 4, kShuffles = 48, kWastedStoreByte = 4;
  double iteration = static_cast<double>(instructions) +
                     (kAddress + (isReduced ? kShuffles : 0)) / static_cast<double>(run);
  for (const Stream &stream : streams) {
    int64_t width = std::min(run, stream.widest), spread = std::max(run, pitch);
    if (stream.isGlobalStore || pitch > run)
      spread = std::min(spread, kSectorBytes / stream.elementBytes);
    auto wasted = static_cast<double>(std::max<int64_t>(spread - width, 0) * stream.elementBytes);
    iteration += (kAccess + wasted * (stream.isGlobalStore ? kWastedStoreByte : 1)) /
                 static_cast<double>(width);
  }
  return iteration * static_cast<double>(registers);
}

Layout cheapestBlocked(ArrayRef<int64_t> shape, int64_t threads, int64_t dim, int64_t longestRun,
                       const Workload &workload) {
  int64_t elements = 1, run = longestRun;
  for (int64_t extent : shape)
    elements *= extent;
  // Idle threads hide no latency.
  while (run > 1 && run * threads > elements)
    run /= 2;
  Layout best = Layout::blocked(shape, threads, run, dim);
  double least = workload.cost(best.numRegisters(), run, run);
  while ((run /= 2) > 0) {
    Layout layout = Layout::blocked(shape, threads, run, dim);
    if (double cost = workload.cost(layout.numRegisters(), run, run); cost < least)
      std::tie(best, least) = std::pair(layout, cost);
  }
  return best;
}

std::optional<Layout> outerProductLayout(int64_t rows, int64_t columns, int64_t threads) {
  // The 8 lanes of a row load runs of 4 words, which is one word from each bank.
  constexpr int64_t kRun = 4, kLanesAcross = 8, kLanesDown = 4, kLanes = kLanesAcross * kLanesDown;
  constexpr int64_t kWidth = kRun * kLanesAcross;
  std::optional<Layout> best;
  int64_t fewestLoads = rows + columns;
  for (int64_t across = 1; across * kLanes <= threads; ++across) {
    int64_t down = threads / kLanes / across, height = kLanesDown * down, width = kWidth * across;
    int64_t loads = rows / height + columns / width * kRun;
    if (across * down * kLanes != threads || rows % height != 0 || columns % width != 0 ||
        loads >= fewestLoads)
      continue;
    fewestLoads = loads;
    best = Layout(
        {{1, kRun, 1}, {1, columns / width, width}, {0, rows / height, height}},
        {{1, kLanesAcross, kRun}, {0, kLanesDown, 1}, {1, across, kWidth}, {0, down, kLanesDown}});
  }
  return best;
}

Vectorization vectorizationOf(const Layout &layout) {
  Digit fastest = layout.registers().empty() ? Digit{0, 1, 1} : layout.registers().front();
  return {fastest.dim, fastest.weight == 1 ? std::gcd(fastest.radix, kLongestRun) : 1, {}};
}

} // namespace mlir::tile
