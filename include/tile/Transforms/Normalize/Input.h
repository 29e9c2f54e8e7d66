// What the input of the pipeline may be, for those that check it and those that make it.

#ifndef TILE_TRANSFORMS_NORMALIZE_INPUT_H
#define TILE_TRANSFORMS_NORMALIZE_INPUT_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Compile time grows faster than these do. The tracer stays within them.
constexpr int64_t kMostOperations = 100000, kDeepestNest = 64, kDeepestLoops = 16;

/// On an argument and on a function: what a call must know beyond the types. No pass reads them.
constexpr StringLiteral kParameterAttr = "tile.parameter", kTraitsAttr = "tile.traits";
/// On the module: the last pass of the pipeline that has run, and the function as it first was.
constexpr StringLiteral kAfterAttr = "tile.after", kSignatureAttr = "tile.signature";

/// Refuses a function that is past the limits above.
LogicalResult checkSize(func::FuncOp function);

/// Refuses to change the target of a module that is lowered for another.
LogicalResult setTarget(ModuleOp module, StringRef name);

/// What to write in place of an op that is not supported.
StringRef adviceFor(Operation *op);

/// Whether `tile.aligned` asks no more of a tensor of this static type than an aligned address.
bool canPromiseAlignment(ShapedType type);

/// While it lives, an error has no note with its op, which may be most of the program.
class QuietDiagnostics {
public:
  explicit QuietDiagnostics(MLIRContext *context)
      : context(context), printedOps(context->shouldPrintOpOnDiagnostic()) {
    context->printOpOnDiagnostic(false);
  }
  QuietDiagnostics(const QuietDiagnostics &) = delete;
  QuietDiagnostics &operator=(const QuietDiagnostics &) = delete;
  ~QuietDiagnostics() { context->printOpOnDiagnostic(printedOps); }

private:
  MLIRContext *context;
  bool printedOps;
};

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_INPUT_H
