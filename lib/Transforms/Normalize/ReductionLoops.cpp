// Reshapes parallel loops whose iterations meet.

#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

static SmallVector<OpFoldResult> mixedExtentsOf(ParallelOp loop) {
  return getMixedValues(loop.getExtents(), loop.getDynamicExtents(), loop.getContext());
}

static Value valueOf(ScalarBuilder &b, OpFoldResult extent) {
  std::optional<int64_t> known = getConstantIntValue(extent);
  return known ? b.i32(*known) : cast<Value>(extent);
}

/// Moves the body of `loop` to the builder's place, with new indices.
static void moveBody(ScalarBuilder &b, ParallelOp loop, ValueRange indices) {
  IRRewriter(b).inlineBlockBefore(loop.getBody(), b.getInsertionBlock(), b.getInsertionPoint(),
                                  indices);
}

/// Layout inference decides whether the author's layout may be lost with the old shape.
static void replaceLoop(ParallelOp loop, ParallelOp reshaped) {
  reshaped.setPinAttr(loop.getPinAttr());
  loop.erase();
}

Value digitOf(ScalarBuilder &b, Value coordinate, Digit digit) {
  Value high = b.createOrFold<arith::FloorDivSIOp>(coordinate, b.i32(digit.weight));
  return b.createOrFold<ModOp>(high, b.i32(digit.radix));
}

void serialize(ParallelOp loop, const llvm::SmallBitVector &parallel, ArrayRef<Value> buffers) {
  remarkMissed(loop, "serialized",
               "loop: its iterations meet in {buffers}, so some of them run in order",
               {{"buffers", buffers}});
  ScalarBuilder b(loop);
  SmallVector<OpFoldResult> extents = mixedExtentsOf(loop);
  SmallVector<int64_t> shape(loop.getExtents());
  SmallVector<Value> dynamic;
  for (auto [dim, extent] : llvm::enumerate(shape))
    if (!parallel[dim])
      extent = 1;
    else if (ShapedType::isDynamic(extent))
      dynamic.push_back(cast<Value>(extents[dim]));
  auto body = [&](ValueRange outer) {
    OpBuilder::InsertionGuard guard(b);
    SmallVector<Value> indices(outer);
    for (auto [dim, index] : llvm::enumerate(indices)) {
      if (parallel[dim])
        continue;
      auto inner = scf::ForOp::create(b, b.i32(0), valueOf(b, extents[dim]), b.i32(1));
      index = inner.getInductionVar();
      b.setInsertionPoint(inner.getBody()->getTerminator());
    }
    moveBody(b, loop, indices);
  };
  replaceLoop(loop, b.parallel(shape, body, dynamic));
}

FailureOr<SetVector<Operation *>> recomputationOf(ValueRange values, Operation *loop) {
  Effects effects = Effects::of(loop);
  SetVector<Value> needed(values.begin(), values.end());
  SetVector<Operation *> ops;
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    Operation *op = value.getDefiningOp();
    if (!loop->isAncestor(value.getParentBlock()->getParentOp()) ||
        (!op && isa<ParallelOp>(value.getParentBlock()->getParentOp())))
      continue;
    auto load = dyn_cast_if_present<LoadOp>(op);
    if (load ? effects.mayWrite(load.getBuffer()) : !op || !isMemoryEffectFree(op))
      return failure();
    ops.insert(op);
    needed.insert_range(op->getOperands());
    getUsedValuesDefinedAbove(op->getRegions(), needed);
  }
  SetVector<Operation *> ordered;
  loop->walk([&](Operation *op) {
    if (ops.contains(op))
      ordered.insert(op);
  });
  return ordered;
}

bool stripMine(AccumulateOp op, int64_t most) {
  auto loop = op->getParentOfType<ParallelOp>();
  // A fragment's registers cannot be chosen by the serial index.
  SmallVector<Value> fixed(op.getIndices());
  for (const ElementAccess &access : elementAccessesIn(loop))
    if (spaceOf(access.buffer) == Space::Fragment && !isa<AccumulateOp>(access.op))
      llvm::append_range(fixed, access.indices);
  FailureOr<SetVector<Operation *>> inputs = recomputationOf(fixed, loop);
  if (failed(inputs))
    return false;
  auto isFixed = [&](Value index) {
    return llvm::is_contained(fixed, index) || llvm::any_of(index.getUsers(), [&](Operation *user) {
             return llvm::any_of(*inputs,
                                 [&](Operation *input) { return input->isAncestor(user); });
           });
  };

  SmallVector<int64_t> shape(loop.getExtents());
  for (auto [index, extent] : llvm::zip(loop.getIndices(), shape))
    if (isFixed(index) && (ShapedType::isDynamic(extent) || (most /= extent) == 0))
      return false;
  // A few vectors for each thread are enough, and the last dimension is usually the contiguous one.
  constexpr int64_t kPerThread = 16;
  int64_t kept = 1;
  for (auto [index, extent] : llvm::zip(loop.getIndices(), shape))
    kept *= isFixed(index) ? extent : 1;
  most = std::clamp<int64_t>(kPerThread * threadsOf(loop).size() / kept, 1, most);
  for (auto [index, extent] : llvm::reverse(llvm::zip(loop.getIndices(), shape))) {
    if (isFixed(index))
      continue;
    if (ShapedType::isDynamic(extent) || extent > most)
      extent = static_cast<int64_t>(llvm::bit_floor(static_cast<uint64_t>(most)));
    most /= extent;
  }

  ScalarBuilder b(loop);
  SmallVector<Value> starts(shape.size()), rests(shape.size());
  for (auto [dim, extent] : llvm::enumerate(mixedExtentsOf(loop))) {
    if (shape[dim] == loop.getExtents()[dim])
      continue;
    // Counting strips, and what is left after them, keeps every number within 32 bits.
    Value end = valueOf(b, extent);
    Value strips = b.createOrFold<arith::CeilDivSIOp>(b.max(end, b.i32(0)), b.i32(shape[dim]));
    auto outer = scf::ForOp::create(b, b.i32(0), strips, b.i32(1));
    b.setInsertionPoint(outer.getBody()->getTerminator());
    starts[dim] = b.mul(outer.getInductionVar(), shape[dim]);
    if (getConstantIntValue(extent).value_or(1) % shape[dim] != 0)
      rests[dim] = b.sub(end, starts[dim]);
  }
  ParallelOp strip = b.parallel(shape, [&](ValueRange offsets) {
    SmallVector<Value> indices(offsets);
    Value isInside;
    for (auto [index, start, rest] : llvm::zip(indices, starts, rests)) {
      isInside = b.both(isInside, rest ? b.less(index, rest) : Value());
      index = start ? b.add(start, index) : index;
    }
    b.when(isInside, [&] { moveBody(b, loop, indices); });
  });
  replaceLoop(loop, strip);
  return true;
}

} // namespace mlir::tile
