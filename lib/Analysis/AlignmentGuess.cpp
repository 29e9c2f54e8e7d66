#include "tile/Analysis/AlignmentGuess.h"

namespace mlir::tile {

static int64_t assumedMultipleOf(Value value) {
  IntegerAttr multiple;
  if (Operation *op = value.getDefiningOp())
    multiple = op->getAttrOfType<IntegerAttr>(kAssumedMultipleAttr);
  else if (auto function = dyn_cast<func::FuncOp>(value.getParentBlock()->getParentOp()))
    multiple = function.getArgAttrOfType<IntegerAttr>(cast<BlockArgument>(value).getArgNumber(),
                                                      kAssumedMultipleAttr);
  return multiple && value.getType().isIntOrIndex() ? multipleOfConstant(multiple.getInt()) : 1;
}

AlignmentGuess AlignmentGuess::of(Operation *statement) {
  // Past this many values a guess is only missed.
  constexpr size_t kMostValues = 512;
  SetVector<Value> inputs(statement->operand_begin(), statement->operand_end());
  getUsedValuesDefinedAbove(statement->getRegions(), inputs);
  AlignmentGuess guess;
  IntegerFacts known;
  for (size_t next = 0; next < std::min(inputs.size(), kMostValues); ++next) {
    Value value = inputs[next];
    Operation *op = value.getDefiningOp();
    if (auto tensor = dyn_cast_if_present<FromAddressOp>(op)) {
      if (known.multipleOf(tensor.getAddress()) < kAlignedBytes)
        guess.tensors.push_back(value);
    } else if (int64_t multiple = assumedMultipleOf(value);
               multiple > 1 && multiple > known.multipleOf(value)) {
      guess.multiples.emplace_back(value, multiple);
    } else if (op && op->getNumRegions() == 0 && isMemoryEffectFree(op)) {
      inputs.insert_range(op->getOperands());
    }
  }
  return guess;
}

IntegerFacts AlignmentGuess::facts() const {
  IntegerFacts assumed;
  for (Value tensor : tensors)
    assumed.assumeAligned(tensor);
  for (auto [value, multiple] : multiples)
    assumed.assumeMultiple(value, multiple);
  return assumed;
}

} // namespace mlir::tile
