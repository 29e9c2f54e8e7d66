#include "tile/Analysis/TensorMemory.h"

namespace mlir::tile {

static int64_t wordsInRow(Value tile) {
  return llvm::divideCeilSigned(shapedTypeOf(tile).getShape().back() * elementBytes(tile), 4);
}

// Rows are padded, so that each block of rows and each stage starts as a buffer does.
int64_t tmemRowWords(Value tile) {
  return llvm::divideCeilSigned(wordsInRow(tile), kTmemAlignment) * kTmemAlignment;
}

int64_t tmemColumnsOf(Value tile) {
  ArrayRef<int64_t> shape = shapedTypeOf(tile).getShape();
  return ShapedType::getNumElements(shape.drop_back(2)) *
         llvm::divideCeilSigned(shape.end()[-2], kTmemLanes) * tmemRowWords(tile);
}

int64_t tmemColumnsToAllocate(KernelOp kernel) {
  constexpr int64_t kFewest = 32;
  int64_t end = 0;
  for (AllocOp buffer : collect<AllocOp>(kernel))
    if (isInTensorMemory(buffer))
      end = std::max(end, static_cast<int64_t>(buffer.getOffset().value_or(end)) +
                              tmemColumnsOf(buffer));
  return end == 0 ? 0 : std::max(kFewest, static_cast<int64_t>(llvm::PowerOf2Ceil(end)));
}

std::string tmemTileRefusal(Value tile, IntegerFacts &facts) {
  Window window = Window::of(tile);
  ArrayRef<int64_t> shape = shapedTypeOf(window.buffer).getShape();
  auto rank = static_cast<int64_t>(shape.size());
  if (!window.buffer.getDefiningOp<AllocOp>() || !window.isDense() ||
      window.dims != ArrayRef<int64_t>{rank - 2, rank - 1})
    return "its part of " + nameOf(tile) + " is not a plain matrix";
  int64_t rows = std::min(kTmemLanes, shape[rank - 2]), bytes = elementBytes(tile);
  if (window.shape[0] % rows != 0 || facts.multipleOf(window.origin[rank - 2]) < rows)
    return llvm::formatv("its part of {0} is not made of whole blocks of {1} rows", nameOf(tile),
                         rows);
  if (window.shape[1] * bytes % 4 != 0)
    return "the rows of its part of " + nameOf(tile) + " are not whole 32-bit words";
  if (facts.multipleOf(window.origin.back()) * bytes < 4 * kTmemAlignment)
    return llvm::formatv("its part of {0} is not known to start at a multiple of {1} elements, "
                         "which make {2} columns",
                         nameOf(tile), 4 * kTmemAlignment / bytes, kTmemAlignment);
  return "";
}

Layout tmemLayout(ShapedType matrix, int64_t threads) {
  int64_t rows = matrix.getDimSize(0), columns = matrix.getDimSize(1);
  int64_t blocks = llvm::divideCeilSigned(rows, kTmemLanes), groups = threads / kTmemLanes;
  int64_t alongRows = std::gcd(groups, blocks);
  // Each warpgroup's share of a row starts on an aligned column.
  int64_t words = columns * bytesOf(matrix.getElementType()) / 4;
  int64_t alongColumns =
      words % kTmemAlignment == 0 ? std::gcd(groups / alongRows, words / kTmemAlignment) : 1;
  SmallVector<Digit> lanes{{0, kTmemLanes, 1}};
  if (rows < kTmemLanes)
    lanes = {{0, 16, 1}, {0, 2, rows}, {0, 4, 16}};
  lanes.append({{0, alongRows, kTmemLanes},
                {1, alongColumns, columns / alongColumns},
                Digit::copies(groups / alongRows / alongColumns)});
  return {{{1, columns / alongColumns, 1}, {0, blocks / alongRows, kTmemLanes * alongRows}}, lanes};
}

int64_t tmemPiecesAlongN(GemmOp gemm) {
  return llvm::divideCeilSigned(gemm.getN(), instructionFor(gemm, MmaKind::TensorMemory)->widest);
}

static std::string scalesRefusal(GemmOp gemm, IntegerFacts &facts) {
  constexpr int64_t kScalesPerWord = 4, kColumnsPerBlock = 4;
  Type a = getElementTypeOrSelf(gemm.getA()), b = getElementTypeOrSelf(gemm.getB());
  if (!getElementTypeOrSelf(gemm.getC()).isF32() ||
      !(isFp4(gemm)
            ? a.isUnsignedInteger(8) && b == a
            : llvm::all_of(ArrayRef{a, b}, llvm::IsaPred<Float8E4M3FNType, Float8E5M2Type>)))
    return "scales go with fp8 or fp4 operands, and float32 sums";
  const MatrixInstruction &instruction = *instructionFor(gemm, MmaKind::TensorMemory);
  if (gemm.getM() % instruction.m != 0 || gemm.getN() > instruction.widest)
    return llvm::formatv("with scales, M must be a multiple of {0} and N at most {1}",
                         instruction.m, instruction.widest);
  for (auto [scales, granularity, extent] :
       llvm::zip(gemm.getScales(), *gemm.getGranularity(), std::array{gemm.getM(), gemm.getN()})) {
    if (std::string reason = tmemTileRefusal(scales, facts); !reason.empty())
      return reason;
    if (gemm.getK() * (isFp4(gemm) ? 2 : 1) > kScalesPerWord * granularity ||
        (isFp4(gemm) && granularity != 32))
      return "K spans more than the four factors in a word of " + nameOf(scales);
    if (wordsInRow(scales) < kColumnsPerBlock * llvm::divideCeilSigned(extent, kTmemLanes))
      return nameOf(scales) + " has fewer than four columns for each 128 rows that it scales";
  }
  return "";
}

std::string tmemGemmRefusal(GemmOp gemm, const Chip &chip, IntegerFacts &facts) {
  if (!chip.hasTensorMemory())
    return (chip.name + " has none").str();
  std::string reason =
      gemm.getScales().empty() ? mmaRefusal(gemm, chip) : scalesRefusal(gemm, facts);
  for (Value tile : {gemm.getA(), gemm.getC()})
    if (reason.empty() && isInTensorMemory(tile))
      reason = tmemTileRefusal(tile, facts);
  if (!reason.empty())
    return reason;
  if (gemm.isOnTensorMemory() && elementBytes(gemm.getC()) != 4)
    return nameOf(gemm.getC()) + " is neither float32 nor int32";
  const MatrixInstruction *instruction = instructionFor(gemm, MmaKind::TensorMemory);
  if (!instruction)
    return llvm::formatv("{0} has none for {1}", chip.name, getElementTypeOrSelf(gemm.getA()));
  int64_t pieces = tmemPiecesAlongN(gemm), granule = instruction->n * (gemm.getPair() ? 2 : 1);
  int64_t depth = mmaDepth(gemm, MmaKind::TensorMemory);
  bool isHalf = gemm.getM() == instruction->m / 2 && !gemm.getPair();
  if ((gemm.getM() % instruction->m != 0 && !isHalf) || gemm.getN() % (pieces * granule) != 0 ||
      gemm.getK() % depth != 0 || (gemm.getPair() && pieces > 1))
    return llvm::formatv("M is no multiple of 128, K none of {0}, or N none of {1}{2}", depth,
                         pieces * granule, gemm.getPair() ? " up to 256" : "");
  for (Operand which : {Operand::A, Operand::B}) {
    Value operand = operandOf(gemm, which);
    bool isShared = spaceOf(operand) == Space::Shared;
    if (which == Operand::B && !isShared)
      return nameOf(operand) + " is not in shared memory";
    if (!isKMajor(gemm, which) && (!isShared || !instruction->transposes))
      return "it needs K to be the last dimension of " + nameOf(operand);
    if (isShared && !warpgroupSwizzle(gemm, which, pieces, facts))
      return nameOf(operand) + " cannot be read as swizzle atoms of at least 32 bytes";
  }
  return "";
}

} // namespace mlir::tile
