// Arithmetic on narrow elements, straight from the 32-bit words that hold several of them. Left to
// itself, LLVM moves each element into a register of its own first.

#include "tile/Conversion/NVVM/NvvmEmitter.h"

namespace mlir::tile {

static bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

/// The bits of an emitted value, if they are a part of a vector that is made of whole words.
static std::optional<BitField> laneOf(Value value) {
  auto extract = value.getDefiningOp<LLVM::ExtractElementOp>();
  if (!extract || bytesOf(extract.getVector().getType()) % 4 != 0)
    return std::nullopt;
  int64_t bits = value.getType().getIntOrFloatBitWidth();
  return BitField{extract.getVector(), *getConstantIntValue(extract.getPosition()) * bits, bits};
}

/// Follows the shifts, masks and casts with which an emitted integer was cut out of a wider one.
static BitField fieldOf(Value value, int depth = 0) {
  constexpr int kDeepest = 8;
  int64_t bits = value.getType().getIntOrFloatBitWidth();
  BitField whole = laneOf(value).value_or(BitField{value, 0, bits});
  Operation *op = value.getDefiningOp();
  if (depth == kDeepest ||
      !isa_and_present<arith::TruncIOp, arith::ExtUIOp, arith::AndIOp, arith::ShRUIOp>(op))
    return whole;
  BitField field = fieldOf(op->getOperand(0), depth + 1);
  int64_t constant = getConstantIntValue(op->getOperands().back()).value_or(-1);
  if (isa<arith::TruncIOp, arith::ExtUIOp>(op))
    return {field.source, field.offset, std::min(field.bits, bits)};
  if (isa<arith::ShRUIOp>(op) && constant >= 0 && constant < field.bits)
    return {field.source, field.offset + constant, field.bits - constant};
  if (isa<arith::AndIOp>(op) && constant > 0 && llvm::isMask_64(constant))
    return {field.source, field.offset,
            std::min<int64_t>(field.bits, llvm::countr_one<uint64_t>(constant))};
  return whole;
}

/// The field that a conversion to a float reads, if it lies within one byte.
static std::optional<BitField> smallFieldOf(Value value, bool isSigned) {
  if (auto widened = value.getDefiningOp<arith::ExtSIOp>(); widened && isSigned)
    value = widened.getIn();
  int64_t bits = value.getType().getIntOrFloatBitWidth();
  // A narrower number is sign-extended by shifting it up and back.
  auto down = isSigned ? value.getDefiningOp<arith::ShRSIOp>() : nullptr;
  auto up = down ? down.getLhs().getDefiningOp<arith::ShLIOp>() : nullptr;
  if (std::optional<int64_t> spare = up ? getConstantIntValue(up.getRhs()) : std::nullopt;
      spare && spare == getConstantIntValue(down.getRhs()) && *spare > 0 && *spare < bits) {
    value = up.getLhs();
    bits -= *spare;
  }
  BitField field = fieldOf(value);
  field.isSigned = isSigned && field.bits >= bits;
  field.bits = std::min(field.bits, bits);
  bool isInWord = isa<VectorType>(field.source.getType()) || bytesOf(field.source.getType()) <= 4;
  return isInWord && field.offset % 8 + field.bits <= 8 ? std::optional(field) : std::nullopt;
}

static int64_t lowBitsOf(const BitField &field) { return (int64_t{1} << field.bits) - 1; }
static int64_t signOf(const BitField &field) {
  return field.isSigned ? lowBitsOf(field) / 2 + 1 : 0;
}

Value NvvmEmitter::wordOf(const BitField &field) {
  Type i32 = b.getI32Type();
  if (!isa<VectorType>(field.source.getType()))
    return field.source.getType() == i32 ? field.source
                                         : arith::ExtUIOp::create(b, i32, field.source);
  Value words = bitcast(field.source, VectorType::get(bytesOf(field.source.getType()) / 4, i32));
  return LLVM::ExtractElementOp::create(b, words, b.i32(field.offset / 32));
}

Value NvvmEmitter::onWords(StringRef instruction, ValueRange words, StringRef more) {
  InlinePtx ptx(b);
  std::string text = (instruction + " " + ptx.output(b.getI32Type())).str();
  for (Value word : words)
    text += ", " + ptx.input(word);
  return ptx.emit(text + more + ";", /*isPure=*/true).front();
}

/// The field replaces the low bits of a float in whose mantissa they count in ones, which is then
/// subtracted. Flipping its sign bit makes a signed field count from its least value.
Value NvvmEmitter::maskAndFlip(Value word, int64_t mask, int64_t flips) {
  auto constant = [&](int64_t bits) { return b.i32(static_cast<int32_t>(bits)); };
  return onWords("lop3.b32", {word, constant(mask), constant(flips)}, ", 0x6a");
}

Value NvvmEmitter::fieldToSingle(const BitField &field) {
  constexpr int64_t kMantissa = 23;
  Value word = wordOf(field);
  int64_t offset = field.offset % 32;
  if (offset + field.bits > kMantissa) {
    word = b.createOrFold<arith::ShRUIOp>(word, b.i32(16));
    offset -= 16;
  }
  float base = std::ldexp(1.0F, static_cast<int>(kMantissa - offset));
  int32_t bits = llvm::bit_cast<int32_t>(base) | static_cast<int32_t>(signOf(field) << offset);
  return arith::SubFOp::create(
      b, bitcast(maskAndFlip(word, lowBitsOf(field) << offset, bits), b.getF32Type()),
      b.constant(b.getF32FloatAttr(llvm::bit_cast<float>(bits))));
}

SmallVector<Value> NvvmEmitter::fieldsToHalves(ArrayRef<BitField> pair, FloatType type) {
  SmallVector<Value> words;
  int64_t bytes = 0, mask = 0, flips = 0;
  for (auto [lane, field] : llvm::enumerate(pair)) {
    words.push_back(b.createOrFold<arith::ShRUIOp>(wordOf(field), b.i32(field.offset % 8)));
    auto base = cast<FloatAttr>(b.getFloatAttr(type, 1U << (type.getFPMantissaWidth() - 1)));
    auto half = static_cast<int64_t>(lane);
    bytes |= (4 * half + field.offset % 32 / 8) * 0x11 << 8 * half;
    mask |= lowBitsOf(field) << 16 * half;
    flips |= (base.getValue().bitcastToAPInt().getSExtValue() | signOf(field)) << 16 * half;
  }
  words.push_back(b.i32(bytes));
  Type halves = VectorType::get(2, type);
  // One product parts the two halves of a lone byte.
  bool isOneByte = pair[0].source == pair[1].source && pair[0].source.getType().isInteger(8) &&
                   pair[0].offset == 0 && pair[1].offset == 4;
  Value both = isOneByte ? b.mul(words[0], 0x1001) : onWords("prmt.b32", words);
  Value raised = bitcast(maskAndFlip(both, mask, flips), halves);
  return unpack(arith::SubFOp::create(b, raised, bitcast(b.i32(flips), halves)));
}

bool NvvmEmitter::tryIntegersToFloats(Operation *op, Instances instances) {
  auto type = cast<FloatType>(op->getResult(0).getType());
  if (!type.isF32() && !isHalf(type))
    return false;
  SmallVector<BitField> fields;
  for (Instance &instance : instances) {
    std::optional<BitField> field =
        smallFieldOf(valueOf(op->getOperand(0), instance), isa<arith::SIToFPOp>(op));
    if (!field || field->bits == 1)
      return false;
    fields.push_back(*field);
  }
  bool pairs = isHalf(type) && fields.size() % 2 == 0 &&
               llvm::all_of(fields, [&](auto &x) { return x.bits < type.getFPMantissaWidth(); });
  SmallVector<Value> results;
  for (ArrayRef<BitField> rest = fields; !rest.empty(); rest = rest.drop_front(pairs ? 2 : 1))
    if (pairs)
      results.append(fieldsToHalves(rest.take_front(2), type));
    else
      results.push_back(b.convert(fieldToSingle(rest.front()), b.getF32Type(), type));
  for (auto [instance, value] : llvm::zip(instances, results))
    instance.values[op->getResult(0)] = value;
  return true;
}

/// A bfloat16 is the upper half of a float32.
bool NvvmEmitter::tryWideningBfloats(Operation *op, Instances instances) {
  auto laneIn = [&](Instance &instance) { return laneOf(valueOf(op->getOperand(0), instance)); };
  if (!op->getOperand(0).getType().isBF16() || !op->getResult(0).getType().isF32() ||
      !llvm::all_of(instances, [&](Instance &instance) { return laneIn(instance).has_value(); }))
    return false;
  for (Instance &instance : instances) {
    BitField lane = *laneIn(instance);
    Value bits = lane.offset % 32 == 0
                     ? b.createOrFold<arith::ShLIOp>(wordOf(lane), b.i32(16))
                     : b.createOrFold<arith::AndIOp>(wordOf(lane), b.i32(-0x10000));
    Value single = bitcast(bits, b.getF32Type());
    instance.values[op->getResult(0)] = single;
  }
  return true;
}

bool NvvmEmitter::tryPairsOfHalves(Operation *op, Instances instances) {
  Type type = op->getResult(0).getType();
  if (!isHalf(type) || instances.size() % 2 != 0 || (distribution && distribution->run == 1))
    return false;
  auto select = dyn_cast<arith::SelectOp>(op);
  for (size_t first = 0; select && first < instances.size(); first += 2)
    if (valueOf(select.getCondition(), instances[first]) !=
        valueOf(select.getCondition(), instances[first + 1]))
      return false;
  for (; !instances.empty(); instances = instances.drop_front(2)) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      if (select && operand == select.getCondition())
        return valueOf(operand, instances[0]);
      return pack({valueOf(operand, instances[0]), valueOf(operand, instances[1])});
    });
    Operation *both = b.cloneWithoutRegions(*op);
    both->setOperands(operands);
    both->getResult(0).setType(VectorType::get(2, type));
    for (auto [instance, value] : llvm::zip(instances, unpack(both->getResult(0))))
      instance.values[op->getResult(0)] = value;
  }
  return true;
}

namespace {
/// A sum of 32-bit integers, with its products of bytes set apart.
struct ByteProducts {
  SmallVector<Value> others;
  /// The factors, by whether the left and the right ones are signed.
  std::map<std::pair<bool, bool>, SmallVector<std::pair<Value, Value>>> products;

  void add(Value term, Block *block, int depth = 0) {
    constexpr int kDeepest = 64;
    auto isByte = [](Value factor) {
      Operation *op = factor.getDefiningOp();
      return isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(op) &&
             op->getOperand(0).getType().isInteger(8);
    };
    Operation *op = term.getDefiningOp();
    bool isOwn = op && op->getBlock() == block && depth < kDeepest && (!depth || term.hasOneUse());
    if (isOwn && isa<arith::AddIOp>(op)) {
      for (Value operand : op->getOperands())
        add(operand, block, depth + 1);
    } else if (isOwn && isa<arith::MulIOp>(op) && llvm::all_of(op->getOperands(), isByte)) {
      Operation *lhs = op->getOperand(0).getDefiningOp(), *rhs = op->getOperand(1).getDefiningOp();
      products[{isa<arith::ExtSIOp>(lhs), isa<arith::ExtSIOp>(rhs)}].emplace_back(
          lhs->getOperand(0), rhs->getOperand(0));
    } else {
      others.push_back(term);
    }
  }
};
} // namespace

bool NvvmEmitter::tryDotProducts(Operation *op, Instances instances) {
  Value result = op->getResult(0);
  Operation *user = result.hasOneUse() ? *result.user_begin() : nullptr;
  bool isPartOfSum = isa_and_present<arith::AddIOp>(user) && user->getBlock() == op->getBlock();
  if (!result.getType().isInteger(32) || isPartOfSum)
    return false;
  ByteProducts sum;
  sum.add(result, op->getBlock());
  if (sum.products.empty() ||
      llvm::any_of(sum.products, [](auto &entry) { return entry.second.size() % 4 != 0; }))
    return false;
  for (Instance &instance : instances) {
    Value total = b.i32(0);
    for (Value term : sum.others)
      total = b.add(total, valueOf(term, instance));
    for (auto &[signs, factors] : sum.products) {
      std::string instruction =
          llvm::formatv("dp4a.{0}32.{1}32", signs.first ? "s" : "u", signs.second ? "s" : "u");
      auto word = [&](auto bytes) {
        return bitcast(pack(valuesOf(llvm::to_vector(bytes), instance)), b.getI32Type());
      };
      for (ArrayRef rest = factors; !rest.empty(); rest = rest.drop_front(4)) {
        ArrayRef four = rest.take_front(4);
        total = onWords(instruction, {word(llvm::make_first_range(four)),
                                      word(llvm::make_second_range(four)), total});
      }
    }
    instance.values[result] = total;
  }
  return true;
}

bool NvvmEmitter::tryPacked(Operation *op, Instances instances) {
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return tryFp8Pairs(op, instances) || tryWideningBfloats(op, instances);
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return tryIntegersToFloats(op, instances);
  if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp, arith::MaxNumFOp,
          arith::MinNumFOp, math::AbsFOp, math::FmaOp, arith::SelectOp>(op))
    return tryPairsOfHalves(op, instances);
  return isa<arith::AddIOp>(op) && tryDotProducts(op, instances);
}

} // namespace mlir::tile
