#include "tile/Conversion/Linalg/TileWriter.h"

#include "tile/Conversion/Linalg/Views.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

static Value dynamicExtentOf(ScalarBuilder &b, linalg::GenericOp op, unsigned loop) {
  for (OpOperand &operand : op->getOpOperands())
    if (std::optional<unsigned> dim =
            op.getMatchingIndexingMap(&operand).getResultPosition(b.getAffineDimExpr(loop)))
      return b.resize(sizeOf(b, operand.get(), *dim), b.getI32Type());
  llvm_unreachable("the verifier finds an operand for each loop");
}

TileWriter::TileWriter(ScalarBuilder &b, const Group &group, Tiling tiling,
                       std::function<bool(Value)> isSeenOutside)
    : b(b), group(group), tiling(std::move(tiling)), isSeenOutside(std::move(isSeenOutside)) {
  linalg::GenericOp root = group.root.op;
  b.setLoc(root.getLoc());
  for (auto [axis, extent] : llvm::enumerate(group.axes().extents))
    extents.push_back(ShapedType::isStatic(extent) ? b.i32(extent)
                                                   : dynamicExtentOf(b, root, axis));
  origins.assign(extents.size(), b.i32(0));
  reducing = llvm::filter_to_vector(this->tiling.order,
                                    [&](unsigned axis) { return group.axes().reduces[axis]; });
}

KernelOp TileWriter::writeKernel(StringRef name) {
  // The two fastest axes have a dimension of the grid each, and the rest share the third.
  constexpr size_t kThird = 2;
  SmallVector<std::pair<unsigned, Value>> counts;
  for (unsigned axis : llvm::reverse(tiling.order))
    if (Value count = countTiles(axis); !group.axes().reduces[axis] && !isOneInteger(count))
      counts.emplace_back(axis, count);
  SmallVector<Value> grid(3, b.i32(1));
  for (auto [number, each] : llvm::enumerate(counts))
    grid[std::min(number, kThird)] = b.mul(grid[std::min(number, kThird)], each.second);
  auto kernel = KernelOp::create(b, TypeRange(), grid,
                                 {b.getNamedAttr("name", b.getStringAttr(name)),
                                  b.getNamedAttr("threads", b.getI64IntegerAttr(tiling.threads))});
  OpBuilder::InsertionGuard guard(b);
  SmallVector<Value> blocks(b.createBlock(&kernel.getBodyRegion(), {}, ValueRange(grid).getTypes(),
                                          SmallVector<Location>(grid.size(), b.getLoc()))
                                ->getArguments());
  for (auto [number, each] : llvm::enumerate(counts)) {
    auto [axis, count] = each;
    Value block = blocks[std::min(number, kThird)];
    if (number >= kThird && number + 1 < counts.size()) {
      Value radix = b.max(count, b.i32(1));
      blocks[kThird] = b.createOrFold<arith::FloorDivSIOp>(block, radix);
      block = b.createOrFold<ModOp>(block, radix);
    }
    origins[axis] = b.mul(block, tiling.sizes[axis]);
  }
  writeMembers();
  return kernel;
}

void TileWriter::writeLoops() {
  auto isParallel = [&](unsigned axis) { return !group.axes().reduces[axis]; };
  forEachTile(llvm::filter_to_vector(tiling.order, isParallel), [&] { writeMembers(); });
}

void TileWriter::writeMembers() {
  for (const Member &member : group.members) {
    b.setLoc(member.op->getLoc());
    switch (member.form->kind) {
    case Form::Elementwise:
      writeElementwise(member);
      break;
    case Form::Reducing:
      writeReduction(member);
      break;
    case Form::Contracting:
      writeProduct(member);
      break;
    case Form::Serial:
      writeSerial(member);
    }
  }
}

static bool reads(const Member &member, Value view) {
  linalg::GenericOp op = member.op;
  return llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
    return operand.get() == view && op.payloadUsesValueFromOperand(&operand);
  });
}

bool TileWriter::isReadAfter(const Member &member, Value view) const {
  return std::any_of(&member + 1, group.members.end(),
                     [&](const Member &later) { return reads(later, view); });
}

bool TileWriter::mustStore(const Member &member, OpOperand &output) const {
  Value view = output.get();
  bool isLast = std::none_of(&member + 1, group.members.end(), [&](Member later) {
    return llvm::is_contained(later.op.getDpsInits(), view);
  });
  return (isLast && isSeenOutside(storageOf(view))) ||
         (!covers(member.mapOf(&output)) && isReadAfter(member, view));
}

/// Loads what a later member reads again into registers. What would be read against the grain of
/// memory, or by every row of an accumulator, goes to shared memory.
void TileWriter::holdInputs(const Member &member) {
  constexpr int64_t kMostStagedBytes = 32 << 10;
  linalg::GenericOp op = member.op;
  bool isEpilogue = group.axes().kind == Form::Contracting;
  for (OpOperand *operand : op.getDpsInputOperands()) {
    Value view = operand->get();
    AffineMap map = member.mapOf(operand);
    Axes axes = tiledAxesOf(map);
    if (axes.empty() || !op.payloadUsesValueFromOperand(operand) || !covers(map) ||
        held.contains({view, map}) || spaceOf(storageOf(view)) != Space::Global)
      continue;
    Axes inMemory = axes;
    llvm::sort(inMemory, [&](unsigned x, unsigned y) {
      return map.getResultPosition(b.getAffineDimExpr(x)) <
             map.getResultPosition(b.getAffineDimExpr(y));
    });
    Type element = getElementTypeOrSelf(view);
    SmallVector<int64_t> shape = shapeOf(inMemory);
    int64_t bytes = ShapedType::getNumElements(shape) * bytesOf(element);
    Value tile;
    if ((isEpilogue ? axes.size() == 1 : axes.back() != inMemory.back()) &&
        stagedBytes + bytes <= kMostStagedBytes) {
      stagedBytes += bytes;
      tile = allocShared(b, shape, element, tileNameOf(view));
    } else if (!isEpilogue && axes == inMemory && isReadAfter(member, view)) {
      tile = allocFragment(b, shape, element, tileNameOf(view));
    }
    if (tile) {
      Held loaded = load(view, map, tile, inMemory);
      held[{view, map}] = loaded;
    }
  }
}

TileWriter::Held TileWriter::wideTileFor(Value view, AffineMap map) {
  if (Held old = held.lookup({view, map}); old.isWide)
    return old;
  Axes axes = tiledAxesOf(map);
  Type type = sumTypeOf(getElementTypeOrSelf(view));
  return {allocFragment(b, shapeOf(axes), type, tileNameOf(view)), {}, axes, true};
}

static Value widened(ScalarBuilder &b, Value value) {
  return b.convert(value, value.getType(), sumTypeOf(value.getType()));
}

/// A wide tile with the buffer's present elements.
TileWriter::Held TileWriter::accumulatorFor(Value view, AffineMap map) {
  Held old = held.lookup({view, map}), sums = wideTileFor(view, map);
  if (old.splat)
    FillOp::create(b, sums.tile, widened(b, old.splat));
  else if (!old.isWide)
    forEachElement(sums.axes, [&](Position at) {
      StoreOp::create(b, widened(b, read(view, map, at)), sums.tile, placeIn(sums.axes, at));
    });
  return sums;
}

void TileWriter::finishReduction(const Member &member, OpOperand &output, const Held &sums) {
  Value view = output.get();
  AffineMap map = member.mapOf(&output);
  held[{view, map}] = sums;
  if (mustStore(member, output))
    forEachElement(sums.axes, [&](Position at) { store(read(view, map, at), view, map, at); });
}

/// The value, if it is the same in every iteration.
static Value invariantOf(linalg::GenericOp op, Value value) {
  if (value.getParentBlock() != op.getBody())
    return value;
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && op.isScalar(op.getMatchingOpOperand(argument))
             ? op.getMatchingOpOperand(argument)->get()
             : Value();
}

void TileWriter::writeElementwise(const Member &member) {
  struct Target {
    Value view;
    AffineMap map;
    bool isStored;
    Held kept;
  };
  linalg::GenericOp op = member.op;
  holdInputs(member);
  SmallVector<Target> targets;
  SmallVector<Value> values;
  for (OpOperand &output : op.getDpsInitsMutable()) {
    Target target{output.get(), member.mapOf(&output), mustStore(member, output)};
    values.push_back(op.getMatchingYieldValue(&output)->get());
    if (covers(target.map) && isReadAfter(member, target.view)) {
      Value splat = invariantOf(op, values.back());
      target.kept = splat ? Held{{}, splat} : wideTileFor(target.view, target.map);
    }
    targets.push_back(target);
  }
  auto writeElement = [&](Position at) {
    for (auto [target, value] : llvm::zip(targets, evaluate(member, values, at))) {
      if (target.kept.tile)
        StoreOp::create(b, widened(b, value), target.kept.tile, placeIn(target.kept.axes, at));
      if (target.isStored)
        store(value, target.view, target.map, at);
    }
  };
  auto isUsed = [&](unsigned axis) { return member.loops.isFunctionOfDim(axis); };
  if (llvm::any_of(targets, [](const Target &each) { return each.isStored || each.kept.tile; }))
    forEachTile(llvm::filter_to_vector(reducing, isUsed),
                [&] { forEachElement(tiledAxesOf(member.loops), writeElement); });
  for (const Target &target : targets)
    if (target.kept.tile || target.kept.splat)
      held[{target.view, target.map}] = target.kept;
}

void TileWriter::writeReduction(const Member &member) {
  linalg::GenericOp op = member.op;
  ArrayRef<Reduction> reductions = member.form->reductions;
  holdInputs(member);
  SmallVector<Held> totals;
  for (OpOperand &output : op.getDpsInitsMutable())
    totals.push_back(accumulatorFor(output.get(), member.mapOf(&output)));
  auto terms = llvm::map_to_vector(reductions, [](const Reduction &each) { return each.term; });
  auto addElement = [&](Position at) {
    Value inside = isInside(group.axes().reduces, at);
    for (auto [reduction, total, term] :
         llvm::zip(reductions, totals, evaluate(member, terms, at))) {
      Value value = widened(b, term);
      if (inside)
        value = b.select(inside, value, neutralOf(b, reduction.combiner, value.getType()));
      AccumulateOp::create(b, reduction.combiner, total.tile, placeIn(total.axes, at), value);
    }
  };
  forEachTile(reducing, [&] { forEachElement(tiledAxesOf(member.loops), addElement); });
  for (auto [output, total] : llvm::zip(op.getDpsInitsMutable(), totals))
    finishReduction(member, output, total);
}

/// Each thread runs the reducing loops for its own elements, in the op's order.
void TileWriter::writeSerial(const Member &member) {
  linalg::GenericOp op = member.op;
  Axes inOrder = reducing;
  llvm::sort(inOrder);
  for (unsigned axis : inOrder)
    tiling.sizes[axis] = 1;
  ValueRange values = op.getBody()->getTerminator()->getOperands();
  forEachElement(tiledAxesOf(member.loops), [&](Position at) {
    // An output that stays at one element is kept in a variable meanwhile.
    SmallVector<Value> variables;
    for (OpOperand &output : op.getDpsInitsMutable()) {
      AffineMap map = member.mapOf(&output);
      Value &variable = variables.emplace_back();
      if (llvm::any_of(inOrder, [&](unsigned axis) { return map.isFunctionOfDim(axis); }))
        continue;
      variable = b.variable(getValueType(output.get().getType()), tileNameOf(output.get()));
      b.write(variable, read(output.get(), map, at));
    }
    forEachTile(inOrder, [&] {
      for (auto [output, variable] : llvm::zip(op.getDpsInitsMutable(), variables))
        if (variable)
          held[{output.get(), member.mapOf(&output)}] = {{}, b.read(variable)};
      for (auto [output, variable, value] :
           llvm::zip(op.getDpsInitsMutable(), variables, evaluate(member, values, at)))
        variable ? b.write(variable, value) : store(value, output.get(), member.mapOf(&output), at);
    });
    for (auto [output, variable] : llvm::zip(op.getDpsInitsMutable(), variables))
      if (variable)
        store(b.read(variable), output.get(), member.mapOf(&output), at);
  });
}

} // namespace mlir::tile
