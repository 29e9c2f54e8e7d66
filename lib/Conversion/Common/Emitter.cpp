// The function, its parameters and its control flow.

#include "tile/Conversion/Common/Emitter.h"

#include "tile/Analysis/Aliases.h"

namespace mlir::tile {

Emitter::Emitter(KernelOp kernel, const Chip &chip)
    : kernel(kernel), chip(chip), b(kernel->getParentOp()), effects(Effects::of(kernel)),
      seesOtherKernels(containsOp(kernel, acquires) ||
                       containsOp(kernel, llvm::IsaPred<AwaitPredecessorOp>)) {
  b.setLoc(kernel.getLoc());
}

Type Emitter::typeOf(const LaunchPlan::Parameter &parameter) {
  if (parameter.type == kTensorMapType)
    return LLVM::LLVMPointerType::get(b.getContext());
  Value argument = argumentBehind(parameter.value, kernel);
  if (!argument)
    return parameter.type == "i32" ? b.getI32Type() : b.getI64Type();
  if (isa<ShapedType>(argument.getType()))
    return LLVM::LLVMPointerType::get(b.getContext(), globalAddressSpace());
  return argument.getType().isInteger(1) ? b.getI8Type() : lowered(argument.getType());
}

LogicalResult Emitter::emit(const LaunchPlan &launch) {
  plan = &launch;
  Type nothing = LLVM::LLVMVoidType::get(b.getContext());
  function = LLVM::LLVMFuncOp::create(b, launch.name, LLVM::LLVMFunctionType::get(nothing, {}));
  b.setInsertionPointToStart(function.addEntryBlock(b));
  received = receive(llvm::map_to_vector(
      launch.parameters, [&](const LaunchPlan::Parameter &each) { return typeOf(each); }));
  function.setFunctionType(
      LLVM::LLVMFunctionType::get(nothing, llvm::to_vector(function.front().getArgumentTypes())));
  entryEnd = b.i32(0).getDefiningOp();
  emitKernel();
  LLVM::ReturnOp::create(b, kernel.getLoc(), ValueRange());
  return failure(hasFailed);
}

void Emitter::fail(Operation *op, const Twine &message) {
  if (!std::exchange(hasFailed, true))
    op->emitOpError(message);
}

Value Emitter::atEntry(function_ref<Value()> build) {
  OpBuilder::InsertionGuard guard(b);
  Location loc = b.getLoc();
  b.setInsertionPoint(entryEnd);
  Value value = build();
  b.setLoc(loc);
  return value;
}

Value Emitter::parameter(const HostValue &value, Type type) {
  if (std::optional<size_t> position = plan->positionOf(value))
    return received[*position];
  fail(kernel, "needs " + keyOf(value) + ", which its plan lacks; run --tile-plan-launch again");
  return atEntry([&] { return undefined(type); });
}

void Emitter::locate(Operation *op, Value buffer) {
  b.setLoc(NameLoc::get(b.getStringAttr(bareNameOf(buffer)), op->getLoc()));
}

LLVM::LLVMFuncOp Emitter::declare(StringRef name, Type result, ArrayRef<Type> arguments,
                                  bool isVariadic) {
  if (auto known = function->getParentOfType<ModuleOp>().lookupSymbol<LLVM::LLVMFuncOp>(name))
    return known;
  OpBuilder builder(function);
  return LLVM::LLVMFuncOp::create(
      builder, b.getLoc(), name,
      LLVM::LLVMFunctionType::get(result ? result : LLVM::LLVMVoidType::get(b.getContext()),
                                  arguments, isVariadic));
}

Value Emitter::stringConstant(StringRef text) {
  auto module = function->getParentOfType<ModuleOp>();
  std::string name = "text_" + std::to_string(llvm::range_size(module.getOps<LLVM::GlobalOp>()));
  std::string terminated = text.str() + '\0';
  OpBuilder builder(function);
  auto global = LLVM::GlobalOp::create(
      builder, b.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), terminated.size()),
      /*isConstant=*/true, LLVM::Linkage::Internal, name, b.getStringAttr(terminated),
      /*alignment=*/0, constantAddressSpace());
  Value address = LLVM::AddressOfOp::create(b, global);
  return b.createOrFold<LLVM::AddrSpaceCastOp>(LLVM::LLVMPointerType::get(b.getContext()), address);
}

void Emitter::bindBlockIndices(ValueRange indices) {
  for (auto [original, index] : llvm::zip(kernel.getBody()->getArguments(), indices))
    uniform.values[original] = index;
}

Value Emitter::valueOf(Value original, Instance &instance) {
  if (Value value = instance.values.lookup(original))
    return value;
  if (Value value = uniform.values.lookup(original))
    return value;
  if (kernel.getBodyRegion().isAncestor(original.getParentRegion()))
    return undefined(lowered(original.getType())); // Its op has been refused.

  // The kernel repeats what the function around it computes from the arguments.
  return atEntry([&] {
    if (isa<BlockArgument>(original)) {
      Type type = original.getType().isInteger(1) ? b.getI8Type() : lowered(original.getType());
      Value value = parameter(*hostValueOf(original), type);
      return uniform.values[original] =
                 original.getType().isInteger(1) ? b.convert(value, type, b.getI1Type()) : value;
    }
    emitOp(original.getDefiningOp(), uniform);
    Value value = uniform.values.lookup(original);
    return value ? value : undefined(lowered(original.getType()));
  });
}

SmallVector<Value> Emitter::valuesOf(ValueRange originals, Instance &instance) {
  return llvm::map_to_vector(originals,
                             [&](Value original) { return valueOf(original, instance); });
}

void Emitter::emitBlock(Block &block, Instances instances) {
  for (Operation &op : block)
    if (!op.hasTrait<OpTrait::IsTerminator>())
      emitOp(&op, instances);
}

void Emitter::emitOp(Operation *op, Instances instances) {
  b.setLoc(op->getLoc());
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return emitFor(loop, instances);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return emitBranch(branch, instances);
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return emitWhile(loop, instances.front());
  // Accesses look through these.
  if (isa<SliceOp, ViewOp, SlotViewOp, memref::SubViewOp>(op))
    return;
  if (isa<WarpSizeOp>(op)) {
    uniform.values[op->getResult(0)] = atEntry([&] { return b.i32(chip.lanes()); });
    return;
  }
  if (auto origin = dyn_cast<GridOriginOp>(op)) {
    uniform.values[origin] = parameter(hostOriginOf(origin), b.getI32Type());
    return;
  }
  if (auto tensor = dyn_cast<FromAddressOp>(op)) {
    Type pointer = LLVM::LLVMPointerType::get(b.getContext(), globalAddressSpace());
    for (Instance &instance : instances) {
      Value base = LLVM::IntToPtrOp::create(b, pointer, valueOf(tensor.getAddress(), instance));
      instance.values[tensor] = base;
    }
    return;
  }
  if (auto element = dyn_cast<AddressOp>(op)) {
    for (Instance &instance : instances) {
      Address where =
          addressOf(element.getBuffer(), valuesOf(element.getIndices(), instance), instance);
      Value number = LLVM::PtrToIntOp::create(b, b.getI64Type(), pointerTo(where));
      instance.values[element] = number;
    }
    return;
  }
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
      !isa<ModOp, memref::DimOp>(op))
    return emitTileOp(op, instances);
  for (Instance &instance : instances)
    emitScalar(op, instance);
}

/// Gives each instance its share of `values`, which has all of the first instance's, then the
/// next's.
static void scatter(ValueRange originals, ValueRange values, Instances instances) {
  for (auto [index, value] : llvm::enumerate(values))
    instances[index / originals.size()].values[originals[index % originals.size()]] = value;
}

void Emitter::emitFor(scf::ForOp loop, Instances instances) {
  auto gather = [&](ValueRange originals) {
    SmallVector<Value> values;
    for (Instance &instance : instances)
      llvm::append_range(values, valuesOf(originals, instance));
    return values;
  };
  auto body = [&](OpBuilder &, Location, Value index, ValueRange carried) {
    for (Instance &instance : instances)
      instance.values[loop.getInductionVar()] = index;
    scatter(loop.getRegionIterArgs(), carried, instances);
    emitBlock(*loop.getBody(), instances);
    scf::YieldOp::create(b, loop.getLoc(), gather(loop.getYieldedValues()));
  };
  SmallVector<Value> bounds =
      valuesOf({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()}, instances.front());
  auto copy =
      scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], gather(loop.getInitArgs()), body);
  scatter(loop.getResults(), copy.getResults(), instances);
  if (chip.isGpu())
    requestUnrolling(loop, copy);
}

void Emitter::emitBranch(scf::IfOp branch, Instances instances) {
  auto side = [&](Region &region) {
    SmallVector<Value> results;
    if (region.empty())
      return results;
    emitBlock(region.front(), instances);
    for (Instance &instance : instances)
      llvm::append_range(results,
                         valuesOf(region.front().getTerminator()->getOperands(), instance));
    return results;
  };
  Value condition = valueOf(branch.getCondition(), instances.front());
  // An idle instance computes on undefined registers, and LLVM may not branch on those.
  if (llvm::any_of(instances,
                   [](const Instance &instance) { return !instance.conditions.empty(); }))
    condition = LLVM::FreezeOp::create(b, condition);
  SmallVector<Value> results = b.branch(
      condition, [&] { return side(branch.getThenRegion()); },
      [&] { return side(branch.getElseRegion()); });
  scatter(branch.getResults(), results, instances);
}

void Emitter::emitWhile(scf::WhileOp loop, Instance &instance) {
  auto before = [&](OpBuilder &, Location loc, ValueRange carried) {
    scatter(loop.getBeforeArguments(), carried, instance);
    emitBlock(*loop.getBeforeBody(), instance);
    scf::ConditionOp condition = loop.getConditionOp();
    scf::ConditionOp::create(b, loc, valueOf(condition.getCondition(), instance),
                             valuesOf(condition.getArgs(), instance));
  };
  auto after = [&](OpBuilder &, Location loc, ValueRange carried) {
    scatter(loop.getAfterArguments(), carried, instance);
    emitBlock(*loop.getAfterBody(), instance);
    scf::YieldOp::create(b, loc, valuesOf(loop.getYieldOp().getOperands(), instance));
  };
  auto types = llvm::map_to_vector(loop.getResultTypes(), [&](Type type) { return lowered(type); });
  auto copy = scf::WhileOp::create(b, types, valuesOf(loop.getInits(), instance), before, after);
  scatter(loop.getResults(), copy.getResults(), instance);
}

} // namespace mlir::tile
