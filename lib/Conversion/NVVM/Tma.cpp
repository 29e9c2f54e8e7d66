// Bulk tensor copies, and the tensor maps that the host encodes for them.

#include "tile/Analysis/Transfer.h"
#include "tile/Conversion/NVVM/NvvmEmitter.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::tile {

using llvm::json::Array;

llvm::json::Object NvvmEmitter::describeTensor(Value tensor, Value shared) {
  Array sizes, strides;
  for (int64_t dim = 0; dim < shapedTypeOf(tensor).getRank(); ++dim) {
    FailureOr<HostValue> size = hostSizeOf(tensor, dim), stride = hostStrideOf(tensor, dim);
    hasFailed |= failed(size) || failed(stride);
    sizes.push_back(size.value_or(0));
    strides.push_back(stride.value_or(0));
  }
  return llvm::json::Object{{"address", hostAddressOf(tensor)},
                            {"element_bytes", elementBytes(tensor)},
                            {"sizes", std::move(sizes)},
                            {"strides", std::move(strides)},
                            {"swizzle", swizzleOf(shared)}};
}

/// A load that two blocks share needs a box for each, if whole swizzle patterns allow it.
static SmallVector<int64_t> boxOf(Operation *op, const Window &shared) {
  SmallVector<int64_t> box = tmaBox(shared);
  auto load = dyn_cast<TmaLoadOp>(op);
  if (load && load.getShared() && box == shared.shape && swizzleOf(shared.buffer) &&
      box.size() > 1 && box[box.size() - 2] % 16 == 0)
    box[box.size() - 2] /= 2;
  return box;
}

Value NvvmEmitter::tensorMapFor(Operation *op, const Window &global, const Window &shared) {
  llvm::json::Object description = describeTensor(global.buffer, shared.buffer);
  if (Type element = getElementTypeOrSelf(global.buffer); onlyAdds(op) && isa<FloatType>(element))
    description["floats"] = llvm::formatv("{0}", element).str();
  SmallVector<int64_t> box(global.origin.size(), 1);
  for (auto [index, dim, extent] : llvm::enumerate(global.dims, boxOf(op, shared))) {
    box[dim] = extent;
    // The map ends where the slice does, but cannot be empty.
    if (Value end = hostKnownEnd(global, index).value_or(Value())) {
      HostValue &size = (*description.getArray("sizes"))[dim];
      size = Array{"maxsi", 1, Array{"minsi", size, hostValueOf(end).value_or(0)}};
    }
  }
  description["box"] = Array(box);
  return tensorMap(std::move(description));
}

Value NvvmEmitter::tensorMap(llvm::json::Object description) {
  size_t known = parameters.size();
  Value map = parameter(std::move(description), LLVM::LLVMPointerType::get(b.getContext()));
  if (parameters.size() != known) {
    (*parameters.back().getAsObject())["type"] = "tensor_map";
    tensorMaps.push_back(map);
  }
  return map;
}

void NvvmEmitter::forEachBox(Operation *op, Value global, Value shared,
                             function_ref<void(Value, ValueRange, Value)> take) {
  Window far = Window::of(global), near = Window::of(shared);
  if (!chip.hasTma() || spaceOf(global) != Space::Global || spaceOf(shared) != Space::Shared ||
      near.shape.empty() || tmaBox(near).empty() || far.buffer.getDefiningOp<memref::SubViewOp>() ||
      llvm::any_of(llvm::seq(far.dims.size()),
                   [&](size_t dim) { return failed(hostKnownEnd(far, dim)); }))
    return fail(op, "is not a copy that TMA can make on " + chip.name);
  locate(op, shared);
  Value map = tensorMapFor(op, far, near);
  for (SmallVector<int64_t> corner : StaticTileOffsetRange(near.shape, boxOf(op, near))) {
    auto position = llvm::map_to_vector(corner, [&](int64_t offset) { return b.i32(offset); });
    SmallVector<Value> indices = indicesAt(far, position, uniform);
    // Where the slice is empty its map still has one element, and the box must miss that.
    constexpr int64_t kPastTheOnlyElement = 16;
    for (auto [index, dim] : llvm::enumerate(far.dims))
      if (Value end = hostKnownEnd(far, index).value_or(Value()); end && facts.rangeOf(end).lo < 1)
        indices[dim] =
            b.select(b.less(valueOf(end, uniform), 1),
                     b.integer(indices[dim].getType(), kPastTheOnlyElement), indices[dim]);
    // The hardware lists the fastest dimension first.
    SmallVector<Value> coordinates;
    for (Value index : llvm::reverse(indices))
      coordinates.push_back(b.resize(index, b.getI32Type()));
    take(map, coordinates,
         pointerTo(addressOf(near.buffer, indicesAt(near, position, uniform), uniform)));
  }
}

void NvvmEmitter::issue(const BulkCopy &copy) {
  if (!copy.barrier)
    (*parameters[cast<BlockArgument>(copy.map).getArgNumber()].getAsObject())["written"] = true;
  Value policy = cachePolicy(copy.eviction);
  InlinePtx ptx(b);
  std::string tile = "[" + ptx.input(copy.tile) + "]", map = ptx.input(copy.map);
  std::string box = "[" + map + ", " + ptx.inputs(copy.coordinates) + "]";
  std::string operands =
      copy.barrier ? tile + ", " + box + ", [" + ptx.input(copy.barrier) + "]" : box + ", " + tile;
  // The ISA fixes the order of the qualifiers, which is why LLVM's intrinsics will not do.
  std::string qualifiers =
      copy.barrier
          ? (".shared::cluster.global" + copy.mode + ".mbarrier::complete_tx::bytes").str()
          : (".global.shared::cta" + Twine(copy.adds ? ".add" : "") + copy.mode + ".bulk_group")
                .str();
  if (!copy.offsets.empty())
    operands += ", " + ptx.inputs(copy.offsets);
  if (copy.multicast) {
    qualifiers += ".multicast::cluster";
    operands += ", " + ptx.input(b.integer(b.getI16Type(), static_cast<int64_t>(copy.multicast)));
  }
  if (copy.creditsPair)
    qualifiers += ".cta_group::2";
  if (policy) {
    qualifiers += ".L2::cache_hint";
    operands += ", " + ptx.input(policy);
  }
  size_t rank = copy.mode.ends_with("4") ? 2 : copy.coordinates.size();
  ptx.emit(llvm::formatv("cp{0}.async.bulk.tensor.{1}d{2} {3};", copy.adds ? ".reduce" : "", rank,
                         qualifiers, operands));
}

void NvvmEmitter::emitBoxLoads(TmaLoadOp load, Value barrier, uint64_t multicast) {
  forEachBox(load, load.getSource(), load.getDest(),
             [&](Value map, ValueRange coordinates, Value tile) {
               issue({map,
                      tile,
                      barrier,
                      coordinates,
                      load.getEviction(),
                      "",
                      {},
                      multicast,
                      load.getBarrierRank().has_value()});
             });
}

void NvvmEmitter::emitSharedLoad(TmaLoadOp load, Value barrier) {
  constexpr uint64_t kBoth = 3;
  auto takeTurns = [&] {
    int64_t box = 0;
    forEachBox(load, load.getSource(), load.getDest(),
               [&](Value map, ValueRange coordinates, Value tile) {
                 b.when(b.equal(clusterRank(), box++ % 2), [&] {
                   issue({map, tile, barrier, coordinates, load.getEviction(), "", {}, kBoth});
                 });
               });
    return SmallVector<Value>();
  };
  b.branch(valueOf(load.getShared(), uniform), takeTurns, [&] {
    emitBoxLoads(load, barrier, 0);
    return SmallVector<Value>();
  });
}

void NvvmEmitter::emitTmaLoad(TmaLoadOp load) {
  issueOnce(load, [&] {
    locate(load, load.getBarriers());
    Value barrier = barrierOf(load);
    if (load.getAnnounced())
      return load.getShared() ? emitSharedLoad(load, barrier) : emitBoxLoads(load, barrier, 0);
    int64_t bytes = totalBytes(load.getDest());
    if (load.getBarrierRank()) {
      b.when(b.equal(clusterRank(), 0), [&] { announce(barrier, b.i32(2 * bytes)); });
      return emitBoxLoads(load, inPeer(barrier, b.i32(0)), 0);
    }
    announce(barrier, b.i32(bytes));
    uint64_t members = load.getMulticast().value_or(0);
    if (members == 0)
      return emitBoxLoads(load, barrier, 0);
    b.when(b.equal(clusterRank(), llvm::countr_zero(members)),
           [&] { emitBoxLoads(load, barrier, members); });
    if (llvm::popcount(members) == kernel.getClusterSize())
      return;
    Value bit = arith::ShRUIOp::create(b, b.i32(static_cast<int64_t>(members)), clusterRank());
    b.when(b.equal(b.rem(bit, 2), 0), [&] { emitBoxLoads(load, barrier, 0); });
  });
}

void NvvmEmitter::emitFourRows(Operation *op, Value matrix, Value four, Value column,
                               ValueRange rows) {
  if (std::string reason = fourRowsRefusal(matrix, four, column, facts); !reason.empty())
    return fail(op, "is not a copy that TMA can make, as " + reason);
  locate(op, four);
  llvm::json::Object description = describeTensor(matrix, four);
  description["box"] = Array{1, shapedTypeOf(four).getDimSize(1)};
  BulkCopy copy{tensorMap(std::move(description)), baseOf(four, uniform)};
  copy.coordinates = {valueOf(column, uniform)};
  llvm::append_range(copy.coordinates, valuesOf(rows, uniform));
  if (auto load = dyn_cast<TmaGatherOp>(op)) {
    copy.creditsPair = load.getBarrierRank().has_value();
    copy.barrier = barrierOf(load);
    copy.barrier = copy.creditsPair ? inPeer(copy.barrier, b.i32(0)) : copy.barrier;
    copy.eviction = load.getEviction();
    copy.mode = ".tile::gather4";
  } else {
    copy.eviction = cast<TmaScatterOp>(op).getEviction();
    copy.mode = ".tile::scatter4";
  }
  b.when(electedFor(op), [&] { issue(copy); });
}

void NvvmEmitter::emitTmaIm2col(TmaIm2colOp load) {
  Window dest = Window::of(load.getDest());
  SmallVector<int64_t> box =
      spaceOf(dest.buffer) == Space::Shared ? tmaBox(dest) : SmallVector<int64_t>();
  if (!chip.hasTma() || box.empty() || !isa<BlockArgument>(load.getImage()) ||
      3 * dest.shape[1] != box[1] * static_cast<int64_t>(load.getTaps().size()))
    return fail(load, "is not a copy that TMA can make on " + chip.name);
  // The windows' corners range from the padding before the image to where the last one fits.
  WindowAttr window = load.getWindow();
  llvm::json::Object description = describeTensor(load.getImage(), dest.buffer);
  description["box"] = Array{dest.shape[0], box[1]};
  description["im2col"] =
      Array{-window.getPad(), window.getPad() - window.getDilation() * (window.getSize() - 1),
            window.getStride()};
  locate(load, dest.buffer);
  Value map = tensorMap(std::move(description));
  SmallVector<Value> corner = valuesOf(load.getCorner(), uniform);
  issueOnce(load, [&] {
    Value barrier = barrierOf(load);
    for (int64_t atom = 0; atom * box[1] < dest.shape[1]; ++atom) {
      SmallVector<Value> tap = valuesOf(load.getTaps().slice(3 * atom, 3), uniform);
      SmallVector<Value> position{b.i32(0), b.i32(atom * box[1])};
      SmallVector<Value> offsets{b.resize(tap[1], b.getI16Type()),
                                 b.resize(tap[0], b.getI16Type())};
      Value tile = pointerTo(addressOf(dest.buffer, indicesAt(dest, position, uniform), uniform));
      SmallVector<Value> coordinates{tap[2], corner[2], corner[1], corner[0]};
      issue({map, tile, barrier, coordinates, load.getEviction(), ".im2col", offsets});
    }
  });
}

void NvvmEmitter::emitTmaStore(TmaStoreOp store) {
  issueOnce(store, [&] {
    forEachBox(store, store.getDest(), store.getSource(),
               [&](Value map, ValueRange coordinates, Value tile) {
                 issue({.map = map,
                        .tile = tile,
                        .coordinates = coordinates,
                        .eviction = store.getEviction(),
                        .adds = store.getAdds()});
               });
    if (store.getIsAsync())
      return;
    InlinePtx(b).emit("cp.async.bulk.commit_group;");
    InlinePtx(b).emit(store.getDrain() ? "cp.async.bulk.wait_group 0;"
                                       : "cp.async.bulk.wait_group.read 0;");
  });
}

} // namespace mlir::tile
