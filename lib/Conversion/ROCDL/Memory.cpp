// Buffer instructions, whose range check stands in for a branch, and loads that bypass registers.

#include "tile/Conversion/ROCDL/RocdlEmitter.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

static bool suitsBuffers(const MemoryAccess &access) {
  return spaceOf(access.buffer) == Space::Global && hasShortOffsets(access.buffer);
}

/// The instructions move untyped bytes.
static Type rawTypeOf(Type type, Builder &builder) {
  int64_t bytes = bytesOf(type);
  return bytes <= 4 ? Type(builder.getIntegerType(8 * bytes))
                    : VectorType::get(bytes / 4, builder.getI32Type());
}

static int64_t cacheFlagsOf(const MemoryAccess &access) {
  constexpr int64_t kNonTemporal = 2;
  return access.eviction == Eviction::First ? kNonTemporal : 0;
}

RocdlEmitter::BufferAddress RocdlEmitter::bufferAddress(const MemoryAccess &access) {
  constexpr unsigned kDescriptorSpace = 8;
  // A format of 32-bit floats, which raw accesses ignore but must have.
  constexpr int64_t kFlags = 0x27000;
  Value base = baseOf(access.buffer, uniform);
  Value &descriptor = descriptors[base];
  if (!descriptor)
    descriptor = atEntry([&] {
      return ROCDL::MakeBufferRsrcOp::create(
          b, LLVM::LLVMPointerType::get(b.getContext(), kDescriptorSpace), base,
          b.zero(b.getI16Type()), b.i64(llvm::maxIntN(32)), b.i32(kFlags));
    });
  auto addressOf = [&](Value pointer) {
    return LLVM::PtrToIntOp::create(b, b.getI64Type(), pointer);
  };
  Value offset = b.resize(b.sub(addressOf(access.pointer), addressOf(base)), b.getI32Type());
  return {descriptor, b.select(access.condition, offset, b.i32(llvm::minIntN(32)))};
}

Value RocdlEmitter::emitLoad(const MemoryAccess &access, Value otherwise) {
  if (!suitsBuffers(access))
    return GpuEmitter::emitLoad(access, otherwise);
  auto [descriptor, offset] = bufferAddress(access);
  Value raw = ROCDL::RawPtrBufferLoadOp::create(
      b, TypeRange(rawTypeOf(otherwise.getType(), b)),
      ValueRange{descriptor, offset, b.i32(0), b.i32(cacheFlagsOf(access))});
  Value loaded = bitcast(raw, otherwise.getType());
  // A masked lane reads zero. Choosing that again would make it wait for the load here.
  auto insert = otherwise.getDefiningOp<LLVM::InsertElementOp>();
  Value fill = insert ? insert.getValue() : otherwise;
  bool isZero = matchPattern(fill, m_Zero()) || matchPattern(fill, m_PosZeroFloat());
  return isZero ? loaded : b.select(access.condition, loaded, otherwise);
}

void RocdlEmitter::emitStore(const MemoryAccess &access, Value value) {
  if (!suitsBuffers(access))
    return GpuEmitter::emitStore(access, value);
  auto [descriptor, offset] = bufferAddress(access);
  ROCDL::RawPtrBufferStoreOp::create(b, TypeRange(),
                                     ValueRange{bitcast(value, rawTypeOf(value.getType(), b)),
                                                descriptor, offset, b.i32(0),
                                                b.i32(cacheFlagsOf(access))});
}

void RocdlEmitter::tradeIterations(ParallelOp loop, MutableArrayRef<Value> origin) {
  for (AsyncLoadOp load : collect<AsyncLoadOp>(loop)) {
    Value dest = load.getDest();
    if (contiguousLanding(dest, threadsOf(loop).size(), chip) != loop.getLayoutAttr().getValue())
      return fail(load, "does not fill its tile in the order in which a wave's loads land");
    // A lane cannot choose where it writes, so it reads what the swizzle puts there.
    if (int64_t swizzle = swizzleOf(dest)) {
      Value twist = b.rem(b.div(b.mul(origin[0], swizzle), 128), swizzle / 16);
      origin[1] = arith::XOrIOp::create(b, origin[1], b.mul(twist, 16 / elementBytes(dest)));
    }
  }
}

void RocdlEmitter::emitAsyncCopy(const MemoryAccess &dest, const MemoryAccess &source,
                                 int64_t bytes, Value validBytes) {
  if (!chip.hasAsyncCopy() || bytes != chip.vectorBytes || dest.condition || !suitsBuffers(source))
    return fail(kernel, "has a load that cannot go straight to shared memory on " + chip.name);
  Value reads = validBytes ? b.negate(b.equal(validBytes, 0)) : Value();
  auto [descriptor, offset] = bufferAddress({source.buffer, source.pointer, reads});
  Value start = broadcastWord(LLVM::PtrToIntOp::create(b, b.getI32Type(), dest.pointer));
  // LLVM would wait for its own intrinsic before any read of shared memory. It cannot see into this
  // text either, so the pause covers a scalar operand that a vector instruction has just written.
  LLVM::InlineAsmOp::create(b, TypeRange(), ValueRange{start, offset, descriptor},
                            "s_mov_b32 m0, $0\ns_nop 4\nbuffer_load_dwordx4 $1, $2, 0 offen lds",
                            "s,v,s,~{memory}", /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
}

void RocdlEmitter::emitCounterWait(CounterWaitOp wait) {
  // The count is split over two fields, and the other counters' fields ask for no wait.
  constexpr uint64_t kOtherCounters = 0xf70;
  uint64_t count = wait.getPending();
  ROCDL::SWaitcntOp::create(b,
                            static_cast<uint32_t>(kOtherCounters | count % 16 | count / 16 << 14));
}

} // namespace mlir::tile
