// The steps of `tile-emulate-narrow-types`.

#ifndef TILE_TRANSFORMS_TYPES_NARROWTYPES_H
#define TILE_TRANSFORMS_TYPES_NARROWTYPES_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// Turns the global and shared buffers of sub-byte elements into buffers of bytes.
LogicalResult packMemory(func::FuncOp function);

/// Gives each remaining value and element of a storage-only type a byte that holds its bits.
LogicalResult emulateScalars(func::FuncOp function);

/// A loop in which `size` neighbouring iterations access the elements of one byte.
struct IterationGroups {
  /// A `tile.parallel` or an `scf.for`, and its index that runs along the byte.
  Operation *loop;
  BlockArgument index;
  int64_t size;
  /// The loop's body, or the innermost of a chain of branches that each end their block.
  Block *block;
  /// The stores in that block which can wait until the whole group has its values.
  SmallVector<ElementAccess> stores;

  /// Finds the groups that would make `access` one of whole bytes, if the loop allows them.
  static std::optional<IterationGroups> of(const ElementAccess &access, int64_t size,
                                           function_ref<bool(Operation *)> isPacked);

  /// Makes the first member's store one of the values of the whole group.
  using StoreFn = function_ref<void(const ElementAccess &store, ValueRange values)>;
  /// Makes each group one iteration. Where a branch or the loop's end may part a group, its
  /// members also get a path on which they store one by one.
  void merge(StoreFn storeGroup);
};

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_TYPES_NARROWTYPES_H
