#include "tile/Analysis/TensorMaps.h"

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

using llvm::json::Array;

/// What every tensor map says of its tensor, and of the shared buffer at the other end.
static FailureOr<HostValue> describeTensor(Value tensor, Value shared, ArrayRef<int64_t> box) {
  Array sizes, strides;
  for (int64_t dim = 0; dim < shapedTypeOf(tensor).getRank(); ++dim) {
    FailureOr<HostValue> size = hostSizeOf(tensor, dim), stride = hostStrideOf(tensor, dim);
    if (failed(size) || failed(stride))
      return failure();
    sizes.push_back(std::move(*size));
    strides.push_back(std::move(*stride));
  }
  return HostValue(llvm::json::Object{{"address", hostAddressOf(tensor)},
                                      {"element_bytes", elementBytes(tensor)},
                                      {"sizes", std::move(sizes)},
                                      {"strides", std::move(strides)},
                                      {"box", Array(box)},
                                      {"swizzle", swizzleOf(shared)}});
}

static LogicalResult refuse(Operation *op, const Chip &chip) {
  return op->emitOpError("is not a copy that TMA can make on ") << chip.name;
}

SmallVector<int64_t> boxOf(Operation *op, const Window &shared) {
  SmallVector<int64_t> box = tmaBox(shared);
  // A load that two blocks share needs a box for each, if whole swizzle patterns allow it.
  auto load = dyn_cast<TmaLoadOp>(op);
  if (load && load.getShared() && box == shared.shape && swizzleOf(shared.buffer) &&
      box.size() > 1 && box[box.size() - 2] % 16 == 0)
    box[box.size() - 2] /= 2;
  return box;
}

static FailureOr<HostValue> tiledMap(Operation *op, Value global, Value shared, const Chip &chip) {
  Window far = Window::of(global), near = Window::of(shared);
  if (spaceOf(global) != Space::Global || spaceOf(shared) != Space::Shared || near.shape.empty() ||
      tmaBox(near).empty() || far.buffer.getDefiningOp<memref::SubViewOp>() ||
      llvm::any_of(llvm::seq(far.dims.size()),
                   [&](size_t dim) { return failed(hostKnownEnd(far, dim)); }))
    return refuse(op, chip);
  SmallVector<int64_t> box(far.origin.size(), 1);
  for (auto [dim, extent] : llvm::zip(far.dims, boxOf(op, near)))
    box[dim] = extent;
  FailureOr<HostValue> map = describeTensor(far.buffer, near.buffer, box);
  if (failed(map))
    return failure();
  llvm::json::Object &entries = *map->getAsObject();
  if (Type element = getElementTypeOrSelf(far.buffer); onlyAdds(op) && isa<FloatType>(element))
    entries["floats"] = llvm::formatv("{0}", element).str();
  // The map ends where the slice does, but cannot be empty.
  for (auto [index, dim] : llvm::enumerate(far.dims)) {
    if (Value end = hostKnownEnd(far, index).value_or(Value())) {
      FailureOr<HostValue> limit = hostValueOf(end);
      if (failed(limit))
        return failure();
      HostValue &size = (*entries.getArray("sizes"))[dim];
      size = Array{"maxsi", 1, Array{"minsi", size, std::move(*limit)}};
    }
  }
  return map;
}

static FailureOr<HostValue> fourRowsMap(Operation *op, Value matrix, Value four, Value column,
                                        IntegerFacts &facts) {
  if (std::string reason = fourRowsRefusal(matrix, four, column, facts); !reason.empty())
    return op->emitOpError("is not a copy that TMA can make, as ") << reason;
  return describeTensor(matrix, four, {1, shapedTypeOf(four).getDimSize(1)});
}

static FailureOr<HostValue> im2colMap(TmaIm2colOp load, const Chip &chip) {
  Window dest = Window::of(load.getDest());
  SmallVector<int64_t> box =
      spaceOf(dest.buffer) == Space::Shared ? tmaBox(dest) : SmallVector<int64_t>();
  if (box.empty() || !isa<BlockArgument>(load.getImage()) ||
      3 * dest.shape[1] != box[1] * static_cast<int64_t>(load.getTaps().size()))
    return refuse(load, chip);
  FailureOr<HostValue> map = describeTensor(load.getImage(), dest.buffer, {dest.shape[0], box[1]});
  // The windows' corners range from the padding before the image to where the last one fits.
  if (WindowAttr window = load.getWindow(); succeeded(map))
    (*map->getAsObject())["im2col"] =
        Array{-window.getPad(), window.getPad() - window.getDilation() * (window.getSize() - 1),
              window.getStride()};
  return map;
}

FailureOr<HostValue> tensorMapOf(Operation *op, IntegerFacts &facts, const Chip &chip) {
  if (!chip.hasTma())
    return refuse(op, chip);
  return TypeSwitch<Operation *, FailureOr<HostValue>>(op)
      .Case([&](TmaLoadOp load) { return tiledMap(op, load.getSource(), load.getDest(), chip); })
      .Case(
          [&](TmaStoreOp store) { return tiledMap(op, store.getDest(), store.getSource(), chip); })
      .Case([&](TmaIm2colOp load) { return im2colMap(load, chip); })
      .Case([&](TmaGatherOp load) {
        return fourRowsMap(op, load.getSource(), load.getDest(), load.getColumn(), facts);
      })
      .Case([&](TmaScatterOp store) {
        return fourRowsMap(op, store.getDest(), store.getSource(), store.getColumn(), facts);
      });
}

} // namespace mlir::tile
