#include "tile/Analysis/Ownership.h"

namespace mlir::tile {

/// `value` as a function of the loop's indices, or null.
static AffineExpr expressionOf(ParallelOp loop, Value value) {
  MLIRContext *context = loop.getContext();
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return getAffineConstantExpr(*known, context);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return argument.getOwner() == loop.getBody()
               ? getAffineDimExpr(argument.getArgNumber(), context)
               : AffineExpr();
  Operation *op = value.getDefiningOp();
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::FloorDivSIOp, ModOp>(op))
    return {};
  AffineExpr lhs = expressionOf(loop, op->getOperand(0));
  AffineExpr rhs = lhs ? expressionOf(loop, op->getOperand(1)) : AffineExpr();
  if (!rhs)
    return {};
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return isa<arith::AddIOp>(op) ? lhs + rhs : lhs - rhs;
  auto constant = dyn_cast<AffineConstantExpr>(rhs);
  if (isa<arith::MulIOp>(op))
    return constant || isa<AffineConstantExpr>(lhs) ? lhs * rhs : AffineExpr();
  if (!constant || constant.getValue() < 1)
    return {};
  return isa<ModOp>(op) ? lhs % rhs : lhs.floorDiv(rhs);
}

/// An affine expression has its constant on the right.
static Subscript subscriptOf(AffineExpr expression) {
  using Kind = Subscript::Kind;
  if (auto index = dyn_cast<AffineDimExpr>(expression))
    return {Kind::Index, index.getPosition(), {}};
  if (auto constant = dyn_cast<AffineConstantExpr>(expression))
    return {Kind::Constant, constant.getValue(), {}};
  auto binary = cast<AffineBinaryOpExpr>(expression);
  Subscript lhs = subscriptOf(binary.getLHS()), rhs = subscriptOf(binary.getRHS());
  if (binary.getKind() == AffineExprKind::Add)
    return {Kind::Add, 0, {lhs, rhs}};
  Kind kind = binary.getKind() == AffineExprKind::Mul   ? Kind::Mul
              : binary.getKind() == AffineExprKind::Mod ? Kind::Mod
                                                        : Kind::FloorDiv;
  return {kind, rhs.number, {lhs}};
}

TileAccess describeAccess(ParallelOp loop, const ElementAccess &access) {
  TileAccess described{Coordinates(loop.getExtents()),
                       Coordinates(shapedTypeOf(access.buffer).getShape()),
                       {},
                       access.isWrite,
                       isa<AccumulateOp>(access.op)};
  for (Value index : access.indices) {
    AffineExpr expression = expressionOf(loop, index);
    described.indices.push_back(expression ? std::optional(subscriptOf(expression)) : std::nullopt);
  }
  return described;
}

std::optional<Layout> layoutWantedBy(ParallelOp loop, const ElementAccess &access) {
  return loop.getLayout() ? describeAccess(loop, access).wantedBy(loop.getLayoutAttr().getValue())
                          : std::nullopt;
}

ConversionPlan planOf(ConvertLayoutOp op, int64_t warpSize) {
  FragmentType type = op.getSource().getType();
  // A boolean is a predicate, and travels alone.
  int64_t bits = type.getElementType().isInteger(1) ? 32 : 8 * bytesOf(type.getElementType());
  return ConversionPlan::of(*layoutOf(op.getSource()), *layoutOf(op.getDest()), type.getShape(),
                            bits, warpSize);
}

} // namespace mlir::tile
