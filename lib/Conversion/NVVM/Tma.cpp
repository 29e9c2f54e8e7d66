// Bulk tensor copies.

#include "tile/Analysis/TensorMaps.h"
#include "tile/Conversion/NVVM/NvvmEmitter.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::tile {

Value NvvmEmitter::tensorMapFor(Operation *op) {
  FailureOr<HostValue> map = tensorMapOf(op, facts, chip);
  hasFailed |= failed(map);
  return failed(map) ? Value() : parameter(*map, LLVM::LLVMPointerType::get(b.getContext()));
}

void NvvmEmitter::forEachBox(Operation *op, Value global, Value shared,
                             function_ref<void(Value, ValueRange, Value)> take) {
  Window far = Window::of(global), near = Window::of(shared);
  Value map = tensorMapFor(op);
  if (!map)
    return;
  locate(op, shared);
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
  Value policy = cachePolicy(copy.eviction);
  InlinePtx ptx(b);
  std::string tile = "[" + ptx.input(copy.tile) + "]", map = ptx.input(copy.map);
  std::string box = "[" + map + ", " + ptx.inputs(copy.coordinates) + "]";
  std::string operands =
      copy.barrier ? tile + ", " + box + ", [" + ptx.input(copy.barrier) + "]" : box + ", " + tile;
  StringRef reach = copy.multicast || chip.has(Feature::TmaMulticast) ? "cluster" : "cta";
  // The ISA fixes the order of the qualifiers, which is why LLVM's intrinsics will not do.
  std::string qualifiers =
      copy.barrier
          ? (".shared::" + reach + ".global" + copy.mode + ".mbarrier::complete_tx::bytes").str()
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

void NvvmEmitter::emitFourRows(Operation *op, Value four, Value column, ValueRange rows) {
  Value map = tensorMapFor(op);
  if (!map)
    return;
  locate(op, four);
  BulkCopy copy{map, baseOf(four, uniform)};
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
  Value map = tensorMapFor(load);
  if (!map)
    return;
  Window dest = Window::of(load.getDest());
  SmallVector<int64_t> box = tmaBox(dest);
  locate(load, dest.buffer);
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
