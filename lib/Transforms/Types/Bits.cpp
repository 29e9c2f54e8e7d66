#include "tile/Transforms/Types/Bits.h"

#include "tile/Dialect/ElementTypes.h"

namespace mlir::tile {

/// Shifts are done in a whole register, as no chip has narrower ones.
static Type wordFor(ScalarBuilder &b, Type type) {
  return b.getIntegerType(bitsOf(type) > 32 ? 64 : 32);
}

static Value toWord(ScalarBuilder &b, Value value, Type word) {
  if (isa<FloatType>(value.getType()))
    value = arith::BitcastOp::create(b, b.getIntegerType(bitsOf(value.getType())), value);
  return value.getType() == word ? value : b.createOrFold<arith::ExtUIOp>(word, value);
}

static Value fromWord(ScalarBuilder &b, Value word, Type type) {
  Value bits = b.resize(word, b.getIntegerType(bitsOf(type)));
  if (type.isInteger(1))
    return b.convert(bits, bits.getType(), type);
  return isa<FloatType>(type) ? arith::BitcastOp::create(b, type, bits) : bits;
}

Value placeBits(ScalarBuilder &b, Value piece, Value position, Type word) {
  Value shift = b.resize(b.mul(position, bitsOf(piece.getType())), word);
  return b.createOrFold<arith::ShLIOp>(toWord(b, piece, word), shift);
}

Value joinBits(ScalarBuilder &b, ValueRange pieces, Type type) {
  Value joined;
  for (auto [position, piece] : llvm::enumerate(pieces)) {
    Value placed = placeBits(b, piece, b.i32(static_cast<int64_t>(position)), wordFor(b, type));
    joined = joined ? b.createOrFold<arith::OrIOp>(joined, placed) : placed;
  }
  return fromWord(b, joined, type);
}

Value extractBits(ScalarBuilder &b, Value whole, Value position, Type type) {
  Type word = wordFor(b, whole.getType());
  Value bits = toWord(b, whole, word), shift = b.resize(b.mul(position, bitsOf(type)), word);
  return fromWord(b, b.createOrFold<arith::ShRUIOp>(bits, shift), type);
}

SmallVector<Value> regroupBits(ScalarBuilder &b, ValueRange values, Type type) {
  if (values.front().getType() == type)
    return values;
  int64_t from = bitsOf(values.front().getType()), to = bitsOf(type);
  SmallVector<Value> result;
  if (from < to) {
    for (; !values.empty(); values = values.drop_front(to / from))
      result.push_back(joinBits(b, values.take_front(to / from), type));
    return result;
  }
  for (Value value : values)
    for (int64_t position = 0; position < from / to; ++position)
      result.push_back(extractBits(b, value, b.i32(position), type));
  return result;
}

APInt bitsOfConstant(Attribute constant) {
  auto real = dyn_cast<FloatAttr>(constant);
  return real ? real.getValue().bitcastToAPInt() : cast<IntegerAttr>(constant).getValue();
}

} // namespace mlir::tile
