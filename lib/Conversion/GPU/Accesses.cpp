// Loads and stores of memory, as wide as the instances of a run allow.

#include "tile/Analysis/LinearForms.h"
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

static bool shareConditions(Instances group) {
  return llvm::all_equal(llvm::map_range(group, [](Instance &x) { return x.conditions; }));
}

bool GpuEmitter::mayReadMore(const ElementAccess &access) const {
  return isa<LoadOp>(access.op) && isa<BlockArgument>(access.buffer) && isConstant(access.buffer) &&
         !hasOption(kernel, "disable_bounds_checks");
}

Value GpuEmitter::isAlignedRun(const ElementAccess &access, Instances run) {
  if (run.size() == 1 || !access.op->hasAttr(kPeeledAttr))
    return {};
  SmallVector<Value> indices = valuesOf(access.indices, run.front());
  Value span = b.sub(valueOf(access.indices.back(), run.back()), indices.back());
  // The runs of a thread differ in a constant offset, and so share their test.
  Address address = addressOf(access.buffer, indices, run.front());
  int64_t bytes = std::ssize(run) * elementBytes(access.buffer);
  Value start = b.add(LLVM::PtrToIntOp::create(b, b.getI32Type(), address.base),
                      llvm::mod(address.offset, bytes));
  return b.both(b.equal(span, std::ssize(run) - 1), b.equal(b.rem(start, bytes), 0));
}

/// The whole vector is loaded without a branch, so that later loads need not wait for it. Where an
/// edge cuts through the run, a branch that is rarely taken loads its elements one by one.
void GpuEmitter::emitLoadWithEdge(const ElementAccess &access, Instances run, bool hasEdge) {
  auto load = cast<LoadOp>(access.op);
  auto wanted = llvm::map_to_vector(
      run, [&](Instance &instance) { return b.all(conditionsOf(access, instance)); });
  auto isInside = [&](Instance &instance) {
    return b.all(boundsChecks(access.op, access.buffer, access.indices, instance));
  };
  auto placeOf = [&](Instance &instance, Value condition) {
    Address address = addressOf(access.buffer, valuesOf(access.indices, instance), instance);
    return MemoryAccess{access.buffer, pointerTo(address), condition,
                        distribution ? distribution->loop.getEviction() : std::nullopt};
  };
  Value yes = b.constant(b.getBoolAttr(true));
  bool agree = llvm::all_equal(
      llvm::map_range(run, [&](Instance &instance) { return conditionsOf(access, instance); }));
  bool readsMore = !agree && mayReadMore(access) && shareConditions(run);
  Value isWanted = wanted.front(), isWhole = isInside(run.front());
  for (Value condition : ArrayRef(wanted).drop_front(agree ? wanted.size() : 1))
    isWanted = readsMore ? b.select(condition, yes, isWanted) : b.both(isWanted, condition);
  if (hasEdge)
    isWhole = b.both(b.both(isWhole, isInside(run.back())), isAlignedRun(access, run));

  Value fill = toStored(fillOf(load)), isLoaded = b.both(isWanted, isWhole);
  Value vector =
      emitLoad(placeOf(run.front(), isLoaded), pack(SmallVector<Value>(run.size(), fill)));
  if (hasEdge || !(agree || readsMore)) {
    // Words pass through the branch as they are, where narrower elements would be taken apart.
    int64_t bytes = bytesOf(vector.getType());
    Type type = vector.getType(), word = b.getIntegerType(8 * std::min<int64_t>(bytes, 4));
    Type words = bytes <= 4 ? word : VectorType::get(bytes / 4, word);
    auto piecemeal = [&] {
      SmallVector<Value> elements;
      for (auto [instance, condition] : llvm::zip(run, wanted))
        elements.push_back(
            emitLoad(placeOf(instance, b.both(condition, isInside(instance))), fill));
      return SmallVector<Value>{bitcast(pack(elements), words)};
    };
    auto kept = [&] { return SmallVector<Value>{bitcast(vector, words)}; };
    vector = bitcast(b.branch(isLoaded, kept, piecemeal).front(), type);
  }
  for (auto [instance, element, condition] : llvm::zip(run, unpack(vector), wanted))
    instance.values[load] =
        fromStored(readsMore ? b.select(condition, element, fill) : element, access.buffer);
}

void GpuEmitter::emitContiguous(const ElementAccess &access, Instances run) {
  auto conditionAt = [&](Instance &instance) {
    return b.both(b.all(conditionsOf(access, instance)),
                  b.all(boundsChecks(access.op, access.buffer, access.indices, instance)));
  };
  auto width = static_cast<int64_t>(run.size());
  if (width == 1 && tryAccessBySelects(access, run.front()))
    return;
  int64_t last = static_cast<int64_t>(access.indices.size()) - 1;
  bool hasEdge = width > 1 && spaceOf(access.buffer) == Space::Global &&
                 !access.buffer.getDefiningOp<memref::SubViewOp>() &&
                 facts.sizeMultiple(access.buffer, last) < width &&
                 !isWithinSize(access.buffer, last, access.indices.back(), facts);
  hasEdge |= width > 1 && access.op->hasAttr(kPeeledAttr);
  if (!hasEdge && llvm::all_equal(llvm::map_range(
                      run, [&](Instance &instance) { return conditionsOf(access, instance); })))
    return emitVector(access, run, conditionAt(run.front()));
  if (isa<LoadOp>(access.op))
    return emitLoadWithEdge(access, run, hasEdge);

  // An edge may cut through the run. Only there do its elements go one by one.
  SmallVector<Value> conditions = llvm::map_to_vector(run, conditionAt);
  auto whole = [&] {
    emitVector(access, run, {});
    return SmallVector<Value>();
  };
  auto piecemeal = [&] {
    for (auto [instance, condition] : llvm::zip(run, conditions))
      emitVector(access, instance, condition);
    return SmallVector<Value>();
  };
  b.branch(b.both(b.all(conditions), isAlignedRun(access, run)), whole, piecemeal);
}

void GpuEmitter::emitRepeated(const ElementAccess &access, Instances run, int64_t repeats) {
  std::vector<Instance> leaders;
  for (size_t first = 0; first < run.size(); first += repeats) {
    Instance &leader = leaders.emplace_back();
    leader.conditions = run[first].conditions;
    for (Value operand : access.op->getOperands().drop_front())
      leader.values[operand] = valueOf(operand, run[first]);
  }
  emitContiguous(access, leaders);
  Value result = access.op->getResult(0);
  for (auto [position, instance] : llvm::enumerate(run))
    instance.values[result] = leaders[position / repeats].values[result];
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
  int64_t bytes = elementBytes(access.buffer);
  if (SmallVector<ElementAccess> lanes = adjacentAccesses(access); lanes.size() > 1) {
    for (const ElementAccess &lane : llvm::drop_begin(lanes))
      mergedAccesses.insert(lane.op);
    costs.record(access.op, {std::ssize(lanes) * bytes, 1});
    for (Instance &instance : instances)
      emitAdjacent(lanes, instance);
    return;
  }
  if (distribution && isa<LoadOp, StoreOp>(access.op) && tryMatrixAccess(access, instances))
    return costs.record(access.op, {chip.vectorBytes, chip.vectorBytes / bytes, false});

  int64_t run = distribution && space != Space::Local ? distribution->run : 1;
  int64_t width = run == 1
                      ? 1
                      : distribution->contiguity.vectorWidth(access.buffer, access.indices,
                                                             std::min(run, widestAccess(access)));
  if (run > 1 && access.op->hasAttr(kPeeledAttr) &&
      vectorizationOf(distribution->layout).dim + 1 == std::ssize(distribution->loop.getExtents()))
    width = std::min(run, widestAccess(access));
  int64_t repeats = run == 1 || access.isWrite
                        ? 1
                        : distribution->contiguity.constancy(access.op->getResult(0), run);
  // As with packed elements, neighbouring groups of instances may want neighbouring elements.
  if (Operation *maker = access.buffer.getDefiningOp();
      repeats > 1 && repeats < run && !(maker && maker->getParentOfType<ParallelOp>())) {
    int64_t span = repeats * distribution->contiguity.vectorWidth(
                                 access.buffer, access.indices,
                                 std::min(run / repeats, widestAccess(access)), repeats);
    for (; span > repeats && !instances.empty() && shareConditions(instances.take_front(span));
         instances = instances.drop_front(span)) {
      costs.record(access.op, {span / repeats * bytes, span});
      emitRepeated(access, instances.take_front(span), repeats);
    }
  }
  costs.record(access.op, {width * bytes, std::max(width, repeats)});
  for (; !instances.empty(); instances = instances.drop_front(std::max(width, repeats))) {
    Instances group = instances.take_front(std::max(width, repeats));
    // Instances that load the same element under the same conditions load it once.
    bool isShared = repeats > 1 && shareConditions(group);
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
    costs.record(access.op, {width * elementBytes(access.buffer), width});
    for (Instances rest = instances; !rest.empty(); rest = rest.drop_front(width))
      emitContiguous(access, rest.take_front(width));
  }
}

void GpuEmitter::emitAsyncVector(AsyncLoadOp copy, Instance &instance, int64_t width) {
  Value source = copy.getSource(), dest = copy.getDest();
  int64_t bytes = elementBytes(source), last = shapedTypeOf(source).getRank() - 1;
  costs.record(copy, {width * bytes, copy.getWidth() ? 1 : width});
  SmallVector<Value> from = valuesOf(copy.getSourceIndices(), instance);
  Value isInside = b.all(boundsChecks(copy, source, copy.getSourceIndices(), instance));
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
