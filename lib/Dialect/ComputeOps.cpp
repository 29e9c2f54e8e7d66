#include "tile/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::tile;

static LogicalResult verifyScales(GemmOp gemm) {
  if (gemm.getScales().empty() && !gemm.getScaleStart() && !gemm.getGranularity())
    return success();
  if (gemm.getScales().size() != 2 || !gemm.getScaleStart() || !gemm.getGranularity() ||
      gemm.getGranularity()->size() != 2 || !gemm.isOnTensorMemory() ||
      !llvm::all_of(gemm.getScales(), isInTensorMemory) ||
      llvm::any_of(*gemm.getGranularity(), [](int64_t run) { return run < 1 || run % 32 != 0; }))
    return gemm.emitOpError(
        "takes its scales as two buffers of tensor memory, with an offset along "
        "K and two granularities that are multiples of 32");
  return success();
}

static LogicalResult verifyMetadata(GemmOp gemm) {
  if (!gemm.getMetadata())
    return success();
  ShapedType type = gemm.getMetadata().getType();
  if (type.getRank() != 2 || !type.hasStaticShape() ||
      !type.getElementType().isSignlessInteger(16) || type.getDimSize(0) != gemm.getM() ||
      type.getDimSize(1) * 4 * gemm.getSparseGroup() != gemm.getK())
    return gemm.emitOpError("needs an i16 of metadata for each four groups of a row, not ") << type;
  if (gemm.isLeftInFlight() || isInTensorMemory(gemm.getA()) || !gemm.getScales().empty())
    return gemm.emitOpError("cannot be sparse with scales, or as one of tensor memory's own");
  return success();
}

LogicalResult GemmOp::verify() {
  ShapedType a = getA().getType(), b = getB().getType(), c = getC().getType();
  for (ShapedType type : {a, b, c})
    if (type.getRank() != 2 || !type.hasStaticShape())
      return emitOpError("needs matrices of static shape, but got ") << type;
  if (a.getDimSize(getTransposeA() ? 1 : 0) != getM() ||
      b.getDimSize(getTransposeB() ? 0 : 1) * (getPair() ? 2 : 1) != getN() ||
      a.getDimSize(getTransposeA() ? 0 : 1) * getSparsity() != getK())
    return emitOpError("cannot multiply ") << a << " by " << b << " into " << c;
  if (MmaAttr mma = getMmaAttr(); mma && (mma.getWarpsM() < 1 || mma.getWarpsN() < 1))
    return emitOpError("needs at least one warp along each dimension");
  MmaAttr mma = getMmaAttr();
  if (getIsAsync() && mma && !mma.isAsynchronous())
    return emitOpError("cannot be async with the warp instruction");
  if (isInTensorMemory(getB()) || (isInTensorMemory(getA()) && !isOnTensorMemory()) ||
      (mma && (mma.getKind() == MmaKind::TensorMemory) != isOnTensorMemory()))
    return emitOpError("can have only C, or A and C, in tensor memory, with its instruction");
  if (getPair() && !(getIsAsync() && isOnTensorMemory()))
    return emitOpError("can work in a pair only if it is async, into tensor memory");
  return failure((getPair() && failed(verifyPair(*this, "use_2cta"))) ||
                 failed(verifyScales(*this)) || failed(verifyMetadata(*this)));
}

static bool appliesTo(Combiner combiner, Type type) {
  if (isa<FloatType>(type))
    return !llvm::is_contained(
        {Combiner::UnsignedMax, Combiner::UnsignedMin, Combiner::And, Combiner::Or, Combiner::Xor},
        combiner);
  return combiner != Combiner::PropagatingMax && combiner != Combiner::PropagatingMin;
}

LogicalResult ConvertLayoutOp::verify() {
  LayoutAttr from = getSource().getType().getLayout(), to = getDest().getType().getLayout();
  if (!from || !to || from.getValue().numThreads() != to.getValue().numThreads())
    return emitOpError("needs two layouts over the same number of threads");
  return success();
}

LogicalResult AccumulateOp::verify() {
  ShapedType buffer = getBuffer().getType();
  Type element = getValueType(buffer), type = getValue().getType();
  if (!(*this)->getParentOfType<ParallelOp>())
    return emitOpError("must stand in a tile.parallel");
  auto memref = dyn_cast<MemRefType>(buffer);
  if (memref && isa_and_present<LocalAttr, TmemAttr>(memref.getMemorySpace()))
    return emitOpError("needs a fragment, or global or shared memory");
  if (std::ssize(getIndices()) != buffer.getRank())
    return emitOpError("needs one index for each dimension of its buffer");
  bool isWider = element.isIntOrFloat() && isa<FloatType>(element) == isa<FloatType>(type) &&
                 element.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth();
  if ((type != element && !isWider) || !appliesTo(getCombiner(), type))
    return emitOpError("cannot combine ") << type << " into " << element << " in that way";
  return success();
}

LogicalResult ReduceOp::verify() {
  if (!appliesTo(getCombiner(), getSource().getType().getElementType()))
    return emitOpError("cannot combine elements of that type in that way");
  FragmentType source = getSource().getType(), dest = getDest().getType();
  if (getDim() >= static_cast<uint64_t>(source.getRank()) || dest.getRank() != source.getRank())
    return emitOpError("needs fragments of one rank, and one of their dimensions");
  SmallVector<int64_t> expected(source.getShape());
  expected[getDim()] = dest.getDimSize(getDim());
  if (dest.getShape() != ArrayRef(expected) || dest.getElementType() != source.getElementType())
    return emitOpError("cannot reduce ") << source << " into " << dest;
  return success();
}

LogicalResult ScanOp::verify() {
  FragmentType type = getFragment().getType();
  if (!appliesTo(getCombiner(), type.getElementType()))
    return emitOpError("cannot combine elements of that type in that way");
  if (getDim() >= static_cast<uint64_t>(type.getRank()))
    return emitOpError("needs one of its fragment's dimensions");
  return success();
}

OpFoldResult ModOp::fold(FoldAdaptor adaptor) {
  auto rhs = dyn_cast_if_present<IntegerAttr>(adaptor.getRhs());
  if (!rhs || rhs.getInt() <= 0)
    return {};
  if (rhs.getInt() == 1)
    return IntegerAttr::get(getType(), 0);
  auto lhs = dyn_cast_if_present<IntegerAttr>(adaptor.getLhs());
  return lhs ? IntegerAttr::get(getType(), llvm::mod(lhs.getInt(), rhs.getInt())) : OpFoldResult();
}
