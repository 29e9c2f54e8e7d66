#include "tile/Analysis/LinearForms.h"
#include "tile/Analysis/SharedLayouts.h"
#include "tile/Conversion/Common/Emitter.h"

namespace mlir::tile {

namespace {
/// An integer as a run-time part, which may be null, plus a constant.
struct Split {
  Value dynamic;
  int64_t constant = 0;
};
} // namespace

static Value sumOf(ScalarBuilder &b, Value lhs, Value rhs) {
  return lhs && rhs ? b.add(lhs, rhs) : lhs ? lhs : rhs;
}

/// The unrolled iterations of a loop differ only in constants, and so come to share the rest.
static Split splitConstant(ScalarBuilder &b, Value value) {
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return {{}, *known};
  auto add = value.getDefiningOp<arith::AddIOp>();
  if (!add || !add.hasNoSignedWrap())
    return {value};
  Split lhs = splitConstant(b, add.getLhs()), rhs = splitConstant(b, add.getRhs());
  // Taking out a constant of the other sign could make the rest overflow.
  if (lhs.constant < 0 || rhs.constant < 0 || lhs.constant + rhs.constant == 0)
    return {value};
  return {sumOf(b, lhs.dynamic, rhs.dynamic), lhs.constant + rhs.constant};
}

Value Emitter::baseOf(Value buffer, Instance &instance) {
  Value root = rootOf(buffer);
  if (!isa<BlockArgument>(root))
    return valueOf(root, instance);
  return parameter(hostAddressOf(root),
                   LLVM::LLVMPointerType::get(b.getContext(), globalAddressSpace()));
}

Value Emitter::sizeOf(Value buffer, int64_t dim, Instance &instance) {
  ShapedType type = shapedTypeOf(buffer);
  if (!type.isDynamicDim(dim))
    return b.i64(type.getDimSize(dim));
  // The sizes of either op follow its first operand.
  if (isa_and_present<ViewOp, FromAddressOp>(buffer.getDefiningOp()))
    return b.resize(
        valueOf(buffer.getDefiningOp()->getOperand(1 + type.getDynamicDimIndex(dim)), instance),
        b.getI64Type());
  return parameter(*hostSizeOf(buffer, dim), b.getI64Type());
}

Value Emitter::strideOf(Value buffer, int64_t dim, Instance &instance) {
  auto type = dyn_cast<MemRefType>(buffer.getType());
  if (!type)
    return b.i64(ShapedType::getNumElements(shapedTypeOf(buffer).getShape().drop_front(dim + 1)));
  SmallVector<int64_t> strides = type.getStridesAndOffset().first;
  if (ShapedType::isStatic(strides[dim]))
    return b.i64(strides[dim]);
  if (auto tensor = buffer.getDefiningOp<FromAddressOp>(); tensor && !type.getLayout().isIdentity())
    return valueOf(tensor.getDynamicStrides()[llvm::count_if(ArrayRef(strides).take_front(dim),
                                                             ShapedType::isDynamic)],
                   instance);
  if (isa<BlockArgument>(buffer))
    return parameter(*hostStrideOf(buffer, dim), b.getI64Type());
  Value size = sizeOf(buffer, dim + 1, instance);
  return b.mul(size, strideOf(buffer, dim + 1, instance));
}

static Value advance(ScalarBuilder &b, Value pointer, Type element, Value count) {
  return count ? LLVM::GEPOp::create(b, pointer.getType(), element, pointer, count) : pointer;
}

/// The address of an element of a shared buffer with any layout.
static Address addressByDigits(ScalarBuilder &b, Value base, Value buffer, ValueRange given) {
  SharedLayout layout = sharedLayoutOf(buffer);
  ShapedType type = shapedTypeOf(buffer);
  SmallVector<Value> indices(given);
  auto dimensions = layout.byDimension(type.getShape(), elementBytes(buffer));
  if (!dimensions) {
    Value position = b.i32(0);
    for (auto [index, size] : llvm::zip(given, type.getShape()))
      position = b.add(b.mul(position, size), index);
    indices = {position};
    dimensions = layout.byDimension(type.getNumElements(), elementBytes(buffer));
  }

  Value sum = b.i32(0), flips = sum;
  int64_t constant = 0;
  for (auto [digits, index] :
       llvm::zip(dimensions.value_or(SmallVector<AddressDigits>()), indices)) {
    if (digits.empty())
      continue;
    int64_t period = 1;
    for (const AddressDigit &digit : ArrayRef(digits).drop_back())
      period *= digit.radix;
    // Whole steps of the top digit only add a constant, if no flip reaches them. What remains of
    // the index may then be negative, which shifts and masks get right.
    const AddressDigit &top = digits.back();
    bool peels =
        llvm::isPowerOf2_64(period) && top.flip == 0 && top.stride % layout.flipPeriod() == 0;
    Split split = peels ? splitConstant(b, index) : Split{index};
    constant += llvm::divideFloorSigned(split.constant, period) * top.stride;
    Value rest = b.i32(llvm::mod(split.constant, period));
    rest = split.dynamic ? b.add(b.resize(split.dynamic, b.getI32Type()), rest) : rest;
    for (const AddressDigit &digit : digits) {
      Value value = &digit == &top ? rest : b.rem(rest, digit.radix);
      sum = b.add(sum, b.mul(value, digit.stride));
      flips = b.createOrFold<arith::XOrIOp>(flips, b.mul(value, digit.flip));
      if (&digit != &top)
        rest = peels ? b.createOrFold<arith::ShRSIOp>(rest, b.i32(llvm::Log2_64(digit.radix)))
                     : b.div(rest, digit.radix);
    }
  }
  Value offset = b.createOrFold<arith::XOrIOp>(sum, flips);
  if (std::optional<int64_t> known = getConstantIntValue(offset))
    return {base, constant + *known};
  return {advance(b, base, b.getI8Type(), offset), constant};
}

Address Emitter::addressOf(Value buffer, ValueRange indices, Instance &instance) {
  if (auto subview = buffer.getDefiningOp<memref::SubViewOp>()) {
    Window window = Window::of(buffer);
    if (ShapedType::isDynamicShape(window.steps))
      fail(subview, "has a run-time stride, which kernels do not support");
    return addressOf(window.buffer, indicesAt(window, indices, instance), instance);
  }
  Value base = baseOf(buffer, instance);
  if (swizzleOf(buffer))
    return swizzledAddress(base, buffer, indices);
  if (!isRowMajor(buffer))
    return addressByDigits(b, base, buffer, indices);

  // Half the range leaves room for the part that is split off.
  ShapedType type = shapedTypeOf(buffer);
  auto memref = dyn_cast<MemRefType>(type);
  bool isSmall = chip.isGpu() && type.hasStaticShape() &&
                 (!memref || memref.getLayout().isIdentity()) &&
                 totalBytes(buffer) < (int64_t{1} << 30);
  Type offsetType = isSmall ? b.getI32Type() : b.getI64Type();
  Value shared, own;
  int64_t constant = 0;
  for (auto [dim, index] : llvm::enumerate(indices)) {
    Split split = splitConstant(b, index);
    Value stride = strideOf(buffer, static_cast<int64_t>(dim), instance);
    std::optional<int64_t> known = getConstantIntValue(stride);
    if (split.dynamic) {
      Value wide = b.resize(split.dynamic, offsetType);
      shared = sumOf(b, shared, known ? b.mul(wide, *known) : b.mul(wide, stride));
    }
    if (known)
      constant += split.constant * *known;
    else if (split.constant != 0)
      own = sumOf(b, own, b.mul(stride, split.constant));
  }
  Type element = storedType(buffer);
  return {advance(b, advance(b, base, element, shared), element, own), constant * bytesOf(element)};
}

Address Emitter::swizzledAddress(Value base, Value buffer, ValueRange indices) {
  constexpr int64_t kRowsPerPattern = 8;
  ArrayRef<int64_t> shape = shapedTypeOf(buffer).getShape();
  size_t rank = shape.size();
  int64_t width = swizzleOf(buffer), bytes = elementBytes(buffer);
  int64_t atomWidth = width / bytes, atomColumnBytes = shape[rank - 2] * width;

  // Whole atom columns and whole patterns only add a constant.
  int64_t constant = 0;
  auto peel = [&](Value index, int64_t period, int64_t periodBytes) {
    Split split = splitConstant(b, index);
    constant += llvm::divideFloorSigned(split.constant, period) * periodBytes;
    Value rest = b.i32(llvm::mod(split.constant, period));
    return split.dynamic ? b.add(b.resize(split.dynamic, b.getI32Type()), rest) : rest;
  };
  auto shift = [&](Value value, int64_t divisor) {
    return b.createOrFold<arith::ShRSIOp>(value, b.i32(llvm::Log2_64(divisor)));
  };
  auto low = [&](Value value, int64_t count) {
    return b.createOrFold<arith::AndIOp>(value, b.i32(count - 1));
  };
  Value column = peel(indices[rank - 1], atomWidth, atomColumnBytes);
  Value rowStart = b.mul(peel(indices[rank - 2], kRowsPerPattern, kRowsPerPattern * width), width);
  // The hardware XORs the number of the 16-byte chunk with that of the 128-byte line.
  Value twist = b.mul(low(shift(rowStart, 128), width / 16), 16);
  Value offset = b.add(b.mul(shift(column, atomWidth), atomColumnBytes), rowStart);
  offset =
      b.add(offset, b.createOrFold<arith::XOrIOp>(b.mul(low(column, atomWidth), bytes), twist));
  for (size_t dim = 0; dim + 2 < rank; ++dim) {
    int64_t stride = ShapedType::getNumElements(shape.drop_front(dim + 1)) * bytes;
    offset = b.add(offset, b.mul(peel(indices[dim], 1, stride), stride));
  }
  if (std::optional<int64_t> known = getConstantIntValue(offset))
    return {base, constant + *known};
  return {advance(b, base, b.getI8Type(), offset), constant};
}

Value Emitter::pointerTo(Address address) {
  if (address.offset == 0)
    return address.base;
  return advance(b, address.base, b.getI8Type(), b.number(address.offset));
}

SmallVector<Value> Emitter::indicesAt(const Window &window, ValueRange position,
                                      Instance &instance) {
  SmallVector<Value> indices;
  for (OpFoldResult start : window.origin)
    indices.push_back(isa<Value>(start) ? valueOf(cast<Value>(start), instance)
                                        : b.number(*getConstantIntValue(start)));
  for (auto [dim, step, offset] : llvm::zip(window.dims, window.steps, position))
    indices[dim] = addExactly(indices[dim], b.mul(offset, step));
  return indices;
}

SmallVector<Value> Emitter::boundsChecks(Operation *access, Value buffer,
                                         ValueRange originalIndices, Instance &instance) {
  SmallVector<Value> checks;
  if (spaceOf(buffer) != Space::Global || buffer.getDefiningOp<memref::SubViewOp>() ||
      hasOption(kernel, "disable_bounds_checks"))
    return checks;
  for (auto [position, original] : llvm::enumerate(originalIndices)) {
    auto dim = static_cast<int64_t>(position);
    if (isWithinSize(buffer, dim, original, facts))
      continue;
    // That test folds away under its branch, and still guards a load that is made without it.
    if (Value own = ownBoundsCheck(access, buffer, dim, original, facts)) {
      checks.push_back(valueOf(own, instance));
      continue;
    }
    // As an unsigned number, a negative index is past every size that its type can express.
    Value index = valueOf(original, instance);
    Value bound = sizeOf(buffer, dim, instance);
    if (index.getType().isInteger(32))
      bound = b.resize(b.min(bound, b.i64(int64_t{1} << 31)), b.getI32Type());
    checks.push_back(b.compare(arith::CmpIPredicate::ult, index, bound));
  }
  return checks;
}

Type Emitter::storedType(Value buffer) {
  Type type = lowered(getValueType(buffer.getType()));
  return type.isInteger(1) ? b.getI8Type() : type;
}

Value Emitter::toStored(Value value) {
  return value.getType().isInteger(1) ? b.convert(value, value.getType(), b.getI8Type()) : value;
}

Value Emitter::fromStored(Value value, Value buffer) {
  return b.convert(value, value.getType(), lowered(getValueType(buffer.getType())));
}

Value Emitter::fillOf(LoadOp load) {
  return lowered(load.getFill() ? load.getFillAttr() : b.getZeroAttr(load.getType()));
}

Value Emitter::allocateOnStack(Value buffer) {
  constexpr unsigned kAlignment = 64;
  return atEntry([&]() -> Value {
    locate(buffer.getDefiningOp(), buffer);
    return LLVM::AllocaOp::create(
        b, LLVM::LLVMPointerType::get(b.getContext(), stackAddressSpace()), storedType(buffer),
        b.i32(shapedTypeOf(buffer).getNumElements()), chip.isGpu() ? chip.vectorBytes : kAlignment);
  });
}

} // namespace mlir::tile
