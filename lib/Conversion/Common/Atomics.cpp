// Every atomic is relaxed in LLVM, with fences around it for the order that it asks for. LLVM
// expands the updates that a target has no instruction for.
#include "tile/Conversion/Common/Emitter.h"

namespace mlir::tile {

constexpr auto kRelaxed = LLVM::AtomicOrdering::monotonic;

static LLVM::AtomicBinOp operationOf(AtomicOp atomic) {
  using Op = LLVM::AtomicBinOp;
  Type element = getElementTypeOrSelf(atomic.getBuffer());
  bool isFloat = isa<FloatType>(element), isUnsigned = element.isUnsignedInteger();
  switch (atomic.getKind()) {
  case AtomicKind::Add:
    return isFloat ? Op::fadd : Op::add;
  case AtomicKind::Max:
    return isFloat ? Op::fmax : isUnsigned ? Op::umax : Op::max;
  case AtomicKind::Min:
    return isFloat ? Op::fmin : isUnsigned ? Op::umin : Op::min;
  case AtomicKind::And:
    return Op::_and;
  case AtomicKind::Xor:
    return Op::_xor;
  default:
    return Op::_or;
  }
}

static Value loadRelaxed(ScalarBuilder &b, Type type, Value pointer, StringRef scope) {
  return LLVM::LoadOp::create(b, type, pointer, bytesOf(type), false, false, false, false, kRelaxed,
                              scope);
}

bool Emitter::hasAtomic(AtomicOp atomic) const {
  return !isEmulated(atomic.getType()) && atomic.getKind() != AtomicKind::Mul;
}

Value Emitter::updateByExchange(AtomicOp atomic, Value pointer, Value operand) {
  Type type = atomic.getType(), held = operand.getType();
  Type bits = b.getIntegerType(held.getIntOrFloatBitWidth());
  auto as = [&](Type to, Value value) { return b.createOrFold<LLVM::BitcastOp>(to, value); };
  StringRef scope = atomicScope(atomic.getBuffer());
  bool isUnsigned = getElementTypeOrSelf(atomic.getBuffer()).isUnsignedInteger();
  Combiner combiner = atomic.getKind() == AtomicKind::Add   ? Combiner::Add
                      : atomic.getKind() == AtomicKind::Mul ? Combiner::Mul
                      : atomic.getKind() == AtomicKind::Max
                          ? (isUnsigned ? Combiner::UnsignedMax : Combiner::Max)
                          : (isUnsigned ? Combiner::UnsignedMin : Combiner::Min);
  auto attempt = [&](OpBuilder &, Location, ValueRange seen) {
    Value old = as(held, seen[0]);
    Value updated =
        as(bits, isEmulated(type)
                     ? narrow(b.combine(combiner, widen(old, type), widen(operand, type)), type)
                     : b.combine(combiner, old, operand));
    Value outcome =
        LLVM::AtomicCmpXchgOp::create(b, pointer, seen[0], updated, kRelaxed, kRelaxed, scope);
    Value found = LLVM::ExtractValueOp::create(b, outcome, 0);
    scf::ConditionOp::create(b, b.negate(b.equal(found, seen[0])), found);
  };
  auto retry = [&](OpBuilder &, Location, ValueRange found) { scf::YieldOp::create(b, found); };
  Value first = loadRelaxed(b, bits, pointer, scope);
  return as(held, scf::WhileOp::create(b, bits, first, attempt, retry).getResult(0));
}

Value Emitter::emitAtomic(AtomicOp atomic, Value pointer, Value condition, Instance &instance) {
  Type type = lowered(atomic.getType());
  StringRef scope = atomicScope(atomic.getBuffer());
  MemoryOrder order = atomic.getOrder();
  auto fenceUnless = [&](MemoryOrder needless, LLVM::AtomicOrdering ordering) {
    if (order != MemoryOrder::Relaxed && order != needless)
      LLVM::FenceOp::create(b, ordering, scope);
  };
  auto access = [&]() -> Value {
    if (atomic.getKind() == AtomicKind::Load)
      return loadRelaxed(b, type, pointer, scope);
    Value operand = valueOf(atomic.getValue(), instance);
    if (atomic.getKind() == AtomicKind::Store) {
      LLVM::StoreOp::create(b, operand, pointer, bytesOf(type), false, false, false, kRelaxed,
                            scope);
      return b.zero(type);
    }
    if (!hasAtomic(atomic))
      return updateByExchange(atomic, pointer, operand);
    return LLVM::AtomicRMWOp::create(b, operationOf(atomic), pointer, operand, kRelaxed, scope);
  };
  auto ordered = [&] {
    fenceUnless(MemoryOrder::Acquire, order == MemoryOrder::Sequential
                                          ? LLVM::AtomicOrdering::seq_cst
                                          : LLVM::AtomicOrdering::acq_rel);
    Value old = access();
    fenceUnless(MemoryOrder::Release, LLVM::AtomicOrdering::acq_rel);
    return SmallVector<Value>{old};
  };
  return b.branch(condition, ordered, [&] { return SmallVector<Value>{b.zero(type)}; }).front();
}

void Emitter::arriveAndSpin(GridBarrierOp barrier, function_ref<Value()> goesOn) {
  StringRef scope = atomicScope(barrier.getCounter());
  Value counter = gridCounterOf(barrier);
  SmallVector<Value> grid = valuesOf(kernel.getGrid(), uniform);
  Value blocks = b.mul(b.mul(grid[0], grid[1]), grid[2]), isFirst;
  for (Value index : valuesOf(kernel.getBody()->getArguments(), uniform))
    isFirst = b.both(isFirst, b.equal(index, 0));
  // The arrivals add up to the sign bit, so the last one flips that and clears the other bits.
  Value share = b.select(isFirst, b.sub(b.i32(llvm::minIntN(32) + 1), blocks), b.i32(1));
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::release, scope);
  Value earlier =
      LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, counter, share, kRelaxed, scope);
  auto test = [&](OpBuilder &, Location, ValueRange) {
    Value now = loadRelaxed(b, b.getI32Type(), counter, scope);
    Value isEarly = b.less(b.i32(-1), arith::XOrIOp::create(b, now, earlier));
    scf::ConditionOp::create(b, b.both(isEarly, goesOn()), ValueRange());
  };
  scf::WhileOp::create(b, TypeRange(), ValueRange(), test,
                       [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(b); });
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acquire, scope);
}

} // namespace mlir::tile
