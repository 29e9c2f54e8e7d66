#include "tile/Analysis/Waves.h"

#include "tile/Analysis/SharedLayouts.h"

namespace mlir::tile {

static bool isReadInPlace(Value operand) {
  return spaceOf(operand) == Space::Shared && Window::of(operand).isDense();
}

WaveGemm::WaveGemm(GemmOp gemm, MmaAttr mma) {
  // Sixteen lanes with eight bytes each cover all the banks once.
  constexpr int64_t kBytesAlongK = 16, kBytesAcrossK = 8, kSumsPerLane = 4;
  int64_t bytes = elementBytes(gemm.getA());
  run = isReadInPlace(gemm.getA()) && isReadInPlace(gemm.getB()) ? kBytesAlongK / bytes
                                                                 : kSumsPerLane;
  while (run > 1 && gemm.getK() % (kGroups * run) != 0)
    run /= 2;
  depthPerLane = llvm::divideCeilSigned(gemm.getK(), kGroups);

  auto sideFor = [&](Operand which, int64_t extent, int64_t waves) {
    int64_t tiles = llvm::divideCeilSigned(extent, kSide * waves);
    bool spreads = !isKMajor(gemm, which) && isReadInPlace(operandOf(gemm, which)) &&
                   extent % (kSide * waves) == 0;
    int64_t spread = spreads ? std::gcd(tiles, kBytesAcrossK / bytes) : 1;
    return which == Operand::A
               ? Side{extent, waves, tiles, spread, kSide * spread, kSide * spread * waves}
               : Side{extent, waves, tiles, spread, kSide * tiles, kSide * spread};
  };
  m = sideFor(Operand::A, gemm.getM(), mma.getWarpsM());
  n = sideFor(Operand::B, gemm.getN(), mma.getWarpsN());
}

Layout WaveGemm::accumulator() const {
  return {{{1, 4 * n.spread, 1},
           {1, n.tiles / n.spread, n.tileStep},
           {0, m.spread, 1},
           {0, m.tiles / m.spread, m.tileStep}},
          {{0, kSide, m.spread},
           {1, kGroups, 4 * n.spread},
           {0, m.waves, m.waveStep},
           {1, n.waves, n.waveStep}}};
}

Layout WaveGemm::operand(Operand which, bool isKMajor) const {
  int64_t k = isKMajor ? 1 : 0, other = 1 - k;
  const Side &side = sideOf(which);
  Digit waves{other, side.waves, side.waveStep};
  return {{{k, run, 1}, {k, depthPerLane / run, kGroups * run}, {other, side.tiles, side.tileStep}},
          {{other, kSide, 1},
           {k, kGroups, run},
           which == Operand::A ? waves : Digit::copies(m.waves),
           which == Operand::A ? Digit::copies(n.waves) : waves}};
}

std::optional<Layout> contiguousLanding(Value buffer, int64_t threads, const Chip &chip) {
  ShapedType type = shapedTypeOf(buffer);
  if (type.getRank() != 2 || !isa_and_present<AllocOp, SlotViewOp>(buffer.getDefiningOp()) ||
      !hasHardwareLayout(buffer))
    return std::nullopt;
  int64_t bytes = elementBytes(buffer), vector = chip.vectorBytes / bytes;
  int64_t atOnce = chip.warpSize * vector, columns = type.getDimSize(1);
  int64_t atomWidth = swizzleOf(buffer) ? swizzleOf(buffer) / bytes : std::min(columns, atOnce);
  if (atomWidth % vector != 0 || atOnce % atomWidth != 0 || columns % atomWidth != 0)
    return std::nullopt;
  int64_t rows = atOnce / atomWidth, groups = type.getDimSize(0) / rows,
          atoms = columns / atomWidth;
  int64_t waves = threads / chip.warpSize, down = std::gcd(waves, groups), across = waves / down;
  if (type.getDimSize(0) % rows != 0 || atoms % across != 0)
    return std::nullopt;
  return Layout(
      {{1, vector, 1}, {0, groups / down, rows * down}, {1, atoms / across, atomWidth * across}},
      {{1, atomWidth / vector, vector}, {0, rows, 1}, {0, down, rows}, {1, across, atomWidth}});
}

bool hasShortOffsets(Value tensor) {
  auto argument = dyn_cast<BlockArgument>(rootOf(tensor));
  auto function = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  if (!function)
    return false;
  auto type = cast<MemRefType>(argument.getType());
  if (type.hasStaticShape() && type.getLayout().isIdentity())
    return llvm::isInt<32>(totalBytes(argument));
  return function.getArgAttr(argument.getArgNumber(), kAlignedAttr) != nullptr;
}

} // namespace mlir::tile
