// Loads and stores of memory, as wide as the instances of a run allow.

#include "tile/Conversion/GPU/GpuEmitter.h"

namespace mlir::tile {

Value GpuEmitter::emitLoad(const MemoryAccess &access, Value otherwise) {
  Type type = otherwise.getType();
  auto load = [&] {
    return SmallVector<Value>{LLVM::LoadOp::create(b, type, access.pointer, bytesOf(type))};
  };
  return b.branch(access.condition, load, [&] { return SmallVector<Value>{otherwise}; }).front();
}

void GpuEmitter::emitStore(const MemoryAccess &access, Value value) {
  b.when(access.condition,
         [&] { LLVM::StoreOp::create(b, value, access.pointer, bytesOf(value.getType())); });
}

static Value maskOf(const ElementAccess &access) {
  if (auto load = dyn_cast<LoadOp>(access.op))
    return load.getMask();
  return {};
}

/// What must hold for the access to happen, bounds aside.
SmallVector<Value> GpuEmitter::conditionsOf(const ElementAccess &access, Instance &instance) {
  auto conditions = llvm::to_vector(instance.conditions);
  if (Value mask = maskOf(access))
    conditions.push_back(valueOf(mask, instance));
  if (access.isWrite && spaceOf(access.buffer) != Space::Local)
    if (Value elected = electedFor(access.op))
      conditions.push_back(elected);
  return conditions;
}

bool GpuEmitter::isVendorAtomic(const ElementAccess &access) const {
  auto atomic = dyn_cast<AtomicOp>(access.op);
  return atomic && atomic.getKind() == AtomicKind::Add && atomic->use_empty() &&
         atomic.getOrder() == MemoryOrder::Relaxed && spaceOf(access.buffer) == Space::Global &&
         widestAtomicAdd(atomic.getType()) > 0;
}

int64_t GpuEmitter::widestAccess(const ElementAccess &access) const {
  if (auto atomic = dyn_cast<AtomicOp>(access.op))
    return isVendorAtomic(access) ? widestAtomicAdd(atomic.getType()) : 1;
  return spaceOf(access.buffer) == Space::Local ? 1
                                                : chip.vectorBytes / elementBytes(access.buffer);
}

void GpuEmitter::emitVector(const ElementAccess &access, Instances run, Value condition) {
  Instance &first = run.front();
  MemoryAccess memory{access.buffer,
                      pointerTo(addressOf(access.buffer, valuesOf(access.indices, first), first)),
                      condition, distribution ? distribution->loop.getEviction() : std::nullopt};
  auto packed = [&](Value value) {
    return pack(llvm::map_to_vector(
        run, [&](Instance &instance) { return toStored(valueOf(value, instance)); }));
  };
  if (auto store = dyn_cast<StoreOp>(access.op))
    return emitStore(memory, packed(store.getValue()));
  if (auto store = dyn_cast<PeerStoreOp>(access.op)) {
    memory.rank = valueOf(store.getRank(), first);
    return emitStore(memory, packed(store.getValue()));
  }
  if (auto atomic = dyn_cast<AtomicOp>(access.op)) {
    if (isVendorAtomic(access) && static_cast<int64_t>(run.size()) * bytesOf(atomic.getType()) >= 4)
      return emitAtomicAdd(memory, packed(atomic.getValue()));
    Value old = emitAtomic(atomic, memory.pointer, condition, first);
    first.values[atomic] = old;
    return;
  }
  auto load = cast<LoadOp>(access.op);
  Value loaded = emitLoad(memory, pack(SmallVector<Value>(run.size(), toStored(fillOf(load)))));
  for (auto [instance, element] : llvm::zip(run, unpack(loaded)))
    instance.values[load] = fromStored(element, access.buffer);
}

void GpuEmitter::emitContiguous(const ElementAccess &access, Instances run) {
  auto conditionAt = [&](Instance &instance) {
    return b.both(b.all(conditionsOf(access, instance)),
                  b.all(boundsChecks(access.buffer, access.indices, instance)));
  };
  auto width = static_cast<int64_t>(run.size());
  int64_t last = static_cast<int64_t>(access.indices.size()) - 1;
  bool isAllOrNothing =
      width == 1 ||
      ((spaceOf(access.buffer) != Space::Global ||
        access.buffer.getDefiningOp<memref::SubViewOp>() ||
        facts.sizeMultiple(access.buffer, last) >= width ||
        facts.isInBounds(access.buffer, last, facts.rangeOf(access.indices.back()))) &&
       llvm::all_equal(llvm::map_range(
           run, [&](Instance &instance) { return conditionsOf(access, instance); })));
  if (isAllOrNothing)
    return emitVector(access, run, conditionAt(run.front()));

  // An edge may cut through the run. Only there do its elements go one by one.
  SmallVector<Value> conditions = llvm::map_to_vector(run, conditionAt);
  auto results = [&] {
    SmallVector<Value> values;
    if (!access.isWrite)
      for (Instance &instance : run)
        values.push_back(valueOf(access.op->getResult(0), instance));
    return values;
  };
  auto whole = [&] {
    emitVector(access, run, {});
    return results();
  };
  auto piecemeal = [&] {
    for (auto [instance, condition] : llvm::zip(run, conditions))
      emitVector(access, instance, condition);
    return results();
  };
  Value isWhole;
  for (Value condition : conditions)
    isWhole = b.both(isWhole, condition);
  for (auto [instance, value] : llvm::zip(run, b.branch(isWhole, whole, piecemeal)))
    instance.values[access.op->getResult(0)] = value;
}

void GpuEmitter::emitAccess(const ElementAccess &access, Instances instances) {
  locate(access.op, access.buffer);
  Space space = spaceOf(access.buffer);
  if (space == Space::Fragment) {
    for (Instance &instance : instances)
      emitFragmentAccess(access, instance);
    return;
  }
  if (mergedAccesses.contains(access.op))
    return;
  if (SmallVector<ElementAccess> lanes = adjacentAccesses(access); lanes.size() > 1) {
    for (const ElementAccess &lane : llvm::drop_begin(lanes))
      mergedAccesses.insert(lane.op);
    for (Instance &instance : instances)
      emitAdjacent(lanes, instance);
    return;
  }
  if (distribution && isa<LoadOp, StoreOp>(access.op) && tryMatrixAccess(access, instances))
    return;

  int64_t run = distribution && space != Space::Local ? distribution->run : 1;
  int64_t width = run == 1
                      ? 1
                      : distribution->contiguity.vectorWidth(access.buffer, access.indices,
                                                             std::min(run, widestAccess(access)));
  int64_t repeats = run == 1 || access.isWrite
                        ? 1
                        : distribution->contiguity.constancy(access.op->getResult(0), run);
  for (; !instances.empty(); instances = instances.drop_front(std::max(width, repeats))) {
    Instances group = instances.take_front(std::max(width, repeats));
    // Instances that load the same element under the same conditions load it once.
    bool isShared = repeats > 1 && llvm::all_equal(llvm::map_range(group, [](Instance &instance) {
                      return instance.conditions;
                    }));
    for (size_t first = 0; first < group.size(); first += width) {
      if (isShared && first > 0)
        group[first].values[access.op->getResult(0)] =
            valueOf(access.op->getResult(0), group.front());
      else
        emitContiguous(access, group.slice(first, width));
    }
  }
}

void GpuEmitter::emitVectorLoop(scf::ForOp loop, int64_t length) {
  std::vector<Instance> instances(length);
  for (auto [index, instance] : llvm::enumerate(instances))
    instance.values[loop.getInductionVar()] =
        b.integer(loop.getStep().getType(), static_cast<int64_t>(index));
  ContiguityAnalysis contiguity(facts, loop);
  for (Operation &op : loop.getBody()->without_terminator()) {
    SmallVector<ElementAccess> accesses = elementAccessesIn(&op);
    if (accesses.empty() || spaceOf(accesses.front().buffer) == Space::Fragment) {
      emitOp(&op, instances);
      continue;
    }
    const ElementAccess &access = accesses.front();
    locate(access.op, access.buffer);
    int64_t width = contiguity.vectorWidth(access.buffer, access.indices,
                                           std::gcd(length, widestAccess(access)));
    for (Instances rest = instances; !rest.empty(); rest = rest.drop_front(width))
      emitContiguous(access, rest.take_front(width));
  }
}

void GpuEmitter::emitAsyncVector(AsyncLoadOp copy, Instance &instance, int64_t width) {
  Value source = copy.getSource(), dest = copy.getDest();
  int64_t bytes = elementBytes(source), last = shapedTypeOf(source).getRank() - 1;
  SmallVector<Value> from = valuesOf(copy.getSourceIndices(), instance);
  Value isInside = b.all(boundsChecks(source, copy.getSourceIndices(), instance));
  Value validBytes;
  if (isInside && facts.sizeMultiple(source, last) < width) {
    Value left = b.sub(sizeOf(source, last, instance), from.back());
    validBytes = b.mul(b.resize(b.min(left, b.i64(width)), b.getI32Type()), bytes);
  }
  if (Value reads = b.both(isInside, copy.getMask() ? valueOf(copy.getMask(), instance) : Value()))
    validBytes = b.select(reads, validBytes ? validBytes : b.i32(width * bytes), b.i32(0));
  MemoryAccess to{dest,
                  pointerTo(addressOf(dest, valuesOf(copy.getDestIndices(), instance), instance)),
                  b.both(b.all(instance.conditions), electedFor(copy)),
                  distribution ? distribution->loop.getEviction() : std::nullopt};
  emitAsyncCopy(to, {source, pointerTo(addressOf(source, from, instance))}, width * bytes,
                validBytes);
}

void GpuEmitter::emitAsyncLoad(AsyncLoadOp copy, Instances instances) {
  locate(copy, copy.getDest());
  if (std::optional<uint64_t> width = copy.getWidth()) {
    for (Instance &instance : instances)
      emitAsyncVector(copy, instance, static_cast<int64_t>(*width));
    return;
  }
  ContiguityAnalysis &contiguity = distribution->contiguity;
  int64_t bytes = elementBytes(copy.getSource());
  int64_t width = contiguity.vectorWidth(copy.getSource(), copy.getSourceIndices(),
                                         std::min(distribution->run, chip.vectorBytes / bytes));
  width = contiguity.vectorWidth(copy.getDest(), copy.getDestIndices(), width);
  if (copy.getMask())
    width = contiguity.constancy(copy.getMask(), width);
  for (; !instances.empty(); instances = instances.drop_front(width)) {
    if (width * bytes < 4 || instances[width - 1].conditions != instances.front().conditions)
      return fail(copy, "cannot be merged into aligned copies of at least 4 bytes");
    emitAsyncVector(copy, instances.front(), width);
  }
}

} // namespace mlir::tile
