// Which linalg ops on buffers share a kernel, and the tile that each block of it takes.

#ifndef TILE_CONVERSION_LINALG_GROUPS_H
#define TILE_CONVERSION_LINALG_GROUPS_H

#include "tile/Conversion/Linalg/Forms.h"
#include "tile/Target/Chip.h"

namespace mlir::tile {

/// An op of a group.
struct Member {
  linalg::GenericOp op;
  const Form *form;
  /// From the group's axes to the op's loops. A loop of one iteration is the constant 0.
  AffineMap loops;

  /// From the group's axes to the operand's indices.
  AffineMap mapOf(OpOperand *operand) const {
    return linalg::GenericOp(op).getMatchingIndexingMap(operand).compose(loops);
  }
};

/// Ops that one kernel carries out in order. Its *axes* are the loops of its *root*, which is its
/// first reduction or else its first op. Blocks share out the axes that do not reduce, and no block
/// touches what another writes.
struct Group {
  SmallVector<Member> members;
  Member root;

  const Form &axes() const { return *root.form; }
  /// The group of these ops, if they can be one. They are in the program's order.
  static std::optional<Group> of(ArrayRef<Member> ops);
};

/// Each op is in one group, and the groups are in an order in which they can run.
SmallVector<Group> formGroups(ArrayRef<Member> ops);

/// The buffers behind all that an op reads or writes, those that its body loads from too.
SmallVector<Value> storageUsedBy(linalg::GenericOp op);

struct Tiling {
  /// For each axis.
  SmallVector<int64_t> sizes;
  /// The axes, from the one whose neighbours are furthest apart in memory to the nearest.
  SmallVector<unsigned> order;
  int64_t threads = 128, stages = 1;

  /// Only a product's sizes depend on the chip, so a function needs the same scratch on all.
  static FailureOr<Tiling> of(const Group &group, const Chip &chip);
};

/// Says in remarks which ops the kernel has, and its tile.
void reportTiling(const Group &group, const Tiling &tiling);

/// The last axis that a map uses, along which its elements are nearest in memory.
std::optional<unsigned> fastestAxisOf(AffineMap map);

} // namespace mlir::tile

#endif // TILE_CONVERSION_LINALG_GROUPS_H
