// How threads talk to each other, and to the host.

#include "tile/Conversion/ROCDL/RocdlEmitter.h"

namespace mlir::tile {

Value RocdlEmitter::shuffleWord(ShuffleMode mode, Value word, Value lane, int64_t width) {
  Value own = laneIndex(), within = b.rem(own, width), first = b.sub(own, within), source;
  lane = b.rem(lane, chip.warpSize);
  auto unlessPast = [&](Value other) {
    return b.select(b.less(other, b.add(first, width)), other, own);
  };
  switch (mode) {
  case ShuffleMode::Xor:
    source = unlessPast(b.createOrFold<arith::XOrIOp>(own, lane));
    break;
  case ShuffleMode::Up:
    source = b.select(b.less(within, lane), own, b.sub(own, lane));
    break;
  case ShuffleMode::Down:
    source = unlessPast(b.add(own, lane));
    break;
  case ShuffleMode::Index:
    source = b.add(first, b.rem(lane, width));
    break;
  }
  return ROCDL::DsBpermuteOp::create(b, word.getType(), b.mul(source, 4), word);
}

Value RocdlEmitter::broadcastWord(Value word) {
  return ROCDL::ReadfirstlaneOp::create(b, word.getType(), word);
}

Value RocdlEmitter::emitBallot(Value predicate) {
  return ROCDL::BallotOp::create(b, b.getI64Type(), predicate);
}

void RocdlEmitter::betweenFences(StringRef scope, function_ref<void()> barrier) {
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::release, scope);
  barrier();
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acquire, scope);
}

void RocdlEmitter::emitBlockBarrier() {
  betweenFences("workgroup", [&] { ROCDL::SBarrierOp::create(b); });
}

void RocdlEmitter::emitWarpBarrier() {
  betweenFences("wavefront", [&] {
    LLVM::CallIntrinsicOp::create(b, b.getStringAttr("llvm.amdgcn.wave.barrier"), ValueRange());
  });
}

Value RocdlEmitter::counterAt(Value id) {
  if (!kernel.getScratch())
    fail(kernel, "has no place for its barriers; run --tile-allocate-shared first");
  Value base = sharedPointer(static_cast<int64_t>(kernel.getScratch().value_or(0)));
  return LLVM::GEPOp::create(b, base.getType(), b.getI32Type(), base, id);
}

void RocdlEmitter::clearCounters() {
  b.when(b.less(threadIndex(), kNamedBarriers),
         [&] { LLVM::StoreOp::create(b, b.i32(0), counterAt(threadIndex()), 4); });
  emitBlockBarrier();
}

void RocdlEmitter::emitNamedBarrier(int64_t id, int64_t threads, bool waits) {
  constexpr auto kRelaxed = LLVM::AtomicOrdering::monotonic;
  constexpr StringLiteral kScope = "workgroup";
  int64_t waves = threads / chip.warpSize;
  Value counter = counterAt(b.i32(id));
  auto arrive = [&] {
    return SmallVector<Value>{
        LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, counter, b.i32(1), kRelaxed, kScope)};
  };
  betweenFences(kScope, [&] {
    // The counter only grows, by the number of waves at each barrier, so it needs no reset.
    Value earlier = broadcastWord(b.branch(b.equal(laneIndex(), 0), arrive, [&] {
                                     return SmallVector<Value>{b.i32(0)};
                                   }).front());
    if (!waits)
      return;
    Value goal = b.mul(b.add(b.div(earlier, waves), 1), waves);
    auto test = [&](OpBuilder &, Location, ValueRange) {
      Value seen = LLVM::LoadOp::create(b, b.getI32Type(), counter, 4, false, false, false, false,
                                        kRelaxed, kScope);
      scf::ConditionOp::create(b, b.less(b.sub(seen, goal), 0), ValueRange());
    };
    scf::WhileOp::create(b, TypeRange(), ValueRange(), test,
                         [&](OpBuilder &, Location, ValueRange) {
                           ROCDL::SSleepOp::create(b, 1);
                           scf::YieldOp::create(b);
                         });
  });
}

void RocdlEmitter::print(StringRef format, ValueRange values) {
  constexpr size_t kValuesAtOnce = 7;
  auto call = [&](StringRef name, ValueRange arguments) {
    auto callee = declare(name, b.getI64Type(), llvm::to_vector(arguments.getTypes()));
    return LLVM::CallOp::create(b, callee, arguments).getResult();
  };
  Value message = call("__ockl_printf_begin", b.i64(0));
  message =
      call("__ockl_printf_append_string_n",
           {message, stringConstant(format), b.i64(std::ssize(format) + 1), b.i32(values.empty())});
  while (!values.empty()) {
    ValueRange some = values.take_front(kValuesAtOnce);
    values = values.drop_front(some.size());
    SmallVector<Value> arguments{message, b.i32(std::ssize(some))};
    for (Value value : some)
      arguments.push_back(bitcast(value, b.getI64Type()));
    arguments.resize(2 + kValuesAtOnce, b.i64(0));
    arguments.push_back(b.i32(values.empty()));
    message = call("__ockl_printf_append_args", arguments);
  }
}

void RocdlEmitter::emitFailure(AssertOp assertion) {
  auto [file, line] = sourceOf(assertion);
  std::string format;
  for (char letter :
       llvm::formatv("{0}:{1}: assertion failed: {2}\n", file, line, assertion.getMessage()).str())
    format.append(letter == '%' ? 2 : 1, letter);
  print(format, {});
  LLVM::Trap::create(b);
}

} // namespace mlir::tile
