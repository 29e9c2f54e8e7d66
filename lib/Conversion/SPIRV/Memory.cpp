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

Legalizer::Place Legalizer::placeOf(Value pointer, Type type) {
  Scalar offset(b, words.lookup(pointer).front());
  int64_t bytes = bytesOf(type);
  Scalar shift = bytes < 4 ? (offset & 3) << 3 : offset.like(0);
  return {*arrayOf.at(pointer), offset >> 2, shift,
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
