// The pass, the kernel's attributes, and the small instructions.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Residency.h"
#include "tile/Conversion/NVVM/NvvmEmitter.h"
#include "tile/Conversion/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_CONVERTTILETONVVM
#include "tile/Conversion/Passes.h.inc"

/// Whether something that the kernel sends to a peer may still be under way at its end.
static bool mayArriveLate(KernelOp kernel) {
  // A channel has waited for its peer's arrivals by itself.
  auto sends = [](Operation *op) { return reachesPeer(op) && !usesGeneratedBarriers(op); };
  auto sendsAsync = [&](Operation *op) { return sends(op) && !isa<PeerStoreOp, ArriveOp>(op); };
  bool hasWaited = false;
  for (Operation &op : llvm::reverse(*kernel.getBody())) {
    hasWaited |= isa<ClusterWaitOp>(op);
    if (hasWaited && isa<ClusterArriveOp>(op))
      return containsOp(kernel, sendsAsync);
    if (containsOp(&op, sends))
      return true;
  }
  return false;
}

void NvvmEmitter::emitPrologue() {
  bool hasBarriers = initializeBarriers();
  if (kernel.getScratch())
    return allocateTensorMemory();
  // A peer must have started, and have its barriers ready, before anything reaches it.
  if (hasPeers && hasBarriers) {
    emitClusterBarrier(/*ordersMemory=*/false);
  } else if (hasPeers) {
    // What comes before the first contact, such as the loads, need not wait.
    auto meetsPeer = [](Operation *op) {
      return reachesPeer(op) || syncScopeOf(op) == SyncScope::Cluster;
    };
    firstContact = &*llvm::find_if(*kernel.getBody(),
                                   [&](Operation &op) { return containsOp(&op, meetsPeer); });
    InlinePtx(b).emit("barrier.cluster.arrive.relaxed;");
  } else if (hasBarriers) {
    NVVM::Barrier0Op::create(b);
  }
}

void NvvmEmitter::emitOp(Operation *op, Instances instances) {
  if (op == firstContact)
    InlinePtx(b).emit("barrier.cluster.wait;");
  // ptxas moves nothing past this instruction, which signals no event.
  if (op->hasAttr(kHoldsWaitAttr))
    InlinePtx(b).emit("pmevent.mask 0;");
  GpuEmitter::emitOp(op, instances);
}

void NvvmEmitter::emitEpilogue() {
  b.setLoc(kernel.getLoc());
  // Shared memory goes when its block does, so stores and peers must be done with it.
  if (containsOp(kernel, isTmaStoreInFlight))
    InlinePtx(b).emit("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;");
  if (kernel.getScratch())
    releaseTensorMemory();
  else if (mayArriveLate(kernel))
    emitClusterBarrier();
}

void NvvmEmitter::emitKernel() {
  b.setLoc(kernel.getLoc());
  Operation *start = b.i32(0).getDefiningOp();
  emitPrologue();
  GpuEmitter::emitKernel();
  emitEpilogue();

  SmallVector<Value> tensorMaps;
  for (auto [planned, argument] : llvm::zip(plan->parameters, received))
    if (planned.type == kTensorMapType)
      tensorMaps.push_back(argument);
  if (!tensorMaps.empty()) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(start);
    b.setLoc(kernel.getLoc());
    b.when(isLeader(&kernel.getBody()->front()), [&] {
      for (Value map : tensorMaps) {
        InlinePtx ptx(b);
        ptx.emit("prefetch.tensormap [" + ptx.input(map) + "];");
      }
    });
  }
  SmallVector<Attribute> attributes(function.getArgAttrsAttr().getValue());
  for (Value map : tensorMaps)
    attributes[cast<BlockArgument>(map).getArgNumber()] = b.getDictionaryAttr(
        {b.getNamedAttr(LLVM::LLVMDialect::getByValAttrName(),
                        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128))),
         b.getNamedAttr(LLVM::LLVMDialect::getAlignAttrName(), b.getI64IntegerAttr(64)),
         b.getNamedAttr(NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr())});
  function.setArgAttrsAttr(b.getArrayAttr(attributes));
  function.setConvergent(true);
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    b.getDenseI32ArrayAttr(static_cast<int32_t>(kernel.getThreads())));
  if (kernel.getClusterSize() > 1)
    function->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                      b.getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(*kernel.getCluster())));
  if (std::optional<int64_t> blocks = residentBlocksOf(kernel, chip))
    function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                      b.getI32IntegerAttr(static_cast<int32_t>(*blocks)));
}

std::string NvvmEmitter::mathFunction(StringRef name) const {
  bool hasFastForm = llvm::is_contained(
      {"expf", "logf", "log2f", "log10f", "sinf", "cosf", "tanf", "tanhf", "powf"}, name);
  return ((hasFastForm && hasOption(kernel, "fast_math") ? "__nv_fast_" : "__nv_") + name).str();
}

/// LLVM takes addresses out of loops however few registers are left, and ptxas then spills them. It
/// cannot move what follows from assembly with side effects.
Value NvvmEmitter::rereadThreadIndex() {
  if (!hasOption(kernel, "recompute_addresses"))
    return {};
  InlinePtx ptx(b);
  Value index = ptx.emit("mov.u32 " + ptx.output(b.getI32Type()) + ", %tid.x;").front();
  return b.rem(index, static_cast<int64_t>(llvm::PowerOf2Ceil(kernel.getThreads())));
}

Value NvvmEmitter::emitThreadIndex() {
  auto range = LLVM::ConstantRangeAttr::get(b.getContext(), 32, 0,
                                            static_cast<int64_t>(kernel.getThreads()));
  return NVVM::ThreadIdXOp::create(b, b.getI32Type(), range);
}

Value NvvmEmitter::emitBlockIndex(unsigned dim) {
  if (isOneInteger(kernel.getGrid()[dim]))
    return b.i32(0);
  if (dim == 0)
    return NVVM::BlockIdXOp::create(b, b.getI32Type());
  return dim == 1 ? Value(NVVM::BlockIdYOp::create(b, b.getI32Type()))
                  : Value(NVVM::BlockIdZOp::create(b, b.getI32Type()));
}

Value NvvmEmitter::isLeader(Operation *op) {
  ThreadRange threads = threadsOf(op);
  // ptxas knows that an elected lane is alone, and issues its bulk copies without a loop.
  Value elected = NVVM::ElectSyncOp::create(b, b.getI1Type(), Value());
  if (threads.size() == chip.warpSize)
    return elected;
  return b.both(b.equal(warpIndex(), threads.begin / chip.warpSize), elected);
}

void NvvmEmitter::issueOnce(Operation *op, function_ref<void()> build) {
  bool isPicked = op->getParentOfType<ElectOp>() || divergence.isPerThread(op);
  Value isChosen = isPicked ? Value() : isLeader(op);
  b.when(isPaired(op) ? b.both(isChosen, b.equal(clusterRank(), 0)) : isChosen, build);
}

void NvvmEmitter::enterRole(int64_t registers) {
  if (registers == 0)
    return;
  bool grows = registers > chip.registersPerThread(
                               static_cast<int64_t>(kernel.getThreads() * kernel.getResident()));
  InlinePtx(b).emit(
      llvm::formatv("setmaxnreg.{0}.sync.aligned.u32 {1};", grows ? "inc" : "dec", registers));
}

void NvvmEmitter::emitVendorOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](GemmOp gemm) { emitGemm(gemm); })
      .Case([&](GemmWaitOp wait) {
        emitGemmWait(static_cast<int64_t>(wait.getPending()), wait.getRetired());
      })
      .Case([&](TurnOp turn) { emitTurn(turn); })
      .Case([&](ElectOp elect) {
        b.when(isLeader(elect), [&] { emitBlock(*elect.getBody(), uniform); });
      })
      .Case([&](NumBlocksOp count) {
        uniform.values[count] =
            atEntry([&] { return NVVM::GridDimXOp::create(b, b.getI32Type()); });
      })
      .Case([&](TmaLoadOp load) { emitTmaLoad(load); })
      .Case([&](TmaIm2colOp load) { emitTmaIm2col(load); })
      .Case([&](TmaStoreOp store) { emitTmaStore(store); })
      .Case([&](TmaGatherOp load) {
        emitFourRows(load, load.getDest(), load.getColumn(), load.getRows());
      })
      .Case([&](TmaScatterOp store) {
        emitFourRows(store, store.getSource(), store.getColumn(), store.getRows());
      })
      .Case([](BarriersOp) {})
      .Case([&](ArriveOp arrive) { emitArrive(arrive); })
      .Case([&](AwaitOp wait) { emitAwait(wait); })
      .Case([&](CommitOp commit) {
        if (commit.getEngine() == Engine::Tma)
          InlinePtx(b).emit("cp.async.bulk.commit_group;");
        else
          NVVM::CpAsyncCommitGroupOp::create(b);
      })
      .Case([&](GroupWaitOp wait) { emitGroupWait(wait); })
      .Case([&](ClusterRankOp rank) {
        uniform.values[rank] = atEntry([&] { return clusterRank(); });
      })
      .Case([&](ClusterArriveOp) { InlinePtx(b).emit("barrier.cluster.arrive;"); })
      .Case([&](ClusterWaitOp) { InlinePtx(b).emit("barrier.cluster.wait;"); })
      .Case([&](TmemCopyOp copy) { emitTmemCopy(copy); })
      .Case([&](ScaleCopyOp copy) { emitScaleCopy(copy); })
      .Case([&](FenceOp fence) {
        InlinePtx(b).emit(fence.getCoversGlobal() ? "fence.proxy.async;"
                                                  : "fence.proxy.async.shared::cta;");
      })
      .Default([&](Operation *) { fail(op, "is not supported in kernels"); });
}

namespace {
struct ConvertTileToNVVM : impl::ConvertTileToNVVMBase<ConvertTileToNVVM> {
  void runOnOperation() override {
    auto makeEmitter = [](KernelOp kernel, const Chip &chip) {
      return std::make_unique<NvvmEmitter>(kernel, chip);
    };
    if (failed(convertGpuKernels(getOperation(), Vendor::Nvidia, makeEmitter)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
