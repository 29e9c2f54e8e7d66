#include "tile/Transforms/Im2col.h"

#include "tile/Analysis/Transfer.h"

namespace mlir::tile {

namespace {
/// Splits the rows and columns of the matrix into coordinates of the image.
class Geometry {
public:
  Geometry(ScalarBuilder &b, Im2colOp op) : b(b), window(op.getWindow()) {
    auto size = [&](int64_t dim) {
      return b.resize(b.createOrFold<memref::DimOp>(op.getImage(), dim), b.getI32Type());
    };
    // An empty output counts as one pixel, so that there is something to divide by.
    auto outputs = [&](Value inputs) {
      Value room =
          b.add(inputs, 2 * window.getPad() - window.getDilation() * (window.getSize() - 1) - 1);
      return b.max(b.add(divide(room, b.i32(window.getStride())), 1), b.i32(1));
    };
    height = outputs(size(1));
    width = outputs(size(2));
    channels = size(3);
  }

  /// The image, and the top and left of the window, which may lie in the padding.
  std::array<Value, 3> cornerOf(Value row) {
    auto start = [&](Value output) {
      return b.add(b.mul(output, window.getStride()), -window.getPad());
    };
    Value line = divide(row, width);
    return {divide(line, height), start(modulo(line, height)), start(modulo(row, width))};
  }

  /// How far down and right in the window, and the channel.
  std::array<Value, 3> tapOf(Value column) {
    Value tap = divide(column, channels), size = b.i32(window.getSize());
    return {b.mul(divide(tap, size), window.getDilation()),
            b.mul(modulo(tap, size), window.getDilation()), modulo(column, channels)};
  }

  /// Null if every column of the op's tile is.
  Value isInMatrix(Im2colOp op, Value column) {
    Value columns = b.mul(channels, window.getSize() * window.getSize());
    IntegerFacts facts;
    Interval start = facts.rangeOf(op.getColumn());
    Value inside = start.lo < 0 ? b.compare(arith::CmpIPredicate::sge, column, b.i32(0)) : Value();
    if (start.hi + op.getDest().getType().getDimSize(1) > facts.rangeOf(columns).lo)
      inside = b.both(inside, b.less(column, columns));
    return inside;
  }

private:
  Value divide(Value lhs, Value rhs) { return b.createOrFold<arith::FloorDivSIOp>(lhs, rhs); }
  Value modulo(Value lhs, Value rhs) { return b.createOrFold<ModOp>(lhs, rhs); }

  ScalarBuilder &b;
  WindowAttr window;
  Value height, width, channels;
};
} // namespace

ParallelOp expandIm2col(Im2colOp op) {
  ScalarBuilder b(op);
  Geometry geometry(b, op);
  Window dest = Window::of(op.getDest());
  ParallelOp loop = b.parallel(dest.shape, [&](ValueRange position) {
    Value column = b.add(op.getColumn(), position[1]);
    auto [image, top, left] = geometry.cornerOf(b.add(op.getRow(), position[0]));
    auto [down, right, channel] = geometry.tapOf(column);
    SmallVector<Value> indices{image, b.add(top, down), b.add(left, right), channel};
    Value value =
        LoadOp::create(b, op.getImage(), indices, geometry.isInMatrix(op, column), TypedAttr());
    indices = dest.indicesAt(b, position);
    b.when(dest.withinLimits(b, position),
           [&] { StoreOp::create(b, value, dest.buffer, indices); });
  });
  loop.setEvictionAttr(op.getEvictionAttr());
  op.erase();
  return loop;
}

void lowerIm2colToTma(Im2colOp op, ProduceOp produce) {
  ScalarBuilder b(produce);
  Geometry geometry(b, op);
  Window dest = Window::of(op.getDest());
  std::array<Value, 3> corner = geometry.cornerOf(op.getRow());
  SmallVector<Value> taps;
  for (int64_t offset = 0; offset < dest.shape[1]; offset += tmaBox(dest).back()) {
    Value column = b.add(op.getColumn(), offset), inside = geometry.isInMatrix(op, column);
    // The first tap's channels past the last give zeros.
    std::array<int64_t, 3> nowhere{0, 0, op.getImage().getType().getDimSize(3)};
    for (auto [coordinate, otherwise] : llvm::zip(geometry.tapOf(column), nowhere))
      taps.push_back(b.select(inside, coordinate, b.i32(otherwise)));
  }
  b.setInsertionPointToEnd(produce.getBody());
  TmaIm2colOp::create(b, op.getImage(), op.getDest(), corner, taps, op.getWindow(),
                      op.getEvictionAttr(), Value(), Value());
  op.erase();
}

} // namespace mlir::tile
