// Fragments as one thread's variables, and the ops that touch nothing else.

#include "tile/Analysis/Ownership.h"
#include "tile/Conversion/GPU/GpuEmitter.h"
#include "tile/Transforms/Normalize/Contraction.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

/// How many elements of the fragment share a variable.
static int64_t packingOf(Value fragment) {
  if (getElementTypeOrSelf(fragment).isInteger(1))
    return 1;
  int64_t perWord = std::max<int64_t>(1, 4 / elementBytes(fragment));
  return layoutOf(fragment)->numRegisters() % perWord == 0 ? perWord : 1;
}

void GpuEmitter::emitAlloc(AllocOp alloc, Instances instances) {
  if (spaceOf(alloc) == Space::Local)
    for (Instance &instance : instances)
      instance.values[alloc] = allocateOnStack(alloc);
  if (spaceOf(alloc) != Space::Fragment)
    return;
  int64_t packing = packingOf(alloc);
  Type type = lowered(getValueType(alloc.getType()));
  if (packing > 1)
    type = VectorType::get(packing, type);
  locate(alloc, alloc);
  Value nothing = undefined(type);
  SmallVector<Value> &file = registerFiles[alloc];
  file.resize(layoutOf(alloc)->numRegisters() / packing);
  for (Value &variable : file) {
    variable = b.variable(type, alloc.getName());
    b.write(variable, nothing);
  }
}

Value GpuEmitter::readRegister(Value fragment, int64_t reg) {
  int64_t packing = packingOf(fragment);
  Value word = b.read(registerFiles[fragment][reg / packing]);
  return packing == 1 ? word : LLVM::ExtractElementOp::create(b, word, b.i32(reg % packing));
}

void GpuEmitter::writeRegister(Value fragment, int64_t reg, Value value) {
  int64_t packing = packingOf(fragment);
  Value variable = registerFiles[fragment][reg / packing];
  if (packing > 1)
    value = LLVM::InsertElementOp::create(b, b.read(variable), value, b.i32(reg % packing));
  b.write(variable, value);
}

Value GpuEmitter::pack(ValueRange elements) {
  if (elements.size() == 1)
    return elements.front();
  Value packed =
      undefined(VectorType::get(static_cast<int64_t>(elements.size()), elements.front().getType()));
  for (auto [index, element] : llvm::enumerate(elements))
    packed = LLVM::InsertElementOp::create(b, packed, element, b.i32(static_cast<int64_t>(index)));
  return packed;
}

SmallVector<Value> GpuEmitter::unpack(Value packed) {
  auto type = dyn_cast<VectorType>(packed.getType());
  if (!type)
    return {packed};
  return llvm::map_to_vector(llvm::seq(type.getNumElements()), [&](int64_t index) -> Value {
    return LLVM::ExtractElementOp::create(b, packed, b.i32(index));
  });
}

Value GpuEmitter::bitcast(Value value, Type type) {
  return value.getType() == type ? value : LLVM::BitcastOp::create(b, type, value);
}

const std::optional<SmallVector<int64_t>> &
GpuEmitter::registersNamedBy(const ElementAccess &access) {
  auto [entry, isNew] = distribution->registers.try_emplace(access.op);
  if (isNew)
    entry->second =
        registersUsed(distribution->loop, distribution->layout, access, *layoutOf(access.buffer));
  return entry->second;
}

/// Padding holds nothing, so the loop's may overwrite the fragment's. Its old value then need not
/// stay alive. Words that have both padding and elements are left out.
bool GpuEmitter::guardsElement(Value condition, const ElementAccess &store) {
  if (!distribution || !distribution->paddingTests.contains(condition))
    return true;
  ParallelOp loop = distribution->loop;
  int64_t packing = packingOf(store.buffer), dim = distribution->paddingTests[condition];
  return !llvm::equal(store.indices, loop.getIndices()) ||
         shapedTypeOf(store.buffer).getShape() != loop.getExtents() ||
         *layoutOf(store.buffer) != distribution->layout || distribution->run % packing != 0 ||
         (dim == vectorizationOf(distribution->layout).dim &&
          loop.getExtents()[dim] % packing != 0);
}

void GpuEmitter::emitFragmentAccess(const ElementAccess &access, Instance &instance) {
  Value fragment = access.buffer;
  const Layout &layout = *layoutOf(fragment);
  // The registers that the access may mean, each with the condition under which it does.
  SmallVector<std::pair<int64_t, Value>> candidates;
  if (distribution && registersNamedBy(access)) {
    if (int64_t reg = (*registersNamedBy(access))[instance.reg]; reg >= 0)
      candidates.push_back({reg, {}});
  } else if (isHeldByAll(layout) && !(distribution && access.isWrite)) {
    SmallVector<Value> indices = valuesOf(access.indices, instance);
    for (int64_t reg = 0; reg < layout.numRegisters(); ++reg) {
      Value isIt;
      for (auto [index, coordinate] : llvm::zip(indices, layout.elementAt(0, reg, indices.size())))
        isIt = b.both(isIt, b.equal(index, coordinate));
      candidates.push_back({reg, isIt});
    }
  } else {
    fail(access.op,
         "uses an element that its thread does not hold; run --tile-infer-layouts first");
  }

  if (auto store = dyn_cast<StoreOp>(access.op)) {
    Value value = valueOf(store.getValue(), instance);
    Value isActive = b.all(llvm::filter_to_vector(
        instance.conditions, [&](Value condition) { return guardsElement(condition, access); }));
    for (auto [reg, isIt] : candidates) {
      Value condition = b.both(isActive, isIt);
      writeRegister(fragment, reg,
                    condition ? b.select(condition, value, readRegister(fragment, reg)) : value);
    }
    return;
  }
  auto load = cast<LoadOp>(access.op);
  Value value;
  for (auto [reg, isIt] : candidates)
    value = b.select(value ? isIt : Value(), readRegister(fragment, reg), value);
  if (value && load.getMask())
    value = b.select(valueOf(load.getMask(), instance), value, fillOf(load));
  instance.values[load] = value ? value : fillOf(load);
}

Value GpuEmitter::shuffle(ShuffleMode mode, Value value, Value lane, int64_t width) {
  Type type = value.getType(), i32 = b.getI32Type();
  auto move = [&](Value word) { return shuffleWord(mode, word, lane, width); };
  if (bytesOf(type) == 8) {
    SmallVector<Value> halves = unpack(bitcast(value, VectorType::get(2, i32)));
    return bitcast(pack({move(halves[0]), move(halves[1])}), type);
  }
  Type integer = b.getIntegerType(type.getIntOrFloatBitWidth());
  return bitcast(b.resize(move(b.resize(bitcast(value, integer), i32)), integer), type);
}

/// A tree has a shorter chain of dependences than a running total, and rounds less.
static Value combineAsTree(ScalarBuilder &b, Combiner combiner, SmallVector<Value> values) {
  for (size_t next = 0; next + 1 < values.size(); next += 2)
    values.push_back(b.combine(combiner, values[next], values[next + 1]));
  return values.back();
}

/// The instances that share a register are combined first, so that it takes one update.
void GpuEmitter::emitAccumulate(AccumulateOp op, Instances instances) {
  Value partial = op.getBuffer();
  ElementAccess access = elementAccessesIn(op).front();
  if (!layoutOf(partial) || !registersNamedBy(access))
    return fail(op, "updates an element that its thread does not hold; run "
                    "--tile-lower-reductions and --tile-infer-layouts first");
  llvm::MapVector<int64_t, SmallVector<Instance *>> groups;
  for (Instance &instance : instances)
    if (int64_t reg = (*registersNamedBy(access))[instance.reg]; reg >= 0)
      groups[reg].push_back(&instance);

  Combiner combiner = op.getCombiner();
  Value identity = exactIdentity(b, combiner, op.getValue().getType());
  arith::MulFOp product = fusableProductOf(op);
  // A 64-bit count of small terms need not carry for each of them.
  Type type = identity.getType(), termType = type;
  if (combiner == Combiner::Add && type.isInteger(64))
    if (auto [lo, hi] = facts.rangeOf(op.getValue()); llvm::isInt<17>(lo) && llvm::isInt<17>(hi))
      termType = b.getI32Type();
  for (auto &[reg, group] : groups) {
    // Fused products make a chain, which starts from the register only if it is short.
    bool isChained = group.size() == 1 || (product && group.size() == 2);
    Value old = readRegister(partial, reg), total = isChained ? old : identity;
    SmallVector<Value> terms;
    for (Instance *instance : group) {
      Value isActive = b.all(instance->conditions), term = valueOf(op.getValue(), *instance);
      if (!product && !isChained) {
        terms.push_back(b.convert(b.select(isActive, term, identity), type, termType));
        continue;
      }
      Value next = product ? math::FmaOp::create(b, valueOf(product.getLhs(), *instance),
                                                 valueOf(product.getRhs(), *instance), total)
                           : b.combine(combiner, total, term);
      total = b.select(isActive, next, total);
    }
    if (!isChained)
      total =
          b.combine(combiner, old,
                    product ? total : b.convert(combineAsTree(b, combiner, terms), termType, type));
    writeRegister(partial, reg, total);
  }
}

SmallVector<Value> GpuEmitter::readWithoutPadding(Operation *op, Value fragment, int64_t dim,
                                                  Value neutral) {
  const Layout &layout = *layoutOf(fragment);
  size_t rank = shapedTypeOf(fragment).getRank();
  int64_t extent = shapedTypeOf(fragment).getDimSize(dim);
  int64_t threadReach = layout.elementAt(layout.numThreads() - 1, 0, rank)[dim];
  Value start = coordinatesOf(layout.threads(), threadWithin(op), rank)[dim];
  return llvm::map_to_vector(llvm::seq(layout.numRegisters()), [&](int64_t reg) {
    int64_t offset = layout.elementAt(0, reg, rank)[dim];
    Value isReal = offset + threadReach < extent ? Value() : b.less(start, extent - offset);
    return b.select(isReal, readRegister(fragment, reg), neutral);
  });
}

/// The total of each row. Short of registers, ptxas works through one tree after another, and waits
/// for most results. Extrema do not round, so they take a few chains side by side instead.
static SmallVector<Value> combineEach(ScalarBuilder &b, Combiner combiner,
                                      SmallVector<SmallVector<Value>> rows) {
  constexpr size_t kChainsInAll = 4;
  size_t chains = llvm::divideCeil(kChainsInAll, rows.size()), longest = 0;
  for (ArrayRef<Value> row : rows)
    longest = std::max(longest, row.size());
  bool isExtremum = combiner == Combiner::Max || combiner == Combiner::Min;
  for (size_t next = chains; isExtremum && next < longest; ++next)
    for (SmallVector<Value> &row : rows)
      if (next < row.size())
        row[next % chains] = b.combine(combiner, row[next % chains], row[next]);
  return llvm::map_to_vector(rows, [&](ArrayRef<Value> row) {
    return combineAsTree(b, combiner, llvm::to_vector(isExtremum ? row.take_front(chains) : row));
  });
}

void GpuEmitter::emitReduce(ReduceOp reduce) {
  Value source = reduce.getSource(), dest = reduce.getDest();
  const Layout &layout = *layoutOf(source);
  auto dim = static_cast<int64_t>(reduce.getDim());
  if (layout.reduced(dim, chip.warpSize) != *layoutOf(dest) ||
      isEmulated(getElementTypeOrSelf(source)))
    return fail(reduce, "cannot be done by shuffles; run --tile-infer-layouts first");
  size_t rank = shapedTypeOf(source).getRank();
  Value identity = b.identity(reduce.getCombiner(), getValueType(source.getType()));

  SmallVector<SmallVector<Value>> terms(layoutOf(dest)->numRegisters());
  SmallVector<Value> held = readWithoutPadding(reduce, source, dim, identity);
  for (int64_t reg : llvm::seq(layout.numRegisters()))
    terms[layoutOf(dest)->registerOf(layout.elementAt(0, reg, rank))].push_back(held[reg]);
  Combiner combiner = reduce.getCombiner();
  SmallVector<Value> totals = combineEach(b, combiner, std::move(terms));
  int64_t lanes = layout.shuffledLaneBits(dim, chip.warpSize);
  SmallVector<Value *> unfinished;
  for (Value &total : totals) {
    if (Value atOnce = lanes == chip.warpSize - 1 ? combineLanes(combiner, total) : Value())
      total = atOnce;
    else
      unfinished.push_back(&total);
  }
  // The rows' shuffles are in flight together.
  for (int64_t bit = 1; bit < chip.warpSize; bit *= 2) {
    if (!(lanes & bit))
      continue;
    auto others = llvm::map_to_vector(unfinished, [&](Value *total) {
      return shuffle(ShuffleMode::Xor, *total, b.i32(bit), chip.warpSize);
    });
    for (auto [total, other] : llvm::zip(unfinished, others))
      *total = b.combine(combiner, *total, other);
  }
  for (auto [reg, total] : llvm::enumerate(totals))
    writeRegister(dest, static_cast<int64_t>(reg), total);
}

} // namespace mlir::tile
