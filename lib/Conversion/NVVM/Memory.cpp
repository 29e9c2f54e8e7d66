// One thread's or one warp's accesses to memory.

#include "tile/Conversion/NVVM/NvvmEmitter.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Remarks.h"

namespace mlir::tile {

Value NvvmEmitter::cachePolicy(std::optional<Eviction> eviction) {
  if (eviction.value_or(Eviction::Normal) == Eviction::Normal || !chip.has(Feature::CachePolicies))
    return {};
  return atEntry([&] {
    InlinePtx ptx(b);
    return ptx
        .emit(llvm::formatv("createpolicy.fractional.L2::{0}.b64 {1}, 1.0;",
                            stringifyEviction(*eviction), ptx.output(b.getI64Type())))
        .front();
  });
}

namespace {
/// How PTX sees a value: as one or more untyped words.
struct Words {
  int64_t bytes, count;

  explicit Words(Type type)
      : bytes(std::min<int64_t>(bytesOf(type), 4)), count(bytesOf(type) / bytes) {}
  Type type(Builder &builder) const {
    Type word = builder.getIntegerType(8 * bytes);
    return count == 1 ? word : VectorType::get(count, word);
  }
  /// A byte travels in a 16-bit register.
  Type registerType(Builder &builder) const {
    return builder.getIntegerType(8 * std::max<int64_t>(bytes, 2));
  }
  std::string suffix() const {
    return (count == 1 ? "" : ".v" + std::to_string(count)) + ".b" + std::to_string(8 * bytes);
  }
};
} // namespace

/// LLVM has no predicated load or store, and a branch around each one is slow to compile.
static bool needsPtx(const MemoryAccess &access, Value policy) {
  return spaceOf(access.buffer) != Space::Local && (access.condition || policy || access.rank);
}

Value NvvmEmitter::emitLoad(const MemoryAccess &access, Value otherwise) {
  bool isGlobal = spaceOf(access.buffer) == Space::Global;
  Value policy = isGlobal ? cachePolicy(access.eviction) : Value();
  if (!needsPtx(access, policy))
    return GpuEmitter::emitLoad(access, otherwise);
  Words words(otherwise.getType());
  InlinePtx ptx(b);
  auto outputs = llvm::map_to_vector(unpack(bitcast(otherwise, words.type(b))), [&](Value word) {
    return ptx.update(b.resize(word, words.registerType(b)));
  });
  std::string guard = ptx.guard(access.condition), address = ptx.input(access.pointer);
  StringRef space = !isGlobal ? "shared" : isConstant(access.buffer) ? "global.nc" : "global";
  SmallVector<Value> loaded = ptx.emit(
      llvm::formatv("{0}ld.{1}{2}{3} {4}, [{5}]{6};", guard, space, policy ? ".L2::cache_hint" : "",
                    words.suffix(), InlinePtx::list(outputs), address,
                    policy ? ", " + ptx.input(policy) : ""),
      /*isPure=*/space == "global.nc");
  for (Value &word : loaded)
    word = b.resize(word, getElementTypeOrSelf(words.type(b)));
  return bitcast(pack(loaded), otherwise.getType());
}

void NvvmEmitter::emitStore(const MemoryAccess &access, Value value) {
  bool isGlobal = spaceOf(access.buffer) == Space::Global;
  Value policy = isGlobal ? cachePolicy(access.eviction) : Value();
  if (!needsPtx(access, policy))
    return GpuEmitter::emitStore(access, value);
  Words words(value.getType());
  InlinePtx ptx(b);
  std::string guard = ptx.guard(access.condition),
              address =
                  ptx.input(access.rank ? inPeer(access.pointer, access.rank) : access.pointer);
  StringRef space = isGlobal ? "global" : access.rank ? "shared::cluster" : "shared";
  std::string data =
      ptx.inputs(llvm::map_to_vector(unpack(bitcast(value, words.type(b))), [&](Value word) {
        return b.resize(word, words.registerType(b));
      }));
  ptx.emit(llvm::formatv("{0}st.{1}{2}{3} [{4}], {5}{6};", guard, space,
                         policy ? ".L2::cache_hint" : "", words.suffix(), address, data,
                         policy ? ", " + ptx.input(policy) : ""));
}

int64_t NvvmEmitter::widestAtomicAdd(Type element) const {
  if (!element.isF32() && !element.isF16() &&
      !(element.isBF16() && chip.has(Feature::VectorAtomics)))
    return 0;
  return (chip.has(Feature::VectorAtomics) ? chip.vectorBytes : 4) / bytesOf(element);
}

void NvvmEmitter::emitAtomicAdd(const MemoryAccess &access, Value value) {
  Type element = getElementTypeOrSelf(value);
  Words words(value.getType());
  InlinePtx ptx(b);
  std::string guard = ptx.guard(access.condition), address = ptx.input(access.pointer);
  SmallVector<Value> terms = unpack(element.isF32() ? value : bitcast(value, words.type(b)));
  ptx.emit(llvm::formatv("{0}red.relaxed.gpu.global.add{1}{2}.{3} [{4}], {5};", guard,
                         element.isF32() ? "" : ".noftz",
                         words.count == 1 ? "" : ".v" + std::to_string(words.count),
                         element.isF32()   ? "f32"
                         : element.isF16() ? "f16x2"
                                           : "bf16x2",
                         address, words.count == 1 ? ptx.input(terms[0]) : ptx.inputs(terms)));
}

void NvvmEmitter::emitAsyncCopy(const MemoryAccess &dest, const MemoryAccess &source, int64_t bytes,
                                Value validBytes) {
  Value policy = cachePolicy(dest.eviction);
  InlinePtx ptx(b);
  std::string guard = ptx.guard(dest.condition), to = ptx.input(dest.pointer),
              from = ptx.input(source.pointer);
  std::string options = validBytes ? ", " + ptx.input(validBytes) : "";
  options += policy ? ", " + ptx.input(policy) : "";
  // Only whole 16-byte copies may bypass the L1 cache.
  ptx.emit(llvm::formatv("{0}cp.async.{1}.shared.global{2} [{3}], [{4}], {5}{6};", guard,
                         bytes == 16 ? "cg" : "ca", policy ? ".L2::cache_hint" : "", to, from,
                         bytes, options));
}

SmallVector<Value> NvvmEmitter::loadMatrices(Value pointer, int64_t count, bool transposed) {
  InlinePtx ptx(b);
  auto outputs =
      llvm::map_to_vector(llvm::seq(count), [&](int64_t) { return ptx.output(b.getI32Type()); });
  return ptx.emit(llvm::formatv("ldmatrix.sync.aligned.m8n8.x{0}{1}.shared.b16 {2}, [{3}];", count,
                                transposed ? ".trans" : "", InlinePtx::list(outputs),
                                ptx.input(pointer)));
}

/// Whether each eight registers and 32 lanes of the layout are a 16 by 16 instruction tile.
static bool hasInstructionTiles(const Layout &layout) {
  auto [registers, moreRegisters] = splitDigits(layout.registers(), 8);
  auto [lanes, warps] = splitDigits(layout.threads(), 32);
  return Layout(registers, lanes) ==
         Layout({{1, 2, 1}, {0, 2, 8}, {1, 2, 8}}, {{1, 4, 2}, {0, 8, 1}});
}

/// What `index` adds to one of the loop's own, if all iterations agree on that. Null is zero.
static std::optional<Value> offsetFrom(Value index, Value own, ParallelOp loop) {
  if (index == own)
    return Value();
  if (auto sum = index.getDefiningOp<arith::AddIOp>())
    for (unsigned side : {0, 1})
      if (Value offset = sum->getOperand(1 - side);
          sum->getOperand(side) == own && isInvariantIn(loop, offset))
        return offset;
  return std::nullopt;
}

bool NvvmEmitter::tryMatrixAccess(const ElementAccess &access, Instances instances) {
  constexpr size_t kTileRegisters = 8;
  ParallelOp loop = distribution->loop;
  const Layout &layout = distribution->layout;
  if (spaceOf(access.buffer) != Space::Shared || elementBytes(access.buffer) != 2 ||
      (access.isWrite ? !chip.has(Feature::MatrixStore) || distribution->elected
                      : !!cast<LoadOp>(access.op).getMask()) ||
      access.op->getParentOp() != loop || loop.getExtents().size() != 2 ||
      !hasInstructionTiles(layout) || layout.paddedExtent(0) != loop.getExtents()[0] ||
      layout.paddedExtent(1) != loop.getExtents()[1] || instances.size() % kTileRegisters != 0 ||
      access.indices.size() < 2 ||
      !llvm::all_of(access.indices.drop_back(2), [&](Value x) { return isInvariantIn(loop, x); }) ||
      !llvm::any_of(elementAccessesIn(loop),
                    [](const ElementAccess &a) { return spaceOf(a.buffer) == Space::Fragment; }))
    return false;
  // The row and the column of the buffer, in the order of the loop's indices.
  auto place = llvm::to_vector(access.indices.take_back(2));
  bool isTransposed = offsetFrom(place[1], loop.getIndices()[0], loop).has_value();
  if (isTransposed)
    std::swap(place[0], place[1]);
  if (ContiguityAnalysis(facts, loop, isTransposed ? 0 : 1)
          .vectorWidth(access.buffer, access.indices, 8) != 8)
    return false;
  SmallVector<Value> offsets;
  for (auto [index, own] : llvm::zip(place, loop.getIndices())) {
    std::optional<Value> offset = offsetFrom(index, own, loop);
    // Lanes give the addresses of each other's rows.
    if (!offset || (*offset && divergence.varies(*offset)))
      return false;
    offsets.push_back(*offset);
  }

  remarkPassed(
      access.op, "matrix-access", "{buffer}: these accesses merge into {instruction}",
      {{"buffer", access.buffer}, {"instruction", access.isWrite ? "stmatrix" : "ldmatrix"}});
  // Each lane gives the address of one row of one of the tile's four 8 by 8 matrices.
  SmallVector<Digit> digits{{isTransposed ? 1 : 0, 8, 1}, {0, 2, 8}, {1, 2, 8}};
  llvm::append_range(digits, splitDigits(layout.threads(), 32).second);
  SmallVector<Value> start = coordinatesOf(digits, threadWithin(loop), 2);
  for (auto [coordinate, offset] : llvm::zip(start, offsets))
    coordinate = offset ? addExactly(coordinate, valueOf(offset, instances.front())) : coordinate;
  Type pairType = VectorType::get(2, storedType(access.buffer));
  // The warp makes the access as a whole, so a lane's own order does not cover it.
  bool hasDependence = llvm::any_of(elementAccessesIn(loop), [&](const ElementAccess &other) {
    return other.op != access.op && (other.isWrite || access.isWrite) &&
           mayAlias(other.buffer, access.buffer);
  });
  if (hasDependence)
    emitWarpBarrier();
  for (; !instances.empty(); instances = instances.drop_front(kTileRegisters)) {
    SmallVector<Value> indices = valuesOf(access.indices.drop_back(2), instances.front());
    for (auto [coordinate, offset] :
         llvm::zip(start, layout.elementAt(0, instances.front().reg, 2)))
      indices.push_back(addExactly(coordinate, b.i32(offset)));
    if (isTransposed)
      std::swap(indices.back(), indices[indices.size() - 2]);
    Value pointer = pointerTo(addressOf(access.buffer, indices, uniform));
    if (auto store = dyn_cast<StoreOp>(access.op)) {
      SmallVector<Value> words;
      for (size_t first = 0; first < kTileRegisters; first += 2)
        words.push_back(bitcast(pack({valueOf(store.getValue(), instances[first]),
                                      valueOf(store.getValue(), instances[first + 1])}),
                                b.getI32Type()));
      InlinePtx ptx(b);
      std::string address = ptx.input(pointer);
      ptx.emit(llvm::formatv("stmatrix.sync.aligned.m8n8.x4{0}.shared.b16 [{1}], {2};",
                             isTransposed ? ".trans" : "", address, ptx.inputs(words)));
      continue;
    }
    for (auto [index, word] : llvm::enumerate(loadMatrices(pointer, 4, isTransposed)))
      for (auto [instance, element] :
           llvm::zip(instances.slice(2 * index, 2), unpack(bitcast(word, pairType))))
        instance.values[access.op->getResult(0)] = element;
  }
  if (hasDependence)
    emitWarpBarrier();
  return true;
}

} // namespace mlir::tile
