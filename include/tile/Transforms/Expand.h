// Spells tile operations out as parallel loops of element accesses. Each erases the op it expands.

#ifndef TILE_TRANSFORMS_EXPAND_H
#define TILE_TRANSFORMS_EXPAND_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

/// Takes any op for which `isCopy` holds.
ParallelOp expandCopy(Operation *copy);
ParallelOp expandFill(FillOp fill);
/// Sends a copy that may overhang through `linalg.copy`, if its sides can be subviews.
void splitOverhang(CopyOp copy);
void expandCopiesAndFills(KernelOp kernel);
/// Gives a sparse gemm an A of the full depth, with zeros in the gaps. This one keeps its op.
void makeDense(GemmOp gemm);
/// Multiplies and adds one element at a time.
ParallelOp expandGemm(GemmOp gemm);

/// Joins the load and the store of a loop that only copies into a `tile.async_load`.
void loadAsynchronously(ParallelOp copy);

/// Accesses the element at a position in a window, within its limits.
Value loadAt(ScalarBuilder &b, const Window &window, ValueRange position, Type as,
             TypedAttr fill = {});
void storeAt(ScalarBuilder &b, const Window &window, ValueRange position, Value value);
/// Erases `op`, and the slices that only it used.
void eraseWithViews(Operation *op);

/// Builds a loop that copies one tile to another of the same shape.
ParallelOp buildCopyLoop(ScalarBuilder &b, Value source, Value dest, TypedAttr fill = {});

/// The part of `window` that starts at `offsets` in its buffer and has `extents`.
Value buildSubview(ScalarBuilder &b, const Window &window, ArrayRef<OpFoldResult> offsets,
                   ArrayRef<OpFoldResult> extents);

/// Passes on the hints that copies and loops share.
void copyHints(Operation *from, Operation *to);

Value allocFragment(ScalarBuilder &b, ArrayRef<int64_t> shape, Type element, const Twine &name);
/// A new buffer with the shape of `like`.
Value allocFragment(ScalarBuilder &b, Value like, Type element, const Twine &name);
Value allocShared(ScalarBuilder &b, ArrayRef<int64_t> shape, Type element, const Twine &name,
                  unsigned swizzle = 0);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_EXPAND_H
