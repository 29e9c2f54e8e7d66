#include "tile/Transforms/Expand.h"

#include "tile/Analysis/Transfer.h"
#include "tile/Dialect/Target.h"
#include "tile/Transforms/Im2col.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

Value loadAt(ScalarBuilder &b, const Window &window, ValueRange position, Type as, TypedAttr fill) {
  Value mask = window.withinLimits(b, position);
  Value value = LoadOp::create(b, window.buffer, window.indicesAt(b, position), mask, fill);
  return b.convert(value, getElementTypeOrSelf(window.buffer), as);
}

void storeAt(ScalarBuilder &b, const Window &window, ValueRange position, Value value) {
  SmallVector<Value> indices = window.indicesAt(b, position);
  b.when(window.withinLimits(b, position),
         [&] { StoreOp::create(b, value, window.buffer, indices); });
}

ParallelOp buildCopyLoop(ScalarBuilder &b, Value source, Value dest, TypedAttr fill) {
  Window from = Window::of(source), to = Window::of(dest);
  SmallVector<Value> dynamic;
  for (auto [dim, extent] : llvm::enumerate(from.shape))
    if (ShapedType::isDynamic(extent))
      dynamic.push_back(b.resize(b.createOrFold<memref::DimOp>(source, dim), b.getI32Type()));
  // Nothing needs guarding inside a subview.
  for (auto [tile, window] : {std::pair(source, &from), std::pair(dest, &to)})
    if (tile.getDefiningOp<memref::SubViewOp>() && IntegerFacts().mayOverhang(*window))
      *window = Window::whole(tile);
  auto body = [&](ValueRange position) {
    storeAt(b, to, position, loadAt(b, from, position, getElementTypeOrSelf(dest), fill));
  };
  return b.parallel(from.shape, body, dynamic);
}

void eraseWithViews(Operation *op) {
  SetVector<Operation *> views;
  for (Value operand : op->getOperands())
    if (isa_and_present<SliceOp, memref::SubViewOp>(operand.getDefiningOp()))
      views.insert(operand.getDefiningOp());
  op->erase();
  for (Operation *view : views)
    if (view->use_empty())
      view->erase();
}

void copyHints(Operation *from, Operation *to) {
  for (StringRef name : {"max_vector", "engine", "eviction", "disable_tma", "pin"})
    if (Attribute hint = from->getAttr(name); hint && (name != "disable_tma" || isCopy(to)))
      to->setAttr(name, hint);
}

ParallelOp expandCopy(Operation *copy) {
  ScalarBuilder b(copy);
  auto fill = isa<CopyOp>(copy) ? cast<CopyOp>(copy).getFillAttr() : TypedAttr();
  ParallelOp loop = buildCopyLoop(b, copy->getOperand(0), copy->getOperand(1), fill);
  copyHints(copy, loop);
  for (StoreOp store : onlyAdds(copy) ? collect<StoreOp>(loop) : SmallVector<StoreOp>()) {
    b.setInsertionPoint(store);
    AtomicOp::create(b, store.getValue().getType(), AtomicKind::Add, store.getBuffer(),
                     store.getIndices(), store.getValue());
    store.erase();
  }
  eraseWithViews(copy);
  return loop;
}

void loadAsynchronously(ParallelOp copy) {
  StoreOp store = collect<StoreOp>(copy).front();
  auto load = store.getValue().getDefiningOp<LoadOp>();
  ScalarBuilder b(store);
  AsyncLoadOp::create(b, load.getBuffer(), load.getIndices(), store.getBuffer(), store.getIndices(),
                      load.getMask(), IntegerAttr());
  store.erase();
  load.erase();
}

ParallelOp expandFill(FillOp fill) {
  ScalarBuilder b(fill);
  Window window = Window::of(fill.getDest());
  ParallelOp loop = b.parallel(
      window.shape, [&](ValueRange position) { storeAt(b, window, position, fill.getValue()); });
  eraseWithViews(fill);
  return loop;
}

void expandCopiesAndFills(KernelOp kernel) {
  llvm::for_each(collect<FillOp>(kernel), expandFill);
  llvm::for_each(collect<Im2colOp>(kernel), expandIm2col);
  for (CopyOp copy : collect<CopyOp>(kernel))
    if (!copy.getAdds())
      splitOverhang(copy);
  for (Operation *op : collectAny<CopyOp, linalg::CopyOp, memref::CopyOp>(kernel))
    if (isCopy(op) && llvm::is_contained(shapedTypeOf(op->getOperand(0)).getShape(), 0))
      op->erase();
    else if (isCopy(op))
      expandCopy(op);
}

ParallelOp expandGemm(GemmOp gemm) {
  if (gemm.getMetadata())
    makeDense(gemm);
  ScalarBuilder b(gemm);
  Window lhs = Window::of(gemm.getA()), rhs = Window::of(gemm.getB()), c = Window::of(gemm.getC());
  Type result = getElementTypeOrSelf(gemm.getC());
  Type sumType = isa<FloatType>(result) && bytesOf(result) < 4 ? b.getF32Type() : result;
  auto oriented = [](Value row, Value column, bool transposed) {
    return transposed ? SmallVector<Value>{column, row} : SmallVector<Value>{row, column};
  };
  const Chip *chip = findChip(gemm);
  bool isShader = chip && chip->isSpirv();
  // A shader would otherwise emulate the single rounding, which a gemm does not promise.
  auto flags = isShader ? arith::FastMathFlags::contract : arith::FastMathFlags::none;
  ParallelOp loop = b.parallel(c.shape, [&](ValueRange at) {
    Value start = loadAt(b, c, at, sumType);
    if (gemm.getClear())
      start = b.select(gemm.getClear(), b.zero(start.getType()), start);
    // The loads of a few terms stand together, so that those along K can make one vector.
    int64_t terms = std::gcd<int64_t>(gemm.getK(), 4);
    auto step = [&](OpBuilder &, Location, Value round, ValueRange sum) {
      Value first = b.mul(round, terms);
      auto depths =
          llvm::map_to_vector(llvm::seq(terms), [&](int64_t term) { return b.add(first, term); });
      auto xs = llvm::map_to_vector(depths, [&](Value k) {
        return loadAt(b, lhs, oriented(at[0], k, gemm.getTransposeA()), sumType);
      });
      auto ys = llvm::map_to_vector(depths, [&](Value k) {
        return loadAt(b, rhs, oriented(k, at[1], gemm.getTransposeB()), sumType);
      });
      Value total = sum[0];
      for (auto [x, y] : llvm::zip(xs, ys))
        total = isa<FloatType>(sumType) ? Value(math::FmaOp::create(b, x, y, total, flags))
                                        : b.add(b.mul(x, y), total);
      scf::YieldOp::create(b, total);
    };
    auto sum = scf::ForOp::create(b, b.i32(0), b.i32(gemm.getK() / terms), b.i32(1), start, step);
    // Its driver clamps each index into shared memory, unless it can see the index's range.
    if (isShader && gemm.getK() <= 16)
      sum->setAttr(kUnrollAttr, b.getUnitAttr());
    storeAt(b, c, at, b.convert(sum.getResult(0), sumType, result));
  });
  eraseWithViews(gemm);
  return loop;
}

Value allocFragment(ScalarBuilder &b, ArrayRef<int64_t> shape, Type element, const Twine &name) {
  return AllocOp::create(b, FragmentType::get(b.getContext(), shape, element, {}), name);
}

Value allocFragment(ScalarBuilder &b, Value like, Type element, const Twine &name) {
  return allocFragment(b, shapedTypeOf(like).getShape(), element, name);
}

Value allocShared(ScalarBuilder &b, ArrayRef<int64_t> shape, Type element, const Twine &name,
                  unsigned swizzle) {
  auto space = SharedAttr::get(b.getContext(), swizzle);
  return AllocOp::create(b, MemRefType::get(shape, element, AffineMap(), space), name);
}

} // namespace mlir::tile
