// Verifies shared layouts, and the layouts that authors give.

#include "tile/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::tile;

LogicalResult SharedAttr::verify(function_ref<InFlightDiagnostic()> emitError, unsigned swizzle,
                                 DenseI64ArrayAttr radices, DenseI64ArrayAttr strides,
                                 DenseI64ArrayAttr xors) {
  // Far more than any chip has, and little enough that no offset overflows.
  constexpr int64_t kMostBytes = 1 << 28;
  if (!llvm::is_contained({0U, 32U, 64U, 128U}, swizzle))
    return emitError() << "a swizzle is 32, 64 or 128 bytes wide, not " << swizzle;
  if (!radices && !strides && !xors)
    return success();
  if (swizzle != 0 || !radices || !strides || strides.size() != radices.size() ||
      (xors && xors.size() != radices.size()))
    return emitError() << "digits take the place of a swizzle, and each has a radix and a stride";
  int64_t count = 1;
  for (auto [index, radix] : llvm::enumerate(radices.asArrayRef())) {
    auto isValid = [&](int64_t step) { return step >= 0 && step <= kMostBytes; };
    if (radix < 1 || radix > kMostBytes / count || !isValid(strides[index]) ||
        (xors && !isValid(xors[index])))
      return emitError() << "radices are positive, strides and xors are not negative, and all "
                            "stay within 2^28 bytes";
    count *= radix;
  }
  return success();
}

LogicalResult PinAttr::verify(function_ref<InFlightDiagnostic()> emitError, Attribute layout,
                              DenseI64ArrayAttr, StringAttr problem, unsigned, LocationAttr) {
  if (layout ? problem || !isa<LayoutAttr, SharedAttr>(layout) : !problem)
    return emitError() << "a pin has a #tile.layout, a #tile.shared or a problem";
  return success();
}

static Value viewedBy(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewOp>())
    buffer = view.getSource();
  return buffer;
}

LogicalResult TensorLayoutOp::verifyRegions() {
  auto tensor = cast<MemRefType>(getTensor().getType());
  auto storage = cast<MemRefType>(getStorage().getType());
  if (tensor.getMemorySpace() || !tensor.getLayout().isIdentity() ||
      tensor.getElementType() != storage.getElementType() ||
      viewedBy(getTensor()) != viewedBy(getStorage()))
    return emitOpError("needs a contiguous global tensor, and a view of it with the same elements");
  Block &map = getMap().front();
  auto place = dyn_cast<PlaceOp>(map.getTerminator());
  auto isIndex = [](Type type) { return type.isSignlessInteger(32) || type.isSignlessInteger(64); };
  if (map.getNumArguments() != tensor.getRank() || !llvm::all_of(map.getArgumentTypes(), isIndex) ||
      !place || std::ssize(place.getIndices()) != storage.getRank())
    return emitOpError("must map an index for each dimension of the tensor to one for each "
                       "dimension of its storage");
  if (!llvm::all_of(
          map, [](Operation &op) { return op.getNumRegions() == 0 && isMemoryEffectFree(&op); }))
    return emitOpError("can only compute with its indices");
  return success();
}
