// Turns a block's program into one thread's, for any GPU: fragments become registers, and parallel
// loops are unrolled over them.

#ifndef TILE_CONVERSION_GPU_GPUEMITTER_H
#define TILE_CONVERSION_GPU_GPUEMITTER_H

#include "tile/Analysis/AlignmentGuess.h"
#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/CostReport.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Conversion/Common/Emitter.h"

namespace mlir::tile {

/// One vector access of one thread.
struct MemoryAccess {
  Value buffer, pointer;
  /// Null if the access always happens.
  Value condition;
  std::optional<Eviction> eviction;
  /// The block of the cluster whose shared memory a store goes to; null for the thread's own.
  Value rank;
};

/// Whether all the iterations of the loop have the same `value`.
inline bool isInvariantIn(ParallelOp loop, Value value) {
  return !loop.getBodyRegion().isAncestor(value.getParentRegion()) || getConstantIntValue(value);
}

class GpuEmitter : public Emitter {
public:
  using Emitter::Emitter;

protected:
  // What a vendor supplies.
  virtual Value emitThreadIndex() = 0;
  /// Null, unless what is computed from the index should not outlive its statement.
  virtual Value rereadThreadIndex() { return {}; }
  virtual Value emitBlockIndex(unsigned dim) = 0;
  /// `tile.shuffle` of an i32.
  virtual Value shuffleWord(ShuffleMode mode, Value word, Value lane, int64_t width) = 0;
  /// Lane zero's i32, in a form that the assembler knows to be the same in all lanes.
  virtual Value broadcastWord(Value word) = 0;
  /// An i64 with a bit for each lane.
  virtual Value emitBallot(Value predicate) = 0;
  virtual void emitBlockBarrier() = 0;
  virtual void emitWarpBarrier() = 0;
  virtual void emitNamedBarrier(int64_t id, int64_t threads, bool waits) = 0;
  /// How many of a thread's iterations of a parallel loop advance through its body side by side.
  virtual int64_t pointsAtOnce() const { return 32; }
  virtual void enterRole(int64_t registers) {}
  /// May trade the iterations of a loop among the lanes, by changing where each starts.
  virtual void tradeIterations(ParallelOp loop, MutableArrayRef<Value> origin) {}
  virtual Value emitLoad(const MemoryAccess &access, Value otherwise);
  virtual void emitStore(const MemoryAccess &access, Value value);
  /// Copies `bytes`, of which the first `validBytes` are read and the rest are zero.
  virtual void emitAsyncCopy(const MemoryAccess &dest, const MemoryAccess &source, int64_t bytes,
                             Value validBytes) = 0;
  /// How many neighbouring elements of global memory one instruction can add to, if that is better
  /// than LLVM's atomics, and otherwise zero.
  virtual int64_t widestAtomicAdd(Type element) const { return 0; }
  virtual void emitAtomicAdd(const MemoryAccess &access, Value value) {}
  virtual void emitPrint(PrintOp print, ValueRange values) = 0;
  virtual void emitFailure(AssertOp assertion) = 0;
  /// May move a whole instruction tile between registers and shared memory at once.
  virtual bool tryMatrixAccess(const ElementAccess &access, Instances instances) { return false; }
  /// What the values of all lanes combine to, or null if no instruction does that.
  virtual Value combineLanes(Combiner combiner, Value value) { return {}; }
  /// May compute a scalar op on words that hold several narrow elements.
  virtual bool tryPacked(Operation *op, Instances instances) { return false; }
  /// Returns whether `op` is one with which an author asks for an instruction.
  virtual bool emitInstruction(Operation *op, Instances instances) { return isHint(op); }
  virtual void emitVendorOp(Operation *op) = 0;

  void emitKernel() override;
  SmallVector<Value> receive(ArrayRef<Type> types) override;
  Value baseOf(Value buffer, Instance &instance) override;
  unsigned globalAddressSpace() const override { return 1; }
  void emitOp(Operation *op, Instances instances) override;
  void emitTileOp(Operation *op, Instances instances) override;
  StringRef atomicScope(Value buffer) const override {
    return spaceOf(buffer) == Space::Shared ? "block" : "device";
  }

  // Threads.
  void emitBarrier(ThreadRange threads);
  /// Each `key` gets one of the named barriers.
  int64_t barrierIdFor(ThreadRange key);
  Value threadIndex();
  Value warpIndex();
  /// The thread's number among those that run `op`.
  Value threadWithin(Operation *op) { return b.add(threadIndex(), -threadsOf(op).begin); }
  /// True in the threads that carry out an effect of `op`; null if all do.
  Value electedFor(Operation *op);
  Divergence divergence{kernel};
  Value laneIndex() { return b.rem(threadIndex(), chip.warpSize); }
  /// What the digits of `number` add to each coordinate.
  SmallVector<Value> coordinatesOf(ArrayRef<Digit> digits, Value number, size_t rank);

  // Registers.
  Value readRegister(Value fragment, int64_t reg);
  void writeRegister(Value fragment, int64_t reg, Value value);
  Value pack(ValueRange elements);
  SmallVector<Value> unpack(Value packed);
  Value bitcast(Value value, Type type);

  // Shared memory.
  Value sharedPointer(int64_t offset);

  /// The parallel loop being emitted.
  struct Distribution {
    ParallelOp loop;
    const Layout &layout;
    ContiguityAnalysis contiguity;
    /// Instances come in aligned runs of this length.
    int64_t run;
    /// True in one of the threads that share an iteration; null if they do not.
    Value elected;
    DenseMap<Operation *, std::optional<SmallVector<int64_t>>> registers;
    /// Ops whose results no emitted code needs.
    DenseSet<Operation *> unneeded;
    /// The conditions that only keep iterations out of the padding, each with its dimension.
    DenseMap<Value, int64_t> paddingTests;
  };
  std::optional<Distribution> distribution;
  CostReport costs{chip};

private:
  void emitAlloc(AllocOp alloc, Instances instances);
  void emitRoles(RolesOp roles, unsigned first);
  void emitAccumulate(AccumulateOp op, Instances instances);
  void emitReduce(ReduceOp reduce);
  void emitScan(ScanOp scan);
  /// Each register, or a neutral value where it is padding along `dim`.
  SmallVector<Value> readWithoutPadding(Operation *op, Value fragment, int64_t dim, Value neutral);
  void emitConvertLayout(ConvertLayoutOp op);
  Value shuffle(ShuffleMode mode, Value value, Value lane, int64_t width);
  /// Returns whether `op` is one of a program that is written in terms of threads.
  bool emitThreadOp(Operation *op, Instances instances);
  void emitVectorLoop(scf::ForOp loop, int64_t length);
  /// The most elements that one instruction can take for the access.
  int64_t widestAccess(const ElementAccess &access) const;
  bool isVendorAtomic(const ElementAccess &access) const;

  /// Calls `emit` for each form that the loop needs.
  void emitVersions(Operation *loop, const Vectorization &runs, function_ref<void()> emit);
  Value test(const AlignmentGuess &guess);

  void emitParallel(ParallelOp loop);
  void repeatAlong(size_t dim, SmallVector<Value> origin);
  void emitIterations(ArrayRef<Digit> registers, ArrayRef<Value> origin, ArrayRef<int64_t> slack);
  void emitDivergent(Operation *op, Instances instances);
  void emitPredicated(scf::IfOp branch, Instances instances);

  void emitAccess(const ElementAccess &access, Instances instances);
  /// The loads or stores from `access` on that follow each other and make up one aligned vector.
  SmallVector<ElementAccess> adjacentAccesses(const ElementAccess &access);
  void emitAdjacent(ArrayRef<ElementAccess> accesses, Instance &instance);
  /// `registersUsed` for an access of the loop being emitted.
  const std::optional<SmallVector<int64_t>> &registersNamedBy(const ElementAccess &access);
  /// Whether a store to a fragment must keep the old value where `condition` is false.
  bool guardsElement(Value condition, const ElementAccess &store);
  void emitFragmentAccess(const ElementAccess &access, Instance &instance);
  void emitContiguous(const ElementAccess &access, Instances run);
  /// For a load of which each `repeats` neighbouring instances want the same element.
  void emitRepeated(const ElementAccess &access, Instances run, int64_t repeats);
  /// Whether elements that the program does not ask for may be read along with those that it does.
  bool mayReadMore(const ElementAccess &access) const;
  /// For a peeled access, the test of whether the run is one aligned vector. Otherwise null.
  Value isAlignedRun(const ElementAccess &access, Instances run);
  void emitLoadWithEdge(const ElementAccess &access, Instances run, bool hasEdge);
  /// Whether every run-time index of a private array has few enough values to select among.
  bool staysInRegisters(Value array);
  bool tryAccessBySelects(const ElementAccess &access, Instance &instance);
  void emitVector(const ElementAccess &access, Instances run, Value condition);
  void emitAsyncLoad(AsyncLoadOp copy, Instances instances);
  void emitAsyncVector(AsyncLoadOp copy, Instance &instance, int64_t width);
  SmallVector<Value> conditionsOf(const ElementAccess &access, Instance &instance);

  /// The variables that hold each fragment. Narrow elements share one.
  DenseMap<Value, SmallVector<Value>> registerFiles;
  /// The accesses that are emitted as part of the one before them.
  DenseSet<Operation *> mergedAccesses;
  DenseMap<Value, bool> selectedArrays;
  std::map<ThreadRange, int64_t> barrierIds;
  Value cachedThread, cachedWarp, cachedShared;
};

/// The pass that converts a module's kernels for one vendor's chips.
LogicalResult
convertGpuKernels(ModuleOp module, Vendor vendor,
                  function_ref<std::unique_ptr<Emitter>(KernelOp, const Chip &)> makeEmitter,
                  Lowering lower = lowerToLLVM);

} // namespace mlir::tile

#endif // TILE_CONVERSION_GPU_GPUEMITTER_H
