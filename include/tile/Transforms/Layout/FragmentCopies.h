// Lets several statements read one copy of a fragment, for as long as the fragment is unchanged.

#ifndef TILE_TRANSFORMS_LAYOUT_FRAGMENTCOPIES_H
#define TILE_TRANSFORMS_LAYOUT_FRAGMENTCOPIES_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

class FragmentCopies {
public:
  /// Records that `copy` equals `fragment` when `statement` starts.
  void add(Value fragment, Value copy, Operation *statement) {
    copies[fragment].push_back({copy, statement});
  }

  /// A copy that an earlier statement of the same block left, and that is still up to date. It is
  /// a fragment with `layout`, or in shared memory if that is null.
  Value find(Value fragment, const Layout *layout, Operation *statement) const;

private:
  struct Copy {
    Value buffer;
    Operation *statement;
  };
  DenseMap<Value, SmallVector<Copy>> copies;
};

/// A buffer in shared memory through which `fragment`, or a part of it with `shape`, can pass.
Value allocScratch(ScalarBuilder &b, Value fragment, ArrayRef<int64_t> shape);
void remarkThroughSharedMemory(Operation *op, Value fragment, StringRef cause, StringRef reason);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_LAYOUT_FRAGMENTCOPIES_H
