#include "tile/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::tile;

/// The buffer that `tile` is a slice of, if it is one with no limits and no steps.
static Value plainlySliced(Value tile) {
  auto slice = tile.getDefiningOp<SliceOp>();
  return slice && slice.getLimits().empty() && !slice.getSteps() ? slice.getBuffer() : Value();
}

static Attribute memorySpaceOf(Value buffer) {
  return cast<MemRefType>(buffer.getType()).getMemorySpace();
}

LogicalResult LoadMatrixOp::verify() {
  constexpr int64_t kRowBits = 128;
  RegionType row = getRow().getType();
  Value buffer = plainlySliced(getRow());
  if (!buffer || !isa<MemRefType>(buffer.getType()) ||
      !isa_and_present<SharedAttr>(memorySpaceOf(buffer)) || row.getRank() != 1 ||
      getRow().getDefiningOp<SliceOp>().getDims().front() !=
          cast<ShapedType>(buffer.getType()).getRank() - 1 ||
      !row.getElementType().isIntOrFloat() ||
      !llvm::is_contained({8U, 16U, 32U}, row.getElementTypeBitWidth()) ||
      row.getNumElements() * row.getElementTypeBitWidth() != kRowBits)
    return emitOpError("needs 16 bytes of a row of shared memory, in elements of 8 to 32 bits");
  if (!llvm::is_contained({1U, 2U, 4U}, getNumResults()))
    return emitOpError("loads one, two or four matrices");
  return success();
}

namespace {
/// Operands of these formats can meet in one instruction.
struct OperandFamily {
  SmallVector<StringRef, 2> formats, sums;
  int64_t bits;
  /// Whether there is also an instruction of half the usual depth.
  bool hasShallowForm = true;
};
} // namespace

static const OperandFamily *familyOf(StringRef format) {
  static const OperandFamily kFamilies[] = {
      {{"f16"}, {"f16", "f32"}, 16},         {{"bf16"}, {"f32"}, 16},    {{"tf32"}, {"f32"}, 32},
      {{"e4m3", "e5m2"}, {"f32"}, 8, false}, {{"s8", "u8"}, {"s32"}, 8}, {{"s4", "u4"}, {"s32"}, 4},
      {{"f64"}, {"f64"}, 64, false}};
  const auto *found = llvm::find_if(kFamilies, [&](const OperandFamily &each) {
    return llvm::is_contained(each.formats, format);
  });
  return found == std::end(kFamilies) ? nullptr : found;
}

LogicalResult WarpMmaOp::verify() {
  constexpr int64_t kLanes = 32, kDepthBits = 256;
  const OperandFamily *family = familyOf(getAFormat());
  if (!family || family != familyOf(getBFormat()) ||
      !llvm::is_contained(family->sums, getCFormat()))
    return emitOpError("has no instruction that multiplies ")
           << getAFormat() << " by " << getBFormat() << " into " << getCFormat();
  bool isWide = family->bits == 64, isSparse = !!getMetadata();
  int64_t m = getShape()[0], n = getShape()[1], k = getShape()[2],
          usual = kDepthBits / family->bits;
  bool isDepth = isSparse ? !isWide && family->bits > 4 && k == 2 * usual
                          : k == usual || (family->hasShallowForm && k == usual / 2);
  if (m != (isWide ? 8 : 16) || n != 8 || !isDepth)
    return emitOpError("has no instruction of the shape m")
           << m << "n" << n << "k" << k << " for " << (isSparse ? "sparse " : "") << getAFormat();

  Builder builder(getContext());
  Type word = isWide ? Type(builder.getF64Type()) : Type(builder.getI32Type());
  auto areRegisters = [](TypeRange types, int64_t bits, Type type) {
    return std::ssize(types) * type.getIntOrFloatBitWidth() * kLanes == bits &&
           llvm::all_of(types, [&](Type each) { return each == type; });
  };
  int64_t sumBits = isWide ? 64 : getCFormat() == "f16" ? 16 : 32;
  if (!areRegisters(getA().getTypes(), m * k * family->bits / (isSparse ? 2 : 1), word) ||
      !areRegisters(getB().getTypes(), n * k * family->bits, word) ||
      !areRegisters(getC().getTypes(), m * n * sumBits,
                    getCFormat() == "f32" ? builder.getF32Type() : word) ||
      !llvm::equal(getC().getTypes(), getResultTypes()))
    return emitOpError("does not have the registers that its instruction takes and gives");
  // For 8-bit operands all four lanes of a row hold metadata, and otherwise either pair of them.
  if (getSelector() > (isSparse && family->bits > 8 ? 1 : 0))
    return emitOpError("has no lanes for the selector ") << getSelector();
  if (getSaturates() && getCFormat() != "s32")
    return emitOpError("can saturate only integers");
  return success();
}

LogicalResult PrefetchOp::verify() {
  if (getEviction() && (getLevel() != 2 || *getEviction() == Eviction::First))
    return emitOpError("can have only evict_normal or evict_last, and only for level 2");
  return success();
}

LogicalResult CallExternOp::verify() {
  for (Value pointer : getPointers()) {
    Value buffer = plainlySliced(pointer);
    if (!buffer ||
        (!llvm::is_contained(getReads(), buffer) && !llvm::is_contained(getWrites(), buffer)))
      return emitOpError("can point only into the buffers that it reads or writes");
  }
  for (Value buffer : llvm::concat<Value>(getReads(), getWrites()))
    if (memorySpaceOf(buffer) && !isa<SharedAttr>(memorySpaceOf(buffer)))
      return emitOpError("can reach only global and shared memory");
  // LLVM ends the process at a placeholder that it cannot fill.
  size_t placeholders = getNumResults() + getInputs().size() + getPointers().size();
  for (StringRef rest = getPtx().value_or(""); rest.contains('$');) {
    rest = rest.split('$').second;
    size_t number = 0;
    if (!rest.consume_front("$") && (rest.consumeInteger(10, number) || number >= placeholders))
      return emitOpError(
          "has a '$' in its PTX that is neither doubled nor the number of an operand");
  }
  return success();
}
