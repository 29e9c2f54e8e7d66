// The tcgen05 instructions. Their fences go with each access, so that a barrier between two
// threads' accesses needs nothing more.

#include "tile/Analysis/TensorMemory.h"

#include "tile/Conversion/NVVM/NvvmEmitter.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

constexpr StringLiteral kBeforeSync = "tcgen05.fence::before_thread_sync;",
                        kAfterSync = "tcgen05.fence::after_thread_sync;";

void NvvmEmitter::allocateTensorMemory() {
  for (Operation *op : collectAny<GemmOp, ScaleCopyOp, ArriveOp>(kernel)) {
    bool isIssue = isa<ArriveOp>(op) ? cast<ArriveOp>(op).getWho() == Arrival::Gemms
                                     : llvm::any_of(op->getOperands(), isInTensorMemory);
    if (isIssue && worksInPairs && !isPaired(op))
      fail(op,
           "must work in a pair, as other gemms of its kernel do; pass use_2cta or arrive_2cta");
  }
  Value slot = sharedPointer(static_cast<int64_t>(*kernel.getScratch()));
  if (worksInPairs)
    emitClusterBarrier();
  b.when(b.equal(warpIndex(), 0), [&] {
    InlinePtx ptx(b);
    ptx.emit(llvm::formatv("tcgen05.alloc{0}.sync.aligned.shared::cta.b32 [{1}], {2};", ctaGroup(),
                           ptx.input(slot), tmemColumnsToAllocate(kernel)));
    InlinePtx(b).emit("tcgen05.relinquish_alloc_permit" + ctaGroup() + ".sync.aligned;");
  });
  synchronizeTensorMemory();
  tmemBase = LLVM::LoadOp::create(b, b.getI32Type(), slot, 4);
}

void NvvmEmitter::synchronizeTensorMemory() {
  InlinePtx(b).emit(kBeforeSync);
  if (containsOp(kernel, reachesPeer))
    emitClusterBarrier();
  else
    NVVM::Barrier0Op::create(b);
  InlinePtx(b).emit(kAfterSync);
}

void NvvmEmitter::releaseTensorMemory() {
  synchronizeTensorMemory();
  b.when(b.equal(warpIndex(), 0), [&] {
    InlinePtx ptx(b);
    ptx.emit(llvm::formatv("tcgen05.dealloc{0}.sync.aligned.b32 {1}, {2};", ctaGroup(),
                           ptx.input(tmemBase), tmemColumnsToAllocate(kernel)));
  });
}

Value NvvmEmitter::tmemAddress(Value tile, Value block, Value word) {
  Window window = Window::of(tile);
  auto buffer = window.buffer.getDefiningOp<AllocOp>();
  if (!tmemBase || !tmemTileRefusal(tile, facts).empty() || !buffer.getOffset()) {
    fail(kernel, "has a tile with no place in tensor memory; run --tile-allocate-shared first");
    return word;
  }
  ArrayRef<int64_t> shape = shapedTypeOf(buffer).getShape();
  auto origin = llvm::map_to_vector(indicesAt(window, {}, uniform),
                                    [&](Value start) { return b.resize(start, b.getI32Type()); });
  Value matrix = b.i32(0);
  for (auto [start, size] : llvm::zip(origin, shape.drop_back(2)))
    matrix = b.add(b.mul(matrix, size), start);
  block = b.add(b.add(b.mul(matrix, llvm::divideCeilSigned(shape.end()[-2], kTmemLanes)),
                      b.div(origin.end()[-2], kTmemLanes)),
                block);
  word = b.add(b.div(origin.back(), 4 / elementBytes(buffer)), word);
  return b.add(b.add(tmemBase, static_cast<int64_t>(*buffer.getOffset())),
               b.add(b.mul(block, tmemRowWords(buffer)), word));
}

void NvvmEmitter::emitTmemCopy(TmemCopyOp copy) {
  constexpr int64_t kLaneShift = 16, kWordsAtOnce = 32;
  bool isLoad = isInTensorMemory(copy.getSource());
  Value tile = copy->getOperand(isLoad ? 0 : 1), fragment = copy->getOperand(isLoad ? 1 : 0);
  ThreadRange threads = threadsOf(copy);
  if (threads.begin % kTmemLanes != 0 || threads.size() % kTmemLanes != 0 ||
      !tmemTileRefusal(tile, facts).empty() ||
      *layoutOf(fragment) != tmemLayout(shapedTypeOf(tile), threads.size()))
    return fail(copy, "has no instruction that suits its layout; run --tile-infer-layouts first");
  const Layout &layout = *layoutOf(fragment);
  int64_t perWord = 4 / elementBytes(tile), rowLength = 0;
  while (rowLength < layout.numRegisters() && layout.elementAt(0, rowLength, 2)[0] == 0)
    ++rowLength;

  locate(copy, tile);
  Value group = b.div(b.add(warpIndex(), -threads.begin / chip.warpSize), 4);
  SmallVector<Value> start =
      coordinatesOf(splitDigits(layout.threads(), kTmemLanes).second, group, 2);
  Value lanes = b.mul(b.rem(warpIndex(), 4), chip.warpSize << kLaneShift);
  Value base =
      b.add(tmemAddress(tile, b.div(start[0], kTmemLanes), b.div(start[1], perWord)), lanes);
  Type wordType = perWord == 1 ? storedType(tile) : VectorType::get(perWord, storedType(tile));
  auto move = [&] {
    InlinePtx(b).emit(kAfterSync);
    for (int64_t reg = 0, count = 0; reg < layout.numRegisters(); reg += count * perWord) {
      Coordinates at = layout.elementAt(0, reg, 2);
      count =
          std::min<int64_t>(kWordsAtOnce, llvm::bit_floor<uint64_t>((rowLength - at[1]) / perWord));
      Value address =
          b.add(base, at[0] / kTmemLanes * tmemRowWords(Window::of(tile).buffer) + at[1] / perWord);
      InlinePtx ptx(b);
      SmallVector<std::string> words;
      for (int64_t first = reg; first < reg + count * perWord; first += perWord) {
        auto own = [&] {
          return pack(llvm::map_to_vector(llvm::seq(first, first + perWord), [&](int64_t each) {
            return readRegister(fragment, each);
          }));
        };
        words.push_back(isLoad ? ptx.output(b.getI32Type())
                               : ptx.input(bitcast(own(), b.getI32Type())));
      }
      std::string place = "[" + ptx.input(address) + "]", list = InlinePtx::list(words);
      SmallVector<Value> loaded = ptx.emit(llvm::formatv(
          "tcgen05.{0}.sync.aligned.32x32b.x{1}.b32 {2}, {3};\ntcgen05.wait::{0}.sync.aligned;",
          isLoad ? "ld" : "st", count, isLoad ? list : place, isLoad ? place : list));
      for (int64_t next = reg; Value word : loaded)
        for (Value element : unpack(bitcast(word, wordType)))
          writeRegister(fragment, next++, element);
    }
    InlinePtx(b).emit(kBeforeSync);
  };
  // The warpgroups that only hold copies come last.
  int64_t distinct = threads.size() / kTmemLanes / layout.numCopies();
  b.when(isLoad || layout.numCopies() == 1 ? Value() : b.less(group, distinct), move);
}

void NvvmEmitter::emitScaleCopy(ScaleCopyOp copy) {
  // Eight rows of 16 bytes follow each other, which in a descriptor's units is a stride of eight.
  constexpr int64_t kWords = 128, kStride = 8;
  Window source = Window::of(copy.getSource());
  auto multiples = facts.multiplesOf(source.origin);
  if (spaceOf(source.buffer) != Space::Shared || swizzleOf(source.buffer) || !source.isDense() ||
      source.dims.back() + 1 != std::ssize(multiples) ||
      !facts.isAlignedRun(source.buffer, multiples, 4))
    return fail(copy, "needs contiguous words of shared memory that start on 16 bytes");
  issueOnce(copy, [&] {
    locate(copy, copy.getDest());
    InlinePtx(b).emit(kAfterSync);
    for (int64_t block = 0; block < source.shape[0] / kWords; ++block) {
      Address from =
          addressOf(source.buffer, indicesAt(source, b.i32(block * kWords), uniform), uniform);
      InlinePtx ptx(b);
      std::string to = ptx.input(tmemAddress(copy.getDest(), b.i32(0), b.i32(4 * block)));
      ptx.emit(llvm::formatv("tcgen05.cp{0}.32x128b.warpx4 [{1}], {2};", ctaGroup(), to,
                             ptx.input(descriptor(from, 0, kStride))));
    }
  });
}

/// The instruction descriptor, but for the scale factors' places in their words.
static int64_t describeInstruction(GemmOp gemm, int64_t columns) {
  auto formatOf = [&](Value operand) -> int64_t {
    Type type = getElementTypeOrSelf(operand);
    return type.isF32() ? 2
                        : isFp4(gemm) || type.isBF16() || isa<Float8E5M2Type>(type) ||
                              type.isSignlessInteger();
  };
  int64_t rows = std::min(gemm.getM(), kTmemLanes) * (gemm.getPair() ? 2 : 1);
  int64_t fields = formatOf(gemm.getA()) << 7 | formatOf(gemm.getB()) << 10 |
                   int64_t{!isKMajor(gemm, Operand::A)} << 15 |
                   int64_t{!isKMajor(gemm, Operand::B)} << 16 | columns / 8 << 17 | rows / 16 << 24;
  constexpr int64_t kE8M0Scales = 1 << 23, kFloatSums = 1 << 4, kIntegerSums = 2 << 4;
  return fields | (!gemm.getScales().empty()          ? kE8M0Scales
                   : mmaAccumulatorType(gemm).isF32() ? kFloatSums
                                                      : kIntegerSums);
}

void NvvmEmitter::issueTmemGemm(GemmOp gemm) {
  constexpr int64_t kScaleIdShifts[] = {29, 4};
  int64_t columns = gemm.getN() / tmemPiecesAlongN(gemm);
  Value always = b.integer(b.getI1Type(), -1);
  Value addsAtFirst = gemm.getClear() ? b.negate(valueOf(gemm.getClear(), uniform)) : always;
  InlinePtx(b).emit(kAfterSync);
  for (int64_t k = 0; k < gemm.getK(); k += mmaDepth(gemm, MmaKind::TensorMemory)) {
    Value instruction = b.i32(describeInstruction(gemm, columns));
    for (size_t side = 0; side < gemm.getScales().size(); ++side) {
      Value depth = b.add(valueOf(gemm.getScaleStart(), uniform), isFp4(gemm) ? 2 * k : k);
      Value byte = b.rem(b.div(depth, (*gemm.getGranularity())[side]), 4);
      instruction = b.add(instruction, b.mul(byte, int64_t{1} << kScaleIdShifts[side]));
    }
    for (int64_t block = 0; block * kTmemLanes < gemm.getM(); ++block) {
      for (int64_t column = 0; column < gemm.getN(); column += columns) {
        InlinePtx ptx(b);
        auto place = [&](Value tile, int64_t rows, int64_t word) {
          return "[" + ptx.input(tmemAddress(tile, b.i32(rows), b.i32(word))) + "]";
        };
        auto described = [&](Operand which, int64_t across) {
          return ptx.input(matrixDescriptor(gemm, which, {b.i32(across), b.i32(k)}));
        };
        SmallVector<std::string> operands{
            place(gemm.getC(), block, column),
            isInTensorMemory(gemm.getA())
                ? place(gemm.getA(), block, k * elementBytes(gemm.getA()) / 4)
                : described(Operand::A, block * kTmemLanes),
            described(Operand::B, column), ptx.input(instruction)};
        if (!gemm.getScales().empty())
          operands.append(
              {place(gemm.getScales()[0], 0, 4 * block), place(gemm.getScales()[1], 0, 0)});
        operands.push_back(ptx.input(k == 0 ? addsAtFirst : always));
        locate(gemm, gemm.getC());
        ptx.emit(llvm::formatv("tcgen05.mma{0}.kind::{1} {2};", ctaGroup(),
                               instructionFor(gemm, MmaKind::TensorMemory)->spelling,
                               llvm::join(operands, ", ")));
      }
    }
  }
}

void NvvmEmitter::commitGemms(Value barrier, bool toPair) {
  InlinePtx ptx(b);
  std::string address = ptx.input(barrier);
  ptx.emit(llvm::formatv("tcgen05.commit{0}.mbarrier::arrive::one.shared::cluster{1}.b64 [{2}]{3};",
                         ctaGroup(), toPair ? ".multicast::cluster" : "", address,
                         toPair ? ", " + ptx.input(b.integer(b.getI16Type(), 3)) : ""));
}

void NvvmEmitter::emitTmemGemm(GemmOp gemm) {
  auto isReadable = [](Value operand) {
    return isInTensorMemory(operand) || swizzleOf(rootOf(operand)) != 0;
  };
  if (!tmemGemmRefusal(gemm, chip, facts).empty() || !isReadable(gemm.getA()) ||
      !isReadable(gemm.getB()))
    return fail(gemm, "has no instruction that suits its layouts; run --tile-infer-layouts first");
  if (!gemm.getIsAsync())
    return fail(gemm, "has no barrier to be waited for on; run --tile-lower-channels first");
  issueOnce(gemm, [&] { issueTmemGemm(gemm); });
}

} // namespace mlir::tile
