// How threads talk to each other, and to the host.
#include "tile/Conversion/NVVM/NvvmEmitter.h"

namespace mlir::tile {

constexpr int64_t kAllLanes = -1, kLastLane = 31;

Value NvvmEmitter::shuffleWord(ShuffleMode mode, Value word, Value lane, int64_t width) {
  static constexpr NVVM::ShflKind kKinds[] = {NVVM::ShflKind::bfly, NVVM::ShflKind::up,
                                              NVVM::ShflKind::down, NVVM::ShflKind::idx};
  // The bits that number the groups, and the last lane that may be read in the mode's direction.
  int64_t limits = (chip.warpSize - width) << 8 | (mode == ShuffleMode::Up ? 0 : kLastLane);
  return NVVM::ShflOp::create(b, word.getType(), b.i32(kAllLanes), word, lane, b.i32(limits),
                              kKinds[static_cast<int>(mode)], UnitAttr());
}

Value NvvmEmitter::broadcastWord(Value word) {
  return shuffleWord(ShuffleMode::Index, word, b.i32(0), chip.warpSize);
}

Value NvvmEmitter::combineLanes(Combiner combiner, Value value) {
  Type type = value.getType(), i32 = b.getI32Type(), f32 = b.getF32Type();
  auto redux = [&](StringRef operation, Value word) {
    InlinePtx ptx(b);
    std::string result = ptx.output(i32);
    return ptx.emit("redux.sync." + operation + " " + result + ", " + ptx.input(word) + ", -1;")
        .front();
  };
  using enum Combiner;
  bool isMax = combiner == Max || combiner == PropagatingMax;
  bool isMin = combiner == Min || combiner == PropagatingMin;
  if (!chip.has(Feature::WarpReduction) || combiner == Mul)
    return {};
  if (type == i32 && (isMax || isMin || combiner == Add))
    return redux(isMax ? "max.s32" : isMin ? "min.s32" : "add.s32", value);
  if (type == i32 && (combiner == UnsignedMax || combiner == UnsignedMin))
    return redux(combiner == UnsignedMax ? "max.u32" : "min.u32", value);
  if (type == i32)
    return redux((stringifyCombiner(combiner) + ".b32").str(), value);
  if (!isa<FloatType>(type) || bytesOf(type) > 4 || !(isMax || isMin))
    return {};

  // Floats are ordered as their bits are, once the negative ones have their magnitudes inverted.
  // The two extreme integers are NaNs, one of which wins and one of which loses.
  auto reorder = [&](Value bits) {
    Value sign = b.createOrFold<arith::ShRSIOp>(bits, b.i32(31));
    return b.createOrFold<arith::XOrIOp>(
        bits, b.createOrFold<arith::AndIOp>(sign, b.i32(llvm::maxIntN(32))));
  };
  value = b.convert(value, type, f32);
  Value isNan = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
  bool isNanLargest = combiner == PropagatingMax || combiner == Min;
  Value key = b.select(isNan, b.i32(isNanLargest ? llvm::maxIntN(32) : llvm::minIntN(32)),
                       reorder(bitcast(value, i32)));
  return b.convert(bitcast(reorder(redux(isMax ? "max.s32" : "min.s32", key)), f32), f32, type);
}

/// The driver gives a cooperative launch a workspace, whose second word is such a counter. This is
/// the one that `grid_group::sync` uses in CUDA C++, as cooperative_groups/details/driver_abi.h
/// shows.
Value NvvmEmitter::gridCounterOf(GridBarrierOp) {
  auto widen = [&](Value word) { return arith::ExtUIOp::create(b, b.getI64Type(), word); };
  Value high = widen(NVVM::EnvReg1Op::create(b, b.getI32Type()));
  Value low = widen(NVVM::EnvReg2Op::create(b, b.getI32Type()));
  Value address = b.add(b.add(b.mul(high, int64_t{1} << 32), low), 4);
  return LLVM::IntToPtrOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), globalAddressSpace()), address);
}

Value NvvmEmitter::emitBallot(Value predicate) {
  Value votes = NVVM::VoteSyncOp::create(b, b.getI32Type(), b.i32(kAllLanes), predicate,
                                         NVVM::VoteSyncKind::ballot);
  return arith::ExtUIOp::create(b, b.getI64Type(), votes);
}

void NvvmEmitter::emitBlockBarrier() {
  if (std::cmp_equal(kernel.getThreads(), chip.warpSize))
    return emitWarpBarrier();
  NVVM::Barrier0Op::create(b);
}

void NvvmEmitter::emitWarpBarrier() { NVVM::SyncWarpOp::create(b, b.i32(kAllLanes)); }

void NvvmEmitter::emitNamedBarrier(int64_t id, int64_t threads, bool waits) {
  InlinePtx(b).emit(llvm::formatv("bar.{0} {1}, {2};", waits ? "sync" : "arrive", id, threads));
}

/// Each warpgroup has a barrier, at which it waits for the one before it to arrive.
void NvvmEmitter::emitTurn(TurnOp turn) {
  ThreadRange threads = threadsOf(turn);
  int64_t groups = threads.size() / chip.warpgroupSize;
  // The keys are negative, and so are no role's. They are first asked for together, which makes
  // the ids consecutive.
  auto ids = llvm::map_to_vector(llvm::seq(groups), [&](int64_t group) {
    return barrierIdFor({-1 - threads.begin - group, 0});
  });
  Value group =
      b.div(b.add(warpIndex(), -threads.begin / chip.warpSize), chip.warpgroupSize / chip.warpSize);
  TurnStep step = turn.getStep();
  bool waits = step == TurnStep::Take || step == TurnStep::Close;
  Value takesPart = step == TurnStep::Open    ? b.equal(group, groups - 1)
                    : step == TurnStep::Close ? b.equal(group, 0)
                                              : Value();
  Value id = b.add(waits ? group : b.rem(b.add(group, 1), groups), ids.front());
  b.when(takesPart, [&] {
    InlinePtx ptx(b);
    ptx.emit(llvm::formatv("bar.{0} {1}, {2};", waits ? "sync" : "arrive", ptx.input(id),
                           2 * chip.warpgroupSize));
  });
}

void NvvmEmitter::emitPrint(PrintOp print, ValueRange values) {
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  Value slots = atEntry([&]() -> Value {
    return LLVM::AllocaOp::create(b, pointer, b.getI64Type(),
                                  b.i32(std::max<int64_t>(1, std::ssize(values))), 8);
  });
  for (auto [index, value] : llvm::enumerate(values))
    LLVM::StoreOp::create(b, value, pointerTo({slots, 8 * static_cast<int64_t>(index)}), 8);
  LLVM::CallOp::create(b, declare("vprintf", b.getI32Type(), {pointer, pointer}),
                       ValueRange{stringConstant(print.getFormat()), slots});
}

void NvvmEmitter::emitFailure(AssertOp assertion) {
  auto [file, line] = sourceOf(assertion);
  SmallVector<Value> arguments{stringConstant(assertion.getMessage()), stringConstant(file),
                               b.i32(line), stringConstant(kernel.getName()), b.i64(1)};
  LLVM::CallOp::create(
      b, declare("__assertfail", {}, llvm::to_vector(ValueRange(arguments).getTypes())), arguments);
}

} // namespace mlir::tile
