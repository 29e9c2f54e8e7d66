#ifndef TILE_CONVERSION_ROCDL_ROCDLEMITTER_H
#define TILE_CONVERSION_ROCDL_ROCDLEMITTER_H

#include "tile/Analysis/Waves.h"
#include "tile/Conversion/GPU/GpuEmitter.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

namespace mlir::tile {

class RocdlEmitter final : public GpuEmitter {
public:
  using GpuEmitter::GpuEmitter;

private:
  // Kernel.cpp
  void emitKernel() override;
  unsigned stackAddressSpace() const override { return 5; }
  unsigned constantAddressSpace() const override { return 4; }
  std::string mathFunction(StringRef name) const override;
  StringRef atomicScope(Value buffer) const override {
    return spaceOf(buffer) == Space::Shared ? "workgroup" : "agent";
  }
  Value emitThreadIndex() override;
  Value emitBlockIndex(unsigned dim) override;
  void emitVendorOp(Operation *op) override;

  // Threads.cpp
  Value shuffleWord(ShuffleMode mode, Value word, Value lane, int64_t width) override;
  Value broadcastWord(Value word) override;
  Value emitBallot(Value predicate) override;
  void betweenFences(StringRef scope, function_ref<void()> barrier);
  void emitBlockBarrier() override;
  void emitWarpBarrier() override;
  Value counterAt(Value id);
  void clearCounters();
  void emitNamedBarrier(int64_t id, int64_t threads, bool waits) override;
  void print(StringRef format, ValueRange values);
  void emitPrint(PrintOp op, ValueRange values) override { print(op.getFormat(), values); }
  void emitFailure(AssertOp assertion) override;

  // Memory.cpp
  /// A tensor's descriptor and an offset into it, which is out of range where the access is masked.
  struct BufferAddress {
    Value descriptor, offset;
  };
  BufferAddress bufferAddress(const MemoryAccess &access);
  Value emitLoad(const MemoryAccess &access, Value otherwise) override;
  void emitStore(const MemoryAccess &access, Value value) override;
  void tradeIterations(ParallelOp loop, MutableArrayRef<Value> origin) override;
  void emitAsyncCopy(const MemoryAccess &dest, const MemoryAccess &source, int64_t bytes,
                     Value validBytes) override;
  void emitCounterWait(CounterWaitOp wait);

  // Gemm.cpp
  /// The lane's elements `first` and following along K, for each of the wave's tiles.
  SmallVector<SmallVector<Value>> operandElements(GemmOp gemm, const WaveGemm &shape, Operand which,
                                                  int64_t first, int64_t count);
  Value multiply(const MatrixInstruction &instruction, ArrayRef<Value> lhs, ArrayRef<Value> rhs,
                 Value sums);
  void emitGemm(GemmOp gemm);

  DenseMap<Value, Value> descriptors;
};

} // namespace mlir::tile

#endif // TILE_CONVERSION_ROCDL_ROCDLEMITTER_H
