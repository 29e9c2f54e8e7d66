// The chip's own conversions of fp8, each of which takes two values.

#include "tile/Conversion/NVVM/NvvmEmitter.h"

namespace mlir::tile {

static StringRef formatOf(Type type) { return isa<Float8E5M2Type>(type) ? "e5m2" : "e4m3"; }

bool NvvmEmitter::convertsInHardware(Type type) const {
  return chip.has(Feature::Fp8Conversion) && isa<Float8E4M3FNType, Float8E5M2Type>(type);
}

SmallVector<Value> NvvmEmitter::narrowPair(Value first, Value second, Type to) {
  InlinePtx ptx(b);
  std::string pair = ptx.output(b.getI16Type()), upper = ptx.input(second),
              lower = ptx.input(first);
  std::string text =
      llvm::formatv("cvt.rn.satfinite.{0}x2.f32 {1}, {2}, {3};", formatOf(to), pair, upper, lower);
  return unpack(
      bitcast(ptx.emit(text, /*isPure=*/true).front(), VectorType::get(2, b.getI8Type())));
}

SmallVector<Value> NvvmEmitter::widenPair(Value first, Value second, Type from) {
  Value bytes = bitcast(pack({first, second}), b.getI16Type());
  InlinePtx ptx(b);
  std::string halves = ptx.output(b.getI32Type()), pair = ptx.input(bytes);
  std::string text = llvm::formatv("cvt.rn.f16x2.{0}x2 {1}, {2};", formatOf(from), halves, pair);
  return unpack(
      bitcast(ptx.emit(text, /*isPure=*/true).front(), VectorType::get(2, b.getF16Type())));
}

Value NvvmEmitter::narrow(Value value, Type to) {
  return convertsInHardware(to) ? narrowPair(value, value, to).front()
                                : GpuEmitter::narrow(value, to);
}

Value NvvmEmitter::widen(Value bits, Type from) {
  if (!convertsInHardware(from))
    return GpuEmitter::widen(bits, from);
  return b.convert(widenPair(bits, bits, from).front(), b.getF16Type(), b.getF32Type());
}

bool NvvmEmitter::tryFp8Pairs(Operation *op, Instances instances) {
  if (instances.size() % 2 != 0)
    return false;
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  bool widens = convertsInHardware(from) && !isEmulated(to);
  if (!widens && (!convertsInHardware(to) || isEmulated(from)))
    return false;
  for (; !instances.empty(); instances = instances.drop_front(2)) {
    Value first = valueOf(op->getOperand(0), instances[0]),
          second = valueOf(op->getOperand(0), instances[1]);
    auto single = [&](Value value) { return b.convert(value, from, b.getF32Type()); };
    SmallVector<Value> results = widens ? widenPair(first, second, from) : SmallVector<Value>();
    if (!widens) {
      first = single(first);
      results = narrowPair(first, single(second), to);
    }
    for (auto [instance, value] : llvm::zip(instances.take_front(2), results))
      instance.values[op->getResult(0)] = widens ? b.convert(value, b.getF16Type(), to) : value;
  }
  return true;
}

} // namespace mlir::tile
