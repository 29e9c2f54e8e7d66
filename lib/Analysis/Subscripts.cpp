#include "tile/Analysis/Subscripts.h"

namespace mlir::tile {

bool selectsIn(Space space, Value index) {
  SetVector<Value> derived;
  derived.insert(index);
  for (size_t next = 0; next < derived.size(); ++next) {
    Value value = derived[next];
    for (Operation *user : value.getUsers()) {
      if (isa<LoadOp, StoreOp, SliceOp>(user)) {
        OperandRange place = user->getOperands().drop_front(isa<StoreOp>(user) ? 1 : 0);
        if (spaceOf(place.front()) == space && llvm::is_contained(place, value))
          return true;
      } else if (user->getNumResults() == 1 && user->getNumRegions() == 0) {
        derived.insert(user->getResult(0));
      }
    }
  }
  return false;
}

} // namespace mlir::tile
