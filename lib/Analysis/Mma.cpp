#include "tile/Analysis/Mma.h"

#include "tile/Analysis/Storage.h"
#include "tile/Analysis/Waves.h"

namespace mlir::tile {

constexpr int64_t kWarpsPerGroup = 4, kWarpgroupRows = 64, kWidestInstruction = 256;
/// Registers that a thread needs beside its accumulator for ptxas to accept a warpgroup gemm.
constexpr int64_t kSpareRegisters = 32;

Type mmaAccumulatorType(GemmOp gemm) {
  Builder builder(gemm.getContext());
  return isa<FloatType>(getElementTypeOrSelf(gemm.getA())) ? Type(builder.getF32Type())
                                                           : Type(builder.getI32Type());
}

Precision precisionOf(GemmOp gemm) {
  if (!getElementTypeOrSelf(gemm.getA()).isF32() || hasOption(gemm, "ieee_gemm"))
    return Precision::Ieee;
  return gemm.getPrecision().value_or(hasOption(gemm, "fast_math") ? Precision::Tf32
                                                                   : Precision::Tf32x3);
}

// Of the four products of two split values, low * low is left out. So an infinity or a NaN goes
// into the low part, where it meets only the other value's high part, and never a remainder of
// zero. Truncation gives both parts the value's sign, so products that overflow cannot cancel.
Tf32Parts splitForTf32(ScalarBuilder &b, Value value) {
  constexpr int32_t kTf32Bits = -(1 << 13);
  constexpr float kLargest = std::numeric_limits<float>::max();
  auto number = [&](float x) { return b.constant(b.getF32FloatAttr(x)); };
  Value finite = b.combine(Combiner::Min, b.combine(Combiner::Max, value, number(-kLargest)),
                           number(kLargest));
  Value bits = arith::BitcastOp::create(b, b.getI32Type(), finite);
  Value high = arith::BitcastOp::create(b, value.getType(),
                                        b.combine(Combiner::And, bits, b.i32(kTf32Bits)));
  Value low = arith::SubFOp::create(b, value, high);
  // The tensor cores truncate both parts, and their sums. Raising the low part by less than its
  // last place offsets that, and changes nothing that TF32 holds. The largest float has no room.
  constexpr float kRaise = 1 + 0x1p-11F;
  Value hasRoom = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT,
                                        math::AbsFOp::create(b, value), number(kLargest));
  return {finite, b.select(hasRoom, b.combine(Combiner::Mul, low, number(kRaise)), low)};
}

std::string mmaRefusal(GemmOp gemm, const Chip &chip) {
  Type a = getElementTypeOrSelf(gemm.getA()), c = getElementTypeOrSelf(gemm.getC());
  if (a != getElementTypeOrSelf(gemm.getB()))
    return "its operands have different types";
  bool isAmd = chip.vendor == Vendor::Amd;
  if (a.isF32() && !isAmd && precisionOf(gemm) == Precision::Ieee)
    return "full float32 precision was asked for";
  bool takesByte = (a.isInteger(8) && !(isAmd && a.isUnsignedInteger())) ||
                   (isa<Float8E4M3FNType, Float8E5M2Type>(a) && chip.hasFp8Mma()) ||
                   (isFnuz(a) && chip.hasFnuzMma());
  if (!a.isF16() && !a.isBF16() && !a.isF32() && !takesByte)
    return llvm::formatv("{0} has no matrix instruction for {1}", chip.name, a);
  if (isa<FloatType>(a) != isa<FloatType>(c) || bytesOf(c) > 4)
    return llvm::formatv("no matrix instruction accumulates {0} in {1}", a, c);
  return "";
}

WarpTiles warpTiles(GemmOp gemm, MmaAttr mma) {
  int64_t width = mma.getKind() == MmaKind::Wave ? WaveGemm::kSide : 8;
  return {llvm::divideCeilSigned(gemm.getM(), 16 * mma.getWarpsM()),
          llvm::divideCeilSigned(gemm.getN(), width * mma.getWarpsN())};
}

int64_t registersAtLaunchFor(GemmOp gemm, MmaAttr mma) {
  return mma.getKind() == MmaKind::Warpgroup ? 4 * warpTiles(gemm, mma).columns + kSpareRegisters
                                             : 0;
}

unsigned warpgroupSwizzle(GemmOp gemm, Operand which, int64_t warpsN, IntegerFacts &facts) {
  Window window = Window::of(operandOf(gemm, which));
  ShapedType type = shapedTypeOf(window.buffer);
  int64_t rank = type.getRank(), bytes = elementBytes(window.buffer);
  // A view reads the buffer as row-major.
  if (!isa_and_present<AllocOp, SlotViewOp>(window.buffer.getDefiningOp()) ||
      llvm::any_of(window.buffer.getUsers(), llvm::IsaPred<ViewOp>))
    return 0;
  int64_t columnBytes = facts.multipleOf(window.origin[rank - 1]) * bytes;
  if (!window.isDense() || window.dims[0] != rank - 2 ||
      facts.multipleOf(window.origin[rank - 2]) < 8 || columnBytes < 32)
    return 0;
  int64_t swizzle = widestSwizzle(type.getShape(), type.getElementType());
  if (isKMajor(gemm, which))
    return swizzle;
  // Across K, each warpgroup's part must start on a swizzle atom.
  int64_t part = which == Operand::A ? kWarpgroupRows : window.shape[1] / warpsN;
  swizzle = std::gcd(std::gcd(swizzle, columnBytes), part * bytes) * (swizzle != 0);
  return swizzle >= 32 ? swizzle : 0;
}

static std::string warpgroupRefusal(GemmOp gemm, const Chip &chip) {
  if (!chip.hasWarpgroupMma())
    return (chip.name + " has none").str();
  if (hasOption(gemm, "disable_wgmma") && !gemm.getIsAsync())
    return "it is switched off";
  if (precisionOf(gemm) == Precision::Tf32x3)
    return "three TF32 products of it need whole tiles, spare registers and shared memory";
  ThreadRange threads = threadsOf(gemm);
  if (threads.begin % chip.warpgroupSize != 0 || threads.size() % chip.warpgroupSize != 0)
    return "the threads are not whole groups of 128";
  if (spaceOf(gemm.getB()) != Space::Shared)
    return nameOf(gemm.getB()) + " is not in shared memory";
  if (gemm.getM() % kWarpgroupRows != 0 || gemm.getK() % mmaDepth(gemm) != 0)
    return llvm::formatv("M is no multiple of 64, or K none of {0}", mmaDepth(gemm));
  for (Operand which : {Operand::A, Operand::B})
    if (spaceOf(operandOf(gemm, which)) == Space::Shared && !isKMajor(gemm, which) &&
        elementBytes(gemm.getA()) != 2)
      return "it needs K to be the last dimension of " + nameOf(operandOf(gemm, which));
  return "";
}

static MmaChoice chooseWarpgroups(GemmOp gemm, const Chip &chip, IntegerFacts &facts) {
  std::string reason = warpgroupRefusal(gemm, chip);
  if (!reason.empty())
    return {{}, reason};
  int64_t threads = threadsOf(gemm).size(), groups = threads / chip.warpgroupSize;
  if (gemm.getM() * gemm.getN() / threads + kSpareRegisters > registerBudgetAt(gemm, chip))
    return {{}, "the accumulator leaves too few registers"};
  reason = "the tile does not divide among the warpgroups";
  int64_t granule = getElementTypeOrSelf(gemm.getA()).isInteger() ? 16 : 8;
  // Splitting the rows is never worse: a wider instruction reads less shared memory per product.
  for (int64_t alongN = 1; alongN <= groups; ++alongN) {
    int64_t alongM = groups / alongN;
    if (groups % alongN != 0 || gemm.getM() % (alongM * kWarpgroupRows) != 0 ||
        gemm.getN() % (alongN * granule) != 0 || gemm.getN() / alongN > kWidestInstruction)
      continue;
    auto mma = MmaAttr::get(gemm.getContext(), MmaKind::Warpgroup, alongM * kWarpsPerGroup, alongN);
    auto launched = static_cast<int64_t>(gemm->getParentOfType<KernelOp>().getThreads());
    if (registersAtLaunchFor(gemm, mma) > chip.registersPerThread(launched))
      continue;
    auto isReadable = [&](Operand which) {
      Value operand = operandOf(gemm, which);
      if (spaceOf(operand) != Space::Shared || warpgroupSwizzle(gemm, which, alongN, facts))
        return true;
      reason = nameOf(operand) + " cannot be read as swizzle atoms of at least 32 bytes";
      return false;
    };
    if (isReadable(Operand::A) && isReadable(Operand::B))
      return {mma};
  }
  return {{}, reason};
}

MmaChoice chooseMma(GemmOp gemm, const Chip &chip, IntegerFacts &facts, bool wholeRows) {
  MmaChoice choice = chooseWarpgroups(gemm, chip, facts);
  if (choice.mma)
    return choice;

  int64_t warps = threadsOf(gemm).size() / chip.warpSize;
  WarpPolicy policy = wholeRows ? WarpPolicy::FullRow : gemm.getPolicy();
  MmaKind kind = chip.vendor == Vendor::Amd ? MmaKind::Wave : MmaKind::Warp;
  std::optional<std::pair<int64_t, int64_t>> bestCost;
  for (int64_t alongN = 1; alongN <= warps; ++alongN) {
    if (warps % alongN != 0)
      continue;
    auto mma = MmaAttr::get(gemm.getContext(), kind, warps / alongN, alongN);
    WarpTiles tiles = warpTiles(gemm, mma);
    int64_t operandLoads = (kind == MmaKind::Warp ? 2 : 1) * tiles.rows + tiles.columns;
    std::pair cost{tiles.rows * tiles.columns, policy == WarpPolicy::Square    ? operandLoads
                                               : policy == WarpPolicy::FullRow ? alongN
                                                                               : -alongN};
    if (!bestCost || cost < *bestCost) {
      bestCost = cost;
      choice.mma = mma;
    }
  }
  return choice;
}

// Both of NVIDIA's instructions give a warp tiles of 16 by 8, in which four lanes share a row.
// Warps take the tiles of rows in turn, which puts the four of a warpgroup on 64 adjacent rows.

Layout accumulatorLayout(GemmOp gemm, MmaAttr mma) {
  if (mma.getKind() == MmaKind::Wave)
    return WaveGemm(gemm, mma).accumulator();
  WarpTiles tiles = warpTiles(gemm, mma);
  return {
      {{1, 2, 1}, {0, 2, 8}, {1, tiles.columns, 8}, {0, tiles.rows, 16 * mma.getWarpsM()}},
      {{1, 4, 2}, {0, 8, 1}, {0, mma.getWarpsM(), 16}, {1, mma.getWarpsN(), 8 * tiles.columns}}};
}

Layout operandLayout(GemmOp gemm, MmaAttr mma, Operand which) {
  if (mma.getKind() == MmaKind::Wave)
    return WaveGemm(gemm, mma).operand(which, isKMajor(gemm, which));
  WarpTiles tiles = warpTiles(gemm, mma);
  int64_t perWord = 4 / elementBytes(gemm.getA());
  int64_t k = isKMajor(gemm, which) ? 1 : 0, other = 1 - k;
  Digit word{k, perWord, 1}, lanesK{k, 4, perWord}, lanes{other, 8, 1};
  Digit halfSteps{k, 2 * llvm::divideCeilSigned(gemm.getK(), mmaDepth(gemm)), 4 * perWord};
  if (which == Operand::A)
    return {{word, {other, 2, 8}, halfSteps, {other, tiles.rows, 16 * mma.getWarpsM()}},
            {lanesK, lanes, {other, mma.getWarpsM(), 16}, Digit::copies(mma.getWarpsN())}};
  return {
      {word, halfSteps, {other, tiles.columns, 8}},
      {lanesK, lanes, Digit::copies(mma.getWarpsM()), {other, mma.getWarpsN(), 8 * tiles.columns}}};
}

bool hasItsLayouts(GemmOp gemm, const Chip &chip) {
  MmaAttr mma = gemm.getMmaAttr();
  auto isReady = [&](Operand which) {
    Value operand = operandOf(gemm, which);
    return spaceOf(operand) == Space::Shared ||
           (layoutOf(operand) && *layoutOf(operand) == operandLayout(gemm, mma, which));
  };
  return mma && (mma.getKind() == MmaKind::Wave) == (chip.vendor == Vendor::Amd) &&
         mmaRefusal(gemm, chip).empty() && layoutOf(gemm.getC()) &&
         (!mma.isAsynchronous() || precisionOf(gemm) != Precision::Tf32x3) &&
         *layoutOf(gemm.getC()) == accumulatorLayout(gemm, mma) && isReady(Operand::A) &&
         isReady(Operand::B);
}

} // namespace mlir::tile
