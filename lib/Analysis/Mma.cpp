#include "tile/Analysis/Mma.h"

#include "tile/Analysis/Resources.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Analysis/Waves.h"

namespace mlir::tile {

constexpr int64_t kWarpsPerGroup = 4, kWarpgroupRows = 64;

static MatrixEngine engineOf(MmaKind kind) {
  switch (kind) {
  case MmaKind::Warp:
    return MatrixEngine::Warp;
  case MmaKind::Warpgroup:
    return MatrixEngine::Warpgroup;
  case MmaKind::TensorMemory:
    return MatrixEngine::TensorMemory;
  case MmaKind::Wave:
    return MatrixEngine::Wave;
  }
  llvm_unreachable("unknown kind");
}

static std::optional<NumberFormat> formatOf(Type type) {
  using enum NumberFormat;
  if (type.isInteger(8))
    return type.isUnsignedInteger() ? U8 : S8;
  return TypeSwitch<Type, std::optional<NumberFormat>>(type)
      .Case([](Float64Type) { return F64; })
      .Case([](Float32Type) { return F32; })
      .Case([](Float16Type) { return F16; })
      .Case([](BFloat16Type) { return BF16; })
      .Case([](Float8E4M3FNType) { return E4M3; })
      .Case([](Float8E5M2Type) { return E5M2; })
      .Case([](Float8E4M3FNUZType) { return E4M3Fnuz; })
      .Case([](Float8E5M2FNUZType) { return E5M2Fnuz; })
      .Default(std::nullopt);
}

const MatrixInstruction *instructionFor(Type element, MmaKind kind, const Chip &chip) {
  std::optional<NumberFormat> format = formatOf(element);
  const MatrixInstruction *exact =
      format ? MatrixInstruction::find(chip, engineOf(kind), *format) : nullptr;
  return exact || !element.isF32()
             ? exact
             : MatrixInstruction::find(chip, engineOf(kind), NumberFormat::TF32);
}

const MatrixInstruction *instructionFor(GemmOp gemm, MmaKind kind) {
  const Chip *chip = findChip(gemm);
  Type element = getElementTypeOrSelf(gemm.getA());
  if (!chip || gemm.getScales().empty())
    return chip ? instructionFor(element, kind, *chip) : nullptr;
  std::optional<NumberFormat> format = isFp4(gemm) ? NumberFormat::E2M1 : formatOf(element);
  return format ? MatrixInstruction::find(*chip, engineOf(kind), *format, /*isScaled=*/true)
                : nullptr;
}

Type mmaAccumulatorType(GemmOp gemm) {
  Builder builder(gemm.getContext());
  Type element = getElementTypeOrSelf(gemm.getA());
  return element.isF64()           ? element
         : isa<FloatType>(element) ? Type(builder.getF32Type())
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
Tf32Parts splitForTf32(ScalarBuilder &b, Value value, bool meetsInfinity) {
  constexpr int32_t kTruncatedBits = (1 << 13) - 1, kSignBit = std::numeric_limits<int32_t>::min();
  constexpr float kLargest = std::numeric_limits<float>::max(), kLeastTf32 = 0x1p-136F;
  auto number = [&](float x) { return b.constant(b.getF32FloatAttr(x)); };
  auto bitsOf = [&](Value x) -> Value { return arith::BitcastOp::create(b, b.getI32Type(), x); };
  auto floatOf = [&](Value x) -> Value { return arith::BitcastOp::create(b, b.getF32Type(), x); };
  Value magnitude = math::AbsFOp::create(b, value);
  Value finite = b.combine(Combiner::Min, magnitude, number(kLargest));
  // This clears the truncated bits of `finite` and gives it the sign, in one `lop3`.
  Value flipped = b.combine(Combiner::And, b.combine(Combiner::Or, bitsOf(finite), bitsOf(value)),
                            b.i32(kSignBit | kTruncatedBits));
  Value high = floatOf(b.combine(Combiner::Xor, bitsOf(finite), flipped));
  Value low = arith::SubFOp::create(b, value, high);
  // The tensor cores truncate both parts, and their sums. Raising the low part by less than its
  // last place offsets that, and changes nothing that TF32 holds. The largest float has no room.
  Value raised;
  if (meetsInfinity) {
    Value least =
        math::CopySignOp::create(b, b.combine(Combiner::Min, magnitude, number(kLeastTf32)), value);
    raised = math::FmaOp::create(b, low, number(1 + 0x1p-11F), least);
  } else {
    raised = floatOf(b.combine(Combiner::Add, bitsOf(low), b.i32(kTruncatedBits)));
  }
  Value hasRoom = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, magnitude, number(kLargest));
  return {high, b.select(hasRoom, raised, low)};
}

std::string mmaRefusal(GemmOp gemm, const Chip &chip) {
  Type a = getElementTypeOrSelf(gemm.getA()), c = getElementTypeOrSelf(gemm.getC());
  if (a != getElementTypeOrSelf(gemm.getB()))
    return "its operands have different types";
  const MatrixInstruction *instruction = instructionFor(a, warpLevelKind(chip), chip);
  if (!instruction)
    return llvm::formatv("{0} has no matrix instruction for {1}", chip.name, a);
  if (instruction->operands == NumberFormat::TF32 && precisionOf(gemm) == Precision::Ieee)
    return "full float32 precision was asked for";
  if (isa<FloatType>(a) != isa<FloatType>(c) || 8 * bytesOf(c) > storedBits(instruction->sums))
    return llvm::formatv("no matrix instruction accumulates {0} in {1}", a, c);
  return "";
}

WarpTiles warpTiles(GemmOp gemm, MmaAttr mma) {
  int64_t width = mma.getKind() == MmaKind::Wave ? WaveGemm::kSide : 8;
  return {llvm::divideCeilSigned(gemm.getM(), 16 * mma.getWarpsM()),
          llvm::divideCeilSigned(gemm.getN(), width * mma.getWarpsN())};
}

int64_t registersAtLaunchFor(GemmOp gemm, MmaAttr mma) {
  return mma.getKind() == MmaKind::Warpgroup
             ? withHeadroom(4 * warpTiles(gemm, mma).columns, Headroom::Gemm)
             : 0;
}

unsigned warpgroupSwizzle(GemmOp gemm, Operand which, int64_t warpsN, IntegerFacts &facts) {
  Window window = Window::of(operandOf(gemm, which));
  ShapedType type = shapedTypeOf(window.buffer);
  int64_t rank = type.getRank(), bytes = elementBytes(window.buffer);
  if (!isa_and_present<AllocOp, SlotViewOp>(window.buffer.getDefiningOp()))
    return 0;
  // A buffer that has views or a pin keeps the layout that it has.
  bool isFixed = rootOf(window.buffer).getDefiningOp<AllocOp>().getPin() ||
                 llvm::any_of(window.buffer.getUsers(), llvm::IsaPred<ViewOp>);
  if (isFixed && !swizzleOf(window.buffer))
    return 0;
  int64_t columnBytes = facts.multipleOf(window.origin[rank - 1]) * bytes;
  if (!window.isDense() || window.dims[0] != rank - 2 ||
      facts.multipleOf(window.origin[rank - 2]) < 8 || columnBytes < 32)
    return 0;
  int64_t swizzle = widestSwizzle(type.getShape(), type.getElementType());
  if (isKMajor(gemm, which)) {
    // What a sparse instruction reads of a row of B must lie within one atom.
    int64_t run = which == Operand::B ? 32 * gemm.getSparsity() : 32;
    int64_t given = isFixed ? swizzleOf(window.buffer) : swizzle;
    return std::min({swizzle, given, columnBytes}) >= run ? swizzle : 0;
  }
  // Across K, each warpgroup's part must start on a swizzle atom.
  int64_t part = which == Operand::A ? kWarpgroupRows : window.shape[1] / warpsN;
  swizzle = std::gcd(std::gcd(swizzle, columnBytes), part * bytes) * (swizzle != 0);
  return swizzle >= 32 ? swizzle : 0;
}

static std::string warpgroupRefusal(GemmOp gemm, const Chip &chip) {
  const MatrixInstruction *instruction = instructionFor(gemm, MmaKind::Warpgroup);
  if (!instruction)
    return (chip.name + " has none" + (chip.hasWarpgroupMma() ? " for this type" : "")).str();
  if (hasOption(gemm, "disable_wgmma") && !gemm.getIsAsync())
    return "it is switched off";
  if (precisionOf(gemm) == Precision::Tf32x3)
    return "three TF32 products of it need whole tiles, spare registers and shared memory";
  ThreadRange threads = threadsOf(gemm);
  if (threads.begin % chip.warpgroupSize != 0 || threads.size() % chip.warpgroupSize != 0)
    return "the threads are not whole groups of 128";
  if (spaceOf(gemm.getB()) != Space::Shared)
    return nameOf(gemm.getB()) + " is not in shared memory";
  if (gemm.getM() % instruction->m != 0 || gemm.getK() % instruction->k != 0)
    return llvm::formatv("M is no multiple of {0}, or K none of {1}", instruction->m,
                         instruction->k);
  for (Operand which : {Operand::A, Operand::B})
    if (spaceOf(operandOf(gemm, which)) == Space::Shared && !isKMajor(gemm, which) &&
        !instruction->transposes)
      return "it needs K to be the last dimension of " + nameOf(operandOf(gemm, which));
  return "";
}

static MmaChoice chooseWarpgroups(GemmOp gemm, const Chip &chip, IntegerFacts &facts) {
  std::string reason = warpgroupRefusal(gemm, chip);
  if (!reason.empty())
    return {{}, reason};
  int64_t groups = threadsOf(gemm).size() / chip.warpgroupSize;
  if (!hasRoomForAccumulator(gemm, chip))
    return {{}, "the accumulator leaves too few registers"};
  reason = "the tile does not divide among the warpgroups";
  const MatrixInstruction &instruction = *instructionFor(gemm, MmaKind::Warpgroup);
  // Splitting the rows is never worse: a wider instruction reads less shared memory per product.
  for (int64_t alongN = 1; alongN <= groups; ++alongN) {
    int64_t alongM = groups / alongN;
    if (groups % alongN != 0 || gemm.getM() % (alongM * instruction.m) != 0 ||
        gemm.getN() % (alongN * instruction.n) != 0 || gemm.getN() / alongN > instruction.widest)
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
  MmaKind kind = warpLevelKind(chip);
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
  int64_t perWord = elementsInWord(gemm);
  int64_t k = isKMajor(gemm, which) ? 1 : 0, other = 1 - k;
  Digit word{k, perWord, 1}, lanesK{k, 4, perWord}, lanes{other, 8, 1};
  // Along K come blocks of four words, up to a whole number of instructions.
  int64_t depth = mmaDepth(gemm, mma.getKind()), perBlock = 4 * perWord;
  Digit blocks{k, llvm::divideCeilSigned(storedDepth(gemm, which), depth) * depth / perBlock,
               perBlock};
  if (which == Operand::A)
    return {{word, {other, 2, 8}, blocks, {other, tiles.rows, 16 * mma.getWarpsM()}},
            {lanesK, lanes, {other, mma.getWarpsM(), 16}, Digit::copies(mma.getWarpsN())}};
  return {
      {word, blocks, {other, tiles.columns, 8}},
      {lanesK, lanes, Digit::copies(mma.getWarpsM()), {other, mma.getWarpsN(), 8 * tiles.columns}}};
}

Layout metadataLayout(GemmOp gemm, MmaAttr mma) {
  int64_t words = shapedTypeOf(gemm.getMetadata()).getDimSize(1), warpsM = mma.getWarpsM();
  Digit tiles{0, warpTiles(gemm, mma).rows, 16 * warpsM}, lines{0, 8, 1}, warps{0, warpsM, 16};
  Digit others = Digit::copies(mma.getWarpsN());
  // Of the four lanes that share two rows, each gives half of one row's groups.
  if (elementBytes(gemm.getA()) == 1)
    return {{{1, 2, 1}, {1, words / 4, 4}, tiles}, {{0, 2, 8}, {1, 2, 2}, lines, warps, others}};
  // Wider elements make half as many groups, so two lanes each give half of both rows' groups.
  return {{{0, 2, 8}, {1, words / 2, 2}, tiles},
          {{1, 2, 1}, Digit::copies(2), lines, warps, others}};
}

bool hasItsLayouts(GemmOp gemm, const Chip &chip) {
  MmaAttr mma = gemm.getMmaAttr();
  auto isReady = [&](Operand which) {
    Value operand = operandOf(gemm, which);
    return spaceOf(operand) == Space::Shared ||
           (layoutOf(operand) && *layoutOf(operand) == operandLayout(gemm, mma, which));
  };
  if (Value metadata = gemm.getMetadata();
      metadata && !(mma && layoutOf(metadata) && *layoutOf(metadata) == metadataLayout(gemm, mma)))
    return false;
  return mma && instructionFor(gemm, mma.getKind()) && mmaRefusal(gemm, chip).empty() &&
         layoutOf(gemm.getC()) &&
         (!mma.isAsynchronous() || precisionOf(gemm) != Precision::Tf32x3) &&
         *layoutOf(gemm.getC()) == accumulatorLayout(gemm, mma) && isReady(Operand::A) &&
         isReady(Operand::B);
}

} // namespace mlir::tile
