// NVIDIA's tensor cores read only the upper 19 bits of a float32. Three products of its parts give
// float32's precision back. For mma.sync the emitter splits the operands in registers. wgmma reads
// B from shared memory, so here the parts become tiles, for each 32 steps of K:
//
//   a_high, a_low = split(a);  b_high = split(b)
//   part = a_low * b_high      // In flight while the threads go on.
//   b_low = split(b)
//   part += a_high * b_low;  part += a_high * b_high
//   c += part                  // Tensor cores truncate their sums, so the total stays out of them.

#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

constexpr int64_t kDepthAtOnce = 32;

/// Whether the parts fit beside what the kernel has, and leave it room for a second stage.
static bool hasRoomForParts(GemmOp gemm, int64_t sharedBytes, const Chip &chip) {
  constexpr int64_t kSpareRegisters = 48;
  int64_t depth = std::min(gemm.getK(), kDepthAtOnce);
  int64_t registers = 2 * gemm.getM() * (gemm.getN() + depth) / threadsOf(gemm).size();
  return registers + kSpareRegisters <= registerBudgetAt(gemm, chip) &&
         2 * (sharedBytes + gemm.getN() * depth * elementBytes(gemm.getB())) <= chip.sharedBytes;
}

/// For a loop over (n, k) that reads rows along N and writes rows along K. A thread takes one
/// vector of K, and its neighbours the next values of N, so neither side has bank conflicts.
static Layout transposingLayout(int64_t columns, int64_t depth, int64_t threads) {
  constexpr int64_t kVector = 4;
  Layout vectors = Layout::blocked({columns, depth / kVector}, threads, 1, 0);
  SmallVector<Digit> registers(vectors.registers()), lanes(vectors.threads());
  for (Digit &digit : llvm::concat<Digit>(registers, lanes))
    digit.weight *= digit.dim == 1 ? kVector : 1;
  registers.insert(registers.begin(), Digit{1, kVector, 1});
  return {registers, lanes};
}

static Value allocPart(ScalarBuilder &b, ArrayRef<int64_t> shape, const Twine &name) {
  return AllocOp::create(b, FragmentType::get(b.getContext(), shape, b.getF32Type(), {}), name);
}

static GemmOp multiplyParts(ScalarBuilder &b, GemmOp whole, Value lhs, Value rhs, Value part) {
  auto gemm = cast<GemmOp>(b.clone(*whole));
  gemm.getAMutable().assign(lhs);
  gemm.getBMutable().assign(rhs);
  gemm.getCMutable().assign(part);
  gemm.getClearMutable().clear();
  gemm.setTransposeA(false);
  gemm.setTransposeB(true);
  gemm.setPrecision(Precision::Tf32);
  return gemm;
}

/// The instruction for the products of the parts, if that is wgmma.
static MmaAttr instructionForParts(GemmOp gemm, const Chip &chip) {
  Region scratch(gemm->getParentOp());
  ScalarBuilder b(gemm);
  b.createBlock(&scratch);
  int64_t depth = std::gcd(gemm.getK(), kDepthAtOnce);
  Value lhs = allocPart(b, {gemm.getM(), depth}, "");
  Value rhs = allocShared(b, {gemm.getN(), depth}, b.getF32Type(), "");
  // What the instruction needs depends on where the gemm stands.
  b.setInsertionPoint(gemm);
  GemmOp trial = multiplyParts(b, gemm, lhs, rhs, gemm.getC());
  IntegerFacts facts;
  MmaAttr mma = chooseMma(trial, chip, facts, false).mma;
  trial.erase();
  return mma.isAsynchronous() ? mma : MmaAttr();
}

static void multiplySlice(ScalarBuilder &b, GemmOp gemm, MmaAttr mma, int64_t start, Value part) {
  int64_t depth = std::min(gemm.getK() - start, kDepthAtOnce);
  auto partsAt = [&](Operand which, ValueRange at) {
    SmallVector<Value, 2> position = inStoredOrder(gemm, which, at[0], b.add(at[1], start));
    return splitForTf32(b, loadAt(b, Window::of(operandOf(gemm, which)), position, b.getF32Type()));
  };
  auto multiply = [&](Value lhs, Value rhs) {
    GemmOp product = multiplyParts(b, gemm, lhs, rhs, part);
    product.setMmaAttr(mma);
    return product;
  };
  auto stageB = [&](Value Tf32Parts::*which, StringRef suffix) {
    Value tile =
        allocShared(b, {gemm.getN(), depth}, b.getF32Type(), bareNameOf(gemm.getB()) + suffix);
    ParallelOp loop = b.parallel({gemm.getN(), depth}, [&](ValueRange at) {
      StoreOp::create(b, partsAt(Operand::B, at).*which, tile, at);
    });
    if (!isKMajor(gemm, Operand::B))
      setLayout(loop, transposingLayout(gemm.getN(), depth, threadsOf(gemm).size()));
    return tile;
  };

  Value highA = allocPart(b, {gemm.getM(), depth}, bareNameOf(gemm.getA()) + " (high)");
  Value lowA = allocPart(b, {gemm.getM(), depth}, bareNameOf(gemm.getA()) + " (low)");
  b.parallel({gemm.getM(), depth}, [&](ValueRange at) {
    Tf32Parts parts = partsAt(Operand::A, at);
    StoreOp::create(b, parts.high, highA, at);
    StoreOp::create(b, parts.low, lowA, at);
  });
  Value highB = stageB(&Tf32Parts::high, " (high)"), always = b.constant(b.getBoolAttr(true));
  // The small products come first, while the sum is still small enough to keep their bits.
  multiply(lowA, highB).getClearMutable().assign(always);
  multiply(highA, stageB(&Tf32Parts::low, " (low)"));
  multiply(highA, highB);
}

static void expandForWarpgroups(GemmOp gemm, MmaAttr mma) {
  reportInstruction(gemm, mma);
  ScalarBuilder b(gemm);
  Window c = Window::of(gemm.getC());
  Type f32 = b.getF32Type();
  for (int64_t start = 0; start < gemm.getK(); start += kDepthAtOnce) {
    Value part = allocPart(b, c.shape, bareNameOf(gemm.getC()) + " (partial)");
    multiplySlice(b, gemm, mma, start, part);
    b.parallel(c.shape, [&](ValueRange at) {
      Value sum = LoadOp::create(b, part, at);
      if (start > 0 || !overwrites(gemm, rootOf(gemm.getC()))) {
        Value total = b.combine(Combiner::Add, loadAt(b, c, at, f32), sum);
        sum = start == 0 && gemm.getClear() ? b.select(gemm.getClear(), sum, total) : total;
      }
      storeAt(b, c, at, sum);
    });
  }
  eraseWithViews(gemm);
}

/// Takes the operands of a gemm out of tensor memory, whose instruction sums in TF32's way.
static LogicalResult moveToRegisters(GemmOp gemm) {
  if (gemm.getIsAsync() || !isWholeWarpgroups(threadsOf(gemm)))
    return emitError(gemm.getLoc())
           << "tcgen05 would keep only 10 bits of the float32 in " << nameOf(gemm.getA())
           << "; allow that with precision=\"tf32\" or T.tfloat32, or use T.gemm into a fragment";
  ScalarBuilder b(gemm);
  for (OpOperand *operand : {&gemm.getAMutable(), &gemm.getCMutable()}) {
    Value tile = operand->get();
    if (!isInTensorMemory(tile))
      continue;
    b.setInsertionPoint(gemm);
    operand->set(allocFragment(b, tile, getElementTypeOrSelf(tile), bareNameOf(tile)));
    if (!overwrites(gemm, operand->get()))
      CopyOp::create(b, tile, operand->get());
    b.setInsertionPointAfter(gemm);
    if (operand == &gemm.getCMutable())
      CopyOp::create(b, operand->get(), tile);
  }
  return success();
}

LogicalResult splitFloat32Gemms(KernelOp kernel, const Chip &chip) {
  SmallVector<GemmOp> gemms = llvm::filter_to_vector(collect<GemmOp>(kernel), [&](GemmOp gemm) {
    return chip.vendor == Vendor::Nvidia && getElementTypeOrSelf(gemm.getA()).isF32() &&
           precisionOf(gemm) != Precision::Tf32 && !gemm.getMmaAttr();
  });
  if (gemms.empty())
    return success();
  int64_t sharedBytes = SharedPlan::of(kernel, Liveness(kernel)).bytes;
  for (GemmOp gemm : gemms) {
    if (gemm.isOnTensorMemory() && failed(moveToRegisters(gemm)))
      return failure();
    // Finishing it at once, after all that is in flight, satisfies any wait of its author's.
    if (gemm.getIsAsync()) {
      ScalarBuilder b(gemm);
      GemmWaitOp::create(b, 0, ValueRange());
      gemm.setIsAsync(false);
    }
    Value c = rootOf(gemm.getC());
    if (!mmaRefusal(gemm, chip).empty() || !getElementTypeOrSelf(c).isF32() ||
        c == rootOf(gemm.getA()) || c == rootOf(gemm.getB()) ||
        spaceOf(gemm.getB()) != Space::Shared || !hasRoomForParts(gemm, sharedBytes, chip))
      continue;
    if (MmaAttr mma = instructionForParts(gemm, chip))
      expandForWarpgroups(gemm, mma);
  }
  return success();
}

} // namespace mlir::tile
