#include "tile/Conversion/Linalg/Steps.h"

#include "tile/Transforms/Normalize/Input.h"

#include "llvm/ADT/SmallPtrSet.h"

namespace mlir::tile {

namespace {
/// Inlines from the leaves up, so each body is finished before it is copied.
class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols(module) {}

  LogicalResult finish(func::FuncOp function) {
    if (finished.contains(function))
      return success();
    open.insert(function);
    auto size = std::ssize(collect<Operation *>(function));
    for (func::CallOp call : collect<func::CallOp>(function)) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!callee || !callee.getBody().hasOneBlock())
        return call.emitOpError("is inlined, so it needs a function with a body of one block");
      if (open.contains(callee) || std::ssize(open) > kDeepestNest)
        return call.emitOpError("is inlined, so calls cannot be recursive or nest over ")
               << kDeepestNest << " deep; use scf.for or scf.while";
      if (failed(finish(callee)))
        return failure();
      if (size += finished.at(callee), total += finished.at(callee);
          std::max(size, total) > kMostOperations)
        return emitError(call.getLoc())
               << "the calls stand for over " << kMostOperations << " operations";
      called.insert(callee);
      replace(call, callee.front());
    }
    open.erase(function);
    finished[function] = size;
    return success();
  }

  SmallPtrSet<Operation *, 8> called;

private:
  static void replace(func::CallOp call, Block &body) {
    OpBuilder b(call);
    IRMapping mapping;
    mapping.map(body.getArguments(), call.getOperands());
    for (Operation &op : body.without_terminator())
      b.clone(op, mapping);
    for (auto [result, value] : llvm::zip(call.getResults(), body.back().getOperands()))
      result.replaceAllUsesWith(mapping.lookup(value));
    call.erase();
  }

  SymbolTable symbols;
  SmallPtrSet<Operation *, 8> open;
  /// With their numbers of ops.
  DenseMap<Operation *, int64_t> finished;
  int64_t total = 0;
};
} // namespace

LogicalResult inlineCalls(ModuleOp module) {
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  Inliner inliner(module);
  for (func::FuncOp function : functions)
    if (failed(inliner.finish(function)))
      return failure();
  bool hasPublic = llvm::any_of(functions, [](func::FuncOp each) { return each.isPublic(); });
  for (func::FuncOp function : functions)
    if (inliner.called.contains(function) || (hasPublic && !function.isPublic()))
      function.erase();
  return success();
}

} // namespace mlir::tile
