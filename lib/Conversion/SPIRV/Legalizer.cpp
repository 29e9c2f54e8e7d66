// The shader's parameters, its arrays and its control flow. docs/architecture.md describes what the
// host binds.

#include "tile/Conversion/SPIRV/Legalizer.h"

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

using Kind = WordArray::Kind;
constexpr int64_t kFirstTensorBinding = 2, kHeaderBytes = 16, kParameterBytes = 8;

Legalizer::Legalizer(Operation *shaders, LLVM::LLVMFuncOp function,
                     const llvm::json::Object &launch)
    : function(function), launch(launch), b(function),
      shader(shaders, b, function.getName(), launch.getInteger("threads").value_or(1)) {}

void Legalizer::receiveParameters() {
  parameters.bytes = kHeaderBytes + kParameterBytes * function.getNumArguments();
  status.isWritten = true;
  status.hasQuads = false;
  shader.declare(parameters);
  shader.declare(status);
  header = shader.load(parameters, b.i32(0), 4);
  DenseMap<int64_t, WordArray *> bound;
  for (auto [argument, entry] :
       llvm::zip(function.getArguments(), *launch.getArray("parameters"))) {
    int64_t offset = kHeaderBytes + kParameterBytes * argument.getArgNumber();
    SmallVector<Value> bits = shader.load(parameters, b.i32(offset / 4), 2);
    std::optional<int64_t> binding = entry.getAsObject()->getInteger("binding");
    words[argument] = fromBits(binding ? b.getI32Type() : argument.getType(), bits);
    if (!binding)
      continue;
    WordArray *&array = bound[*binding];
    if (!array)
      array = &arrays.emplace_back(WordArray{Kind::Storage, kFirstTensorBinding + *binding});
    array->isWritten |= entry.getAsObject()->getBoolean("written").value_or(false);
    arrayOf[argument] = array;
  }
}

void Legalizer::findArrays() {
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    WordArray *array = nullptr;
    for (Value operand : op->getOperands())
      array = array ? array : arrayOf.lookup(operand);
    if (isa<LLVM::AddressOfOp>(op)) {
      int64_t bytes = launch.getInteger("shared_bytes").value_or(0);
      array = &arrays.emplace_back(WordArray{Kind::Workgroup, 0, bytes});
    } else if (auto stack = dyn_cast<LLVM::AllocaOp>(op)) {
      int64_t bytes = bytesOf(stack.getElemType()) * *getConstantIntValue(stack.getArraySize());
      array = &arrays.emplace_back(WordArray{Kind::Private, 0, bytes, true, false});
    }
    if (!array)
      return;
    if (op->getNumResults() == 1 && isa<LLVM::LLVMPointerType>(op->getResult(0).getType()))
      arrayOf[op->getResult(0)] = array;
    auto store = dyn_cast<LLVM::StoreOp>(op);
    auto load = dyn_cast<LLVM::LoadOp>(op);
    if (isa<LLVM::AtomicRMWOp, LLVM::AtomicCmpXchgOp>(op) ||
        (load && load.getOrdering() != LLVM::AtomicOrdering::not_atomic) ||
        (store && bytesOf(store.getValue().getType()) != 16))
      array->hasQuads = false;
  });
  for (WordArray &array : arrays)
    shader.declare(array);
}

Legalizer::Words Legalizer::wordsOf(ValueRange originals) {
  Words all;
  for (Value original : originals)
    llvm::append_range(all, words.lookup(original));
  return all;
}

void Legalizer::bind(ValueRange originals, ValueRange given) {
  for (Value original : originals) {
    size_t count = zeroOf(original.getType()).size();
    words[original] = Words(given.take_front(count));
    given = given.drop_front(count);
  }
}

Legalizer::Words Legalizer::rewrite(Block &block) {
  for (Operation &op : block.without_terminator())
    rewrite(op);
  return wordsOf(block.getTerminator()->getOperands());
}

/// Upstream's conversion leaves the results of a loop that never runs undefined.
Legalizer::Words Legalizer::rewriteFor(scf::ForOp loop) {
  auto body = [&](OpBuilder &, Location, Value index, ValueRange carried) {
    bind(loop.getInductionVar(), index);
    bind(loop.getRegionIterArgs(), carried);
    scf::YieldOp::create(b, rewrite(*loop.getBody()));
  };
  Words bounds = wordsOf({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  SmallVector<Value> inits(wordsOf(loop.getInitArgs()));
  auto run = [&] {
    return SmallVector<Value>(
        scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], inits, body).getResults());
  };
  Value runs = b.less(bounds[0], bounds[1]);
  return b.branch(inits.empty() || matchPattern(runs, m_One()) ? Value() : runs, run,
                  [&] { return inits; });
}

/// A loop's header may only test, so the original test moves into the body.
Legalizer::Words Legalizer::rewriteWhile(scf::WhileOp loop) {
  Words state{b.constant(b.getBoolAttr(true))}, inits = wordsOf(loop.getInits());
  llvm::append_range(state, inits);
  for (Type type : loop.getResultTypes())
    llvm::append_range(state, zeroOf(type));
  auto test = [&](OpBuilder &, Location, ValueRange carried) {
    scf::ConditionOp::create(b, carried.front(), carried);
  };
  auto body = [&](OpBuilder &, Location, ValueRange carried) {
    ValueRange before = carried.slice(1, inits.size());
    bind(loop.getBeforeArguments(), before);
    Words next = rewrite(*loop.getBeforeBody());
    bind(loop.getAfterArguments(), ArrayRef(next).drop_front());
    SmallVector<Value> after = b.branch(
        next.front(), [&] { return llvm::to_vector(rewrite(*loop.getAfterBody())); },
        [&] { return SmallVector<Value>(before); });
    next.insert(next.begin() + 1, after.begin(), after.end());
    scf::YieldOp::create(b, next);
  };
  auto copy = scf::WhileOp::create(b, ValueRange(state).getTypes(), state, test, body);
  return Words(copy.getResults().drop_front(1 + inits.size()));
}

void Legalizer::reportFailure(Value code) {
  shader.update(status, b.i32(0), LLVM::AtomicBinOp::umax, b.add(header.back(), code));
}

Legalizer::Words Legalizer::rewriteCall(LLVM::CallOp call) {
  StringRef name = call.getCallee().value_or("");
  if (name == kThreadCall)
    return {shader.threadIndex()};
  int64_t argument = *getConstantIntValue(call.getOperand(0));
  if (name == kBlockCall)
    return {b.add(shader.blockIndex(argument), header[argument])};
  if (name == kBarrierCall)
    shader.barrier(/*ordersStorage=*/argument != 0);
  else
    reportFailure(b.i32(argument + 1));
  return {};
}

void Legalizer::rewrite(Operation &op) {
  b.setLoc(op.getLoc());
  Words results;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    results = rewriteFor(loop);
  } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
    auto side = [&](Region &region) {
      return region.empty() ? SmallVector<Value>() : llvm::to_vector(rewrite(region.front()));
    };
    results = b.branch(
        wordsOf(branch.getCondition()).front(), [&] { return side(branch.getThenRegion()); },
        [&] { return side(branch.getElseRegion()); });
  } else if (auto repeat = dyn_cast<scf::WhileOp>(op)) {
    results = rewriteWhile(repeat);
  } else if (auto call = dyn_cast<LLVM::CallOp>(op)) {
    results = rewriteCall(call);
  } else if (auto read = dyn_cast<LLVM::LoadOp>(op)) {
    results = load(read);
  } else if (auto write = dyn_cast<LLVM::StoreOp>(op)) {
    store(write);
  } else if (isa<LLVM::AtomicRMWOp, LLVM::AtomicCmpXchgOp>(op)) {
    results = rewriteAtomic(&op);
  } else if (results = rewriteScalar(&op); results.empty()) {
    if (!std::exchange(hasFailed, true))
      op.emitOpError("has no equal in a shader");
    for (Type type : op.getResultTypes())
      llvm::append_range(results, zeroOf(type));
  }
  if (op.getNumResults() == 1)
    words[op.getResult(0)] = results;
  else
    bind(op.getResults(), results);
}

/// Mesa's software driver ends every loop after one round, once a thread has made 65,535 in all. A
/// last loop of two rounds shows whether that has happened.
void Legalizer::checkThatLoopsRan() {
  auto count = [&](OpBuilder &, Location, Value, ValueRange rounds) {
    scf::YieldOp::create(b, b.add(b.mul(rounds[0], 2), 1));
  };
  Value two = opaqueZero() + 2;
  auto loop = scf::ForOp::create(b, b.i32(0), two, b.i32(1), b.i32(0), count);
  b.when(b.less(loop.getResult(0), 3), [&] { reportFailure(b.i32(0)); });
}

LogicalResult Legalizer::run() {
  receiveParameters();
  findArrays();
  rewrite(function.front());
  if (containsOp(b.getBlock()->getParentOp(), llvm::IsaPred<scf::ForOp, scf::WhileOp>))
    checkThatLoopsRan();
  return failure(hasFailed);
}

} // namespace mlir::tile
