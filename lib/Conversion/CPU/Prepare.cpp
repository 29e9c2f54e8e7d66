#include "tile/Analysis/Transfer.h"
#include "tile/Conversion/CPU/CpuEmitter.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

constexpr int64_t kFanIn = 32;

/// Makes `operand` a whole buffer of `element`, copying it if it is not one.
static Value densify(ScalarBuilder &b, OpOperand &operand, Type element, bool transpose) {
  Value original = operand.get();
  if (original.getDefiningOp<AllocOp>() && getElementTypeOrSelf(original) == element &&
      !transpose && llvm::count(operand.getOwner()->getOperands(), original) == 1)
    return original;
  Window window = Window::of(original);
  SmallVector<int64_t> shape = window.shape;
  if (transpose)
    std::swap(shape[0], shape[1]);
  Value dense = allocShared(b, shape, element, bareNameOf(original));
  ParallelOp loop = buildCopyLoop(b, original, dense);
  if (transpose)
    loop.walk([&](StoreOp store) {
      store.getIndicesMutable().assign({loop.getIndices()[1], loop.getIndices()[0]});
    });
  operand.set(dense);
  return dense;
}

static void prepareGemm(GemmOp gemm) {
  ScalarBuilder b(gemm);
  Value result = gemm.getC();
  Type element = getElementTypeOrSelf(result);
  if (bytesOf(element) < 4)
    element = isa<FloatType>(element) ? Type(b.getF32Type()) : Type(b.getI32Type());
  densify(b, gemm.getAMutable(), element, false);
  densify(b, gemm.getBMutable(), element, gemm.getTransposeB());
  gemm.setTransposeB(false);
  Value sums = densify(b, gemm.getCMutable(), element, false);
  b.setInsertionPointAfter(gemm);
  if (sums != result)
    buildCopyLoop(b, sums, result);
}

/// Combines `count` elements from `first` on, along the reduced dimension. Floats are added as a
/// tree, since the error of a running total grows with the number of its terms.
static Value reduceRange(ScalarBuilder &b, ReduceOp reduce, ValueRange position, Value first,
                         int64_t count) {
  Combiner combiner = reduce.getCombiner();
  Type type = getValueType(reduce.getSource().getType());
  int64_t part = 1;
  while (combiner == Combiner::Add && isa<FloatType>(type) && part * kFanIn < count)
    part *= kFanIn;
  auto step = [&](OpBuilder &, Location, Value offset, ValueRange total) {
    SmallVector<Value> indices(position);
    Value start = indices[reduce.getDim()] = b.add(first, offset);
    Value term = part > 1 ? reduceRange(b, reduce, position, start, part)
                          : LoadOp::create(b, reduce.getSource(), indices);
    scf::YieldOp::create(b, b.combine(combiner, total[0], term));
  };
  int64_t whole = count / part * part;
  Value total =
      scf::ForOp::create(b, b.i32(0), b.i32(whole), b.i32(part), b.identity(combiner, type), step)
          .getResult(0);
  if (whole == count)
    return total;
  return b.combine(combiner, total,
                   reduceRange(b, reduce, position, b.add(first, whole), count - whole));
}

static void expandReduce(ReduceOp reduce) {
  ScalarBuilder b(reduce);
  int64_t count = shapedTypeOf(reduce.getSource()).getDimSize(reduce.getDim());
  b.parallel(shapedTypeOf(reduce.getDest()).getShape(), [&](ValueRange position) {
    StoreOp::create(b, reduceRange(b, reduce, position, b.i32(0), count), reduce.getDest(),
                    position);
  });
  reduce.erase();
}

/// As a tree too. In each pass, every part of a run takes in the end of the part before it.
static void expandScan(ScanOp scan) {
  ScalarBuilder b(scan);
  Value x = scan.getFragment();
  SmallVector<int64_t> lines(shapedTypeOf(x).getShape());
  int64_t length = std::exchange(lines[scan.getDim()], 1);
  auto join = [&](ValueRange line, Value start, int64_t part) {
    auto at = [&](Value step) {
      SmallVector<Value> indices(line);
      indices[scan.getDim()] = scan.getReverse() ? b.sub(b.i32(length - 1), step) : step;
      return indices;
    };
    Value before = LoadOp::create(b, x, at(b.add(start, -1)));
    b.loop(start, b.min(b.add(start, part), b.i32(length)), b.i32(1), [&](Value step) {
      Value own = LoadOp::create(b, x, at(step));
      StoreOp::create(b, b.combine(scan.getCombiner(), before, own), x, at(step));
    });
  };
  for (int64_t part = 1; part < length; part *= kFanIn)
    b.parallel(lines, [&](ValueRange line) {
      b.loop(b.i32(part), b.i32(length), b.i32(part), [&](Value start) {
        b.when(b.negate(b.equal(b.rem(start, part * kFanIn), 0)), [&] { join(line, start, part); });
      });
    });
  scan.erase();
}

LogicalResult CpuEmitter::prepare(KernelOp kernel) {
  llvm::for_each(collect<GemmOp>(kernel), prepareGemm);
  llvm::for_each(collect<ReduceOp>(kernel), expandReduce);
  llvm::for_each(collect<ScanOp>(kernel), expandScan);
  expandCopiesAndFills(kernel);

  // Half of a thread's usual stack.
  constexpr int64_t kStackBytes = int64_t{4} << 20;
  int64_t bytes = 0;
  for (AllocOp alloc : collect<AllocOp>(kernel))
    if (bytes += totalBytes(alloc); bytes > kStackBytes)
      return emitError(alloc.getLoc())
             << "with " << nameOf(alloc) << " the kernel's buffers take " << bytes
             << " bytes, and a block on the CPU has " << kStackBytes << "; use smaller tiles";
  return success();
}

} // namespace mlir::tile
