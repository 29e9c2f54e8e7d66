#include "tile/Conversion/NVVM/NvvmEmitter.h"

namespace mlir::tile {

static std::string constraintFor(Type type) {
  if (type.isF32())
    return "f";
  if (type.isF64())
    return "d";
  if (type.isInteger(1))
    return "b";
  return bytesOf(type) == 2 ? "h" : bytesOf(type) == 4 ? "r" : "l";
}

std::string InlinePtx::output(Type type) {
  outputTypes.push_back(type);
  // Text of several instructions may write an output before it has read all the inputs.
  outputConstraints.push_back("=&" + constraintFor(type));
  return "$" + std::to_string(outputTypes.size() - 1);
}

std::string InlinePtx::update(Value value) {
  tied.emplace_back(outputTypes.size(), value);
  std::string placeholder = output(value.getType());
  outputConstraints.back() = "=" + constraintFor(value.getType());
  return placeholder;
}

std::string InlinePtx::input(Value value) {
  auto pointer = dyn_cast<LLVM::LLVMPointerType>(value.getType());
  if (pointer && pointer.getAddressSpace() == static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared))
    value = LLVM::PtrToIntOp::create(b, b.getI32Type(), value);
  inputValues.push_back(value);
  inputConstraints.push_back(constraintFor(value.getType()));
  return "$" + std::to_string(outputTypes.size() + inputValues.size() - 1);
}

std::string InlinePtx::list(ArrayRef<std::string> placeholders) {
  return "{" + llvm::join(placeholders, ", ") + "}";
}

std::string InlinePtx::inputs(ValueRange values) {
  return list(llvm::map_to_vector(values, [&](Value value) { return input(value); }));
}

SmallVector<Value> InlinePtx::emit(const Twine &text, bool isPure) {
  SmallVector<std::string> constraints = outputConstraints;
  llvm::append_range(constraints, inputConstraints);
  for (auto [position, value] : tied) {
    constraints.push_back(std::to_string(position));
    inputValues.push_back(value);
  }
  if (!isPure)
    constraints.push_back("~{memory}");

  SmallVector<Type> results = outputTypes;
  if (outputTypes.size() > 1)
    results = {LLVM::LLVMStructType::getLiteral(b.getContext(), outputTypes)};
  auto op =
      LLVM::InlineAsmOp::create(b, results, inputValues, text.str(), llvm::join(constraints, ","),
                                /*has_side_effects=*/!isPure, /*is_align_stack=*/false,
                                LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
  if (outputTypes.size() <= 1)
    return op->getResults();
  return llvm::map_to_vector(llvm::seq<int64_t>(static_cast<int64_t>(outputTypes.size())),
                             [&](int64_t index) -> Value {
                               return LLVM::ExtractValueOp::create(b, op->getResult(0), index);
                             });
}

} // namespace mlir::tile
