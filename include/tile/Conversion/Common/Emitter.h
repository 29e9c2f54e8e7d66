// The part of lowering that every target shares: scalars, control flow and addresses.
//
// An emitter reads a kernel and writes a new function, leaving the kernel as it was, so that the
// analyses stay valid throughout.

#ifndef TILE_CONVERSION_COMMON_EMITTER_H
#define TILE_CONVERSION_COMMON_EMITTER_H

#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Integers.h"
#include "tile/Transforms/Launch/LaunchPlan.h"

namespace mlir::tile {

/// One instance of the code being emitted. A GPU thread runs several iterations of a parallel
/// loop side by side, each an instance of its own; everywhere else there is a single instance.
struct Instance {
  DenseMap<Value, Value> values;
  /// The instance has effects only where all of these hold.
  SmallVector<Value, 2> conditions;
  /// Its register in the loop's layout.
  int64_t reg = 0;
};
using Instances = MutableArrayRef<Instance>;

/// A pointer and a constant number of bytes, kept apart so that neighbours share the pointer.
struct Address {
  Value base;
  int64_t offset = 0;
};

/// Whether a target that has no instruction for `op` can leave it out.
inline bool isHint(Operation *op) {
  return isa<PrefetchOp, AwaitPredecessorOp, LaunchSuccessorOp>(op);
}

class Emitter {
public:
  Emitter(KernelOp kernel, const Chip &chip);
  virtual ~Emitter() = default;

  /// Adds the function to the module, with the name and the parameters that `launch` gives.
  LogicalResult emit(const LaunchPlan &launch);

protected:
  // What a target supplies.
  virtual void emitKernel() = 0;
  /// Gives the function its arguments, and returns the plan's parameters.
  virtual SmallVector<Value> receive(ArrayRef<Type> types) = 0;
  virtual void emitTileOp(Operation *op, Instances instances) = 0;
  virtual Value baseOf(Value buffer, Instance &instance);
  virtual unsigned globalAddressSpace() const { return 0; }
  virtual unsigned stackAddressSpace() const { return 0; }
  virtual unsigned constantAddressSpace() const { return 0; }
  /// The library function for an op of the math dialect with this C name, such as "expf".
  virtual std::string mathFunction(StringRef name) const { return name.str(); }

  // Control flow.
  void emitBlock(Block &block, Instances instances);
  virtual void emitOp(Operation *op, Instances instances);
  /// The instances must agree on the bounds or the condition.
  void emitFor(scf::ForOp loop, Instances instances);
  void emitBranch(scf::IfOp branch, Instances instances);
  void emitWhile(scf::WhileOp loop, Instance &instance);
  void fail(Operation *op, const Twine &message);

  // Scalars.
  Value valueOf(Value original, Instance &instance);
  SmallVector<Value> valuesOf(ValueRange originals, Instance &instance);
  void emitScalar(Operation *op, Instance &instance);
  /// Floats that the target cannot compute with are held as their bits.
  virtual bool isEmulated(Type type) const;
  Type lowered(Type type);
  Value lowered(TypedAttr constant);
  virtual Value widen(Value bits, Type from);
  virtual Value narrow(Value value, Type to);
  /// Division that rounds as `op` says and cannot trap.
  Value divide(Operation *op, Value lhs, Value rhs);
  virtual Value callMath(Operation *op, ValueRange operands);
  Value undefined(Type type) { return LLVM::UndefOp::create(b, type); }
  /// An addition that is known not to overflow.
  Value addExactly(Value lhs, Value rhs);

  // Memory.
  /// The parameter in which the host passes `value`.
  Value parameter(const HostValue &value, Type type);
  /// Whether nothing changes the tensor while the kernel runs, under this name or another.
  bool isConstant(Value buffer) const { return !seesOtherKernels && !effects.mayWrite(buffer); }
  /// These two give an i64.
  Value sizeOf(Value buffer, int64_t dim, Instance &instance);
  Value strideOf(Value buffer, int64_t dim, Instance &instance);
  Address addressOf(Value buffer, ValueRange indices, Instance &instance);
  Value pointerTo(Address address);
  /// The tests that keep an access inside a global tensor, less those that cannot fail.
  SmallVector<Value> boundsChecks(Operation *access, Value buffer, ValueRange originalIndices,
                                  Instance &instance);
  /// The type of an element in memory, where a boolean is a byte.
  Type storedType(Value buffer);
  Value toStored(Value value);
  Value fromStored(Value value, Value buffer);
  Value fillOf(LoadOp load);
  Value allocateOnStack(Value buffer);
  /// The indices of the element of `window` at `position`.
  SmallVector<Value> indicesAt(const Window &window, ValueRange position, Instance &instance);

  // Atomics, barriers between blocks, and messages.
  /// The scope within which atomic accesses of `buffer` are indivisible.
  virtual StringRef atomicScope(Value buffer) const { return ""; }
  /// Whether the target can do the update without a loop of exchanges.
  virtual bool hasAtomic(AtomicOp atomic) const;
  /// Gives the old value, or zero if `condition` does not hold.
  Value emitAtomic(AtomicOp atomic, Value pointer, Value condition, Instance &instance);
  virtual Value gridCounterOf(GridBarrierOp barrier) {
    return baseOf(barrier.getCounter(), uniform);
  }
  /// One thread's part in a grid barrier. `goesOn` is asked each time that it must keep waiting.
  void arriveAndSpin(GridBarrierOp barrier, function_ref<Value()> goesOn);
  Value stringConstant(StringRef text);
  /// Declares a function of another library, or finds its declaration.
  LLVM::LLVMFuncOp declare(StringRef name, Type result, ArrayRef<Type> arguments,
                           bool isVariadic = false);

  /// Locates what follows at `op`, under the name of `buffer`.
  void locate(Operation *op, Value buffer);
  /// Runs `build` at the start of the function.
  Value atEntry(function_ref<Value()> build);
  void bindBlockIndices(ValueRange indices);

  KernelOp kernel;
  const Chip &chip;
  ScalarBuilder b;
  IntegerFacts facts;
  LLVM::LLVMFuncOp function;
  /// The instance outside parallel loops, whose values all the others see.
  Instance uniform;
  const LaunchPlan *plan = nullptr;
  /// One for each of its parameters.
  SmallVector<Value> received;
  bool hasFailed = false;

private:
  Type typeOf(const LaunchPlan::Parameter &parameter);
  Address swizzledAddress(Value base, Value buffer, ValueRange indices);
  Value updateByExchange(AtomicOp atomic, Value pointer, Value operand);
  void requestUnrolling(scf::ForOp original, scf::ForOp emitted);
  Value computeScalar(Operation *op, SmallVector<Value> operands);

  Effects effects;
  bool seesOtherKernels;
  /// The entry block has its own code before this op.
  Operation *entryEnd = nullptr;
};

/// Takes what the emitters wrote, which still has structured control flow, the rest of the way.
using Lowering = LogicalResult (*)(ModuleOp);
LogicalResult lowerToLLVM(ModuleOp module);

/// Replaces the module's function by one function for each kernel, and their launch plans.
LogicalResult convertKernels(ModuleOp module, const Chip &chip,
                             function_ref<std::unique_ptr<Emitter>(KernelOp)> makeEmitter,
                             Lowering lower = lowerToLLVM);

} // namespace mlir::tile

#endif // TILE_CONVERSION_COMMON_EMITTER_H
