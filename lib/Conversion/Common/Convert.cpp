// Runs an emitter on each kernel, and takes what it wrote the rest of the way to the LLVM dialect.

#include "tile/Analysis/Buffers.h"
#include "tile/Conversion/Common/Emitter.h"
#include "tile/Transforms/Launch/BlockOrder.h"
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

LogicalResult lowerToLLVM(ModuleOp module) {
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

LogicalResult convertKernels(ModuleOp module, const Chip &chip,
                             function_ref<std::unique_ptr<Emitter>(KernelOp)> makeEmitter,
                             Lowering lower) {
  if (module->hasAttr(kLaunchPlanAttr))
    return emitError(module.getLoc(), "the module has been converted already");
  SmallVector<KernelOp> kernels = collect<KernelOp>(module);
  // Outside the pipeline, the two passes before this one may not have run.
  if (kernels.empty() ||
      !llvm::all_of(kernels, [](KernelOp kernel) { return !!kernel.getLaunchAttr(); })) {
    for (KernelOp kernel : kernels)
      lowerBlockOrder(kernel, chip);
    if (failed(planLaunches(module, chip)))
      return failure();
  }
  llvm::json::Array launches;
  for (KernelOp kernel : kernels) {
    contractProducts(kernel);
    FailureOr<LaunchPlan> launch = LaunchPlan::of(kernel);
    if (failed(launch) || failed(makeEmitter(kernel)->emit(*launch)))
      return failure();
    launches.push_back(std::move(launch->whole));
  }
  for (func::FuncOp function : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    function.erase();
  std::string plan = llvm::formatv("{0}", HostValue(std::move(launches)));
  module->setAttr(kLaunchPlanAttr, StringAttr::get(module.getContext(), plan));
  return lower(module);
}

} // namespace mlir::tile
