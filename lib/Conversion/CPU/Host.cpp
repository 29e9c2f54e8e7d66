// What a block on the CPU asks of the process around it.
#include "tile/Conversion/CPU/CpuEmitter.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// Stands for a return until the structured control flow, which has none, is gone.
constexpr StringLiteral kLeave = "tegula.leave";
constexpr auto kMonotonic = LLVM::AtomicOrdering::monotonic;

Value CpuEmitter::failureSlot() { return pointerTo({function.front().getArgument(1), 8}); }

void CpuEmitter::emitPrint(PrintOp print) {
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  SmallVector<Value> arguments = valuesOf(print.getValues(), uniform);
  arguments.insert(arguments.begin(), stringConstant(print.getFormat()));
  LLVM::CallOp::create(b, declare("printf", b.getI32Type(), pointer, /*isVariadic=*/true),
                       arguments);
  LLVM::CallOp::create(b, declare("fflush", b.getI32Type(), pointer),
                       LLVM::ZeroOp::create(b, pointer).getResult());
}

void CpuEmitter::emitAssert(AssertOp assertion) {
  std::optional<size_t> position = plan->positionOf(assertion);
  if (!position)
    return fail(assertion, "is not in the launch plan; run --tile-plan-launch again");
  b.when(b.negate(valueOf(assertion.getCondition(), uniform)), [&] {
    LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::xchg, failureSlot(),
                              b.i64(static_cast<int64_t>(*position) + 1), kMonotonic);
    LLVM::CallOp::create(b, declare(kLeave, {}, {}), ValueRange());
  });
}

void CpuEmitter::emitGridBarrier(GridBarrierOp barrier) {
  arriveAndSpin(barrier, [&] {
    LLVM::CallOp::create(b, declare("sched_yield", b.getI32Type(), {}), ValueRange());
    // A block that has failed will never arrive.
    Value failure =
        LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::_or, failureSlot(), b.i64(0), kMonotonic);
    b.when(b.negate(b.equal(failure, 0)),
           [&] { LLVM::CallOp::create(b, declare(kLeave, {}, {}), ValueRange()); });
    return Value();
  });
}

void CpuEmitter::finish(ModuleOp module) {
  Operation *leave = module.lookupSymbol(kLeave);
  if (!leave)
    return;
  IRRewriter rewriter(module.getContext());
  for (LLVM::CallOp call : collect<LLVM::CallOp>(module)) {
    if (call.getCallee() != kLeave)
      continue;
    call->getBlock()->splitBlock(call->getNextNode());
    rewriter.setInsertionPoint(call);
    rewriter.replaceOpWithNewOp<LLVM::ReturnOp>(call, ValueRange());
  }
  leave->erase();
  (void)eraseUnreachableBlocks(rewriter, module->getRegions());
}

} // namespace mlir::tile
