#ifndef TILE_CONVERSION_NVVM_NVVMEMITTER_H
#define TILE_CONVERSION_NVVM_NVVMEMITTER_H

#include "tile/Analysis/Explicit.h"
#include "tile/Analysis/Mma.h"
#include "tile/Conversion/GPU/GpuEmitter.h"

namespace mlir::tile {

/// Collects the text and operands of one piece of inline PTX. Outputs come before inputs.
class InlinePtx {
public:
  explicit InlinePtx(ScalarBuilder &b) : b(b) {}

  /// Each returns the placeholder that stands for the operand in the text.
  std::string output(Type type);
  /// An output that starts as `value`.
  std::string update(Value value);
  std::string input(Value value);
  /// `{$1, $2}`
  static std::string list(ArrayRef<std::string> placeholders);
  std::string inputs(ValueRange values);
  /// `@$3 `, or nothing if there is no condition.
  std::string guard(Value condition) { return condition ? "@" + input(condition) + " " : ""; }

  /// Pure text depends on its operands alone, so equal pieces merge and unused ones vanish.
  SmallVector<Value> emit(const Twine &text, bool isPure = false);

private:
  ScalarBuilder &b;
  SmallVector<Type> outputTypes;
  SmallVector<std::string> outputConstraints, inputConstraints;
  SmallVector<Value> inputValues;
  SmallVector<std::pair<size_t, Value>> tied;
};

/// Some neighbouring bits of an emitted integer or vector, as a number.
struct BitField {
  Value source;
  int64_t offset, bits;
  bool isSigned = false;
};

class NvvmEmitter final : public GpuEmitter {
public:
  using GpuEmitter::GpuEmitter;

private:
  void emitKernel() override;
  std::string mathFunction(StringRef name) const override;
  Value emitThreadIndex() override;
  Value rereadThreadIndex() override;
  Value emitBlockIndex(unsigned dim) override;
  Value gridCounterOf(GridBarrierOp barrier) override;
  void enterRole(int64_t registers) override;
  void emitOp(Operation *op, Instances instances) override;
  void emitVendorOp(Operation *op) override;
  void emitPrologue();
  void emitEpilogue();
  /// True in one thread of those that run `op`.
  Value isLeader(Operation *op);
  /// Runs `build` in one thread, unless the threads have been picked already.
  void issueOnce(Operation *op, function_ref<void()> build);

  // Fp8.cpp
  Value narrow(Value value, Type to) override;
  Value widen(Value bits, Type from) override;
  bool tryFp8Pairs(Operation *op, Instances instances);
  bool convertsInHardware(Type type) const;
  /// From two f32 to two bytes, and from two bytes to two f16.
  SmallVector<Value> narrowPair(Value first, Value second, Type to);
  SmallVector<Value> widenPair(Value first, Value second, Type from);

  // Packed.cpp
  bool tryPacked(Operation *op, Instances instances) override;
  bool tryIntegersToFloats(Operation *op, Instances instances);
  bool tryWideningBfloats(Operation *op, Instances instances);
  bool tryPairsOfHalves(Operation *op, Instances instances);
  bool tryDotProducts(Operation *op, Instances instances);
  /// The i32 that holds the field.
  Value wordOf(const BitField &field);
  /// A pure instruction from words to a word. `more` follows its operands.
  Value onWords(StringRef instruction, ValueRange words, StringRef more = "");
  /// `(word & mask) ^ flips`.
  Value maskAndFlip(Value word, int64_t mask, int64_t flips);
  Value fieldToSingle(const BitField &field);
  SmallVector<Value> fieldsToHalves(ArrayRef<BitField> pair, FloatType type);

  // Threads.cpp
  Value combineLanes(Combiner combiner, Value value) override;
  Value shuffleWord(ShuffleMode mode, Value word, Value lane, int64_t width) override;
  Value broadcastWord(Value word) override;
  Value emitBallot(Value predicate) override;
  void emitBlockBarrier() override;
  void emitWarpBarrier() override;
  void emitNamedBarrier(int64_t id, int64_t threads, bool waits) override;
  void emitTurn(TurnOp turn);
  void emitPrint(PrintOp print, ValueRange values) override;
  void emitFailure(AssertOp assertion) override;

  // Instructions.cpp
  bool emitInstruction(Operation *op, Instances instances) override;
  void emitLoadMatrix(LoadMatrixOp load);
  /// What `ldmatrix` would give, for rows that it cannot read.
  SmallVector<Value> shuffleMatrices(LoadMatrixOp load);
  void emitWarpMma(WarpMmaOp mma);
  void emitPrefetch(PrefetchOp prefetch, Instance &instance);
  void emitCallExtern(CallExternOp call, Instance &instance);

  // Memory.cpp
  int64_t widestAtomicAdd(Type element) const override;
  void emitAtomicAdd(const MemoryAccess &access, Value value) override;
  Value emitLoad(const MemoryAccess &access, Value otherwise) override;
  void emitStore(const MemoryAccess &access, Value value) override;
  void emitAsyncCopy(const MemoryAccess &dest, const MemoryAccess &source, int64_t bytes,
                     Value validBytes) override;
  bool tryMatrixAccess(const ElementAccess &access, Instances instances) override;
  SmallVector<Value> loadMatrices(Value pointer, int64_t count, bool transposed);
  /// Null for the default policy.
  Value cachePolicy(std::optional<Eviction> eviction);

  // Barriers.cpp
  /// Returns whether there were any.
  bool initializeBarriers();
  Value barrierAt(BarriersOp barriers, Value index);
  /// The barrier that an op names.
  template <typename Op>
  Value barrierOf(Op op) {
    return barrierAt(op.getBarriers().template getDefiningOp<BarriersOp>(),
                     valueOf(op.getIndex(), uniform));
  }
  void emitAwait(AwaitOp wait);
  void announce(Value barrier, Value bytes);
  void emitArrive(ArriveOp arrive);
  void emitGroupWait(GroupWaitOp wait);
  Value clusterRank();
  /// The same place in the shared memory of another block.
  Value inPeer(Value pointer, Value rank);
  void emitClusterBarrier(bool ordersMemory = true);

  // Tma.cpp
  void emitTmaLoad(TmaLoadOp load);
  void emitTmaStore(TmaStoreOp store);
  void emitTmaIm2col(TmaIm2colOp load);
  /// Null if TMA cannot do the op.
  Value tensorMapFor(Operation *op);
  void emitFourRows(Operation *op, Value four, Value column, ValueRange rows);
  /// One instruction. Without a barrier, it is a store.
  struct BulkCopy {
    Value map, tile, barrier;
    SmallVector<Value> coordinates;
    std::optional<Eviction> eviction;
    StringRef mode;
    SmallVector<Value> offsets;
    uint64_t multicast = 0;
    bool creditsPair = false, adds = false;
  };
  void issue(const BulkCopy &copy);
  void emitBoxLoads(TmaLoadOp load, Value barrier, uint64_t multicast);
  void emitSharedLoad(TmaLoadOp load, Value barrier);
  /// Calls `take` with the tensor map, the coordinates and the shared address of each box.
  void forEachBox(Operation *op, Value global, Value shared,
                  function_ref<void(Value, ValueRange, Value)> take);

  // Gemm.cpp
  void emitGemm(GemmOp gemm);
  void emitWarpGemm(GemmOp gemm);
  void emitWarpgroupGemm(GemmOp gemm);
  void emitGemmWait(int64_t pending, ValueRange retired);
  /// See `needsOpaqueZero`.
  Value opaqueZero();
  /// For the sparse instruction at depth `k`, whose first warp starts at `row`.
  Value metadataWord(GemmOp gemm, int64_t row, int64_t k);
  /// An operand's position as (row or column of the result, depth).
  struct OperandPosition {
    Value across, depth;
  };
  Address operandAddress(GemmOp gemm, Operand which, OperandPosition position);
  /// The words that hold the thread's part of 8-row blocks of 16 bytes' depth each. `across` is
  /// the first row of the warp's first block, and `blocks` are offsets from there.
  SmallVector<Value> operandWords(GemmOp gemm, Operand which, Value across,
                                  ArrayRef<std::pair<int64_t, int64_t>> blocks);
  Value matrixDescriptor(GemmOp gemm, Operand which, OperandPosition position);
  /// Gives the descriptor at an offset from `across`, and at a depth.
  std::function<Value(int64_t, int64_t)> descriptorsOf(GemmOp gemm, Operand which, Value across);
  /// `high` is the upper word, with the stride offset and the swizzle.
  Value descriptor(Address address, int64_t leading, int64_t high);

  // TensorMemory.cpp
  void allocateTensorMemory();
  void releaseTensorMemory();
  void synchronizeTensorMemory();
  /// `.cta_group::n`, which all of a kernel's instructions on tensor memory must share.
  std::string ctaGroup() const { return worksInPairs ? ".cta_group::2" : ".cta_group::1"; }
  /// Of a 32-bit column of the tile, in its `block`th 128 rows.
  Value tmemAddress(Value tile, Value block, Value word);
  void emitTmemCopy(TmemCopyOp copy);
  void emitScaleCopy(ScaleCopyOp copy);
  void emitTmemGemm(GemmOp gemm);
  void issueTmemGemm(GemmOp gemm);
  void commitGemms(Value barrier, bool toPair);

  bool worksInPairs = containsOp(kernel, isPaired);
  /// Stores to other blocks make barriers order memory across the cluster, which costs more.
  bool storesToPeers = containsOp(kernel, llvm::IsaPred<PeerStoreOp>);
  bool hasPeers = containsOp(kernel, reachesPeer);
  /// The statement before which the peers must be known to have started, if that is not at once.
  Operation *firstContact = nullptr;
  Value tmemBase;
};

} // namespace mlir::tile

#endif // TILE_CONVERSION_NVVM_NVVMEMITTER_H
