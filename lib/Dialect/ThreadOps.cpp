#include "tile/Dialect/Target.h"

using namespace mlir;
using namespace mlir::tile;

LogicalResult PrintOp::verify() {
  SmallVector<Type> fields;
  Builder builder(getContext());
  for (StringRef rest = getFormat(); rest.contains('%');) {
    rest = rest.split('%').second;
    if (rest.consume_front("lld") || rest.consume_front("llu"))
      fields.push_back(builder.getI64Type());
    else if (rest.consume_front(".9g") || rest.consume_front(".17g"))
      fields.push_back(builder.getF64Type());
    else if (!rest.consume_front("%"))
      return emitOpError("has a field other than %lld, %llu, %.9g, %.17g and %%");
  }
  if (!llvm::equal(fields, getValues().getTypes()))
    return emitOpError("needs one value for each field, of that field's type");
  return success();
}

OpFoldResult WarpSizeOp::fold(FoldAdaptor) {
  const Chip *chip = findChip(*this);
  return chip ? IntegerAttr::get(getType(), chip->lanes()) : OpFoldResult();
}
