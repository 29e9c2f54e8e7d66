// The instructions that an author asks for by name, and the author's own PTX.

#include "tile/Analysis/Remarks.h"
#include "tile/Conversion/NVVM/NvvmEmitter.h"

namespace mlir::tile {

SmallVector<Value> NvvmEmitter::shuffleMatrices(LoadMatrixOp load) {
  constexpr int64_t kRowWords = 4, kRows = 8;
  Window row = Window::of(load.getRow());
  Type element = storedType(row.buffer);
  SmallVector<Value> elements;
  for (int64_t column = 0; column < row.shape.front(); ++column) {
    Address address = addressOf(row.buffer, indicesAt(row, b.i32(column), uniform), uniform);
    elements.push_back(emitLoad({row.buffer, pointerTo(address)}, b.zero(element)));
  }
  SmallVector<Value> own =
      unpack(bitcast(pack(elements), VectorType::get(kRowWords, b.getI32Type())));
  auto wordOf = [&](Value lane, Value position) {
    Value chosen;
    for (auto [index, word] : llvm::enumerate(own)) {
      Value theirs = shuffleWord(ShuffleMode::Index, word, lane, chip.warpSize);
      chosen = chosen ? b.select(b.equal(position, static_cast<int64_t>(index)), theirs, chosen)
                      : theirs;
    }
    return chosen;
  };
  Value line = b.div(laneIndex(), 4), pair = b.rem(laneIndex(), 4);
  return llvm::map_to_vector(llvm::seq<int64_t>(load.getNumResults()), [&](int64_t matrix) {
    if (!load.getTransposed())
      return wordOf(b.add(line, kRows * matrix), pair);
    SmallVector<Value> halves;
    for (int64_t half : {0, 1}) {
      Value word = wordOf(b.add(b.mul(pair, 2), kRows * matrix + half), b.div(line, 2));
      Value moved = arith::ShRUIOp::create(b, word, b.mul(b.rem(line, 2), 16));
      halves.push_back(b.resize(moved, b.getI16Type()));
    }
    return bitcast(pack(halves), b.getI32Type());
  });
}

void NvvmEmitter::emitLoadMatrix(LoadMatrixOp load) {
  Window row = Window::of(load.getRow());
  locate(load, row.buffer);
  auto multiples = facts.multiplesOf(row.origin);
  SmallVector<Value> words;
  if (facts.isAlignedRun(row.buffer, multiples, row.shape.front())) {
    Address address = addressOf(row.buffer, indicesAt(row, b.i32(0), uniform), uniform);
    words = loadMatrices(pointerTo(address), load.getNumResults(), load.getTransposed());
  } else {
    remarkMissed(load, "matrix-load-shuffled",
                 "{buffer}: loads and shuffles stand in for ldmatrix, as its rows are not proved "
                 "to be 16 aligned bytes",
                 {{"buffer", row.buffer}});
    words = shuffleMatrices(load);
  }
  for (auto [result, word] : llvm::zip(load.getWords(), words))
    uniform.values[result] = word;
}

void NvvmEmitter::emitWarpMma(WarpMmaOp mma) {
  InlinePtx ptx(b);
  std::string sums = InlinePtx::list(llvm::map_to_vector(
      valuesOf(mma.getC(), uniform), [&](Value sum) { return ptx.update(sum); }));
  auto operand = [&](ValueRange registers) {
    SmallVector<Value> words = valuesOf(registers, uniform);
    if (needsOpaqueZero(mma))
      for (Value &word : words)
        word = arith::OrIOp::create(b, word, opaqueZero());
    return ptx.inputs(words);
  };
  std::string lhs = operand(mma.getA()), rhs = operand(mma.getB()), sparsity;
  if (mma.getMetadata())
    sparsity = llvm::formatv(", {0}, {1}", ptx.input(valueOf(mma.getMetadata(), uniform)),
                             mma.getSelector());
  ArrayRef<int64_t> shape = mma.getShape();
  SmallVector<Value> results = ptx.emit(llvm::formatv(
      "mma{0}.sync.aligned.m{1}n{2}k{3}.row.col{4}.{5}.{6}.{7}.{5} {8}, {9}, {10}, {8}{11};",
      mma.getMetadata() ? ".sp" : "", shape[0], shape[1], shape[2],
      mma.getSaturates() ? ".satfinite" : "", mma.getCFormat(), mma.getAFormat(), mma.getBFormat(),
      sums, lhs, rhs, sparsity));
  for (auto [result, sum] : llvm::zip(mma.getSums(), results))
    uniform.values[result] = sum;
}

void NvvmEmitter::emitPrefetch(PrefetchOp prefetch, Instance &instance) {
  InlinePtx ptx(b);
  std::string guard = ptx.guard(b.both(b.all(instance.conditions), electedFor(prefetch)));
  std::string policy = prefetch.getEviction() && chip.has(Feature::CachePolicies)
                           ? "::" + stringifyEviction(*prefetch.getEviction()).str()
                           : "";
  ptx.emit(llvm::formatv("{0}prefetch.global.L{1}{2} [{3}];", guard, prefetch.getLevel(), policy,
                         ptx.input(valueOf(prefetch.getAddress(), instance))));
}

void NvvmEmitter::emitCallExtern(CallExternOp call, Instance &instance) {
  auto inlined = [&] {
    InlinePtx ptx(b);
    for (Type type : call.getResultTypes())
      ptx.output(type);
    for (Value input : valuesOf(call.getInputs(), instance))
      ptx.input(input);
    for (Value pointer : call.getPointers()) {
      Window start = Window::of(pointer);
      Value address = pointerTo(addressOf(start.buffer, indicesAt(start, {}, instance), instance));
      ptx.input(
          LLVM::AddrSpaceCastOp::create(b, LLVM::LLVMPointerType::get(b.getContext()), address));
    }
    return ptx.emit(call.getPtx().value_or(""));
  };
  auto skipped = [&] {
    return llvm::map_to_vector(call.getResultTypes(), [&](Type type) { return b.zero(type); });
  };
  // Where threads share an iteration, all need its results, but only one may change memory.
  Value elected = distribution && !call.getWrites().empty() ? distribution->elected : Value();
  if (elected && !call->use_empty())
    return fail(call, "both writes memory and gives values, in a loop whose iterations several "
                      "threads share; give the loop an iteration for each thread");
  for (auto [result, value] :
       llvm::zip(call.getOutputs(),
                 b.branch(b.both(b.all(instance.conditions), elected), inlined, skipped)))
    instance.values[result] = value;
}

bool NvvmEmitter::emitInstruction(Operation *op, Instances instances) {
  auto control = [&](StringRef action) {
    if (chip.has(Feature::DependentLaunch))
      InlinePtx(b).emit("griddepcontrol." + action + ";");
  };
  bool isInstruction = true;
  TypeSwitch<Operation *>(op)
      .Case([&](LoadMatrixOp load) { emitLoadMatrix(load); })
      .Case([&](WarpMmaOp mma) { emitWarpMma(mma); })
      .Case([&](PrefetchOp prefetch) {
        for (Instance &instance : instances)
          emitPrefetch(prefetch, instance);
      })
      .Case([&](CallExternOp call) {
        for (Instance &instance : instances)
          emitCallExtern(call, instance);
      })
      .Case([&](AwaitPredecessorOp) { control("wait"); })
      .Case([&](LaunchSuccessorOp) { control("launch_dependents"); })
      .Default([&](Operation *) { isInstruction = false; });
  return isInstruction;
}

} // namespace mlir::tile
