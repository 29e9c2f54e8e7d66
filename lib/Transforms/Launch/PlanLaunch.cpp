// Decides all that the host must know to launch each kernel: its symbol, its grid and its
// parameters. The emitters declare exactly those parameters, and the host evaluates the same list.
//
// A kernel receives, in the order of their first use:
//  1. the scalar arguments and the sizes that its values are computed from;
//  2. the address, dynamic sizes and dynamic strides of each tensor that its threads access;
//  3. a tensor map for each way in which TMA accesses a tensor.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Effects.h"
#include "tile/Analysis/TensorMaps.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Analysis/Workspace.h"
#include "tile/Transforms/Launch/LaunchPlan.h"
#include "tile/Transforms/Passes.h"

#include "llvm/ADT/StringSet.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPLANLAUNCH
#include "tile/Transforms/Passes.h.inc"

namespace json = llvm::json;

/// Assemblers take only ASCII names. The prefix keeps a kernel called `exp` apart from libraries.
static std::string symbolFor(KernelOp kernel, size_t position) {
  std::string name = "tegula_";
  for (char letter : kernel.getName())
    name += llvm::isAlnum(letter) ? letter : '_';
  return position == 0 ? name : name + "_" + std::to_string(position);
}

static LogicalResult checkHostCode(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (type ? type.getMemorySpace() || !type.isStrided() ||
                   type.getStridesAndOffset().second != 0 || !type.getElementType().isIntOrFloat()
             : !argument.getType().isIntOrIndexOrFloat())
      return function.emitOpError("takes scalars and strided global memrefs with no offset, not ")
             << argument.getType();
  }
  for (Operation &op : function.getOps())
    if (!isa<KernelOp>(op) && !isMemoryEffectFree(&op))
      return op.emitOpError("touches memory, so it must stand inside a kernel");
  WalkResult foreign = function.walk([](ViewLikeOpInterface view) {
    return isa<SliceOp, ViewOp, SlotViewOp, memref::SubViewOp>(view)
               ? WalkResult::advance()
               : view->emitOpError("is not supported in kernels");
  });
  return failure(foreign.wasInterrupted());
}

static bool isArgument(Value value) {
  return isa<BlockArgument>(value) && isa<func::FuncOp>(value.getParentBlock()->getParentOp());
}

/// The 64-bit integers that `value` may be computed from. Loads from global memory are not
/// followed.
static SmallVector<Value> sourcesOf(Value value) {
  Operation *op = value.getDefiningOp();
  SmallVector<Value> sources;
  if (auto load = dyn_cast_if_present<LoadOp>(op)) {
    Value root = rootOf(load->getOperand(0));
    if (spaceOf(root) != Space::Global)
      for (Operation *accessor : accessorsOf(root))
        llvm::append_range(sources, accessor->getOperands());
  } else if (!isArgument(value)) {
    op = op ? op : value.getParentBlock()->getParentOp();
    llvm::append_range(sources, op->getOperands());
    for (Region &region : op->getRegions())
      if (!region.empty() && region.front().mightHaveTerminator())
        llvm::append_range(sources, region.front().getTerminator()->getOperands());
  }
  llvm::erase_if(sources, [](Value source) { return !source.getType().isInteger(64); });
  return sources;
}

/// The values from which the kernel computes an address that it writes to.
static SetVector<Value> writtenPointers(const Effects &effects) {
  SetVector<Value> sources;
  for (Value root : effects.writes)
    if (auto tensor = root.getDefiningOp<FromAddressOp>())
      sources.insert(tensor.getAddress());
  for (size_t next = 0; next < sources.size(); ++next)
    sources.insert_range(sourcesOf(sources[next]));
  return sources;
}

namespace {
/// Collects the parameters of one kernel.
class Parameters {
public:
  Parameters(KernelOp kernel, const Chip &chip)
      : kernel(kernel), chip(chip), effects(Effects::of(kernel)),
        pointers(writtenPointers(effects)) {}

  LogicalResult addFor(Operation *op) {
    addSourcesOf(op);
    if (isa<GridBarrierOp>(op)) {
      addGrid();
      // That driver has a counter of its own, which takes no launch to clear.
      if (chip.vendor == Vendor::Nvidia)
        return success();
    }
    if (auto origin = dyn_cast<GridOriginOp>(op))
      add("i32", hostOriginOf(origin));
    if (needsOpaqueZero(op))
      add("i32", 0);
    if (usesTma(op))
      return addTensorMap(op);
    if (!isa<ViewLikeOpInterface, memref::DimOp>(op))
      for (Value operand : op->getOperands())
        if (isa<ShapedType>(operand.getType()) && isArgument(rootOf(operand)))
          addTensor(rootOf(operand));
    return success();
  }

  void addGrid() {
    for (Value extent : kernel.getGrid())
      addValue(extent);
  }

  json::Array list;

private:
  json::Object &add(StringRef type, const HostValue &value) {
    auto [known, isNew] = positions.try_emplace(keyOf(value), list.size());
    if (isNew)
      list.push_back(json::Object{{"type", type.str()}, {"value", value}});
    return *list[known->second].getAsObject();
  }

  void addSourcesOf(Operation *op) {
    for (Value operand : op->getOperands())
      addValue(operand);
    auto dim = dyn_cast<memref::DimOp>(op);
    if (dim && dim.getConstantIndex() && isArgument(dim.getSource()))
      addUnlessStatic(hostSizeOf(dim.getSource(), *dim.getConstantIndex()));
  }

  /// A value from outside the kernel is recomputed inside it, so only its inputs are passed.
  void addValue(Value value) {
    if (kernel.getBodyRegion().isAncestor(value.getParentRegion()) || !seen.insert(value).second)
      return;
    if (Operation *op = value.getDefiningOp())
      return addSourcesOf(op);
    Type type = value.getType();
    if (isa<ShapedType>(type))
      return;
    std::string name = type.isInteger(1) ? "i8"
                       : type.isIndex()  ? "i64"
                                         : llvm::formatv("{0}", type).str();
    json::Object &entry = add(name, *hostValueOf(value));
    if (pointers.contains(value))
      entry["written"] = true;
  }

  void addUnlessStatic(FailureOr<HostValue> value) {
    if (!value->getAsInteger())
      add("i64", *value);
  }

  void addTensor(Value tensor) {
    if (!tensors.insert(tensor).second)
      return;
    json::Object &entry = add("i64", hostAddressOf(tensor));
    entry["written"] = effects.writes.contains(tensor);
    // Two bindings may not overlap, so the tensors that do share one.
    if (chip.isSpirv()) {
      Value *first = llvm::find_if(bindings, [&](Value other) { return mayAlias(other, tensor); });
      entry["binding"] = first - bindings.begin();
      if (first == bindings.end())
        bindings.push_back(tensor);
    }
    for (int64_t dim = 0; dim < shapedTypeOf(tensor).getRank(); ++dim) {
      addUnlessStatic(hostSizeOf(tensor, dim));
      addUnlessStatic(hostStrideOf(tensor, dim));
    }
  }

  LogicalResult addTensorMap(Operation *op) {
    FailureOr<HostValue> map = tensorMapOf(op, facts, chip);
    if (failed(map))
      return failure();
    json::Object &entry = add(kTensorMapType, *map);
    auto isGlobal = [](Value root) { return spaceOf(root) == Space::Global; };
    if (Effects own = Effects::of(op); llvm::any_of(own.writes, isGlobal))
      entry["written"] = true;
    return success();
  }

  KernelOp kernel;
  const Chip &chip;
  Effects effects;
  SetVector<Value> pointers;
  IntegerFacts facts;
  llvm::StringMap<size_t> positions;
  DenseSet<Value> seen, tensors;
  /// The first tensor of each binding.
  SmallVector<Value> bindings;
};
} // namespace

static void describeGpuBlock(KernelOp kernel, json::Object &plan) {
  plan["threads"] = kernel.getThreads();
  plan["shared_bytes"] = kernel.getSharedBytes().value_or(0);
  if (kernel.getClusterSize() > 1)
    plan["cluster"] = json::Array(*kernel.getCluster());
  if (kernel.getPersistent())
    plan["persistent"] = true;
  if (int64_t columns = tmemColumnsToAllocate(kernel))
    plan["tensor_memory_columns"] = columns;
  if (kernel.getProfile())
    plan["profile"] = profileOf(kernel);
}

static void describeWorkspaces(KernelOp kernel, json::Object &plan) {
  json::Array workspaces;
  Effects effects = Effects::of(kernel);
  for (BlockArgument argument : kernel->getParentOfType<func::FuncOp>().getArguments())
    if (effects.writes.contains(argument) && !contentsOfWorkspace(argument).empty())
      workspaces.push_back(json::Object{{"position", argument.getArgNumber()},
                                        {"name", json::fixUTF8(bareNameOf(argument))},
                                        {"bytes", totalBytes(argument)},
                                        {"contents", contentsOfWorkspace(argument).str()}});
  if (!workspaces.empty())
    plan["workspaces"] = std::move(workspaces);
}

static void describeMessages(KernelOp kernel, json::Object &plan) {
  if (containsOp(kernel, llvm::IsaPred<PrintOp>))
    plan["prints"] = true;
  json::Array assertions;
  llvm::StringSet<> seen;
  for (AssertOp assertion : collect<AssertOp>(kernel))
    if (json::Value entry = describeAssertion(assertion); seen.insert(keyOf(entry)).second)
      assertions.push_back(std::move(entry));
  if (!assertions.empty())
    plan["assertions"] = std::move(assertions);
}

static LogicalResult planLaunch(KernelOp kernel, std::string symbol, const Chip &chip) {
  if (kernel.getRasterGroup())
    return kernel.emitOpError("has an order of its own; run --tile-lower-block-order first");
  json::Array grid;
  for (Value extent : kernel.getGrid()) {
    FailureOr<HostValue> value = hostValueOf(extent);
    if (failed(value))
      return failure();
    grid.push_back(std::move(*value));
  }
  Parameters parameters(kernel, chip);
  // On the CPU the kernel itself counts the blocks.
  if (!chip.isGpu())
    parameters.addGrid();
  for (Operation *op : collect<Operation *>(kernel))
    if (op != kernel && failed(parameters.addFor(op)))
      return failure();

  json::Object plan{{"name", std::move(symbol)},
                    {"grid", std::move(grid)},
                    {"parameters", std::move(parameters.list)}};
  if (containsOp(kernel, llvm::IsaPred<GridBarrierOp>))
    plan["cooperative"] = true;
  else if (chip.has(Feature::DependentLaunch) &&
           containsOp(kernel, llvm::IsaPred<AwaitPredecessorOp>))
    plan["starts_early"] = true;
  if (chip.isGpu())
    describeGpuBlock(kernel, plan);
  describeWorkspaces(kernel, plan);
  if (!chip.isGpu() || chip.isSpirv())
    describeMessages(kernel, plan);
  setLaunchPlan(kernel, std::move(plan));
  return success();
}

LogicalResult planLaunches(ModuleOp module, const Chip &chip) {
  size_t position = 0;
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    if (failed(checkHostCode(function)))
      return failure();
    for (KernelOp kernel : function.getOps<KernelOp>())
      if (failed(planLaunch(kernel, symbolFor(kernel, position++), chip)))
        return failure();
  }
  return success();
}

namespace {
struct PlanLaunch : impl::TilePlanLaunchBase<PlanLaunch> {
  void runOnOperation() override {
    const Chip *chip = chipOf(getOperation());
    if (!chip || failed(planLaunches(getOperation(), *chip)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
