// A register-blocked matrix product: each step broadcasts a few elements of A against a few
// vectors of B, and the sums stay in registers for the whole depth.

#include "tile/Conversion/CPU/CpuEmitter.h"

#include "llvm/TargetParser/Host.h"

namespace mlir::tile {

namespace {
/// A block of sums that leaves registers for one row of B and one element of A.
struct Blocking {
  int64_t vectorBytes, rows, vectors;
};
} // namespace

static Blocking hostBlocking() {
  static const llvm::StringMap<bool> kFeatures = llvm::sys::getHostCPUFeatures();
  if (kFeatures.lookup("avx512f"))
    return {64, 6, 4};
  return {kFeatures.lookup("avx") ? 32 : 16, 6, 2};
}

void CpuEmitter::emitGemmTile(GemmOp gemm, Value row, int64_t rows, Value column,
                              ArrayRef<int64_t> widths) {
  Type element = storedType(gemm.getC());
  auto pointer = [&](Value buffer, Value i, Value j) {
    return pointerTo(addressOf(buffer, {i, j}, uniform));
  };
  auto rowAt = [&](int64_t i) { return addExactly(row, b.i32(i)); };
  auto columnAt = [&](size_t j) {
    return addExactly(column, b.i32(static_cast<int64_t>(j) * widths.front()));
  };
  auto loadVector = [&](Value buffer, Value i, size_t j) -> Value {
    return LLVM::LoadOp::create(b, VectorType::get(widths[j], element),
                                pointer(buffer, i, columnAt(j)), bytesOf(element));
  };

  // C is added last. A long chain of gemms then rounds its large total once for each, not K times.
  SmallVector<Value> sums;
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t width : widths)
      sums.push_back(b.zero(VectorType::get(width, element)));
  auto step = [&](OpBuilder &, Location, Value k, ValueRange partial) {
    auto rhs = llvm::map_to_vector(llvm::seq(widths.size()),
                                   [&](size_t j) { return loadVector(gemm.getB(), k, j); });
    SmallVector<Value> next;
    for (int64_t i = 0; i < rows; ++i) {
      Value lhs = LLVM::LoadOp::create(b, element,
                                       gemm.getTransposeA() ? pointer(gemm.getA(), k, rowAt(i))
                                                            : pointer(gemm.getA(), rowAt(i), k));
      for (auto [vector, width] : llvm::zip(rhs, widths)) {
        Value single = LLVM::InsertElementOp::create(b, undefined(vector.getType()), lhs, b.i32(0));
        Value splat =
            LLVM::ShuffleVectorOp::create(b, single, single, SmallVector<int32_t>(width, 0));
        Value sum = partial[next.size()];
        next.push_back(isa<FloatType>(element)
                           ? Value(LLVM::FMulAddOp::create(b, splat, vector, sum))
                           : b.add(b.mul(splat, vector), sum));
      }
    }
    scf::YieldOp::create(b, next);
  };
  auto loop = scf::ForOp::create(b, b.i32(0), b.i32(gemm.getK()), b.i32(1), sums, step);
  for (auto [index, sum] : llvm::enumerate(loop.getResults())) {
    Value i = rowAt(static_cast<int64_t>(index / widths.size()));
    size_t j = index % widths.size();
    Value earlier = loadVector(gemm.getC(), i, j);
    Value total = isa<FloatType>(element) ? Value(LLVM::FAddOp::create(b, earlier, sum))
                                          : b.add(earlier, sum);
    if (gemm.getClear())
      total = b.select(valueOf(gemm.getClear(), uniform), sum, total);
    LLVM::StoreOp::create(b, total, pointer(gemm.getC(), i, columnAt(j)), bytesOf(element));
  }
}

void CpuEmitter::emitGemm(GemmOp gemm) {
  Blocking blocking = hostBlocking();
  int64_t lanes = blocking.vectorBytes / elementBytes(gemm.getC());
  // Calls `body` for the whole blocks of an extent, in a loop, and then for what is left.
  auto inBlocks = [&](int64_t extent, int64_t block, function_ref<void(Value, int64_t)> body) {
    int64_t whole = extent / block * block;
    if (whole > 0)
      b.loop(b.i32(0), b.i32(whole), b.i32(block), [&](Value start) { body(start, block); });
    if (whole < extent)
      body(b.i32(whole), extent - whole);
  };
  inBlocks(gemm.getN(), lanes * blocking.vectors, [&](Value column, int64_t columns) {
    SmallVector<int64_t> widths;
    for (int64_t left = columns; left > 0; left -= lanes)
      widths.push_back(std::min(left, lanes));
    inBlocks(gemm.getM(), blocking.rows,
             [&](Value row, int64_t rows) { emitGemmTile(gemm, row, rows, column, widths); });
  });
}

} // namespace mlir::tile
