// On the CPU a block is a sequential program, every buffer is an array, and LLVM vectorises.

#include "tile/Analysis/Contiguity.h"
#include "tile/Conversion/CPU/CpuEmitter.h"
#include "tile/Conversion/Passes.h"
#include "tile/Transforms/Normalize/Input.h"

namespace mlir::tile {

#define GEN_PASS_DEF_CONVERTTILETOCPU
#include "tile/Conversion/Passes.h.inc"

void CpuEmitter::emitKernel() {
  Value counter = function.front().getArgument(1);
  auto grid = llvm::map_to_vector(valuesOf(kernel.getGrid(), uniform),
                                  [&](Value extent) { return b.resize(extent, b.getI64Type()); });
  Value blocks = b.mul(b.mul(grid[0], grid[1]), grid[2]);
  auto take = [&](OpBuilder &, Location, ValueRange) {
    Value block = LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, counter, b.i64(1),
                                            LLVM::AtomicOrdering::monotonic);
    scf::ConditionOp::create(b, b.less(block, blocks), block);
  };
  auto run = [&](OpBuilder &, Location, ValueRange taken) {
    SmallVector<Value> indices;
    Value rest = taken.front();
    for (Value extent : grid) {
      indices.push_back(b.resize(b.createOrFold<arith::RemUIOp>(rest, extent), b.getI32Type()));
      rest = b.createOrFold<arith::DivUIOp>(rest, extent);
    }
    bindBlockIndices(indices);
    emitBlock(*kernel.getBody(), uniform);
    scf::YieldOp::create(b);
  };
  scf::WhileOp::create(b, b.getI64Type(), ValueRange(), take, run);
}

SmallVector<Value> CpuEmitter::receive(ArrayRef<Type> types) {
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  Value words = function.front().addArgument(pointer, kernel.getLoc());
  function.front().addArgument(pointer, kernel.getLoc());
  SmallVector<Value> values;
  for (Type type : types)
    values.push_back(LLVM::LoadOp::create(b, type, pointerTo({words, 8 * std::ssize(values)})));
  return values;
}

std::string CpuEmitter::mathFunction(StringRef name) const {
  return name.starts_with("rsqrt") ? "" : name.str();
}

bool CpuEmitter::isEmulated(Type type) const { return type.isBF16() || Emitter::isEmulated(type); }

void CpuEmitter::emitLoops(ParallelOp loop, ArrayRef<int64_t> dims) {
  if (dims.empty())
    return emitBlock(*loop.getBody(), uniform);
  OpFoldResult extent =
      getMixedValues(loop.getExtents(), loop.getDynamicExtents(), b)[dims.front()];
  Value end = isa<Value>(extent) ? valueOf(cast<Value>(extent), uniform)
                                 : b.i32(*getConstantIntValue(extent));
  b.loop(b.i32(0), end, b.i32(1), [&](Value index) {
    uniform.values[loop.getIndices()[dims.front()]] = index;
    emitLoops(loop, dims.drop_front());
  });
}

void CpuEmitter::emitAccess(const ElementAccess &access) {
  Value condition = b.all(boundsChecks(access.op, access.buffer, access.indices, uniform));
  Value pointer = pointerTo(addressOf(access.buffer, valuesOf(access.indices, uniform), uniform));
  if (auto atomic = dyn_cast<AtomicOp>(access.op)) {
    Value old = emitAtomic(atomic, pointer, condition, uniform);
    uniform.values[atomic] = old;
    return;
  }
  if (auto store = dyn_cast<StoreOp>(access.op)) {
    Value value = toStored(valueOf(store.getValue(), uniform));
    return b.when(condition, [&] { LLVM::StoreOp::create(b, value, pointer, /*alignment=*/1); });
  }
  auto load = cast<LoadOp>(access.op);
  if (load.getMask())
    condition = b.both(condition, valueOf(load.getMask(), uniform));
  auto read = [&] {
    Value stored = LLVM::LoadOp::create(b, storedType(access.buffer), pointer, /*alignment=*/1);
    return SmallVector<Value>{fromStored(stored, access.buffer)};
  };
  Value value = b.branch(condition, read, [&] { return SmallVector<Value>{fillOf(load)}; }).front();
  uniform.values[load] = value;
}

void CpuEmitter::emitTileOp(Operation *op, Instances) {
  if (auto alloc = dyn_cast<AllocOp>(op)) {
    Value pointer = allocateOnStack(alloc);
    uniform.values[alloc] = pointer;
  } else if (isa<LoadOp, StoreOp>(op) || (isa<AtomicOp>(op) && op->getParentOfType<ParallelOp>())) {
    emitAccess(elementAccessesIn(op).front());
  } else if (auto loop = dyn_cast<ParallelOp>(op)) {
    auto dims = llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(loop.getExtents().size())));
    int64_t innermost = preferredVectorization(facts, loop, chip).dim;
    llvm::stable_sort(dims, [&](int64_t x, int64_t y) { return x != innermost && y == innermost; });
    emitLoops(loop, dims);
  } else if (auto gemm = dyn_cast<GemmOp>(op)) {
    emitGemm(gemm);
  } else if (auto print = dyn_cast<PrintOp>(op)) {
    emitPrint(print);
  } else if (auto assertion = dyn_cast<AssertOp>(op)) {
    emitAssert(assertion);
  } else if (auto barrier = dyn_cast<GridBarrierOp>(op)) {
    emitGridBarrier(barrier);
  } else if (!isa<BarrierOp>(op) && !isHint(op)) {
    fail(op, "is not supported on the CPU");
  }
}

namespace {
struct ConvertTileToCPU : impl::ConvertTileToCPUBase<ConvertTileToCPU> {
  void runOnOperation() override {
    const Chip &chip = *Chip::named("cpu");
    auto makeEmitter = [&](KernelOp kernel) { return std::make_unique<CpuEmitter>(kernel, chip); };
    if (failed(setTarget(getOperation(), chip.name)) ||
        !llvm::all_of(collect<KernelOp>(getOperation()),
                      [](KernelOp kernel) { return succeeded(CpuEmitter::prepare(kernel)); }) ||
        failed(convertKernels(getOperation(), chip, makeEmitter)))
      return signalPassFailure();
    CpuEmitter::finish(getOperation());
  }
};
} // namespace

} // namespace mlir::tile
