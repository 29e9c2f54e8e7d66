// A statement's cost is the cycles for which it keeps one unit of a processor busy: the schedulers,
// the banks, the path to L2, or the tensor cores. Latency and overlap are left out, so the figures
// only rank the statements. `kernel.profile()` measures.

#include "tile/Analysis/CostReport.h"

#include "tile/Analysis/Evaluator.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/SharedLayouts.h"
#include "tile/Analysis/Windows.h"
#include "tile/Layout/AccessCosts.h"

namespace mlir::tile {

constexpr double kGlobalBytesPerCycle = 64, kProductBytesPerCycle = 4096;
/// What a count that is known only at run time is taken to be.
constexpr double kUnknownTrips = 16;

/// Sets `evaluator` to a thread's first iteration, and gives whether that may reach `op`.
static bool enter(Operation *op, int64_t thread, Evaluator &evaluator) {
  evaluator.setThread(threadsOf(op).begin + thread);
  if (auto loop = op->getParentOfType<ParallelOp>()) {
    Coordinates point =
        loop.getLayoutAttr().getValue().elementAt(thread, 0, loop.getExtents().size());
    for (auto [index, start, extent] : llvm::zip(loop.getIndices(), point, loop.getExtents())) {
      if (ShapedType::isStatic(extent) && start >= extent)
        return false;
      evaluator.bind(index, Number{{}, start});
    }
  }
  for (; !isa<KernelOp>(op); op = op->getParentOp())
    if (auto branch = dyn_cast<scf::IfOp>(op->getParentOp()))
      if (std::optional<int64_t> holds = evaluator.evaluate(branch.getCondition()).constant();
          holds && (*holds != 0) != (op->getBlock() == branch.thenBlock()))
        return false;
  return true;
}

/// The offset of the element in bytes. There is none for an index that depends on data which the
/// lanes may not share.
static std::optional<int64_t> addressOf(const ElementAccess &access, Evaluator &evaluator) {
  constexpr int64_t kUnknownStride = 1 << 20;
  auto loop = access.op->getParentOfType<ParallelOp>();
  Window window = Window::of(access.buffer);
  // Unsigned, since indices that are out of range may wrap round.
  auto place = llvm::map_to_vector(window.origin, [&](OpFoldResult start) -> uint64_t {
    return evaluator.evaluate(start).offset;
  });
  for (auto [index, dim, step] : llvm::zip(access.indices, window.dims, window.steps)) {
    Number number = evaluator.evaluate(index);
    Operation *source = number.unknown ? number.unknown.getDefiningOp() : nullptr;
    if (source && (loop ? loop->isAncestor(source) : !!source->getParentOfType<KernelOp>()))
      return std::nullopt;
    place[dim] += static_cast<uint64_t>(number.offset) * step;
  }
  SmallVector<int64_t> strides =
      cast<MemRefType>(window.buffer.getType()).getStridesAndOffset().first;
  uint64_t offset = 0;
  for (int64_t dim : llvm::seq(std::ssize(strides)))
    offset += place[dim] * (ShapedType::isDynamic(strides[dim])
                                ? kUnknownStride * (std::ssize(strides) - dim)
                                : strides[dim]);
  auto bytes = static_cast<int64_t>(offset * elementBytes(access.buffer) % (uint64_t{1} << 48));
  if (isRowMajor(access.buffer))
    return bytes;
  return sharedLayoutOf(access.buffer)
      .offsetOf(bytes % std::max<int64_t>(1, totalBytes(rootOf(access.buffer))));
}

/// For the first instruction of the first warp, with the grid and the serial loops at their start.
static std::optional<Transactions> transactionsOf(const ElementAccess &access, int64_t bytes,
                                                  const Chip &chip) {
  Evaluator evaluator;
  for (Operation *outer = access.op->getParentOp(); !isa<func::FuncOp>(outer);
       outer = outer->getParentOp())
    if (isa<scf::ForOp, KernelOp>(outer))
      for (Value argument : outer->getRegion(0).getArguments())
        evaluator.bind(argument, Number());
  SmallVector<int64_t> addresses;
  for (int64_t lane : llvm::seq(std::min(chip.warpSize, threadsOf(access.op).size()))) {
    if (!enter(access.op, lane, evaluator))
      continue;
    std::optional<int64_t> address = addressOf(access, evaluator);
    if (!address)
      return std::nullopt;
    addresses.push_back(*address);
  }
  if (addresses.empty())
    return std::nullopt;
  return spaceOf(access.buffer) == Space::Global ? sectorsOf(addresses, bytes)
                                                 : bankCyclesOf(addresses, bytes, chip.sharedBanks);
}

double CostReport::reportAccess(const ElementAccess &access, bool namesWidth) const {
  Space space = spaceOf(access.buffer);
  auto found = instructions.find(access.op);
  if (found == instructions.end() || (space != Space::Global && space != Space::Shared))
    return 0;
  auto [bytes, iterations, followsLayout] = found->second;
  StringRef operation = isa<AtomicOp>(access.op) ? "atomics" : access.isWrite ? "stores" : "loads";
  if (namesWidth && followsLayout)
    remarkAnalysis(access.op, "access", "{buffer}: {operation} of {bytes} bytes",
                   {{"buffer", access.buffer}, {"operation", operation}, {"bytes", bytes}});

  bool isGlobal = space == Space::Global;
  int64_t dense = llvm::divideCeilSigned(bytes * chip->warpSize,
                                         isGlobal ? kSectorBytes : chip->sharedBanks * kBankBytes);
  auto [taken, least] = (followsLayout ? transactionsOf(access, bytes, *chip) : std::nullopt)
                            .value_or(Transactions{dense, dense});
  // A row that starts inside a sector takes one more, which no layout could avoid.
  if (isGlobal && taken >= 2 * least && taken > least + 1)
    remarkMissed(access.op, "uncoalesced",
                 "{buffer}: each of a warp's {operation} touches {sectors} sectors of 32 bytes, "
                 "where {least} would hold its data",
                 {{"buffer", access.buffer},
                  {"operation", operation},
                  {"sectors", taken},
                  {"least", least}});
  else if (!isGlobal && taken >= 2 * least)
    remarkMissed(access.op, "bank-conflicts",
                 "{buffer}: the {operation} have {ways}-way bank conflicts",
                 {{"buffer", access.buffer}, {"operation", operation}, {"ways", taken / least}});
  double cycles = static_cast<double>(taken) * (isGlobal ? kSectorBytes / kGlobalBytesPerCycle : 1);
  return std::max(cycles, 1.0) / static_cast<double>(iterations);
}

double tripsOf(Operation *op) {
  double trips = 1;
  for (Operation *outer = op->getParentOp(); !isa<KernelOp>(outer); outer = outer->getParentOp()) {
    if (auto parallel = dyn_cast<ParallelOp>(outer)) {
      trips *= static_cast<double>(parallel.getLayoutAttr().getValue().numRegisters()) *
               (parallel.hasStaticExtents() ? 1 : kUnknownTrips);
    } else if (auto loop = dyn_cast<LoopLikeOpInterface>(outer)) {
      std::optional<APInt> count = loop.getStaticTripCount();
      trips *= count ? count->roundToDouble() : kUnknownTrips;
    }
  }
  return trips;
}

/// The instructions that a warp issues for an op that touches no memory. Most integer arithmetic
/// is for addresses, and folds away.
static double issueSlotsOf(Operation *op) {
  constexpr double kShuffles = 16, kLibraryCall = 8;
  if (isa<ReduceOp, ScanOp, ConvertLayoutOp>(op))
    return static_cast<double>(layoutOf(op->getOperand(0))->numRegisters()) + kShuffles;
  if (isa<arith::DivFOp, math::SqrtOp, math::RsqrtOp, math::ExpOp, math::LogOp, math::Log2Op,
          math::TanhOp, math::SinOp, math::CosOp, math::ErfOp, math::PowFOp, math::Exp2Op>(op))
    return kLibraryCall;
  bool computes = isa<arith::ArithDialect, math::MathDialect>(op->getDialect());
  return isa<AccumulateOp, ShuffleOp>(op) ||
                 (computes && llvm::any_of(op->getOperandTypes(), llvm::IsaPred<FloatType>))
             ? 1
             : 0;
}

/// The cycles of an op that the tensor cores or TMA carry out for all its threads.
static double engineCyclesOf(Operation *op) {
  if (auto gemm = dyn_cast<GemmOp>(op))
    return static_cast<double>(gemm.getM() * gemm.getN() * gemm.getK() *
                               elementBytes(gemm.getA())) /
           kProductBytesPerCycle;
  if (isa<TmaLoadOp, TmaStoreOp>(op) && shapedTypeOf(op->getOperand(0)).hasStaticShape())
    return static_cast<double>(totalBytes(op->getOperand(0))) / kGlobalBytesPerCycle;
  return 0;
}

/// The `transfer` remark has said what there is to say of a loop that only moves data.
static bool onlyMoves(ParallelOp loop) {
  return containsOp(loop, llvm::IsaPred<AsyncLoadOp>) ||
         (elementAccessesIn(loop).size() == 2 && !containsOp(loop, [](Operation *op) {
            return issueSlotsOf(op) > 0 && !isa<CastOpInterface>(op);
          }));
}

static void reportLoop(ParallelOp loop) {
  const Layout &layout = loop.getLayoutAttr().getValue();
  int64_t copies = layout.numCopies();
  remarkAnalysis(loop, "parallel-loop",
                 "loop: each of {threads} threads runs {iterations} of its iterations[ in each "
                 "{unit}][; {copies} threads have the same ones]",
                 {{"threads", layout.numThreads()},
                  {"iterations", layout.numRegisters()},
                  {"unit", loop.hasStaticExtents() ? "" : "round"},
                  {"copies", copies > 1 ? std::optional(copies) : std::nullopt}});
}

/// Where a loop ends in its file, so that the remarks on its body can be shown with it.
static std::optional<int64_t> lastLineOf(Operation *statement) {
  auto first = statement->getLoc()->findInstanceOf<FileLineColLoc>();
  std::optional<int64_t> last;
  for (const ElementAccess &access : elementAccessesIn(statement))
    if (auto place = access.op->getLoc()->findInstanceOf<FileLineColLoc>();
        first && place && place.getFilename() == first.getFilename())
      last = std::max<int64_t>(last.value_or(first.getLine()), place.getLine());
  return last;
}

static void reportCostliest(SmallVector<std::pair<Operation *, double>> statements) {
  constexpr size_t kMostStatements = 3;
  constexpr int64_t kLeastPercent = 10;
  double total = 0;
  for (auto [op, cycles] : statements)
    total += cycles;
  llvm::stable_sort(statements, [](auto x, auto y) { return x.second > y.second; });
  for (auto [op, cycles] : ArrayRef(statements).take_front(kMostStatements))
    if (int64_t percent = std::isnormal(total) ? std::lround(100 * cycles / total) : 0;
        percent >= kLeastPercent)
      remarkAnalysis(op, "costly", "about {percent}% of the kernel's work",
                     {{"percent", percent}, {"last_line", lastLineOf(op)}});
}

void CostReport::report(KernelOp kernel) const {
  // The compiler may have made several statements of one line.
  llvm::MapVector<Location, std::pair<Operation *, double>> lines;
  bool namesWidths = true;
  kernel.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto loop = dyn_cast<ParallelOp>(op); loop && (namesWidths = !onlyMoves(loop)))
      reportLoop(loop);
    if (op->getNumRegions() != 0)
      return;
    Operation *loop = op->getParentOfType<ParallelOp>();
    double cycles = issueSlotsOf(op) / static_cast<double>(chip->processor.schedulers);
    for (const ElementAccess &access : elementAccessesIn(op))
      cycles += reportAccess(access, loop ? namesWidths : !access.indices.empty());
    cycles *= static_cast<double>(llvm::divideCeilSigned(threadsOf(op).size(), chip->warpSize));
    if ((cycles += engineCyclesOf(op)) > 0) {
      Operation *statement = loop ? loop : op;
      lines.try_emplace(statement->getLoc(), statement, 0).first->second.second +=
          cycles * tripsOf(op);
    }
  });
  reportCostliest(llvm::to_vector(llvm::make_second_range(lines)));
}

} // namespace mlir::tile
