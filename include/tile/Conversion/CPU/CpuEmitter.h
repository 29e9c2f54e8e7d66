#ifndef TILE_CONVERSION_CPU_CPUEMITTER_H
#define TILE_CONVERSION_CPU_CPUEMITTER_H

#include "tile/Conversion/Common/Emitter.h"

namespace mlir::tile {

/// Lowers a kernel to `void(const int64_t *parameters, uint64_t state[2])`. Each host thread
/// that calls it takes blocks from the counter `state[0]` until there are none left, and runs them
/// alone. A failed assertion puts its number in the launch plan, plus one, into `state[1]`.
class CpuEmitter final : public Emitter {
public:
  using Emitter::Emitter;

  /// Rewrites the kernel's tile operations into those that the emitter takes: parallel loops, and
  /// gemms on whole buffers of one type with B not transposed.
  static LogicalResult prepare(KernelOp kernel);
  /// Makes a failed assertion return, which takes a module whose control flow is branches.
  static void finish(ModuleOp module);

private:
  void emitKernel() override;
  SmallVector<Value> receive(ArrayRef<Type> types) override;
  void emitTileOp(Operation *op, Instances instances) override;
  std::string mathFunction(StringRef name) const override;
  bool isEmulated(Type type) const override;

  void emitLoops(ParallelOp loop, ArrayRef<int64_t> dims);
  void emitAccess(const ElementAccess &access);

  Value failureSlot();
  void emitPrint(PrintOp print);
  void emitAssert(AssertOp assertion);
  void emitGridBarrier(GridBarrierOp barrier);
  void emitGemm(GemmOp gemm);
  /// Multiplies `rows` rows by vectors of the given widths, with the sums held in registers.
  void emitGemmTile(GemmOp gemm, Value row, int64_t rows, Value column, ArrayRef<int64_t> widths);
};

} // namespace mlir::tile

#endif // TILE_CONVERSION_CPU_CPUEMITTER_H
