// Registers can be named only by constants, so an index that only the running thread knows would
// send a whole private array to local memory. A few selects among its elements cost less.

#include "tile/Conversion/GPU/GpuEmitter.h"

namespace mlir::tile {

/// Whether `value` becomes a constant once LLVM has unrolled the loops around it.
static bool followsLoopCounters(Value value, DenseSet<Value> &seen) {
  if (getConstantIntValue(value) || !seen.insert(value).second)
    return true;
  auto follows = [&](Value operand) { return followsLoopCounters(operand, seen); };
  if (scf::ForOp loop = loopCountedBy(value))
    return follows(loop.getLowerBound()) && follows(loop.getUpperBound()) &&
           follows(loop.getStep());
  Operation *op = value.getDefiningOp();
  return op && isa<arith::ArithDialect, TileDialect>(op->getDialect()) && isPure(op) &&
         op->getNumOperands() != 0 && llvm::all_of(op->getOperands(), follows);
}

/// The dimensions along which the access has such an index.
static SmallVector<int64_t> selectedDims(const ElementAccess &access) {
  SmallVector<int64_t> dims;
  for (auto [dim, index] : llvm::enumerate(access.indices))
    if (DenseSet<Value> seen; !followsLoopCounters(index, seen))
      dims.push_back(static_cast<int64_t>(dim));
  return dims;
}

bool GpuEmitter::staysInRegisters(Value array) {
  constexpr int64_t kMostElements = 64, kMostChoices = 8;
  auto [known, isNew] = selectedArrays.try_emplace(array, false);
  auto hasFewChoices = [&](Operation *use) {
    if (!isa<LoadOp, StoreOp>(use))
      return false;
    int64_t choices = 1;
    for (int64_t dim : selectedDims(elementAccessesIn(use).front()))
      choices *= shapedTypeOf(array).getDimSize(dim);
    return choices <= kMostChoices;
  };
  if (isNew)
    known->second = array.getDefiningOp<AllocOp>() && shapedTypeOf(array).getNumElements() > 0 &&
                    shapedTypeOf(array).getNumElements() <= kMostElements &&
                    llvm::all_of(array.getUsers(), hasFewChoices);
  return known->second;
}

bool GpuEmitter::tryAccessBySelects(const ElementAccess &access, Instance &instance) {
  if (spaceOf(access.buffer) != Space::Local || !staysInRegisters(access.buffer))
    return false;
  SmallVector<int64_t> dims = selectedDims(access);
  if (dims.empty())
    return false;
  ArrayRef<int64_t> shape = shapedTypeOf(access.buffer).getShape();
  int64_t choices = 1;
  for (int64_t dim : dims)
    choices *= shape[dim];
  SmallVector<Value> given = valuesOf(access.indices, instance), indices = given;
  Value isActive = b.all(conditionsOf(access, instance));
  Type type = storedType(access.buffer);
  auto load = dyn_cast<LoadOp>(access.op);
  // Narrow elements that fill a word or two are chosen by one shift.
  bool isShifted = load && dims.size() == 1 && bytesOf(type) < 4 &&
                   llvm::is_contained({4, 8}, choices * bytesOf(type));
  SmallVector<Value> candidates;
  Value result;
  for (int64_t choice = 0; choice < choices; ++choice) {
    Value isChosen;
    int64_t rest = choice;
    for (int64_t dim : dims) {
      indices[dim] = b.i32(rest % shape[dim]);
      isChosen = b.both(isChosen, b.equal(given[dim], rest % shape[dim]));
      rest /= shape[dim];
    }
    // The other indices may be out of range where the access is not made.
    MemoryAccess element{access.buffer, pointerTo(addressOf(access.buffer, indices, instance)),
                         std::ssize(dims) == std::ssize(shape) ? Value() : isActive};
    Value old = emitLoad(element, b.zero(type));
    if (isShifted)
      candidates.push_back(old);
    else if (load)
      result = result ? b.select(isChosen, old, result) : old;
    else
      emitStore(element,
                b.select(b.both(isActive, isChosen),
                         toStored(valueOf(cast<StoreOp>(access.op).getValue(), instance)), old));
  }
  if (isShifted) {
    int64_t bits = 8 * bytesOf(type);
    Type whole = b.getIntegerType(choices * bits);
    Value distance = b.mul(b.rem(b.resize(given[dims.front()], b.getI32Type()), choices), bits);
    Value shifted =
        arith::ShRUIOp::create(b, bitcast(pack(candidates), whole), b.resize(distance, whole));
    result = bitcast(b.resize(shifted, b.getIntegerType(bits)), type);
  }
  if (load)
    instance.values[load] = b.select(isActive, fromStored(result, access.buffer), fillOf(load));
  return true;
}

} // namespace mlir::tile
