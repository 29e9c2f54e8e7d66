#include "tile/Dialect/Target.h"

using namespace mlir;
using namespace mlir::tile;

LogicalResult tile::verifyPair(Operation *op, StringRef what) {
  auto kernel = op->getParentOfType<KernelOp>();
  if (!kernel || kernel.getCluster() != ArrayRef<int64_t>{2, 1, 1})
    return op->emitOpError("needs a cluster of exactly (2, 1, 1) for ") << what;
  if (const Chip *chip = findChip(op); chip && !chip->has(Feature::BlockPairs))
    return op->emitOpError("needs ") << Chip::firstWith(Feature::BlockPairs).name << " for " << what
                                     << ", as " << chip->name << " has no pairs of blocks";
  return success();
}

LogicalResult tile::verifyCredit(Operation *op, Value barriers, std::optional<uint64_t> rank) {
  auto array = barriers ? barriers.getDefiningOp<BarriersOp>() : BarriersOp();
  if (barriers && !array)
    return op->emitOpError("needs the result of a 'tile.barriers'");
  if (!rank)
    return success();
  if (*rank != 0)
    return op->emitOpError("can have only 0, the first block of a pair, as its barrier_rank");
  if (!array)
    return op->emitOpError("needs a barrier for barrier_rank");
  if (!array.getCluster())
    return op->emitOpError("needs a cluster barrier for barrier_rank, unlike '")
           << array.getName() << "'";
  return verifyPair(op, "barrier_rank");
}

void BarriersOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getBarriers(), getName());
}

LogicalResult BarriersOp::verify() {
  constexpr unsigned kCountBits = 20;
  if (getCounts().empty() || llvm::any_of(getCounts(), [](int64_t count) {
        return count < 1 || !llvm::isUInt<kCountBits>(count);
      }))
    return emitOpError("needs at least one count, each positive and below 2^20");
  if (!isa<KernelOp>((*this)->getParentOp()))
    return emitOpError("must stand directly in a kernel");
  return success();
}

LogicalResult ArriveOp::verify() {
  if (failed(verifyCredit(*this, getBarriers(), std::nullopt)))
    return failure();
  bool isPlain = llvm::is_contained({Arrival::Each, Arrival::Once}, getWho());
  if (getWho() == Arrival::PairWarps && !getRank())
    return emitOpError("needs the rank of the other block of its pair");
  if (getRank() && ((!isPlain && getWho() != Arrival::PairWarps) || getBytes() ||
                    !getBarriers().getDefiningOp<BarriersOp>().getCluster()))
    return emitOpError("can reach another block only with a plain arrival at a cluster barrier");
  if (getWho() == Arrival::Nobody ? !getBytes() : getBytes() && !isPlain)
    return emitOpError("announces bytes with a plain arrival, or else with none");
  return getWho() == Arrival::PairGemms ? verifyPair(*this, "arrive_2cta") : success();
}

LogicalResult AwaitOp::verify() { return verifyCredit(*this, getBarriers(), std::nullopt); }

static LogicalResult verifyFourRows(Operation *op, MemRefType matrix, MemRefType four,
                                    ValueRange rows) {
  if (matrix.getRank() != 2 || matrix.getMemorySpace() || four.getRank() != 2 ||
      four.getDimSize(0) != 4 || !op->getOperand(isa<TmaGatherOp>(op)).getDefiningOp<AllocOp>() ||
      !isa_and_present<SharedAttr>(four.getMemorySpace()) || rows.size() != 4 ||
      matrix.getElementType() != four.getElementType())
    return op->emitOpError("needs a global matrix, four row numbers, and a whole shared buffer of "
                           "four rows of the same type");
  return success();
}

LogicalResult TmaGatherOp::verify() {
  return failure(
      failed(verifyFourRows(*this, getSource().getType(), getDest().getType(), getRows())) ||
      failed(verifyCredit(*this, getBarriers(), getBarrierRank())));
}

LogicalResult TmaScatterOp::verify() {
  return verifyFourRows(*this, getDest().getType(), getSource().getType(), getRows());
}

LogicalResult ScaleCopyOp::verify() {
  constexpr int64_t kLanes = 128, kRows = 32;
  ShapedType source = getSource().getType(), dest = getDest().getType();
  if (!isInTensorMemory(getDest()) || source.getRank() != 1 || !source.hasStaticShape() ||
      source.getNumElements() % kLanes != 0 || !source.getElementType().isInteger(32) ||
      !dest.getElementType().isInteger(32) ||
      dest.getShape() != ArrayRef<int64_t>{kLanes, source.getNumElements() / kRows})
    return emitOpError("copies each 128 words to four columns of 128 lanes of tensor memory");
  return getPair() ? verifyPair(*this, "use_2cta") : success();
}
