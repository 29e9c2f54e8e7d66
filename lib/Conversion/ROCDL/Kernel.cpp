// The pass, and the kernel's attributes.

#include "tile/Conversion/Passes.h"
#include "tile/Conversion/ROCDL/RocdlEmitter.h"

namespace mlir::tile {

#define GEN_PASS_DEF_CONVERTTILETOROCDL
#include "tile/Conversion/Passes.h.inc"

void RocdlEmitter::emitKernel() {
  b.setLoc(kernel.getLoc());
  if (kernel.getScratch())
    clearCounters();
  GpuEmitter::emitKernel();
  function.setConvergent(true);
  function->setAttr("rocdl.kernel", b.getUnitAttr());
  function->setAttr("rocdl.flat_work_group_size",
                    b.getStringAttr(llvm::formatv("{0},{0}", kernel.getThreads())));
}

std::string RocdlEmitter::mathFunction(StringRef name) const {
  bool isSingle = name != "erf" && name.consume_back("f");
  bool isFast = isSingle && hasOption(kernel, "fast_math") &&
                llvm::is_contained({"exp", "log", "log2", "log10", "sin", "cos"}, name);
  return llvm::formatv("__ocml_{0}{1}_f{2}", isFast ? "native_" : "", name, isSingle ? 32 : 64);
}

Value RocdlEmitter::emitThreadIndex() {
  auto range = LLVM::ConstantRangeAttr::get(b.getContext(), 32, 0,
                                            static_cast<int64_t>(kernel.getThreads()));
  return ROCDL::ThreadIdXOp::create(b, b.getI32Type(), range);
}

Value RocdlEmitter::emitBlockIndex(unsigned dim) {
  if (isOneInteger(kernel.getGrid()[dim]))
    return b.i32(0);
  if (dim == 0)
    return ROCDL::BlockIdXOp::create(b, b.getI32Type());
  return dim == 1 ? Value(ROCDL::BlockIdYOp::create(b, b.getI32Type()))
                  : Value(ROCDL::BlockIdZOp::create(b, b.getI32Type()));
}

void RocdlEmitter::emitVendorOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](GemmOp gemm) { emitGemm(gemm); })
      .Case([&](CounterWaitOp wait) { emitCounterWait(wait); })
      // There is only one proxy.
      .Case([](FenceOp) {})
      .Default([&](Operation *) { fail(op, "is not supported on " + chip.name); });
}

namespace {
struct ConvertTileToROCDL : impl::ConvertTileToROCDLBase<ConvertTileToROCDL> {
  void runOnOperation() override {
    auto makeEmitter = [](KernelOp kernel, const Chip &chip) {
      return std::make_unique<RocdlEmitter>(kernel, chip);
    };
    if (failed(convertGpuKernels(getOperation(), Vendor::Amd, makeEmitter)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
