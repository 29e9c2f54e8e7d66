// Decides which multiplications are fused into additions.
//
// A fused product is never rounded, so it does not cancel against the same product that was:
// `s * scale - m * scale` is not zero for s = m, and its exponential can overflow. So a float32 or
// float64 product is fused only if
//   1. every use of it is a sum, so that nothing sees it rounded, and
//   2. none of those sums may be meant to cancel. Fast math waives this.
// Of two such products in one sum, the left is fused. The rule follows values and not buffers, so
// it does not depend on which of those a target keeps in registers.

#include "tile/Transforms/Normalize/Contraction.h"

#include "tile/Transforms/Passes.h"

namespace mlir::tile {

static bool isNegated(Value term) {
  if (auto product = term.getDefiningOp<arith::MulFOp>())
    return llvm::any_of(product->getOperands(),
                        [](Value factor) { return factor.getDefiningOp<arith::NegFOp>(); });
  return term.getDefiningOp<arith::NegFOp>();
}

/// A difference, however it is written, or an exponent, whose other term may be a negated maximum.
static bool mayCancel(Operation *sum) {
  return isa<arith::SubFOp>(sum) || llvm::any_of(sum->getOperands(), isNegated) ||
         llvm::any_of(sum->getUsers(), llvm::IsaPred<math::ExpOp, math::Exp2Op>);
}

static bool isFusable(arith::MulFOp product, bool isFastMath) {
  return (product.getType().isF32() || product.getType().isF64()) &&
         llvm::all_of(product->getUsers(), [&](Operation *user) {
           if (auto update = dyn_cast<AccumulateOp>(user))
             return update.getCombiner() == Combiner::Add && (isFastMath || !isNegated(product));
           return isa<arith::AddFOp, arith::SubFOp>(user) &&
                  user->getOperand(0) != user->getOperand(1) && (isFastMath || !mayCancel(user));
         });
}

arith::MulFOp fusableProductOf(AccumulateOp op) {
  auto product = op.getValue().getDefiningOp<arith::MulFOp>();
  return product && isFusable(product, hasOption(op, "fast_math")) ? product : arith::MulFOp();
}

/// Replaces `sum`, whose operand number `side` is a product.
static void fuse(Operation *sum, unsigned side) {
  ImplicitLocOpBuilder b(sum->getLoc(), sum);
  auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>();
  Value factor = product.getLhs(), term = sum->getOperand(1 - side);
  if (isa<arith::SubFOp>(sum)) {
    Value &subtracted = side == 0 ? term : factor;
    subtracted = arith::NegFOp::create(b, subtracted);
  }
  sum->replaceAllUsesWith(math::FmaOp::create(b, factor, product.getRhs(), term));
  sum->erase();
  if (product->use_empty())
    product.erase();
}

void contractProducts(KernelOp kernel) {
  bool isFastMath = hasOption(kernel, "fast_math");
  DenseSet<Value> fusable;
  for (arith::MulFOp product : collect<arith::MulFOp>(kernel))
    if (isFusable(product, isFastMath))
      fusable.insert(product);

  // Every choice is made first, because fusing changes the uses that the rule looks at.
  SmallVector<std::pair<Operation *, unsigned>> choices;
  for (Operation *sum : collectAny<arith::AddFOp, arith::SubFOp>(kernel))
    if (fusable.contains(sum->getOperand(0)) || fusable.contains(sum->getOperand(1)))
      choices.emplace_back(sum, fusable.contains(sum->getOperand(0)) ? 0 : 1);
  for (auto [sum, side] : choices)
    fuse(sum, side);
}

} // namespace mlir::tile
