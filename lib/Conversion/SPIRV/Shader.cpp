#include "tile/Conversion/SPIRV/Shader.h"

#include "mlir/Conversion/ArithToSPIRV/ArithToSPIRV.h"
#include "mlir/Conversion/MathToSPIRV/MathToSPIRV.h"
#include "mlir/Conversion/SCFToSPIRV/SCFToSPIRV.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVOps.h"
#include "mlir/Dialect/SPIRV/IR/TargetAndABI.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"
#include "mlir/Target/SPIRV/Serialization.h"

namespace mlir::tile {

using Kind = WordArray::Kind;
constexpr auto kNoOrdering = spirv::MemorySemantics::None;

Operation *createShaderModule(ModuleOp module) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto needs = spirv::VerCapExtAttr::get(spirv::Version::V_1_3, {spirv::Capability::Shader},
                                         ArrayRef<spirv::Extension>(), b.getContext());
  return spirv::ModuleOp::create(b, spirv::AddressingModel::Logical, spirv::MemoryModel::GLSL450,
                                 needs);
}

LogicalResult finishShaderModule(Operation *shaders) {
  MLIRContext *context = shaders->getContext();
  auto environment = spirv::TargetEnvAttr::get(*cast<spirv::ModuleOp>(shaders).getVceTriple(),
                                               spirv::getDefaultResourceLimits(context));
  SPIRVTypeConverter converter(environment);
  ScfToSPIRVContext variables;
  RewritePatternSet patterns(context);
  arith::populateArithToSPIRVPatterns(converter, patterns);
  populateMathToSPIRVPatterns(converter, patterns);
  populateSCFToSPIRVPatterns(converter, variables, patterns);
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(shaders, *SPIRVConversionTarget::get(environment), std::move(patterns),
                             config);
}

FailureOr<std::string> writeShaders(ModuleOp module, bool asBinary) {
  auto all = module.getOps<spirv::ModuleOp>();
  if (!llvm::hasSingleElement(all))
    return emitError(module.getLoc(), "expected one 'spirv.module'; add --tile-compile");
  spirv::ModuleOp shaders = *all.begin();
  std::string code;
  if (!asBinary) {
    llvm::raw_string_ostream(code) << *shaders << "\n";
    return code;
  }
  SmallVector<uint32_t> words;
  if (failed(spirv::serialize(shaders, words)))
    return failure();
  return code.assign(reinterpret_cast<const char *>(words.data()), words.size_in_bytes());
}

Shader::Shader(Operation *shaders, ScalarBuilder &b, StringRef name, int64_t threads) : b(b) {
  b.setInsertionPointToEnd(cast<spirv::ModuleOp>(shaders).getBody());
  auto input = [&](spirv::BuiltIn builtin, Type type) {
    StringRef symbol = spirv::stringifyBuiltIn(builtin);
    if (auto known = cast<spirv::ModuleOp>(shaders).lookupSymbol<spirv::GlobalVariableOp>(symbol))
      return known;
    return spirv::GlobalVariableOp::create(
        b, spirv::PointerType::get(type, spirv::StorageClass::Input), symbol, builtin);
  };
  auto threadInput = input(spirv::BuiltIn::LocalInvocationIndex, b.getI32Type());
  auto blockInput = input(spirv::BuiltIn::WorkgroupId, VectorType::get(3, b.getI32Type()));
  auto entry = spirv::FuncOp::create(b, name, b.getFunctionType({}, {}));
  spirv::EntryPointOp::create(b, spirv::ExecutionModel::GLCompute, entry,
                              {SymbolRefAttr::get(threadInput), SymbolRefAttr::get(blockInput)});
  spirv::ExecutionModeOp::create(b, entry, spirv::ExecutionMode::LocalSize,
                                 {static_cast<int32_t>(threads), 1, 1});
  function = entry;
  b.setInsertionPointToStart(entry.addEntryBlock());
  b.setInsertionPoint(spirv::ReturnOp::create(b));
  thread = spirv::LoadOp::create(b, spirv::AddressOfOp::create(b, threadInput));
  Value block = spirv::LoadOp::create(b, spirv::AddressOfOp::create(b, blockInput));
  for (int32_t dim : {0, 1, 2})
    blocks.push_back(spirv::CompositeExtractOp::create(b, block, ArrayRef(dim)));
}

static bool isBound(const WordArray &array) { return array.kind <= Kind::Storage; }

void Shader::declare(WordArray &array) {
  using spirv::StorageClass;
  unsigned size = array.hasQuads ? 16 : 4, stride = isBound(array) ? size : 0;
  Type element = array.hasQuads ? Type(VectorType::get(4, b.getI32Type())) : b.getI32Type();
  auto length = static_cast<unsigned>(llvm::divideCeil(std::max<int64_t>(array.bytes, 1), size));
  Type type = array.kind == Kind::Storage ? Type(spirv::RuntimeArrayType::get(element, stride))
                                          : spirv::ArrayType::get(element, length, stride);
  if (isBound(array))
    type = spirv::StructType::get(type, {0});
  constexpr StorageClass kClasses[] = {StorageClass::Uniform, StorageClass::StorageBuffer,
                                       StorageClass::Workgroup, StorageClass::Function};
  type = spirv::PointerType::get(type, kClasses[static_cast<size_t>(array.kind)]);
  if (array.kind == Kind::Private) {
    array.variable = spirv::VariableOp::create(b, type, StorageClass::Function, Value());
    return;
  }
  ImplicitLocOpBuilder outside(b.getLoc(), function);
  std::string name =
      llvm::formatv("{0}_memory{1}", cast<spirv::FuncOp>(function).getName(), arrays++);
  auto global = isBound(array) ? spirv::GlobalVariableOp::create(
                                     outside, type, name, 0, static_cast<unsigned>(array.binding))
                               : spirv::GlobalVariableOp::create(outside, type, name);
  if (array.kind == Kind::Storage && !array.isWritten)
    global->setAttr("non_writable", b.getUnitAttr());
  array.variable = spirv::AddressOfOp::create(b, global);
}

Value Shader::pointerTo(const WordArray &array, ValueRange indices) {
  SmallVector<Value> path(indices);
  if (isBound(array))
    path.insert(path.begin(), spirv::ConstantOp::getZero(b.getI32Type(), b.getLoc(), b));
  return spirv::AccessChainOp::create(b, array.variable, path);
}

Value Shader::pointerToWord(const WordArray &array, Value index) {
  return array.hasQuads ? pointerTo(array, {b.div(index, 4), b.rem(index, 4)})
                        : pointerTo(array, index);
}

SmallVector<Value> Shader::load(const WordArray &array, Value index, int64_t count) {
  Value quad;
  if (array.hasQuads && count == 4)
    quad = spirv::LoadOp::create(b, pointerTo(array, index));
  return llvm::map_to_vector(llvm::seq(static_cast<int32_t>(count)), [&](int32_t word) -> Value {
    if (quad)
      return spirv::CompositeExtractOp::create(b, quad, ArrayRef(word));
    return spirv::LoadOp::create(b, pointerToWord(array, b.add(index, word)));
  });
}

void Shader::store(const WordArray &array, Value index, ValueRange words) {
  if (array.hasQuads) {
    Value quad = spirv::CompositeConstructOp::create(b, VectorType::get(4, b.getI32Type()), words);
    spirv::StoreOp::create(b, pointerTo(array, index), quad);
    return;
  }
  for (auto [word, value] : llvm::enumerate(words))
    spirv::StoreOp::create(b, pointerTo(array, b.add(index, static_cast<int64_t>(word))), value);
}

static spirv::Scope scopeOf(const WordArray &array) {
  return array.kind == Kind::Workgroup ? spirv::Scope::Workgroup : spirv::Scope::Device;
}

Value Shader::update(const WordArray &array, Value index, LLVM::AtomicBinOp operation,
                     Value operand) {
  Value pointer = pointerTo(array, index);
  auto make = [&]<typename Op>() -> Value {
    return Op::create(b, b.getI32Type(), pointer, scopeOf(array), kNoOrdering, operand);
  };
  switch (operation) {
  case LLVM::AtomicBinOp::add:
    return make.operator()<spirv::AtomicIAddOp>();
  case LLVM::AtomicBinOp::_and:
    return make.operator()<spirv::AtomicAndOp>();
  case LLVM::AtomicBinOp::_or:
    return make.operator()<spirv::AtomicOrOp>();
  case LLVM::AtomicBinOp::_xor:
    return make.operator()<spirv::AtomicXorOp>();
  case LLVM::AtomicBinOp::umax:
    return make.operator()<spirv::AtomicUMaxOp>();
  case LLVM::AtomicBinOp::umin:
    return make.operator()<spirv::AtomicUMinOp>();
  default:
    return make.operator()<spirv::AtomicExchangeOp>();
  }
}

Value Shader::compareExchange(const WordArray &array, Value index, Value expected, Value desired) {
  return spirv::AtomicCompareExchangeOp::create(b, b.getI32Type(), pointerTo(array, index),
                                                scopeOf(array), kNoOrdering, kNoOrdering, desired,
                                                expected);
}

void Shader::barrier(bool ordersStorage) {
  using spirv::MemorySemantics;
  spirv::ControlBarrierOp::create(
      b, spirv::Scope::Workgroup, spirv::Scope::Workgroup,
      MemorySemantics::AcquireRelease | MemorySemantics::WorkgroupMemory |
          (ordersStorage ? MemorySemantics::UniformMemory : kNoOrdering));
}

} // namespace mlir::tile
