// Threads, roles and shared memory.

#include "tile/Analysis/Storage.h"
#include "tile/Conversion/GPU/GpuEmitter.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

constexpr unsigned kSharedAddressSpace = 3;

void GpuEmitter::emitKernel() {
  bindBlockIndices({emitBlockIndex(0), emitBlockIndex(1), emitBlockIndex(2)});
  emitBlock(*kernel.getBody(), uniform);
  // The costs are those of a warp's accesses.
  if (!hasFailed && chip.warpSize > 1)
    costs.report(kernel);

  // `noalias` on a tensor that is written would let LLVM move its accesses across barriers.
  SmallVector<Attribute> attributes;
  for (const LaunchPlan::Parameter &parameter : plan->parameters) {
    NamedAttrList list;
    Value argument = argumentBehind(parameter.value, kernel);
    if (argument && isa<ShapedType>(argument.getType()) && isConstant(argument)) {
      list.set(LLVM::LLVMDialect::getNoAliasAttrName(), b.getUnitAttr());
      list.set(LLVM::LLVMDialect::getReadonlyAttrName(), b.getUnitAttr());
    }
    attributes.push_back(list.getDictionary(b.getContext()));
  }
  function.setArgAttrsAttr(b.getArrayAttr(attributes));
}

SmallVector<Value> GpuEmitter::receive(ArrayRef<Type> types) {
  return llvm::map_to_vector(types, [&](Type type) -> Value {
    return function.front().addArgument(type, kernel.getLoc());
  });
}

Value GpuEmitter::threadIndex() {
  if (Value fresh = rereadThreadIndex())
    return fresh;
  if (!cachedThread)
    cachedThread = atEntry([&] { return emitThreadIndex(); });
  return cachedThread;
}

Value GpuEmitter::warpIndex() {
  if (!cachedWarp)
    cachedWarp = atEntry([&] { return broadcastWord(b.div(threadIndex(), chip.warpSize)); });
  return cachedWarp;
}

SmallVector<Value> GpuEmitter::coordinatesOf(ArrayRef<Digit> digits, Value number, size_t rank) {
  SmallVector<Value> coordinates(rank, b.i32(0));
  int64_t stride = 1;
  for (const Digit &digit : digits) {
    if (!digit.isCopies())
      coordinates[digit.dim] = b.add(
          coordinates[digit.dim], b.mul(b.rem(b.div(number, stride), digit.radix), digit.weight));
    stride *= digit.radix;
  }
  return coordinates;
}

Value GpuEmitter::sharedPointer(int64_t offset) {
  constexpr StringLiteral kName = "shared_memory";
  constexpr uint64_t kSwizzlePeriod = 1024;
  if (!cachedShared) {
    auto module = function->getParentOfType<ModuleOp>();
    auto global = module.lookupSymbol<LLVM::GlobalOp>(kName);
    if (!global) {
      OpBuilder builder = OpBuilder::atBlockBegin(module.getBody());
      global = LLVM::GlobalOp::create(builder, kernel.getLoc(),
                                      LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                                      /*isConstant=*/false, LLVM::Linkage::External, kName,
                                      Attribute(), kSwizzlePeriod, kSharedAddressSpace);
    }
    cachedShared = atEntry([&] { return LLVM::AddressOfOp::create(b, global); });
  }
  return pointerTo({cachedShared, offset});
}

Value GpuEmitter::baseOf(Value buffer, Instance &instance) {
  if (spaceOf(buffer) != Space::Shared)
    return Emitter::baseOf(buffer, instance);
  auto alloc = rootOf(buffer).getDefiningOp<AllocOp>();
  if (!alloc || !alloc.getOffset()) {
    fail(kernel, "has a shared buffer with no place; run --tile-allocate-shared first");
    return sharedPointer(0);
  }
  Value base = sharedPointer(static_cast<int64_t>(*alloc.getOffset()));
  if (numSlots(alloc) == 1)
    return base;
  while (!buffer.getDefiningOp<SlotViewOp>())
    buffer = buffer.getDefiningOp<ViewLikeOpInterface>().getViewSource();
  Value slot = valueOf(buffer.getDefiningOp<SlotViewOp>().getSlot(), instance);
  return LLVM::GEPOp::create(b, base.getType(), b.getI8Type(), base, b.mul(slot, slotBytes(alloc)));
}

void GpuEmitter::emitRoles(RolesOp roles, unsigned first) {
  if (first == roles.getNumRegions())
    return;
  int64_t begin = roles.getBegins()[first] / chip.warpSize,
          end = roles.getEnds()[first] / chip.warpSize;
  int64_t taken = 0;
  for (unsigned role = 0; role <= first; ++role)
    taken += roles.getEnds()[role] - roles.getBegins()[role];
  // Registers can be reallocated only if the roles are the arms of one if-else.
  Value isMember =
      taken == threadsOf(roles).size()
          ? Value()
          : b.compare(arith::CmpIPredicate::ult, b.add(warpIndex(), -begin), b.i32(end - begin));
  b.branch(
      isMember,
      [&] {
        enterRole(roles.getRegisters()[first]);
        emitBlock(roles.getRoles()[first].front(), uniform);
        return SmallVector<Value>();
      },
      [&] {
        emitRoles(roles, first + 1);
        return SmallVector<Value>();
      });
}

void GpuEmitter::emitTileOp(Operation *op, Instances instances) {
  if (auto alloc = dyn_cast<AllocOp>(op))
    return emitAlloc(alloc, instances);
  if (isa<LoadOp, StoreOp, PeerStoreOp, AtomicOp>(op))
    return emitAccess(elementAccessesIn(op).front(), instances);
  if (auto copy = dyn_cast<AsyncLoadOp>(op))
    return emitAsyncLoad(copy, instances);
  if (auto loop = dyn_cast<ParallelOp>(op))
    return emitParallel(loop);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return emitReduce(reduce);
  if (auto scan = dyn_cast<ScanOp>(op))
    return emitScan(scan);
  if (auto conversion = dyn_cast<ConvertLayoutOp>(op))
    return emitConvertLayout(conversion);
  if (auto roles = dyn_cast<RolesOp>(op))
    return emitRoles(roles, 0);
  if (isa<BarrierOp>(op))
    return emitBarrier(threadsOf(op));
  if (isa<CopyOp, FillOp, Im2colOp, linalg::CopyOp, memref::CopyOp>(op))
    return fail(op, "has no threads yet; run --tile-distribute-copies first");
  if (!emitThreadOp(op, instances) && !emitInstruction(op, instances))
    emitVendorOp(op);
}

LogicalResult
convertGpuKernels(ModuleOp module, Vendor vendor,
                  function_ref<std::unique_ptr<Emitter>(KernelOp, const Chip &)> makeEmitter,
                  Lowering lower) {
  const Chip *chip = chipOf(module);
  if (!chip)
    return failure();
  if (chip->vendor != vendor)
    return emitError(module.getLoc()) << chip->name << " is not "
                                      << (vendor == Vendor::Spirv ? "a target of SPIR-V"
                                          : vendor == Vendor::Amd ? "an AMD chip"
                                                                  : "an NVIDIA chip");
  for (AllocOp alloc : collect<AllocOp>(module))
    if (spaceOf(alloc) == Space::Fragment && !layoutOf(alloc))
      return alloc.emitOpError("has no layout; run --tile-infer-layouts first");
  if (SmallVector<ChannelOp> channels = collect<ChannelOp>(module); !channels.empty())
    return channels.front().emitOpError("has no barriers yet; run --tile-lower-channels first");
  return convertKernels(
      module, *chip, [&](KernelOp kernel) { return makeEmitter(kernel, *chip); }, lower);
}

} // namespace mlir::tile
