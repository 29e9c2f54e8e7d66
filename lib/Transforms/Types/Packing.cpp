// Packs sub-byte elements in global and shared memory, the first into the low bits of a byte.
//  1. A copy within one type, or a fill, that starts and ends on whole bytes moves bytes. So every
//     engine can carry it out. Any other becomes a loop.
//  2. A load takes its element out of the byte.
//  3. A loop whose neighbouring iterations store the elements of one byte is unrolled, and stores
//     the byte. So is a loop that only copies from such a buffer to a fragment, whose loads of
//     bytes are then contiguous. A copy to memory is not unrolled, as its stores are contiguous.
//  4. Any other store is an atomic `and` and an atomic `or`, since another thread or block may be
//     writing the rest of the byte. Two such stores to one element could mix their bits, so
//     iterations that meet in an element run in order.

#include "tile/Analysis/Collisions.h"
#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Normalize/Reductions.h"
#include "tile/Transforms/Types/Bits.h"
#include "tile/Transforms/Types/Indices.h"
#include "tile/Transforms/Types/NarrowTypes.h"
#include "tile/Transforms/Types/Rescale.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::tile {

static Type storageOf(Value tile) {
  bool isPacked = isa<ShapedType>(tile.getType()) && isSubByte(getElementTypeOrSelf(tile)) &&
                  llvm::is_contained({Space::Global, Space::Shared}, spaceOf(tile));
  return isPacked ? IntegerType::get(tile.getContext(), 8, IntegerType::Unsigned) : Type();
}

static int64_t countPerByte(Type element) { return 8 / bitsOf(element); }

/// The byte that has this constant in every place. Null gives null.
static TypedAttr repeated(TypedAttr constant) {
  if (!constant)
    return {};
  return IntegerAttr::get(IntegerType::get(constant.getContext(), 8),
                          APInt::getSplat(8, bitsOfConstant(constant)));
}

/// Rule 1.
static LogicalResult packTileOperation(Operation *op) {
  auto isWholeBytes = [](Value tile) {
    return storageOf(tile) && canRescale(tile, storageOf(tile));
  };
  auto copy = dyn_cast<CopyOp>(op);
  if (auto fill = dyn_cast<FillOp>(op); fill && isWholeBytes(fill.getDest())) {
    ScalarBuilder b(op);
    SmallVector<Value> pieces(countPerByte(fill.getValue().getType()), fill.getValue());
    fill.getValueMutable().assign(joinBits(b, pieces, b.getI8Type()));
  } else if (copy && llvm::all_of(op->getOperands(), isWholeBytes) &&
             getElementTypeOrSelf(copy.getSource()) == getElementTypeOrSelf(copy.getDest())) {
    copy.setFillAttr(repeated(copy.getFillAttr()));
  } else {
    return expandIntoElements(op);
  }
  return success();
}

/// The second half of rule 4.
static void orderCollisions(ParallelOp loop, const Divergence &divergence) {
  llvm::MapVector<Value, SmallVector<ElementAccess>> byBuffer;
  for (const ElementAccess &access : elementAccessesIn(loop))
    if (storageOf(access.buffer))
      byBuffer[access.buffer].push_back(access);
  llvm::SmallBitVector parallel(loop.getExtents().size(), true);
  SmallVector<Value> ordered;
  for (auto &[buffer, accesses] : byBuffer) {
    auto writes =
        llvm::filter_to_vector(accesses, [](const ElementAccess &a) { return a.isWrite; });
    if (writes.empty())
      continue;
    auto isUpdated = [&](const ElementAccess &read) {
      return !read.isWrite && llvm::any_of(writes, [&](const ElementAccess &write) {
        return llvm::equal(read.indices, write.indices);
      });
    };
    Collisions collisions = Collisions::of(loop, accesses, divergence);
    if (collisions.areSuspected &&
        (collisions.needOrder || collisions.shareWrite || llvm::any_of(accesses, isUpdated))) {
      parallel &= separatingDims(loop, accesses, divergence);
      ordered.push_back(buffer);
    }
  }
  if (!ordered.empty())
    serialize(loop, parallel, ordered);
}

static void orderCollisions(KernelOp kernel) {
  // The collision analysis needs equal indices to be the same value. CSE runs within each loop
  // only, since it must not merge statements that a manual schedule counts.
  SetVector<Operation *> loops;
  for (StoreOp store : collect<StoreOp>(kernel))
    if (auto loop = store->getParentOfType<ParallelOp>(); loop && storageOf(store.getBuffer()))
      loops.insert(loop);
  IRRewriter rewriter(kernel.getContext());
  for (Operation *loop : loops) {
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, loop);
  }
  Divergence divergence(kernel);
  for (Operation *loop : loops)
    if (!cast<ParallelOp>(loop).getEngine())
      orderCollisions(cast<ParallelOp>(loop), divergence);
}

/// Once the buffers hold bytes, these are the accesses that still count in elements.
static bool isPacked(Operation *op) {
  if (!isa<LoadOp, StoreOp, PeerStoreOp>(op))
    return false;
  bool isStore = !isa<LoadOp>(op);
  return isSubByte((isStore ? op->getOperand(0) : op->getResult(0)).getType()) &&
         !isSubByte(getElementTypeOrSelf(op->getOperand(isStore ? 1 : 0)));
}

static Type accessedTypeOf(const ElementAccess &access) {
  return (access.isWrite ? access.op->getOperand(0) : access.op->getResult(0)).getType();
}

/// The indices of the byte, and the element's position in it.
static std::pair<SmallVector<Value>, Value> locate(ScalarBuilder &b, ValueRange indices,
                                                   Type element) {
  SmallVector<Value> place(indices);
  auto [byte, position] = divideIndex(b, IndexSum(place.back()), countPerByte(element));
  place.back() = byte;
  return {place, position};
}

/// Rule 3.
static void groupIterations(KernelOp kernel) {
  auto storeByte = [](const ElementAccess &store, ValueRange values) {
    ScalarBuilder b(store.op);
    Value column = locate(b, store.indices, values.front().getType()).first.back();
    store.indices.getBase()[store.indices.size() - 1].set(column);
    store.op->setOperand(0, joinBits(b, values, b.getI8Type()));
  };
  // Inner loops come first, since unrolling one copies those inside it.
  SmallVector<Operation *> loops = collectAny<ParallelOp, scf::ForOp>(kernel);
  for (Operation *loop : llvm::reverse(loops)) {
    SmallVector<ElementAccess> accesses = elementAccessesIn(loop);
    bool onlyFillsFragment = accesses.size() == 2 && isa<StoreOp>(accesses.back().op) &&
                             spaceOf(accesses.back().buffer) == Space::Fragment;
    for (const ElementAccess &access : accesses) {
      if (!isPacked(access.op) || (!access.isWrite && !onlyFillsFragment))
        continue;
      std::optional<IterationGroups> groups =
          IterationGroups::of(access, countPerByte(accessedTypeOf(access)), isPacked);
      if (groups && groups->loop == loop) {
        groups->merge(storeByte);
        break;
      }
    }
  }
}

/// Reads a byte of which other iterations may be writing a part.
static Value loadAtomically(ScalarBuilder &b, LoadOp load, ValueRange place) {
  Value buffer = load.getBuffer(), isInside = load.getMask();
  TypedAttr fill = repeated(load.getFillAttr());
  for (auto [dim, index] : llvm::enumerate(fill ? place : ValueRange())) {
    Value size = b.resize(b.createOrFold<memref::DimOp>(buffer, dim), b.getI64Type());
    isInside = b.both(isInside, b.compare(arith::CmpIPredicate::ult, index, size));
  }
  auto inside = [&] {
    return SmallVector<Value>{
        AtomicOp::create(b, b.getI8Type(), AtomicKind::Load, buffer, place, Value())};
  };
  auto outside = [&] {
    return SmallVector<Value>{fill ? b.constant(fill) : b.zero(b.getI8Type())};
  };
  return b.branch(isInside, inside, outside).front();
}

/// Rule 2.
static void unpack(LoadOp load, bool isBeingWritten) {
  ScalarBuilder b(load);
  auto [place, position] = locate(b, load.getIndices(), load.getType());
  Value byte = isBeingWritten ? loadAtomically(b, load, place)
                              : LoadOp::create(b, load.getBuffer(), place, load.getMask(),
                                               repeated(load.getFillAttr()));
  load.replaceAllUsesWith(extractBits(b, byte, position, load.getType()));
  load.erase();
}

/// The first half of rule 4.
static void storeAtomically(StoreOp store, bool isOfWholeBlock) {
  ScalarBuilder b(store);
  Type element = store.getValue().getType(), byte = b.getI8Type(), word = b.getI32Type();
  auto update = [&](ValueRange) {
    auto [place, position] = locate(b, store.getIndices(), element);
    Value ones = b.integer(b.getIntegerType(bitsOf(element)), -1);
    Value kept = b.createOrFold<arith::XOrIOp>(placeBits(b, ones, position, word), b.i32(-1));
    Value bits = placeBits(b, store.getValue(), position, word);
    AtomicOp::create(b, byte, AtomicKind::And, store.getBuffer(), place, b.resize(kept, byte));
    AtomicOp::create(b, byte, AtomicKind::Or, store.getBuffer(), place, b.resize(bits, byte));
  };
  // Outside a parallel loop, every thread would make the atomic accesses.
  if (isOfWholeBlock)
    b.parallel({1}, update);
  else
    update({});
  store.erase();
}

static void rewriteAccesses(KernelOp kernel) {
  Divergence divergence(kernel);
  DenseSet<std::pair<Operation *, Value>> writtenIn;
  SmallVector<std::pair<StoreOp, bool>> stores;
  for (StoreOp store : collect<StoreOp>(kernel)) {
    if (!isPacked(store))
      continue;
    auto loop = store->getParentOfType<ParallelOp>();
    stores.emplace_back(store, !loop && !divergence.isPerThread(store));
    // A loop that names an engine reads everything before it writes.
    if (loop && !loop.getEngine())
      writtenIn.insert({loop, rootOf(store.getBuffer())});
  }
  for (auto [store, isOfWholeBlock] : stores)
    storeAtomically(store, isOfWholeBlock);
  for (LoadOp load : collect<LoadOp>(kernel))
    if (isPacked(load))
      unpack(load,
             writtenIn.contains({load->getParentOfType<ParallelOp>(), rootOf(load.getBuffer())}));
}

LogicalResult packMemory(func::FuncOp function) {
  for (Operation *op : collectAny<CopyOp, FillOp, Im2colOp>(function))
    if (llvm::any_of(op->getOperands(), storageOf) && failed(packTileOperation(op)))
      return failure();
  for (KernelOp kernel : function.getOps<KernelOp>())
    orderCollisions(kernel);
  if (failed(rescaleBuffers(function, storageOf)))
    return failure();
  for (KernelOp kernel : function.getOps<KernelOp>()) {
    groupIterations(kernel);
    for (PeerStoreOp store : collect<PeerStoreOp>(kernel))
      if (isPacked(store))
        return emitError(store.getLoc())
               << "a store to another block moves whole bytes, so its part of "
               << nameOf(store.getBuffer()) << " must have provably even bounds and step 1";
    rewriteAccesses(kernel);
  }
  return success();
}

} // namespace mlir::tile
