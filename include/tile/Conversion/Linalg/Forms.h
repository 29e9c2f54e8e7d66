// What a `linalg.generic` computes, as far as that decides how a block carries it out.

#ifndef TILE_CONVERSION_LINALG_FORMS_H
#define TILE_CONVERSION_LINALG_FORMS_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// An output becomes `combiner(output, term)`.
struct Reduction {
  Combiner combiner;
  Value term;
};

/// A sum of products, which some of the loops make a product of matrices.
struct Contraction {
  /// The values in the body that are elements of the two matrices.
  std::array<Value, 2> factors;
  /// The type in which the matrices are multiplied. It holds each factor exactly.
  Type operandType;
  unsigned m, n, k;
};

struct Form {
  /// A serial op reduces in some other way, so its iterations keep their order.
  enum Kind : uint8_t { Elementwise, Reducing, Contracting, Serial };

  Kind kind = Elementwise;
  /// For each loop. One whose extent is 1 never counts as reducing.
  SmallVector<int64_t> extents;
  llvm::SmallBitVector reduces;
  /// For each output, unless the op is elementwise or serial.
  SmallVector<Reduction> reductions;
  Contraction contraction{};

  static Form of(linalg::GenericOp op);
};

/// What some values of a body are computed from.
struct BodySlice {
  /// In their order in the body.
  SmallVector<Operation *> ops;
  SmallVector<OpOperand *> operands;
  llvm::SmallBitVector loops;

  static BodySlice of(linalg::GenericOp op, ValueRange values);
};

/// The type in which elements of this type are summed.
Type sumTypeOf(Type element);

constexpr StringLiteral kSizesAttr = "tile.sizes", kThreadsAttr = "tile.threads";

/// The author's choices for the kernel of an op. Null where there is none.
struct Hints {
  DenseI64ArrayAttr sizes;
  IntegerAttr threads, stages;

  bool empty() const { return !sizes && !threads && !stages; }
  static Hints of(Operation *op);
  /// Checks an op's attributes and moves them into its location, which upstream's rewrites keep.
  static LogicalResult adopt(linalg::LinalgOp op);
};

} // namespace mlir::tile

#endif // TILE_CONVERSION_LINALG_FORMS_H
