#include "tile/Analysis/Cycles.h"

#include "tile/Analysis/Buffers.h"
#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Mma.h"

namespace mlir::tile {

constexpr double kWarpgroup = 128;

Cycles &Cycles::operator+=(const Cycles &other) {
  tensorCores += other.tensorCores;
  issue += other.issue;
  special += other.special;
  return *this;
}

Cycles Cycles::of(Operation *statement) {
  // Hopper's tensor cores take this many bytes of products in a cycle. A special-function unit has
  // four lanes, and a warpgroup waits for two shuffles at the end of each reduction.
  constexpr double kProductBytes = 4096, kSpecial = 8, kShuffles = 50;
  Cycles cycles;
  if (auto gemm = dyn_cast<GemmOp>(statement)) {
    auto bytes = gemm.getM() * gemm.getN() * gemm.getK() * elementBytes(gemm.getA());
    double groups = static_cast<double>(threadsOf(gemm).size()) / kWarpgroup;
    cycles.tensorCores = static_cast<double>(bytes) / groups / kProductBytes;
  } else if (auto reduce = dyn_cast<ReduceOp>(statement); reduce && layoutOf(reduce.getSource())) {
    cycles.issue = static_cast<double>(layoutOf(reduce.getSource())->numRegisters()) + kShuffles;
  } else if (auto loop = dyn_cast<ParallelOp>(statement); loop && loop.getLayout()) {
    auto count = static_cast<double>(loop.getLayoutAttr().getValue().numRegisters());
    loop.walk([&](Operation *op) {
      // Integers mostly make indices, which fold away.
      if (op->getNumResults() != 1 || !isa<FloatType>(op->getResultTypes().front()) ||
          isa<LoadOp, arith::ConstantOp>(op))
        return;
      cycles.issue += count;
      if (isa<math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op, math::TanhOp, math::RsqrtOp,
              math::SqrtOp, math::SinOp, math::CosOp, arith::DivFOp>(op))
        cycles.special += kSpecial * count;
    });
  }
  return cycles;
}

double periodOf(const Cycles &iteration, int64_t groups, double hidden) {
  // Two warpgroups keep a unit busy only with time to spare. A third fills their gaps.
  constexpr double kContention = 1.3;
  double alone = iteration.tensorCores + iteration.arithmetic() - hidden;
  double busiest = std::max({iteration.tensorCores, iteration.issue, iteration.special});
  return std::max(static_cast<double>(groups) * busiest, alone * (groups == 2 ? kContention : 1));
}

double tensorCyclesOf(scf::ForOp loop) {
  double cycles = 0;
  for (Operation *gemm : collectIf(loop, [](Operation *op) { return !!asWarpgroupGemm(op); }))
    cycles +=
        Cycles::of(gemm).tensorCores * static_cast<double>(threadsOf(gemm).size()) / kWarpgroup;
  return cycles;
}

double bytesLoadedIn(scf::ForOp loop) {
  int64_t bytes = 0;
  for (ProduceOp load : loop.getOps<ProduceOp>())
    for (Value buffer : Effects::of(load).writes)
      bytes += totalBytes(buffer);
  return static_cast<double>(bytes);
}

} // namespace mlir::tile
