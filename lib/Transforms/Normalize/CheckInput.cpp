// The verifiers accept whatever each dialect allows, and the passes understand far less. This pass
// lists what they do understand, and refuses the rest at its line:
//  1. A module holds functions, each of one block that computes sizes and launches kernels.
//  2. Scalars and elements have the language's types. Buffers are plain or strided, and only the
//     op that makes one gives one: no loop, branch or select carries it.
//  3. Nothing that a later pass decides is given: no channel, layout, offset or instruction.
//  4. Every attribute is one that some pass reads. Flags that only permit, such as `nsw` and
//     `fastmath`, are dropped, since the passes move ops to where their promises may not hold.

#include "tile/Analysis/SharedLayouts.h"
#include "tile/Analysis/Windows.h"
#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Normalize/Input.h"
#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILECHECKINPUT
#include "tile/Transforms/Passes.h.inc"

constexpr int64_t kMostStages = 1024;

/// The author's C++, which the Python package compiles for each `tile.call_extern`.
constexpr StringLiteral kCppAttr = "tile.cpp";

constexpr StringLiteral kOptions[] = {"always_stream_k",
                                      "disable_async_gemms",
                                      "disable_async_stores",
                                      "disable_barriers",
                                      "disable_block_reordering",
                                      "disable_bounds_checks",
                                      "disable_cache_hints",
                                      "disable_edge_peeling",
                                      "disable_extra_stages",
                                      "disable_extra_threads",
                                      "disable_load_staging",
                                      "disable_mask_skipping",
                                      "disable_multicast",
                                      "disable_overlap",
                                      "disable_persistence",
                                      "disable_split_accumulators",
                                      "disable_stream_k",
                                      "disable_tile_queue",
                                      "disable_tma",
                                      "disable_turns",
                                      "disable_warp_specialization",
                                      "disable_wgmma",
                                      "explain",
                                      "fast_math",
                                      "ieee_gemm",
                                      "overlap_was_slow",
                                      "profile",
                                      "recompute_addresses",
                                      "split_grid"};

static bool isLaneType(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return type.isSignlessInteger(1) ||
           (!integer.isSigned() && llvm::is_contained({4U, 8U, 16U, 32U, 64U}, integer.getWidth()));
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type, Float8E4M3FNType, Float8E5M2Type,
             Float8E8M0FNUType, Float4E2M1FNType>(type) ||
         isFnuz(type);
}

static bool isElementType(Type type) {
  constexpr int64_t kMostLanes = 64;
  auto vector = dyn_cast<VectorType>(type);
  if (!vector)
    return isLaneType(type);
  int64_t lanes = vector.getNumElements();
  return vector.getRank() == 1 && !vector.isScalable() && llvm::isPowerOf2_64(lanes) &&
         lanes <= kMostLanes && isLaneType(vector.getElementType()) && bitsOf(vector) >= 8;
}

/// Vectors count, as a kernel computes with them in the same way.
static bool isScalarType(Type type) {
  return type.isIndex() || (isElementType(type) && !getElementTypeOrSelf(type).isUnsignedInteger());
}

/// Whether the passes that lower types have something to do for it.
static bool needsLowering(Type element) {
  return isa<VectorType>(element) || isStorageOnly(element);
}

/// What is wrong with the type of a buffer, or the empty string.
static StringRef bufferTypeRefusal(Type type, bool mayHaveOffset) {
  if (!isa<MemRefType, RankedTensorType, FragmentType, RegionType>(type))
    return "it is neither a scalar of the language nor a buffer of known rank";
  if (!isElementType(getElementTypeOrSelf(type)))
    return "the language has no such elements";
  double elements = 1;
  for (int64_t size : cast<ShapedType>(type).getShape())
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  if (elements > 0x1p60)
    return "it has over 2^60 elements";
  if (auto tensor = dyn_cast<RankedTensorType>(type); tensor && tensor.getEncoding())
    return "it has an encoding";
  if (isa<TensorType>(type) && needsLowering(getElementTypeOrSelf(type)))
    return "only a buffer can have such elements";
  if (StringRef reason = storageRefusal(cast<ShapedType>(type)); !reason.empty())
    return reason;
  if (auto fragment = dyn_cast<FragmentType>(type); fragment && fragment.getLayout())
    return "the compiler chooses layouts";
  auto memref = dyn_cast<MemRefType>(type);
  if (memref && memref.getMemorySpace() &&
      !isa<SharedAttr, LocalAttr, TmemAttr>(memref.getMemorySpace()))
    return "a memory space is #tile.shared, #tile.local, #tile.tmem or none";
  if (!memref || memref.getLayout().isIdentity())
    return "";
  auto strided = dyn_cast<StridedLayoutAttr>(memref.getLayout());
  auto isNegative = [](int64_t stride) { return ShapedType::isStatic(stride) && stride < 0; };
  if (!strided || llvm::any_of(strided.getStrides(), isNegative))
    return "a layout is strided<[...]>, with no negative stride";
  return strided.getOffset() == 0 || mayHaveOffset ? "" : "only a subview has an offset";
}

static bool isConversion(Operation *op) {
  using namespace arith;
  return isa<ExtSIOp, ExtUIOp, TruncIOp, ExtFOp, TruncFOp, SIToFPOp, UIToFPOp, FPToSIOp, FPToUIOp,
             BitcastOp>(op);
}

static bool movesLanes(Operation *op) {
  return isa<vector::FromElementsOp, vector::BroadcastOp, vector::ExtractOp, vector::BitCastOp>(op);
}

static bool isScalarOp(Operation *op) {
  using namespace arith;
  return isa<ConstantOp, AddIOp, SubIOp, MulIOp, DivSIOp, DivUIOp, FloorDivSIOp, CeilDivSIOp,
             RemSIOp, RemUIOp, ModOp, AndIOp, OrIOp, XOrIOp, ShLIOp, ShRSIOp, ShRUIOp, MinSIOp,
             MinUIOp, MaxSIOp, MaxUIOp, CmpIOp, SelectOp>(op) ||
         isa<AddFOp, SubFOp, MulFOp, DivFOp, RemFOp, NegFOp, MinNumFOp, MaxNumFOp, MinimumFOp,
             MaximumFOp, CmpFOp>(op) ||
         isConversion(op) || isa<IndexCastOp>(op) || movesLanes(op) ||
         isa<math::AbsIOp, math::AbsFOp, math::CopySignOp, math::CtPopOp, math::CountLeadingZerosOp,
             math::CountTrailingZerosOp, math::FloorOp, math::CeilOp, math::TruncOp, math::RoundOp,
             math::RoundEvenOp, math::FmaOp, math::SqrtOp, math::RsqrtOp, math::PowFOp>(op) ||
         isa<math::ExpOp, math::Exp2Op, math::ExpM1Op, math::LogOp, math::Log2Op, math::Log10Op,
             math::Log1pOp, math::SinOp, math::CosOp, math::TanOp, math::SinhOp, math::CoshOp,
             math::TanhOp, math::AsinOp, math::AcosOp, math::AtanOp, math::Atan2Op, math::ErfOp>(
             op);
}

static bool isControlFlow(Operation *op) {
  return isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp>(op);
}

static bool namesMemory(Operation *op) {
  return isa<ViewOp, FromAddressOp, SliceOp, memref::SubViewOp, memref::DimOp,
             tensor::ExtractSliceOp>(op);
}

static LogicalResult checkPlace(Operation *op) {
  if (op->hasTrait<Internal>())
    return op->emitOpError("is made by the pipeline, and cannot be in its input; to run only a "
                           "part of the pipeline, give --tile-compile a stop-after");
  bool isOfHost =
      isScalarOp(op) || namesMemory(op) || isa<KernelOp, TensorLayoutOp, func::ReturnOp>(op);
  if (!isOfHost && !isControlFlow(op) && !isa<linalg::CopyOp, memref::CopyOp>(op) &&
      !isa_and_present<TileDialect>(op->getDialect()))
    return op->emitOpError("is not supported; ") << adviceFor(op);
  if (!isOfHost && isa<func::FuncOp>(op->getParentOp()))
    return op->emitOpError("must stand inside a kernel");
  return success();
}

static bool computes(Operation *op) {
  return isa<ReduceOp, ScanOp, AccumulateOp>(op) ||
         (isScalarOp(op) && !isConversion(op) && !movesLanes(op) && !isa<arith::SelectOp>(op));
}

static LogicalResult checkTypes(Operation *op) {
  for (Type type : op->getResultTypes()) {
    if (isa<arith::IndexCastOp>(op) && isStorageOnly(type))
      return op->emitOpError("cannot give ")
             << type << ", which is only for storage; cast to i32 first, and truncate that";
    if (isScalarType(type) || isa<BarriersOp>(op))
      continue;
    if (isScalarOp(op) || isControlFlow(op))
      return op->emitOpError("can give only scalars of the language's types, not ")
             << type << (isa<ShapedType>(type) ? "; select an index, and not a buffer" : "");
    if (StringRef reason = bufferTypeRefusal(type, isa<memref::SubViewOp>(op)); !reason.empty())
      return op->emitOpError("cannot give ") << type << ", as " << reason;
  }
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    if ((isScalarOp(op) || isControlFlow(op)) && !isScalarType(type))
      return op->emitOpError("can take only scalars, not ") << type;
    if (computes(op) && isStorageOnly(getElementTypeOrSelf(type)))
      return op->emitOpError("cannot compute with ")
             << type << ", which is only for storage; convert it to a wider type first";
    if (isa<TensorType>(type) &&
        (!isa<CopyOp, tensor::ExtractSliceOp>(op) || operand.getOperandNumber() != 0))
      return op->emitOpError("cannot take a tensor, which a kernel can only slice and copy from");
    if (operand.get().getDefiningOp<memref::SubViewOp>() &&
        !isa<CopyOp, FillOp, linalg::CopyOp, memref::CopyOp>(op))
      return op->emitOpError("cannot take a subview, as only copies and fills can; use tile.slice, "
                             "or index the buffer itself");
  }
  return success();
}

static bool isIntegerIn(Attribute value, int64_t least, int64_t most) {
  auto integer = dyn_cast<IntegerAttr>(value);
  return integer &&
         (integer.getType().isSignlessInteger(32) || integer.getType().isSignlessInteger(64)) &&
         least <= integer.getInt() && integer.getInt() <= most;
}

/// Whether some pass reads this attribute, which is none of the op's own.
static bool isKnownHint(Operation *op, StringRef name, Attribute value) {
  auto isStage = [](int64_t stage) { return stage <= kMostStages; };
  auto list = dyn_cast<DenseI64ArrayAttr>(value);
  if (name == kAssumedMultipleAttr)
    return op->getNumResults() == 1 && isIntegerIn(value, 1, llvm::maxIntN(32));
  if (isa<BarrierOp>(op))
    return name == kAfterReturnAttr && isa<UnitAttr>(value);
  if (isa<func::FuncOp>(op))
    return (name == kCppAttr || name == kTraitsAttr) && isa<ArrayAttr>(value);
  if (isa<scf::ForOp>(op))
    return llvm::StringSwitch<bool>(name)
        .Case(kUnrollAttr, isa<UnitAttr>(value) || isIntegerIn(value, 1, llvm::maxIntN(32)))
        .Case(kVectorizeAttr, isa<UnitAttr>(value))
        .Case(kStagesAttr, isIntegerIn(value, 0, kMostStages))
        .Case(kStageListAttr, list && llvm::all_of(list.asArrayRef(), isStage))
        .Case(kOrderListAttr, list && op->hasAttr(kStageListAttr))
        .Default(false);
  return isa<linalg::CopyOp, memref::CopyOp>(op) &&
         llvm::StringSwitch<bool>(name)
             .Case("max_vector", isIntegerIn(value, 1, llvm::maxIntN(64)))
             .Case("engine", isa<EngineAttr>(value))
             .Case("eviction", isa<EvictionAttr>(value))
             .Case("disable_tma", isa<UnitAttr>(value))
             .Default(false);
}

static InFlightDiagnostic refuseAttribute(Operation *op, NamedAttribute attribute) {
  return op->emitOpError("has the attribute '")
         << attribute.getName().getValue() << "', which is unknown here, or not of the right form";
}

static void dropPermissions(Operation *op) {
  MLIRContext *context = op->getContext();
  if (auto flags = dyn_cast<arith::ArithFastMathInterface>(op);
      flags && flags.getFastMathFlagsAttr())
    op->setAttr(flags.getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(context, arith::FastMathFlags::none));
  if (auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(flags.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(context, arith::IntegerOverflowFlags::none));
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
    op->removeAttr("isExact");
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op);
      narrowing && narrowing.getRoundingmode() == arith::RoundingMode::to_nearest_even)
    narrowing.removeRoundingmodeAttr();
  // Upstream's own cache, which it fills when it verifies.
  if (isa<linalg::CopyOp>(op))
    op->removeDiscardableAttr(linalg::LinalgDialect::kMemoizedIndexingMapsAttrName);
}

static LogicalResult checkAttributes(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!isKnownHint(op, attribute.getName(), attribute.getValue()))
      return refuseAttribute(op, attribute);
  if (isa<TileDialect>(op->getDialect()))
    for (StringRef name : {"offset", "layout", "mma", "shared_bytes", "scratch", "persistent",
                           "slots", "generated", "announced", "launch", "profile"})
      if (op->hasAttr(name))
        return op->emitOpError("cannot be given '") << name << "', which the pipeline decides";
  return success();
}

static StringRef upstreamCopyRefusal(Operation *op) {
  if (op->getNumOperands() != 2 ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) ||
      shapedTypeOf(op->getOperand(0)).getShape() != shapedTypeOf(op->getOperand(1)).getShape())
    return "must copy one memref to another of the same shape";
  for (Value side : op->getOperands())
    if (!llvm::is_contained({Space::Global, Space::Shared}, spaceOf(side)))
      return "can reach only global and shared memory";
    else if (needsLowering(getElementTypeOrSelf(side)))
      return "cannot take such elements; use tile.copy";
  auto copy = dyn_cast<linalg::CopyOp>(op);
  if (!copy)
    return "";
  // The generic syntax can give it any body. Ours is that of `tile.copy`.
  Block scratch, *body = copy.getBlock();
  Type from = getElementTypeOrSelf(op->getOperand(0)), to = getElementTypeOrSelf(op->getOperand(1));
  ScalarBuilder b(op->getLoc(), op->getContext());
  b.setInsertionPointToStart(&scratch);
  Value ours = b.convert(scratch.addArgument(getValueType(from), op->getLoc()), from, to);
  Value theirs = body->getTerminator()->getOperand(0);
  for (; ours.getDefiningOp() && theirs.getDefiningOp() &&
         ours.getDefiningOp()->getName() == theirs.getDefiningOp()->getName() &&
         ours.getType() == theirs.getType() && !theirs.getDefiningOp()->hasAttr("roundingmode");
       theirs = theirs.getDefiningOp()->getOperand(0))
    ours = ours.getDefiningOp()->getOperand(0);
  if (ours.getDefiningOp() || theirs != body->getArgument(0) ||
      !llvm::all_of(body->without_terminator(),
                    [](Operation &o) { return isMemoryEffectFree(&o); }))
    return "converts in a way that is not supported; use tile.copy, which takes the signs from the "
           "element types, as in memref<8xui8>";
  return "";
}

/// What is wrong with this form of an op that is otherwise supported, or the empty string.
static StringRef formRefusal(Operation *op) {
  auto unless = [](bool holds, StringRef reason) { return holds ? "" : reason; };
  auto isIn = [](Value tile, Space space) { return spaceOf(tile) == space; };
  auto areForward = [](ArrayRef<int64_t> steps) {
    return llvm::all_of(steps, [](int64_t step) { return step > 0; });
  };
  bool givesPowersOfTwo =
      op->getNumResults() == 1 && isa<Float8E8M0FNUType>(getElementTypeOrSelf(op->getResult(0)));
  return TypeSwitch<Operation *, StringRef>(op)
      .Case([&](arith::TruncFOp narrowing) {
        if (givesPowersOfTwo)
          return unless(narrowing.getRoundingmode() == arith::RoundingMode::upward,
                        "can round to f8E8M0FNU only upward");
        return unless(!narrowing.getRoundingmode(), "can round only to the nearest even");
      })
      .Case<arith::ExtFOp, arith::SIToFPOp, arith::UIToFPOp>([&](auto) {
        return unless(!givesPowersOfTwo, "cannot give f8E8M0FNU; go through arith.truncf upward");
      })
      .Case([&](arith::ConstantOp constant) {
        return unless(isa<IntegerAttr, FloatAttr, DenseElementsAttr>(constant.getValue()),
                      "needs a number, or a dense list of them");
      })
      .Case([&](vector::ExtractOp extract) {
        return unless(extract.getStaticPosition().size() == 1 &&
                          extract.getStaticPosition().front() >= 0 &&
                          !isa<VectorType>(extract.getType()),
                      "needs a constant position, and gives a scalar");
      })
      .Case([&](vector::BitCastOp cast) {
        return unless(bitsOf(cast.getSource().getType()) == bitsOf(cast.getType()),
                      "cannot take or give booleans");
      })
      .Case([&](scf::ForOp loop) -> StringRef {
        if (loop.getUnsignedCmp())
          return "can compare only as signed; extend its bounds to i64";
        return unless(bytesOf(loop.getStep().getType()) >= 4 &&
                          getConstantIntValue(loop.getStep()).value_or(1) > 0,
                      "needs an i32, i64 or index to count with, and a positive step");
      })
      .Case([&](memref::DimOp dim) {
        int64_t which = dim.getConstantIndex().value_or(-1);
        return unless(which >= 0 && which < shapedTypeOf(dim.getSource()).getRank(),
                      "needs a constant that names a dimension");
      })
      .Case<memref::SubViewOp, tensor::ExtractSliceOp>([&](auto part) {
        return unless(areForward(part.getStaticStrides()) &&
                          !part.getSource().template getDefiningOp<tensor::ExtractSliceOp>(),
                      "needs a whole buffer, and constant, positive strides");
      })
      .Case<linalg::CopyOp, memref::CopyOp>(upstreamCopyRefusal)
      .Case([&](AllocOp alloc) -> StringRef {
        if (!hasHardwareLayout(alloc))
          return "can have a layout of digits only in its pin";
        return unless(isIn(alloc, Space::Local) || !op->getParentOfType<ParallelOp>(),
                      "can make only a private buffer inside a parallel loop");
      })
      .Case([&](ViewOp view) {
        return unless(isIn(view, Space::Global) ||
                          (view.getType().hasStaticShape() && isRowMajor(view)),
                      "needs a static shape and no swizzle on the chip");
      })
      .Case([&](CopyOp copy) -> StringRef {
        Value dest = copy.getDest();
        if (isa<TensorType>(copy.getSource().getType()) &&
            (!dest.getDefiningOp<AllocOp>() || !isIn(dest, Space::Shared)))
          return "can copy a tensor only to a whole shared buffer";
        TypedAttr fill = copy.getFillAttr();
        if (copy.getIsAsync() &&
            (getElementTypeOrSelf(copy.getSource()) != getElementTypeOrSelf(dest) ||
             (fill && fill != Builder(copy.getContext()).getZeroAttr(fill.getType()))))
          return "is asynchronous, so it can neither convert nor fill with anything but zero";
        return unless(!copy.getAdds() || isIn(dest, Space::Global),
                      "can add only to global memory");
      })
      .Case([&](GemmOp gemm) {
        auto isPlain = [&](Value tile) {
          return !isIn(tile, Space::Global) && !isIn(tile, Space::Local) &&
                 Window::of(tile).limits.empty();
        };
        return unless(llvm::all_of(ValueRange{gemm.getA(), gemm.getB(), gemm.getC()}, isPlain) &&
                          (!gemm.getMetadata() || isPlain(gemm.getMetadata())),
                      "takes shared tiles, fragments and tensor memory, with no limits");
      })
      .Case([&](ReduceOp reduce) {
        return unless(reduce.getDest().getType().getDimSize(reduce.getDim()) == 1,
                      "must leave one element along its dimension");
      })
      .Case([&](ScanOp scan) { return unless(!scan.getSegment(), "must scan whole lines"); })
      .Case<Im2colOp, AsyncLoadOp>([&](auto load) {
        return unless(isIn(op->getOperand(0), Space::Global) && isIn(load.getDest(), Space::Shared),
                      "goes from global to shared memory");
      })
      .Case<AddressOp, GridBarrierOp>([&](auto) {
        return unless(isIn(op->getOperand(0), Space::Global), "needs global memory");
      })
      .Case([&](CallExternOp call) {
        return unless(
            call.getPtx().has_value(),
            "has no PTX yet; compile it from Python, and take the IR from TEGULA_DUMP_DIR");
      })
      .Case([&](TmaStoreOp store) {
        return unless(store.getIsAsync(), "must be is_async; tile.copy is the store that waits");
      })
      .Case([&](ArriveOp arrive) {
        return unless(!llvm::is_contained({Arrival::Warps, Arrival::PairWarps}, arrive.getWho()),
                      "arrives by warps only where the pipeline has lowered a channel");
      })
      .Case<CommitOp, GroupWaitOp>([&](auto group) {
        return unless(group.getEngine() != Engine::Threads, "needs an asynchronous engine");
      })
      .Case([&](NamedBarrierOp barrier) {
        constexpr uint64_t kWarp = 32;
        uint64_t threads = llvm::alignTo(op->getParentOfType<KernelOp>().getThreads(), kWarp);
        return unless(barrier.getThreads() <= threads, "waits for more threads than the block has");
      })
      .Default(StringRef());
}

static LogicalResult checkRegion(Region &region) {
  for (Operation &op : region.getOps()) {
    if (failed(checkPlace(&op)) || failed(checkTypes(&op)))
      return failure();
    dropPermissions(&op);
    if (failed(checkAttributes(&op)))
      return failure();
    if (StringRef reason = formRefusal(&op); !reason.empty())
      return op.emitOpError(reason);
    if (isa<linalg::CopyOp>(op))
      continue;
    for (Region &inner : op.getRegions())
      if (failed(checkRegion(inner)))
        return failure();
  }
  return success();
}

/// Lowering changes the sizes of a tensor of vectors or of packed elements.
static bool namesSizesOf(Attribute value, Type type) {
  auto names = dyn_cast<ArrayAttr>(value);
  auto tensor = dyn_cast<ShapedType>(type);
  return names && tensor && std::ssize(names) == tensor.getRank() &&
         llvm::all_of(names, llvm::IsaPred<StringAttr>) && !needsLowering(tensor.getElementType());
}

static LogicalResult checkArgument(func::FuncOp function, BlockArgument argument) {
  Type type = argument.getType();
  if (isScalarType(type) && needsLowering(type))
    return function.emitOpError("cannot take a scalar of type ") << type << "; pass it in a buffer";
  if (!isScalarType(type)) {
    StringRef reason = bufferTypeRefusal(type, /*mayHaveOffset=*/false);
    if (reason.empty() && !isa<TensorType>(type) &&
        (!isa<MemRefType>(type) || spaceOf(argument) != Space::Global))
      reason = "a buffer that a call passes is in global memory";
    if (!reason.empty())
      return function.emitOpError("cannot take ") << type << ", as " << reason;
  }
  DictionaryAttr attributes = function.getArgAttrDict(argument.getArgNumber());
  for (NamedAttribute attribute : attributes ? attributes.getValue() : ArrayRef<NamedAttribute>()) {
    StringRef name = attribute.getName();
    Attribute value = attribute.getValue();
    if (!llvm::StringSwitch<bool>(name)
             .Case(kNameAttr, isa<StringAttr>(value))
             .Case(kParameterAttr, isa<DictionaryAttr>(value))
             .Case(kSizeNamesAttr, namesSizesOf(value, type))
             .Cases({kAlignedAttr, kAliasedAttr}, isa<UnitAttr>(value))
             .Case(kAssumedMultipleAttr, isIntegerIn(value, 1, llvm::maxIntN(32)))
             .Default(false))
      return refuseAttribute(function, attribute);
  }
  return success();
}

static LogicalResult checkFunction(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() || function.getNumResults() != 0)
    return function.emitOpError("needs a body of one block, and can return nothing");
  for (BlockArgument argument : function.getArguments())
    if (failed(checkArgument(function, argument)))
      return failure();
  return failure(failed(checkAttributes(function)) || failed(checkSize(function)) ||
                 failed(checkRegion(function.getBody())));
}

static LogicalResult checkModule(ModuleOp module) {
  for (NamedAttribute attribute : module->getDiscardableAttrs()) {
    auto options = dyn_cast<DictionaryAttr>(attribute.getValue());
    if (attribute.getName() == kTargetAttr || attribute.getName() == kAfterAttr ||
        attribute.getName() == kSignatureAttr ||
        attribute.getName() == LLVM::LLVMDialect::getModuleLevelAsmAttrName())
      continue;
    if (attribute.getName() != kOptionsAttr || !options)
      return refuseAttribute(module, attribute);
    for (NamedAttribute option : options)
      if (!llvm::is_contained(kOptions, option.getName().getValue()) ||
          !isa<UnitAttr>(option.getValue()))
        return module.emitOpError("cannot have '")
               << option.getName().getValue() << "' like that in " << kOptionsAttr
               << ", which names any of these, with no values: "
               << llvm::join(ArrayRef(kOptions), ", ");
  }
  for (Operation &op : module.getOps()) {
    if (!isa<func::FuncOp>(op))
      return op.emitOpError("cannot stand here, as a module holds only func.func");
    if (failed(checkFunction(cast<func::FuncOp>(op))))
      return failure();
  }
  return success();
}

namespace {
struct CheckInput : impl::TileCheckInputBase<CheckInput> {
  void runOnOperation() override {
    QuietDiagnostics quiet(&getContext());
    if (failed(checkModule(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
