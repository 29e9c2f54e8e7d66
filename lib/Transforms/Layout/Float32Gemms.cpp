// NVIDIA's tensor cores read only the upper 19 bits of a float32. Three products of its parts give
// float32's precision back. For mma.sync the emitter splits the operands in registers. wgmma reads
// B from shared memory, so here the parts become tiles, for each 32 steps of K:
//
//   a_high, a_low = split(a)
//   part = a_low * b           // In flight while the threads go on.
//   b_low = split(b)
//   part += a_high * b_low;  part += a_high * b
//   c += part                  // Tensor cores truncate their sums, so the total stays out of them.
//
// B serves as its own high part, but only if K is its last dimension. If only A's is, the two
// exchange roles, and `part` is transposed. If neither's is, B's high part is transposed into a
// tile.

#include "tile/Analysis/Mma.h"
#include "tile/Analysis/Resources.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

constexpr int64_t kDepthAtOnce = 32;

namespace {
/// How the products of the parts are issued.
struct SplitPlan {
  /// The operand that wgmma reads from shared memory. The other's parts are in registers.
  Operand shared;
  /// Whether that operand is read where it lies, as its own high part.
  bool isInPlace;
  MmaAttr mma;

  Operand inRegisters() const { return shared == Operand::A ? Operand::B : Operand::A; }
  /// Turns a row and a column of C into those of `part`, and back.
  template <typename T>
  SmallVector<T, 2> turn(T row, T column) const {
    return shared == Operand::B ? SmallVector<T, 2>{row, column} : SmallVector<T, 2>{column, row};
  }
};
} // namespace

/// Whether the parts fit beside what the kernel has, and leave it room for a second stage.
static bool hasRoomForParts(GemmOp gemm, const SplitPlan &plan, int64_t sharedBytes,
                            const Chip &chip) {
  constexpr int64_t kSpareRegisters = 48;
  int64_t depth = std::min(gemm.getK(), kDepthAtOnce);
  SmallVector<int64_t, 2> shape = plan.turn(gemm.getM(), gemm.getN());
  int64_t registers = 2 * shape[0] * (shape[1] + depth) / threadsOf(gemm).size();
  return registers + kSpareRegisters <= registerBudgetAt(gemm, chip) &&
         2 * (sharedBytes + shape[1] * depth * elementBytes(gemm.getB())) <= chip.sharedBytes;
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
  return allocFragment(b, shape, b.getF32Type(), name);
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

/// The `depth` columns from `start` of an operand whose last dimension is K.
static Value sliceAlongK(ScalarBuilder &b, Value operand, int64_t start, int64_t depth) {
  Window window = Window::of(operand);
  if (depth == window.shape[1])
    return operand;
  auto type = RegionType::get(b.getContext(), {window.shape[0], depth}, b.getF32Type());
  return SliceOp::create(b, type, window.buffer, window.indicesAt(b, {b.i32(0), b.i32(start)}),
                         window.dims, DenseI64ArrayAttr(), ValueRange());
}

/// The plan's instruction, if that is wgmma.
static MmaAttr instructionForParts(GemmOp gemm, const SplitPlan &plan, const Chip &chip) {
  Region scratch(gemm->getParentOp());
  ScalarBuilder b(gemm);
  b.createBlock(&scratch);
  int64_t depth = std::gcd(gemm.getK(), kDepthAtOnce);
  SmallVector<int64_t, 2> shape = plan.turn(gemm.getM(), gemm.getN());
  Value lhs = allocPart(b, {shape[0], depth}, ""), part = allocPart(b, shape, "");
  Value rhs = plan.isInPlace ? sliceAlongK(b, operandOf(gemm, plan.shared), 0, depth)
                             : allocShared(b, {shape[1], depth}, b.getF32Type(), "");
  // What the instruction needs depends on where the gemm stands.
  b.setInsertionPoint(gemm);
  GemmOp trial = multiplyParts(b, gemm, lhs, rhs, part);
  IntegerFacts facts;
  MmaAttr mma = chooseMma(trial, chip, facts, false).mma;
  trial.erase();
  return mma.isAsynchronous() ? mma : MmaAttr();
}

static std::optional<SplitPlan> chooseSplit(GemmOp gemm, int64_t sharedBytes, const Chip &chip) {
  auto canStay = [&](Operand which) {
    Value operand = operandOf(gemm, which);
    return spaceOf(operand) == Space::Shared && isKMajor(gemm, which) &&
           Window::of(operand).isDense() && gemm.getK() % kDepthAtOnce == 0;
  };
  // A transposed `part` transposes C's layout, which another gemm would have to convert.
  Value c = rootOf(gemm.getC());
  bool mayExchange = llvm::none_of(collect<GemmOp>(gemm->getParentOfType<KernelOp>()), [&](auto x) {
    return x != gemm &&
           llvm::is_contained({rootOf(x.getA()), rootOf(x.getB()), rootOf(x.getC())}, c);
  });
  SmallVector<SplitPlan> plans;
  if (canStay(Operand::B))
    plans.push_back({Operand::B, true});
  if (canStay(Operand::A) && mayExchange)
    plans.push_back({Operand::A, true});
  plans.push_back({Operand::B, false});
  for (SplitPlan &plan : plans) {
    plan.mma = instructionForParts(gemm, plan, chip);
    if (plan.mma && hasRoomForParts(gemm, plan, sharedBytes, chip))
      return plan;
  }
  return std::nullopt;
}

static void multiplySlice(ScalarBuilder &b, GemmOp gemm, const SplitPlan &plan, int64_t start,
                          Value part) {
  int64_t depth = std::min(gemm.getK() - start, kDepthAtOnce);
  int64_t rows = shapedTypeOf(part).getDimSize(0), columns = shapedTypeOf(part).getDimSize(1);
  auto partsAt = [&](Operand which, ValueRange at) {
    SmallVector<Value, 2> position = inStoredOrder(gemm, which, at[0], b.add(at[1], start));
    Value value = loadAt(b, Window::of(operandOf(gemm, which)), position, b.getF32Type());
    return splitForTf32(b, value, plan.isInPlace && which != plan.shared);
  };
  auto multiply = [&](Value lhs, Value rhs) {
    GemmOp product = multiplyParts(b, gemm, lhs, rhs, part);
    product.setMmaAttr(plan.mma);
    return product;
  };
  Value shared = operandOf(gemm, plan.shared);
  auto allocTile = [&](StringRef suffix) {
    return allocShared(b, {columns, depth}, b.getF32Type(), bareNameOf(shared) + suffix);
  };
  Value sharedHigh = plan.isInPlace ? sliceAlongK(b, shared, start, depth) : allocTile(" (high)");
  Value sharedLow = allocTile(" (low)");
  auto splitShared = [&] {
    ParallelOp loop = b.parallel({columns, depth}, [&](ValueRange at) {
      Tf32Parts parts = partsAt(plan.shared, at);
      if (!plan.isInPlace)
        StoreOp::create(b, parts.high, sharedHigh, at);
      StoreOp::create(b, parts.low, sharedLow, at);
    });
    if (!isKMajor(gemm, plan.shared))
      setLayout(loop, transposingLayout(columns, depth, threadsOf(gemm).size()));
  };

  std::string name(bareNameOf(operandOf(gemm, plan.inRegisters())));
  Value high = allocPart(b, {rows, depth}, name + " (high)");
  Value low = allocPart(b, {rows, depth}, name + " (low)");
  b.parallel({rows, depth}, [&](ValueRange at) {
    Tf32Parts parts = partsAt(plan.inRegisters(), at);
    StoreOp::create(b, parts.high, high, at);
    StoreOp::create(b, parts.low, low, at);
  });
  if (!plan.isInPlace)
    splitShared();
  Value always = b.constant(b.getBoolAttr(true));
  // The small products come first, while the sum is still small enough to keep their bits.
  multiply(low, sharedHigh).getClearMutable().assign(always);
  if (plan.isInPlace)
    splitShared();
  multiply(high, sharedLow);
  multiply(high, sharedHigh);
}

static void expandForWarpgroups(GemmOp gemm, const SplitPlan &plan) {
  reportInstruction(gemm, plan.mma);
  ScalarBuilder b(gemm);
  Window c = Window::of(gemm.getC());
  Type f32 = b.getF32Type();
  for (int64_t start = 0; start < gemm.getK(); start += kDepthAtOnce) {
    Value part =
        allocPart(b, plan.turn(c.shape[0], c.shape[1]), bareNameOf(gemm.getC()) + " (partial)");
    multiplySlice(b, gemm, plan, start, part);
    b.parallel(c.shape, [&](ValueRange at) {
      Value sum = LoadOp::create(b, part, plan.turn(at[0], at[1]));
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
        spaceOf(gemm.getB()) != Space::Shared)
      continue;
    if (std::optional<SplitPlan> plan = chooseSplit(gemm, sharedBytes, chip))
      expandForWarpgroups(gemm, *plan);
  }
  return success();
}

} // namespace mlir::tile
