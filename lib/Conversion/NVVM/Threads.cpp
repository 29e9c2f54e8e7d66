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

Value NvvmEmitter::emitBallot(Value predicate) {
  Value votes = NVVM::VoteSyncOp::create(b, b.getI32Type(), b.i32(kAllLanes), predicate,
                                         NVVM::VoteSyncKind::ballot);
  return arith::ExtUIOp::create(b, b.getI64Type(), votes);
}

void NvvmEmitter::emitBlockBarrier() { NVVM::Barrier0Op::create(b); }

void NvvmEmitter::emitWarpBarrier() { NVVM::SyncWarpOp::create(b, b.i32(kAllLanes)); }

void NvvmEmitter::emitNamedBarrier(int64_t id, int64_t threads, bool waits) {
  InlinePtx(b).emit(llvm::formatv("bar.{0} {1}, {2};", waits ? "sync" : "arrive", id, threads));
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
