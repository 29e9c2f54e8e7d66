// Carries out the plan of a conversion that needs no shared memory.

#include "tile/Analysis/Ownership.h"
#include "tile/Conversion/GPU/GpuEmitter.h"

namespace mlir::tile {

static Value evaluate(ScalarBuilder &b, const ThreadFunction &function, Value thread,
                      int64_t warpSize) {
  auto shifted = [&](Value value, int64_t shift) {
    return shift < 0 ? b.div(value, int64_t{1} << -shift) : b.mul(value, int64_t{1} << shift);
  };
  Value result = b.i32(0);
  auto flip = [&](Value bits, int64_t mask) {
    result =
        b.createOrFold<arith::XOrIOp>(result, b.createOrFold<arith::AndIOp>(bits, b.i32(mask)));
  };
  for (auto [shift, mask] : function.terms)
    flip(shifted(thread, shift), mask);
  for (const auto &[bit, masks] : function.lookups) {
    Value lanes;
    for (auto [warp, mask] : llvm::enumerate(masks)) {
      Value isIt = lanes ? b.equal(b.div(thread, warpSize), static_cast<int64_t>(warp)) : Value();
      lanes = b.select(isIt, b.i64(static_cast<int64_t>(mask)), lanes);
    }
    Value lane = b.resize(b.rem(thread, warpSize), b.getI64Type());
    Value isSet = b.resize(arith::ShRUIOp::create(b, lanes, lane), b.getI1Type());
    flip(b.select(isSet, b.i32(-1), b.i32(0)), int64_t{1} << bit);
  }
  // The constant comes last, so that functions which differ only in it share the rest.
  return b.createOrFold<arith::XOrIOp>(result, b.i32(function.constant));
}

void GpuEmitter::emitConvertLayout(ConvertLayoutOp op) {
  ConversionPlan plan = planOf(op, chip.warpSize);
  if (plan.method == ConversionPlan::Method::SharedMemory)
    return fail(op, "needs shared memory; run --tile-lower-layout-conversions first");
  Value thread = threadWithin(op);
  auto functions = llvm::map_to_vector(plan.functions, [&](const ThreadFunction &function) {
    return evaluate(b, function, thread, chip.warpSize);
  });

  // Several elements travel as one integer.
  SmallVector<Value> values;
  Type packedType;
  for (const ConversionPlan::Word &word : plan.sources) {
    Value packed = pack(
        llvm::map_to_vector(word, [&](int64_t reg) { return readRegister(op.getSource(), reg); }));
    packedType = packed.getType();
    bool staysPacked = word.size() == 1 || plan.steps.empty();
    values.push_back(staysPacked ? packed
                                 : bitcast(packed, b.getIntegerType(8 * bytesOf(packedType))));
  }
  for (auto [kind, function, operand, otherwise] : plan.steps)
    values.push_back(
        kind == ConversionPlan::Step::Kind::Shuffle
            ? shuffle(ShuffleMode::Index, values[operand], functions[function], chip.warpSize)
            : b.select(b.equal(functions[function], 1), values[operand], values[otherwise]));
  for (const auto &[registers, value] : plan.results)
    for (auto [reg, element] : llvm::zip(registers, unpack(bitcast(values[value], packedType))))
      writeRegister(op.getDest(), reg, element);
}

} // namespace mlir::tile
