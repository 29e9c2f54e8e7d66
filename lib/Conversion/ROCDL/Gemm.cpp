// Gemms as MFMA instructions.

#include "tile/Conversion/ROCDL/RocdlEmitter.h"

namespace mlir::tile {

Value RocdlEmitter::multiply(const MatrixInstruction &instruction, ArrayRef<Value> lhs,
                             ArrayRef<Value> rhs, Value sums) {
  // LLVM takes bytes packed into integers, and so the bfloat16 of the shallower instruction.
  int64_t bytes = instruction.depthBytes() / WaveGemm::kGroups;
  Type operandType = pack(lhs).getType();
  if (storedBits(instruction.operands) == 8)
    operandType =
        bytes <= 8 ? Type(b.getIntegerType(8 * bytes)) : VectorType::get(bytes / 4, b.getI32Type());
  else if (instruction.operands == NumberFormat::BF16 && bytes <= 8)
    operandType = VectorType::get(bytes / 2, b.getI16Type());
  Value none = b.i32(0);
  SmallVector<Value> operands{
      bitcast(pack(rhs), operandType), bitcast(pack(lhs), operandType), sums, none, none, none};
  return b
      .create(b.getLoc(), b.getStringAttr("rocdl.mfma." + instruction.spelling), operands,
              sums.getType())
      ->getResult(0);
}

SmallVector<SmallVector<Value>> RocdlEmitter::operandElements(GemmOp gemm, const WaveGemm &shape,
                                                              Operand which, int64_t first,
                                                              int64_t count) {
  Value operand = operandOf(gemm, which);
  const WaveGemm::Side &side = shape.sideOf(which);
  bool alongK = isKMajor(gemm, which), isShared = spaceOf(operand) == Space::Shared;
  Window window = Window::of(operand);
  auto multiples = facts.multiplesOf(window.origin);
  multiples[window.dims[0]] = 1;
  int64_t width = !isShared || window.dims[1] + 1 != std::ssize(multiples) ? 1
                  : alongK                                                 ? shape.run
                                                                           : side.spread;
  while (width > 1 && !facts.isAlignedRun(window.buffer, multiples, width))
    width /= 2;

  Value wave = b.div(threadWithin(gemm), chip.warpSize);
  wave = b.rem(which == Operand::A ? wave : b.div(wave, shape.m.waves), side.waves);
  Value across =
      b.add(b.mul(wave, side.waveStep), b.mul(b.rem(laneIndex(), WaveGemm::kSide), side.spread));
  Value depth = b.mul(b.div(laneIndex(), WaveGemm::kSide), shape.run);
  // With 64 banks, two groups read at once, and only neighbouring rows lie in different halves. So
  // odd groups take each pair of rows in the other order.
  bool alternates = chip.sharedBanks == 64 && isShared && !alongK && shape.run > 1;
  Value isOdd = b.rem(b.div(laneIndex(), WaveGemm::kSide), 2);
  Value zero = b.zero(storedType(operand));
  SmallVector<SmallVector<Value>> elements(side.tiles, SmallVector<Value>(count, zero));
  auto keep = [&](int64_t tile, int64_t index, Value loaded) {
    for (auto [step, element] : llvm::enumerate(unpack(loaded)))
      (alongK ? elements[tile][index + step] : elements[tile + step][index]) = element;
  };
  Value previous;
  locate(gemm, window.buffer);
  for (int64_t tile = 0; tile < side.tiles; tile += alongK ? 1 : width) {
    for (int64_t index = 0; index < std::min(count, shape.depthPerLane - first);
         index += alongK ? width : 1) {
      int64_t k = shape.depthOf(first + index), offset = side.offsetOf(tile);
      // A depth past K must count as zero.
      Value isReal = k + 3 * shape.run < gemm.getK() ? Value() : b.less(depth, gemm.getK() - k);
      if (!isShared) {
        int64_t reg = layoutOf(operand)->registerOf(inStoredOrder(gemm, which, offset, k));
        elements[tile][index] = b.select(isReal, readRegister(operand, reg), zero);
        continue;
      }
      // Results past the tile are never used, so their operands may be any that exist.
      Value row = addExactly(across, b.i32(offset));
      if (side.extent % (WaveGemm::kSide * side.waves) != 0)
        row = b.min(row, b.i32(side.extent - 1));
      Value along = !alternates
                        ? addExactly(depth, b.i32(k))
                        : addExactly(addExactly(depth, k % 2 ? b.sub(b.i32(1), isOdd) : isOdd),
                                     b.i32(k / 2 * 2));
      auto position = inStoredOrder(gemm, which, row, along);
      Value pointer =
          pointerTo(addressOf(window.buffer, indicesAt(window, position, uniform), uniform));
      Value loaded = emitLoad({operand, pointer, isReal}, pack(SmallVector<Value>(width, zero)));
      if (alternates && k % 2) {
        keep(tile, index - 1, b.select(b.equal(isOdd, 0), previous, loaded));
        keep(tile, index, b.select(b.equal(isOdd, 0), loaded, previous));
      } else {
        keep(tile, index, previous = loaded);
      }
    }
  }
  return elements;
}

void RocdlEmitter::emitGemm(GemmOp gemm) {
  if (!hasItsLayouts(gemm, chip))
    return fail(gemm, "has no instruction that suits its layouts; run --tile-infer-layouts first");
  WaveGemm shape(gemm, gemm.getMmaAttr());
  Value c = gemm.getC();
  const MatrixInstruction &instruction = *instructionFor(gemm, MmaKind::Wave);
  auto registersOf = [&](int64_t m, int64_t n) {
    return llvm::map_to_vector(llvm::seq<int64_t>(4), [&](int64_t row) {
      return layoutOf(c)->registerOf(
          {shape.m.offsetOf(m), shape.n.offsetOf(n) + row * shape.n.spread});
    });
  };
  SmallVector<Value> sums;
  for (int64_t tile = 0; tile < shape.m.tiles * shape.n.tiles; ++tile)
    sums.push_back(pack(llvm::map_to_vector(
        registersOf(tile / shape.n.tiles, tile % shape.n.tiles), [&](int64_t reg) {
          Value sum = readRegister(c, reg);
          return gemm.getClear()
                     ? b.select(valueOf(gemm.getClear(), uniform), b.zero(sum.getType()), sum)
                     : sum;
        })));

  int64_t each = instruction.k / WaveGemm::kGroups, atOnce = std::max(each, shape.run);
  for (int64_t first = 0; first < shape.depthPerLane; first += atOnce) {
    auto lhs = operandElements(gemm, shape, Operand::A, first, atOnce);
    auto rhs = operandElements(gemm, shape, Operand::B, first, atOnce);
    locate(gemm, c);
    for (int64_t index = 0; index < atOnce; index += each)
      for (auto [tile, sum] : llvm::enumerate(sums))
        sum = multiply(instruction, ArrayRef(lhs[tile / shape.n.tiles]).slice(index, each),
                       ArrayRef(rhs[tile % shape.n.tiles]).slice(index, each), sum);
  }
  for (int64_t tile = 0; tile < std::ssize(sums); ++tile)
    for (auto [reg, sum] :
         llvm::zip(registersOf(tile / shape.n.tiles, tile % shape.n.tiles), unpack(sums[tile])))
      writeRegister(c, reg, sum);
}

} // namespace mlir::tile
