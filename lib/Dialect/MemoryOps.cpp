#include "tile/Dialect/ElementTypes.h"

using namespace mlir;
using namespace mlir::tile;

static LogicalResult verifyRank(Operation *op, ShapedType buffer, ValueRange indices) {
  if (static_cast<int64_t>(indices.size()) != buffer.getRank())
    return op->emitOpError("needs one index for each of the buffer's ")
           << buffer.getRank() << " dimensions, but has " << indices.size();
  return success();
}

static LogicalResult verifyFill(Operation *op, TypedAttr fill, Type buffer) {
  if (fill && fill.getType() != getValueType(buffer))
    return op->emitOpError("has a fill of type ")
           << fill.getType() << " for elements of type " << getValueType(buffer);
  return success();
}

static LogicalResult verifySameShape(Operation *op, ShapedType source, ShapedType dest) {
  if (source.getShape() != dest.getShape())
    return op->emitOpError("needs equal shapes, but copies ") << source << " to " << dest;
  return success();
}

static LogicalResult verifySameBytes(Operation *op, ShapedType source, ShapedType dest) {
  if (source.getElementType() != dest.getElementType())
    return op->emitOpError("cannot convert ")
           << source.getElementType() << " to " << dest.getElementType();
  return success();
}

static LogicalResult verifyStorage(Operation *op, ShapedType type) {
  if (StringRef reason = storageRefusal(type); !reason.empty())
    return op->emitOpError("cannot give ") << type << ", as " << reason;
  return success();
}

static int64_t lanesOf(ShapedType tile) {
  auto vector = dyn_cast<VectorType>(tile.getElementType());
  return vector ? vector.getNumElements() : 0;
}

bool tile::isInTensorMemory(Value tile) {
  auto slice = tile.getDefiningOp<SliceOp>();
  auto type = dyn_cast<MemRefType>((slice ? slice.getBuffer() : tile).getType());
  return type && isa_and_present<TmemAttr>(type.getMemorySpace());
}

void AllocOp::getAsmResultNames(OpAsmSetValueNameFn setName) { setName(getBuffer(), getName()); }

LogicalResult AllocOp::verify() {
  ShapedType type = getBuffer().getType();
  if (!type.hasStaticShape() || type.getNumElements() < 1)
    return emitOpError("needs a static shape with at least one element");
  auto memref = dyn_cast<MemRefType>(type);
  if (memref && (!memref.getLayout().isIdentity() ||
                 !isa_and_present<SharedAttr, LocalAttr, TmemAttr>(memref.getMemorySpace())))
    return emitOpError("makes fragments, and on-chip memrefs with no layout map");
  auto shared = memref ? dyn_cast<SharedAttr>(memref.getMemorySpace()) : SharedAttr();
  constexpr int64_t kLanes = 128;
  bool isTmem = isInTensorMemory(getBuffer());
  if (isTmem &&
      (type.getRank() < 2 || bytesOf(type.getElementType()) > 4 ||
       (type.getShape().end()[-2] % kLanes != 0 && type.getShape().end()[-2] != kLanes / 2)))
    return emitOpError("needs 64 or a multiple of 128 rows, of at most 32 bits, in tensor memory");
  if (!shared && (isMultiBuffer() || (getOffset() && !isTmem)))
    return emitOpError("can give a channel or an offset only to a shared buffer");
  if (getChannel() && (getSlots() || !getChannel().getDefiningOp<ChannelOp>()))
    return emitOpError("needs the result of a 'tile.channel', which says how many slots it has");
  if (isMultiBuffer() && !llvm::all_of((*this)->getUsers(), llvm::IsaPred<SlotViewOp, GemmWaitOp>))
    return emitOpError("is a multi-buffer, which can be reached only through 'tile.slot_view'");
  if (shared && shared.getSwizzle() > widestSwizzle(type.getShape(), type.getElementType()))
    return emitOpError("needs whole swizzle atoms of eight rows");
  return verifyStorage(*this, type);
}

LogicalResult ViewOp::verify() {
  ShapedType source = getSource().getType(), result = getType();
  auto from = dyn_cast<MemRefType>(source), to = dyn_cast<MemRefType>(result);
  if (!from != !to || (from && from.getMemorySpace() != to.getMemorySpace()))
    return emitOpError("cannot change the memory space");
  if (from && (!from.getLayout().isIdentity() || !to.getLayout().isIdentity()))
    return emitOpError("needs contiguous memory");
  if (!from && (cast<FragmentType>(source).getLayout() || cast<FragmentType>(result).getLayout()))
    return emitOpError("cannot take a fragment that has a layout");
  if (result.getNumDynamicDims() != getDynamicSizes().size())
    return emitOpError("needs one operand for each dynamic size");
  if (source.hasStaticShape() && result.hasStaticShape() &&
      static_cast<__int128>(source.getNumElements()) * bitsOf(source.getElementType()) !=
          static_cast<__int128>(result.getNumElements()) * bitsOf(result.getElementType()))
    return emitOpError("cannot change the number of bits");
  return verifyStorage(*this, result);
}

LogicalResult FromAddressOp::verify() {
  MemRefType type = getType();
  auto [strides, offset] = type.getStridesAndOffset();
  if (type.getMemorySpace() || offset != 0 ||
      !getElementTypeOrSelf(type.getElementType()).isIntOrFloat())
    return emitOpError("makes a global tensor of integers, floats or vectors, with no offset");
  int64_t wanted =
      type.getLayout().isIdentity() ? 0 : llvm::count_if(strides, ShapedType::isDynamic);
  if (type.getNumDynamicDims() != getDynamicSizes().size() ||
      wanted != static_cast<int64_t>(getDynamicStrides().size()))
    return emitOpError("needs one operand for each dynamic size and stride");
  return verifyStorage(*this, type);
}

LogicalResult AddressOp::verify() {
  auto type = cast<MemRefType>(getBuffer().getType());
  if (type.getMemorySpace())
    return emitOpError("needs a global tensor");
  return verifyRank(*this, type, getIndices());
}

LogicalResult SliceOp::verify() {
  ShapedType buffer = getBuffer().getType();
  size_t rank = getType().getRank();
  if (getType().getElementType() != buffer.getElementType())
    return emitOpError("cannot change the element type");
  if (getType().getNumElements() < 1)
    return emitOpError("needs at least one element");
  if (getDims().size() != rank || (getSteps() && getSteps()->size() != rank) ||
      (!getLimits().empty() && getLimits().size() != rank))
    return emitOpError("needs one dimension, step and limit for each dimension of its result");
  int64_t previous = -1;
  for (int64_t dim : getDims()) {
    if (dim <= previous || dim >= buffer.getRank())
      return emitOpError("needs increasing dimensions of the buffer");
    previous = dim;
  }
  if (getSteps() && llvm::is_contained(*getSteps(), 0))
    return emitOpError("cannot have a step of zero");
  return verifyRank(*this, buffer, getOrigin());
}

LogicalResult LoadOp::verify() {
  return failure(failed(verifyRank(*this, getBuffer().getType(), getIndices())) ||
                 failed(verifyFill(*this, getFillAttr(), getBuffer().getType())));
}

LogicalResult StoreOp::verify() { return verifyRank(*this, getBuffer().getType(), getIndices()); }

LogicalResult AtomicOp::verify() {
  if (getKind() == AtomicKind::Load ? !!getValue()
                                    : !getValue() || getValue().getType() != getType())
    return emitOpError("takes a value of the element's type, unless it is a load");
  if (isa_and_present<LocalAttr>(getBuffer().getType().getMemorySpace()))
    return emitOpError("needs global or shared memory");
  Type lane = getElementTypeOrSelf(getType());
  bool isFloat = isa<FloatType>(lane);
  if (!lane.isIntOrFloat() || lane.getIntOrFloatBitWidth() < (isFloat ? 16 : 8) ||
      (isFloat && llvm::is_contained({AtomicKind::And, AtomicKind::Or}, getKind())))
    return emitOpError("cannot do that to an element of type ") << getType();
  return verifyRank(*this, getBuffer().getType(), getIndices());
}

void CopyOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!isa<TensorType>(getSource().getType()))
    effects.emplace_back(MemoryEffects::Read::get(), &getSourceMutable());
  if (!isa<TensorType>(getDest().getType()))
    effects.emplace_back(MemoryEffects::Write::get(), &getDestMutable(), /*stage=*/0,
                         /*effectOnFullRegion=*/true, SideEffects::DefaultResource::get());
  if (getAdds())
    effects.emplace_back(MemoryEffects::Read::get(), &getDestMutable());
}

static LogicalResult verifyAdds(Operation *op, bool adds) {
  Type element = getElementTypeOrSelf(op->getOperand(1));
  if (adds && (op->getNumResults() != 0 || !canAddInBulk(element)))
    return op->emitOpError("can add only to a buffer of f32, f16, bf16 or 32-bit integers");
  return success();
}

LogicalResult CopyOp::verify() {
  ShapedType source = getSource().getType(), dest = getDest().getType();
  if (isa<TensorType>(dest) ? !getResult() || getResult().getType() != dest : !!getResult())
    return emitOpError("has a result, of its destination's type, exactly if that is a tensor");
  if (lanesOf(source) != lanesOf(dest))
    return emitOpError("cannot convert ")
           << source.getElementType() << " to " << dest.getElementType();
  return failure(failed(verifySameShape(*this, source, dest)) ||
                 failed(verifyFill(*this, getFillAttr(), source)) ||
                 failed(verifyAdds(*this, getAdds())));
}

LogicalResult FillOp::verify() {
  if (!getDest().getType().hasStaticShape())
    return emitOpError("needs a static shape");
  return success();
}

template <typename Load>
static LogicalResult verifyCompletion(Load load) {
  if (!load.getBarriers() != !load.getIndex() ||
      !load.getBarriers() != isa<ProduceOp>(load->getParentOp()))
    return load.emitOpError("must either stand in a 'tile.produce' or name a barrier");
  return success();
}

LogicalResult TmaLoadOp::verify() {
  if (failed(verifyCompletion(*this)) ||
      failed(verifyCredit(*this, getBarriers(), getBarrierRank())))
    return failure();
  if (getAnnounced() && (!getBarriers() || getMulticast() || getBarrierRank()))
    return emitOpError("can have its bytes announced only at a barrier of its own block");
  auto kernel = (*this)->getParentOfType<KernelOp>();
  auto produce = dyn_cast<ProduceOp>((*this)->getParentOp());
  auto channel = produce ? produce.getChannel().getDefiningOp<ChannelOp>() : ChannelOp();
  bool isOfPair = channel ? channel.getPaired() : getAnnounced();
  if (getShared() && (!isOfPair || !kernel || kernel.getClusterSize() != 2))
    return emitOpError("can be shared only in a channel of a pair of blocks");
  if (std::optional<uint64_t> ranks = getMulticast()) {
    if (getBarrierRank())
      return emitOpError("cannot have barrier_rank together with multicast, whose members each "
                         "wait at their own barrier");
    if (!getBarriers() || !kernel || *ranks == 0 || *ranks >> kernel.getClusterSize() != 0)
      return emitOpError("needs a barrier, and ranks of its cluster, for multicast");
  }
  return failure(failed(verifySameShape(*this, getSource().getType(), getDest().getType())) ||
                 failed(verifySameBytes(*this, getSource().getType(), getDest().getType())));
}

LogicalResult TmaStoreOp::verify() {
  return failure(failed(verifyAdds(*this, getAdds())) ||
                 failed(verifySameShape(*this, getSource().getType(), getDest().getType())) ||
                 failed(verifySameBytes(*this, getSource().getType(), getDest().getType())));
}

LogicalResult AsyncLoadOp::verify() {
  if (!getWidth() && !(*this)->getParentOfType<ParallelOp>())
    return emitOpError("must stand in a parallel loop, or have a width");
  uint64_t bits = getWidth().value_or(0) * bitsOf(getSource().getType().getElementType());
  if (getWidth() && (!llvm::is_contained<uint64_t>({32, 64, 128}, bits) ||
                     getDestIndices().empty() || getSourceIndices().empty()))
    return emitOpError("can copy only 4, 8 or 16 bytes of a row");
  return failure(failed(verifyRank(*this, getSource().getType(), getSourceIndices())) ||
                 failed(verifyRank(*this, getDest().getType(), getDestIndices())) ||
                 failed(verifySameBytes(*this, getSource().getType(), getDest().getType())));
}

static LogicalResult verifyGather(Operation *op, ShapedType image, ShapedType dest) {
  if (dest.getRank() != 2 || !dest.hasStaticShape())
    return op->emitOpError("needs a matrix of static shape as its destination");
  return verifySameBytes(op, image, dest);
}

LogicalResult Im2colOp::verify() {
  return verifyGather(*this, getImage().getType(), getDest().getType());
}

LogicalResult TmaIm2colOp::verify() {
  if (getCorner().size() != 3 || getTaps().empty() || getTaps().size() % 3 != 0)
    return emitOpError("needs three coordinates for its corner and for each tap");
  if (failed(verifyCompletion(*this)) || failed(verifyCredit(*this, getBarriers(), std::nullopt)))
    return failure();
  return verifyGather(*this, getImage().getType(), getDest().getType());
}

LogicalResult PeerStoreOp::verify() {
  if (!isa_and_present<SharedAttr>(getBuffer().getType().getMemorySpace()))
    return emitOpError("needs shared memory");
  return verifyRank(*this, getBuffer().getType(), getIndices());
}

LogicalResult TmemCopyOp::verify() {
  bool isLoad = isInTensorMemory(getSource());
  if (!isa<FragmentType>((isLoad ? getDest() : getSource()).getType()) ||
      !isInTensorMemory(isLoad ? getSource() : getDest()) || getDest().getType().getRank() != 2)
    return emitOpError("copies between a matrix of tensor memory and a whole fragment");
  return failure(failed(verifySameShape(*this, getSource().getType(), getDest().getType())) ||
                 failed(verifySameBytes(*this, getSource().getType(), getDest().getType())));
}
