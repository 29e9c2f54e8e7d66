#include "tile/Analysis/HostValues.h"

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

HostValue hostOriginOf(GridOriginOp origin) { return Array{"origin", origin.getDim()}; }

HostValue hostAddressOf(Value buffer) { return Array{"address", positionOf(rootOf(buffer))}; }

static StringAttr nameOfSize(BlockArgument tensor, int64_t dim) {
  auto function = dyn_cast<func::FuncOp>(tensor.getOwner()->getParentOp());
  auto names = function
                   ? function.getArgAttrOfType<ArrayAttr>(tensor.getArgNumber(), kSizeNamesAttr)
                   : nullptr;
  auto name = names && dim < std::ssize(names) ? dyn_cast<StringAttr>(names[dim]) : nullptr;
  return name && !name.empty() && shapedTypeOf(tensor).isDynamicDim(dim) ? name : nullptr;
}

FailureOr<HostValue> hostSizeOf(Value buffer, int64_t dim) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.isDynamicDim(dim))
    return HostValue(type.getDimSize(dim));
  if (auto view = buffer.getDefiningOp<ViewOp>())
    return hostValueOf(view.getDynamicSizes()[type.getDynamicDimIndex(dim)]);
  if (auto tensor = buffer.getDefiningOp<FromAddressOp>())
    return hostValueOf(tensor.getDynamicSizes()[type.getDynamicDimIndex(dim)]);
  // Equal sizes are all read from the first that has their name, and so are passed only once.
  auto argument = cast<BlockArgument>(buffer);
  if (StringAttr name = nameOfSize(argument, dim))
    for (BlockArgument first : argument.getOwner()->getArguments())
      for (int64_t along = 0;
           isa<MemRefType>(first.getType()) && along < shapedTypeOf(first).getRank(); ++along)
        if (nameOfSize(first, along) == name)
          return HostValue(Array{"size", positionOf(first), along});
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

Value argumentBehind(const HostValue &value, KernelOp kernel) {
  const Array *call = value.getAsArray();
  if (!call || call->size() != 2 || (call->front() != "scalar" && call->front() != "address"))
    return {};
  ValueRange arguments = kernel->getParentOfType<func::FuncOp>().getArguments();
  std::optional<uint64_t> position = call->back().getAsUINT64();
  return position && *position < arguments.size() ? arguments[*position] : Value();
}

} // namespace mlir::tile
