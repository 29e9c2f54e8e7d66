// Values of every width, as 32-bit words.

#include "tile/Conversion/SPIRV/Legalizer.h"

#include "mlir/Dialect/UB/IR/UBOps.h"

namespace mlir::tile {

static int64_t lanesOf(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.getNumElements() : 1;
}

static int64_t widthOf(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isIntOrFloat() ? element.getIntOrFloatBitWidth() : 32;
}

Legalizer::Words Legalizer::zeroOf(Type type) {
  Type element = getElementTypeOrSelf(type);
  Value zero = b.zero(element.isF32() || element.isInteger(1) ? element : b.getI32Type());
  return Words(lanesOf(type) * llvm::divideCeil(widthOf(type), 32), zero);
}

Legalizer::Words Legalizer::toBits(Type type, ArrayRef<Value> values) {
  int64_t width = std::min<int64_t>(widthOf(type), 32), position = 0;
  Words bits;
  for (Value value : values) {
    Scalar word = Scalar(b, value).bits().resized(32) << position % 32;
    if (position % 32 == 0)
      bits.push_back(word);
    else
      bits.back() = word | word.with(bits.back());
    position += width;
  }
  return bits;
}

Legalizer::Words Legalizer::fromBits(Type type, ArrayRef<Value> bits) {
  int64_t width = std::min<int64_t>(widthOf(type), 32), position = 0;
  Words values = zeroOf(type);
  for (Value &value : values) {
    Scalar word = Scalar(b, bits[position / 32]) >> position % 32 & llvm::maxUIntN(width);
    value = value.getType().isF32() ? word.asFloat() : width == 1 ? word.equals(1) : word;
    position += width;
  }
  return values;
}

namespace {
struct Long {
  Scalar low, high;
};
} // namespace

/// From the products of halves, since WebGPU has no instruction for it.
static Scalar highProduct(Scalar x, Scalar y) {
  Scalar first = (x >> 16) * (y & 0xffff) + ((x & 0xffff) * (y & 0xffff) >> 16);
  Scalar second = (x & 0xffff) * (y >> 16) + (first & 0xffff);
  return (x >> 16) * (y >> 16) + (first >> 16) + (second >> 16);
}

static Long shifted(Long x, Scalar count, bool toLeft) {
  Scalar within = count & 31, isShort = (count & 32).equals(0);
  if (toLeft)
    return {isShort.choose(x.low << within, 0),
            isShort.choose(x.high << within | x.low >> 1 >> (within ^ 31), x.low << within)};
  return {isShort.choose(x.low >> within | x.high << 1 << (within ^ 31), x.high >> within),
          isShort.choose(x.high >> within, 0)};
}

Legalizer::Words Legalizer::rewriteInteger(Operation *op) {
  auto operand = [&](Value original) {
    Words parts = words.lookup(original);
    return Long{Scalar(b, parts.front()).resized(32), {b, parts.size() > 1 ? parts[1] : b.i32(0)}};
  };
  Long x = operand(op->getOperand(0)), y = operand(op->getOperands().back());
  if (auto test = dyn_cast<arith::CmpIOp>(op)) {
    if (test.getPredicate() == arith::CmpIPredicate::ugt)
      std::swap(x, y);
    Scalar isTied = x.high.equals(y.high);
    if (test.getPredicate() == arith::CmpIPredicate::eq)
      return {isTied & x.low.equals(y.low)};
    return {isTied.choose(x.low < y.low, x.high < y.high)};
  }
  // The high word of a narrower result is dead code.
  std::optional<Long> result =
      TypeSwitch<Operation *, std::optional<Long>>(op)
          .Case<arith::ExtUIOp, arith::TruncIOp>([&](auto) { return x; })
          .Case([&](arith::AndIOp) { return Long{x.low & y.low, x.high & y.high}; })
          .Case([&](arith::OrIOp) { return Long{x.low | y.low, x.high | y.high}; })
          .Case([&](arith::XOrIOp) { return Long{x.low ^ y.low, x.high ^ y.high}; })
          .Case([&](arith::AddIOp) {
            Scalar low = x.low + y.low;
            return Long{low, x.high + y.high + (low < x.low).resized(32)};
          })
          .Case([&](arith::SubIOp) {
            return Long{x.low - y.low, x.high - y.high - (x.low < y.low).resized(32)};
          })
          .Case([&](arith::MulIOp) {
            return Long{x.low * y.low, x.low * y.high + x.high * y.low + highProduct(x.low, y.low)};
          })
          .Case<arith::ShLIOp, arith::ShRUIOp>(
              [&](auto) { return shifted(x, y.low, isa<arith::ShLIOp>(op)); })
          .Default(std::optional<Long>());
  return result ? fromBits(op->getResult(0).getType(), {result->low, result->high}) : Words();
}

Value Legalizer::veiled(Value real) { return (Scalar(b, real).bits() ^ opaqueZero()).asFloat(); }

/// Whether a shader has the op as it is.
static bool isNative(Operation *op) {
  auto isWhole = [](Type type) { return type.isF32() || type.isInteger(32) || type.isInteger(1); };
  bool isLogic = isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp>(op);
  return isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         llvm::all_of(op->getOperandTypes(), isWhole) &&
         llvm::all_of(op->getResultTypes(), isWhole) &&
         (isLogic || op->getNumOperands() == 0 || !op->getOperand(0).getType().isInteger(1)) &&
         !isa<arith::TruncIOp>(op);
}

Legalizer::Words Legalizer::rewriteScalar(Operation *op) {
  if (op->getNumResults() != 1)
    return {};
  Type type = op->getResult(0).getType();
  Words operands = wordsOf(op->getOperands());
  if (isNative(op)) {
    bool rounds = isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op);
    // `x * 0` and `x - x` are no zeros for an infinite x, and a choice by `<` is no minimum.
    if (isa<arith::CmpFOp>(op) ||
        (rounds && (operands[0] == operands[1] || matchPattern(operands[1], m_AnyZeroFloat()))))
      operands[1] = veiled(operands[1]);
    Operation *copy = b.cloneWithoutRegions(*op);
    copy->setOperands(operands);
    // These would need an extension of SPIR-V.
    if (auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
      copy->setAttr(flags.getIntegerOverflowAttrName(),
                    b.getAttr<arith::IntegerOverflowFlagsAttr>(arith::IntegerOverflowFlags::none));
    return {rounds ? veiled(copy->getResult(0)) : copy->getResult(0)};
  }
  auto laneIn = [&](Value position, Type vector) {
    size_t count = zeroOf(getElementTypeOrSelf(vector)).size();
    return MutableArrayRef(operands).slice(*getConstantIntValue(position) * count, count);
  };
  return TypeSwitch<Operation *, Words>(op)
      .Case([&](arith::ConstantOp constant) {
        auto real = dyn_cast<FloatAttr>(constant.getValue());
        APInt bits = real ? real.getValue().bitcastToAPInt()
                          : cast<IntegerAttr>(constant.getValue()).getValue();
        Scalar word(b, b.i32(0));
        return fromBits(type,
                        {word.like(bits.getZExtValue()), word.like(bits.getZExtValue() >> 32)});
      })
      .Case<LLVM::UndefOp, LLVM::ZeroOp, LLVM::AddressOfOp, LLVM::AllocaOp, ub::PoisonOp>(
          [&](auto) { return zeroOf(type); })
      .Case<LLVM::FreezeOp, LLVM::ExtractValueOp>([&](auto) { return operands; })
      // The compiler compares addresses only in tensors that may overlap, and so share an array.
      .Case([&](LLVM::PtrToIntOp) { return fromBits(type, {operands.front(), b.i32(0)}); })
      .Case<LLVM::BitcastOp, arith::BitcastOp>(
          [&](auto) { return fromBits(type, toBits(op->getOperand(0).getType(), operands)); })
      .Case<LLVM::SelectOp, arith::SelectOp>([&](auto) {
        size_t count = operands.size() / 2;
        return llvm::map_to_vector<2>(llvm::seq(count), [&](size_t word) {
          return b.select(operands[0], operands[1 + word], operands[1 + count + word]);
        });
      })
      .Case([&](LLVM::ExtractElementOp lane) {
        return llvm::to_vector<2>(laneIn(lane.getPosition(), lane.getVector().getType()));
      })
      .Case([&](LLVM::InsertElementOp lane) {
        llvm::copy(words.lookup(lane.getValue()), laneIn(lane.getPosition(), type).begin());
        operands.truncate(words.lookup(lane.getVector()).size());
        return operands;
      })
      .Case([&](LLVM::GEPOp step) {
        Value count = operands.size() > 1 ? operands[1]
                                          : b.i32(cast<IntegerAttr>(step.getIndices()[0]).getInt());
        return Words{b.add(operands[0], b.mul(count, bytesOf(step.getElemType())))};
      })
      .Case<arith::DivUIOp, arith::RemUIOp>([&](auto) {
        Scalar x = Scalar(b, operands[0]).resized(32), y = Scalar(b, operands[1]).resized(32);
        return fromBits(type, {isa<arith::DivUIOp>(op) ? x / y : x % y});
      })
      .Default([&](Operation *) {
        bool isInteger = op->getNumOperands() != 0 && op->getOperand(0).getType().isInteger();
        return isInteger ? rewriteInteger(op) : Words();
      });
}

} // namespace mlir::tile
