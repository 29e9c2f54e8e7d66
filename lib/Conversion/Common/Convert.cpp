// Runs an emitter on each kernel, and takes what it wrote the rest of the way to the LLVM dialect.

#include "tile/Analysis/Buffers.h"
#include "tile/Conversion/Common/Emitter.h"
#include "tile/Transforms/Normalize/Contraction.h"
#include "tile/Transforms/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::tile {

/// Assemblers take only ASCII names. The prefix keeps a kernel called `exp` apart from libraries.
static std::string symbolFor(KernelOp kernel, size_t position) {
  std::string name = "tegula_";
  for (char letter : kernel.getName())
    name += llvm::isAlnum(letter) ? letter : '_';
  return position == 0 ? name : name + "_" + std::to_string(position);
}

static LogicalResult checkHostCode(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (type ? type.getMemorySpace() || !type.isStrided() ||
                   type.getStridesAndOffset().second != 0 || !type.getElementType().isIntOrFloat()
             : !argument.getType().isIntOrIndexOrFloat())
      return function.emitOpError("takes scalars and strided global memrefs with no offset, not ")
             << argument.getType();
  }
  for (Operation &op : function.getOps())
    if (!isa<KernelOp>(op) && !isMemoryEffectFree(&op))
      return op.emitOpError("touches memory, so it must stand inside a kernel");
  WalkResult foreign = function.walk([](ViewLikeOpInterface view) {
    return isa<SliceOp, ViewOp, SlotViewOp, memref::SubViewOp>(view)
               ? WalkResult::advance()
               : view->emitOpError("is not supported in kernels");
  });
  return failure(foreign.wasInterrupted());
}

static LogicalResult lowerToLLVM(ModuleOp module) {
  MLIRContext *context = module.getContext();
  promoteVariables(module);
  IRRewriter rewriter(context);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, module);

  LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  ConversionTarget target(*context);
  target.addLegalDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  target.addLegalDialect("rocdl");
  target.addLegalOp<ModuleOp>();
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  if (failed(applyFullConversion(module, target, std::move(patterns), config)))
    return failure();
  // This removes unused loop-carried values, and the index arithmetic of vectorised accesses.
  (void)runRegionDCE(rewriter, module->getRegions());
  return success();
}

LogicalResult convertKernels(ModuleOp module,
                             function_ref<std::unique_ptr<Emitter>(KernelOp)> makeEmitter) {
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  llvm::json::Array launches;
  for (func::FuncOp function : functions) {
    if (failed(checkHostCode(function)))
      return failure();
    for (KernelOp kernel : function.getOps<KernelOp>()) {
      contractProducts(kernel);
      FailureOr<llvm::json::Object> launch =
          makeEmitter(kernel)->emit(symbolFor(kernel, launches.size()));
      if (failed(launch))
        return failure();
      launches.push_back(std::move(*launch));
    }
    function.erase();
  }
  std::string plan = llvm::formatv("{0}", HostValue(std::move(launches)));
  module->setAttr(kLaunchPlanAttr, StringAttr::get(module.getContext(), plan));
  return lowerToLLVM(module);
}

} // namespace mlir::tile
