#include "tile/Conversion/Common/LaunchPlan.h"

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

using llvm::json::Array;

static int64_t positionOf(Value argument) { return cast<BlockArgument>(argument).getArgNumber(); }

FailureOr<HostValue> hostValueOf(Value value) {
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return HostValue(value.getType().isInteger(1) ? -*known : *known);
  Operation *op = value.getDefiningOp();
  if (!op)
    return HostValue(Array{"scalar", positionOf(value)});
  if (auto dim = dyn_cast<memref::DimOp>(op); dim && dim.getConstantIndex())
    return hostSizeOf(dim.getSource(), *dim.getConstantIndex());
  if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op))
    return hostValueOf(op->getOperand(0));

  StringRef name = op->getName().stripDialect();
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    name = arith::stringifyCmpIPredicate(compare.getPredicate());
  else if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::FloorDivSIOp,
                arith::CeilDivSIOp, ModOp, arith::MinSIOp, arith::MaxSIOp, arith::ShLIOp,
                arith::ShRSIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::DivUIOp,
                arith::RemUIOp, arith::MinUIOp, arith::MaxUIOp, arith::ShRUIOp, math::AbsIOp,
                arith::SelectOp>(op))
    return emitError(op->getLoc(),
                     "a grid or a tensor's shape is computed before the launch, so it "
                     "can use only integer arithmetic on sizes and scalar arguments");
  Array call{name.str()};
  for (Value operand : op->getOperands()) {
    FailureOr<HostValue> argument = hostValueOf(operand);
    if (failed(argument))
      return failure();
    call.push_back(std::move(*argument));
  }
  return HostValue(std::move(call));
}

HostValue hostAddressOf(Value buffer) { return Array{"address", positionOf(rootOf(buffer))}; }

FailureOr<HostValue> hostSizeOf(Value buffer, int64_t dim) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.isDynamicDim(dim))
    return HostValue(type.getDimSize(dim));
  if (auto view = buffer.getDefiningOp<ViewOp>())
    return hostValueOf(view.getDynamicSizes()[type.getDynamicDimIndex(dim)]);
  if (auto tensor = buffer.getDefiningOp<FromAddressOp>())
    return hostValueOf(tensor.getDynamicSizes()[type.getDynamicDimIndex(dim)]);
  return HostValue(Array{"size", positionOf(buffer), dim});
}

FailureOr<HostValue> hostStrideOf(Value buffer, int64_t dim) {
  auto type = cast<MemRefType>(buffer.getType());
  int64_t stride = type.getStridesAndOffset().first[dim];
  if (ShapedType::isStatic(stride))
    return HostValue(stride);
  if (!type.getLayout().isIdentity())
    return HostValue(Array{"stride", positionOf(buffer), dim});
  FailureOr<HostValue> size = hostSizeOf(buffer, dim + 1), inner = hostStrideOf(buffer, dim + 1);
  if (failed(size) || failed(inner))
    return failure();
  return HostValue(Array{"muli", std::move(*size), std::move(*inner)});
}

/// The 64-bit integers that `value` may be computed from. Global memory hides what it holds.
static SmallVector<Value> sourcesOf(Value value) {
  Operation *op = value.getDefiningOp();
  SmallVector<Value> sources;
  if (auto load = dyn_cast_if_present<LoadOp>(op)) {
    Value root = rootOf(load->getOperand(0));
    if (spaceOf(root) != Space::Global)
      for (Operation *accessor : accessorsOf(root))
        llvm::append_range(sources, accessor->getOperands());
  } else if (op || !isa<func::FuncOp>(value.getParentBlock()->getParentOp())) {
    op = op ? op : value.getParentBlock()->getParentOp();
    llvm::append_range(sources, op->getOperands());
    for (Region &region : op->getRegions())
      if (!region.empty() && region.front().mightHaveTerminator())
        llvm::append_range(sources, region.front().getTerminator()->getOperands());
  }
  llvm::erase_if(sources, [](Value source) { return !source.getType().isInteger(64); });
  return sources;
}

void markWrittenPointers(KernelOp kernel, Array &parameters) {
  SetVector<Value> sources;
  for (Value root : Effects::of(kernel).writes)
    if (auto tensor = root.getDefiningOp<FromAddressOp>())
      sources.insert(tensor.getAddress());
  for (size_t next = 0; next < sources.size(); ++next)
    sources.insert_range(sourcesOf(sources[next]));

  ValueRange arguments = kernel->getParentOfType<func::FuncOp>().getArguments();
  for (llvm::json::Value &parameter : parameters) {
    llvm::json::Object &entry = *parameter.getAsObject();
    const Array *value = entry.getArray("value");
    if (value && value->front() == "scalar" &&
        sources.contains(arguments[*value->back().getAsInteger()]))
      entry["written"] = true;
  }
}

} // namespace mlir::tile
