// Accesses of any width, to arrays of words.

#include "tile/Conversion/SPIRV/Legalizer.h"

namespace mlir::tile {

using LLVM::AtomicBinOp;

struct Legalizer::Place {
  const WordArray &array;
  Scalar index;
  /// Where in its word a narrower value starts, and the bits that it has there.
  Scalar shift, mask;
  int64_t bytes;
};

/// A word as a run-time part plus a constant.
static std::pair<Scalar, uint32_t> withoutConstant(Scalar word, int depth = 6) {
  Operation *op = Value(word).getDefiningOp();
  if (std::optional<int64_t> known = getConstantIntValue(Value(word)))
    return {word.like(0), static_cast<uint32_t>(*known)};
  if (depth == 0 || !isa_and_present<arith::AddIOp, arith::MulIOp>(op))
    return {word, 0};
  auto [first, constant] = withoutConstant(word.with(op->getOperand(0)), depth - 1);
  if (isa<arith::AddIOp>(op)) {
    auto [second, more] = withoutConstant(word.with(op->getOperand(1)), depth - 1);
    return {first + second, constant + more};
  }
  std::optional<int64_t> factor = getConstantIntValue(op->getOperand(1));
  return factor ? std::pair(first * *factor, constant * static_cast<uint32_t>(*factor))
                : std::pair(word, uint32_t{0});
}

/// Accesses of shared memory that differ in a constant then share the rest of their index.
static Scalar indexOf(Scalar offset, uint32_t unit, const WordArray &array) {
  constexpr uint32_t kSign = 0x80000000;
  if (array.kind != WordArray::Kind::Workgroup)
    return offset / unit;
  auto [rest, constant] = withoutConstant(offset);
  if (constant >= array.bytes)
    return offset / unit;
  // The rest may be negative.
  return ((rest + constant % unit) ^ kSign) / unit + (constant / unit - kSign / unit);
}

Legalizer::Place Legalizer::placeOf(Value pointer, Type type) {
  Scalar offset(b, words.lookup(pointer).front());
  const WordArray &array = *arrayOf.at(pointer);
  int64_t bytes = bytesOf(type);
  Scalar shift = bytes < 4 ? (offset & 3) << 3 : offset.like(0);
  return {array, indexOf(offset, array.hasQuads && bytes == 16 ? 16 : 4, array), shift,
          offset.like(llvm::maxUIntN(8 * std::min<int64_t>(bytes, 4))) << shift, bytes};
}

Legalizer::Words Legalizer::load(LLVM::LoadOp op) {
  auto [array, index, shift, mask, bytes] = placeOf(op.getAddr(), op.getType());
  // MLIR's SPIR-V has no atomic load.
  bool isAtomic = op.getOrdering() != LLVM::AtomicOrdering::not_atomic && array.isWritten;
  SmallVector<Value> bits =
      isAtomic ? SmallVector<Value>{shader.update(array, index, AtomicBinOp::_or, b.i32(0))}
               : shader.load(array, index, llvm::divideCeilSigned(bytes, 4));
  bits.front() = index.with(bits.front()) >> shift;
  return fromBits(op.getType(), bits);
}

void Legalizer::store(LLVM::StoreOp op) {
  auto [array, index, shift, mask, bytes] = placeOf(op.getAddr(), op.getValue().getType());
  Words bits = toBits(op.getValue().getType(), words.lookup(op.getValue()));
  Scalar placed = index.with(bits.front()) << shift;
  bool isAtomic = op.getOrdering() != LLVM::AtomicOrdering::not_atomic;
  if (bytes >= 4 && isAtomic) {
    shader.update(array, index, AtomicBinOp::xchg, placed);
  } else if (bytes >= 4) {
    shader.store(array, index, bits);
  } else if (array.kind == WordArray::Kind::Private) {
    Value word = (index.with(shader.load(array, index, 1).front()) & ~mask) | placed;
    shader.store(array, index, word);
  } else {
    // Other threads may be writing the rest of the word. If they store this same value, each of the
    // two steps leaves it whole.
    shader.update(array, index, AtomicBinOp::_and, ~mask | placed);
    shader.update(array, index, AtomicBinOp::_or, placed);
  }
}

/// The emitter has made exchanges of the updates that shaders lack.
Legalizer::Words Legalizer::rewriteAtomic(Operation *op) {
  Type type = op->getOperands().back().getType();
  auto [array, index, shift, mask, bytes] = placeOf(op->getOperand(0), type);
  Words operands = wordsOf(op->getOperands().drop_front());
  if (bytes > 4) {
    if (!std::exchange(hasFailed, true))
      emitError(op->getLoc(), "shaders have no atomics of 64 bits; use int32 or uint32");
    return zeroOf(type);
  }
  Scalar last = index.with(operands.back()) << shift;
  if (auto update = dyn_cast<LLVM::AtomicRMWOp>(op)) {
    Scalar operand = update.getBinOp() == AtomicBinOp::_and ? last | ~mask : last;
    return fromBits(type,
                    {last.with(shader.update(array, index, update.getBinOp(), operand)) >> shift});
  }
  Scalar expected = index.with(operands.front()) << shift;
  if (bytes == 4)
    return {shader.compareExchange(array, index, expected, last)};
  // It tries again while only the rest of the word differs from its guess.
  auto test = [&](OpBuilder &, Location, ValueRange state) {
    scf::ConditionOp::create(b, state.front(), state);
  };
  auto attempt = [&](OpBuilder &, Location, ValueRange state) {
    Scalar rest = index.with(state.back()) & ~mask;
    Scalar found(b, shader.compareExchange(array, index, rest | expected, rest | last));
    Scalar goesOn = (found & mask).equals(expected) & ~found.equals(rest | expected);
    scf::YieldOp::create(b, ValueRange{goesOn, found});
  };
  Words state{b.constant(b.getBoolAttr(true)), b.i32(0)};
  auto loop = scf::WhileOp::create(b, ValueRange(state).getTypes(), state, test, attempt);
  return fromBits(type, {index.with(loop.getResults().back()) >> shift});
}

} // namespace mlir::tile
