// Replaces each vector by its lanes. In a buffer, the lanes of an element are neighbours in a row:
//
//   %v = tile.load %A[%i] : memref<8xvector<2xf16>>       %x = tile.load %A[2 %i] : memref<16xf16>
//                                                    =>   %y = tile.load %A[2 %i + 1]
//   %w = arith.negf %v : vector<2xf16>                    %z = arith.negf %x ...
//
// Layouts, reductions and views then need no rules of their own for vectors. The accesses of one
// vector stay next to each other, and the emitters make one instruction of them.

#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Types/Bits.h"
#include "tile/Transforms/Types/Indices.h"
#include "tile/Transforms/Types/Rescale.h"
#include "tile/Transforms/Types/Statements.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILELOWERVECTORS
#include "tile/Transforms/Passes.h.inc"

/// Lanes below a byte are held as bytes, so that a store of a vector never shares one.
static Type laneStorageOf(Value tile) {
  auto vector = dyn_cast<VectorType>(shapedTypeOf(tile).getElementType());
  if (!vector)
    return {};
  Type lane = vector.getElementType();
  return isSubByte(lane) ? IntegerType::get(tile.getContext(), 8, IntegerType::Unsigned) : lane;
}

/// The scalar that a buffer holds all through, if each of its vectors is `constant`. May be null.
static TypedAttr repeatedScalar(Attribute constant) {
  auto splat = dyn_cast_if_present<SplatElementsAttr>(constant);
  if (!splat || isSubByte(splat.getElementType()))
    return {};
  return cast<TypedAttr>(splat.getSplatValue<Attribute>());
}

static TypedAttr repeatedScalar(FillOp fill) {
  Attribute constant;
  matchPattern(fill.getValue(), m_Constant(&constant));
  return repeatedScalar(constant);
}

/// Whether the copy or fill is still one, once its tiles hold lanes.
static bool staysWhole(Operation *op) {
  if (auto fill = dyn_cast<FillOp>(op))
    return canRescale(fill.getDest(), laneStorageOf(fill.getDest())) && repeatedScalar(fill);
  auto copy = dyn_cast<CopyOp>(op);
  // An author's layout for the copy counts vectors, as the iterations of its loop do.
  if (!copy || copy.getPin() || (copy.getFill() && !repeatedScalar(copy.getFillAttr())))
    return false;
  bool converts = getElementTypeOrSelf(copy.getSource()) != getElementTypeOrSelf(copy.getDest());
  return llvm::all_of(op->getOperands(), [&](Value tile) {
    bool isBytes = laneStorageOf(tile) != getElementTypeOrSelf(getElementTypeOrSelf(tile));
    return canRescale(tile, laneStorageOf(tile)) && (!converts || !isBytes);
  });
}

namespace {
/// Rewrites the ops on vector values, after the buffers have been given their new types.
class Scalarizer {
public:
  void rewrite(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block))
      rewrite(&op);
  }

  void eraseVectorOps() {
    for (Operation *op : replaced)
      op->dropAllReferences();
    for (Operation *op : replaced)
      op->erase();
    for (BlockArgument argument : oldArguments)
      argument.getOwner()->eraseArgument(argument.getArgNumber());
  }

private:
  using Values = SmallVector<Value>;

  static int64_t countOf(Type type) {
    auto vector = dyn_cast<VectorType>(type);
    return vector ? vector.getNumElements() : 1;
  }

  static bool involvesVectors(Operation *op) {
    return llvm::any_of(op->getOperandTypes(), llvm::IsaPred<VectorType>) ||
           llvm::any_of(op->getResultTypes(), llvm::IsaPred<VectorType>);
  }

  Values flatten(ValueRange values) {
    Values scalars;
    for (Value value : values)
      llvm::append_range(scalars, isa<VectorType>(value.getType()) ? lanes[value] : Values{value});
    return scalars;
  }

  static SmallVector<Type> flatten(TypeRange types) {
    SmallVector<Type> scalars;
    for (Type type : types)
      scalars.append(countOf(type), getElementTypeOrSelf(type));
    return scalars;
  }

  /// Lets `scalars` stand for `values`, one for each of their lanes.
  void replace(ValueRange values, ValueRange scalars) {
    for (Value value : values) {
      if (isa<VectorType>(value.getType()))
        lanes[value] = scalars.take_front(countOf(value.getType()));
      else
        value.replaceAllUsesWith(scalars.front());
      scalars = scalars.drop_front(countOf(value.getType()));
    }
  }

  void rewrite(Operation *op) {
    if (!involvesVectors(op)) {
      for (Region &region : op->getRegions())
        for (Block &block : region)
          rewrite(block);
      return;
    }
    if (op->hasTrait<OpTrait::IsTerminator>())
      return op->setOperands(flatten(op->getOperands()));
    ScalarBuilder b(op);
    replace(op->getResults(), op->getNumRegions() == 0 ? lanesOf(b, op) : carryLanes(b, op));
    replaced.push_back(op);
  }

  /// Makes a loop or a branch carry lanes.
  Values carryLanes(ScalarBuilder &b, Operation *op) {
    OperationState state(op->getLoc(), op->getName(), flatten(op->getOperands()),
                         flatten(op->getResultTypes()), op->getAttrs());
    for (Region &region : op->getRegions()) {
      for (Block &block : region) {
        Values old(block.getArguments());
        SmallVector<Type> types = flatten(TypeRange(ValueRange(old)));
        block.addArguments(types, SmallVector<Location>(types.size(), op->getLoc()));
        replace(old, block.getArguments().take_back(types.size()));
        for (Value argument : old)
          oldArguments.push_back(cast<BlockArgument>(argument));
        rewrite(block);
      }
      state.addRegion()->takeBody(region);
    }
    return b.create(state)->getResults();
  }

  Values lanesOf(ScalarBuilder &b, Operation *op) {
    return TypeSwitch<Operation *, Values>(op)
        .Case([&](arith::ConstantOp constant) { return constantLanes(b, constant.getValue()); })
        .Case([&](vector::FromElementsOp) { return flatten(op->getOperands()); })
        .Case([&](vector::BroadcastOp) {
          Values source = flatten(op->getOperands());
          source.resize(countOf(op->getResult(0).getType()), source.front());
          return source;
        })
        .Case([&](vector::ExtractOp extract) {
          return Values{lanes[op->getOperand(0)][extract.getStaticPosition().front()]};
        })
        .Case([&](vector::BitCastOp cast) {
          return regroupBits(b, flatten(op->getOperands()), cast.getType().getElementType());
        })
        .Case([&](LoadOp load) { return loadLanes(b, load); })
        .Case<StoreOp, PeerStoreOp, AtomicOp>([&](auto access) { return writeLanes(b, access); })
        .Default([&](Operation *) { return laneByLane(b, op); });
  }

  static Values constantLanes(ScalarBuilder &b, Attribute constant) {
    return llvm::map_to_vector(cast<DenseElementsAttr>(constant).getValues<Attribute>(),
                               [&](Attribute lane) { return b.constant(cast<TypedAttr>(lane)); });
  }

  /// For `arith` and `math`, where an operand that is a scalar counts for every lane.
  Values laneByLane(ScalarBuilder &b, Operation *op) {
    Values results;
    for (int64_t lane = 0; lane < countOf(op->getResult(0).getType()); ++lane) {
      Operation *scalar = b.clone(*op);
      for (OpOperand &operand : scalar->getOpOperands())
        if (isa<VectorType>(operand.get().getType()))
          operand.set(lanes[operand.get()][lane]);
      scalar->getResult(0).setType(getElementTypeOrSelf(op->getResult(0)));
      results.push_back(scalar->getResult(0));
    }
    return results;
  }

  /// The indices of each scalar of `buffer` that is part of the vector at `indices`.
  static SmallVector<Values> placesOf(ScalarBuilder &b, Value buffer, ValueRange indices,
                                      Type vector) {
    int64_t count = bitsOf(vector) / bitsOf(getElementTypeOrSelf(buffer));
    Values first = indices.empty() ? Values{b.i32(0)} : Values(indices);
    first.back() = multiplyIndex(b, first.back(), count);
    SmallVector<Values> places(count, first);
    for (auto [offset, place] : llvm::enumerate(places))
      place.back() = b.add(place.back(), static_cast<int64_t>(offset));
    return places;
  }

  static Values loadLanes(ScalarBuilder &b, LoadOp load) {
    Value buffer = load->getOperand(0);
    SmallVector<TypedAttr> fills;
    if (load.getFill())
      for (Value part :
           regroupBits(b, constantLanes(b, load.getFillAttr()), getValueType(buffer.getType())))
        matchPattern(part, m_Constant(&fills.emplace_back()));
    Values parts;
    for (const Values &place : placesOf(b, buffer, load.getIndices(), load.getType()))
      parts.push_back(LoadOp::create(b, buffer, place, load.getMask(),
                                     fills.empty() ? TypedAttr() : fills[parts.size()]));
    return regroupBits(b, parts, getElementTypeOrSelf(load.getType()));
  }

  template <typename Op>
  Values writeLanes(ScalarBuilder &b, Op access) {
    Value buffer = access.getBuffer(), vector = access.getValue();
    Type scalar = getValueType(buffer.getType());
    Values parts = vector ? regroupBits(b, lanes[vector], scalar) : Values(), results;
    Type type = vector ? vector.getType() : access->getResult(0).getType();
    for (auto [part, place] : llvm::enumerate(placesOf(b, buffer, access.getIndices(), type))) {
      IRMapping mapping;
      if (vector)
        mapping.map(vector, parts[part]);
      auto copy = cast<Op>(b.clone(*access, mapping));
      copy.getIndicesMutable().assign(place);
      for (Value result : copy->getResults()) {
        result.setType(scalar);
        results.push_back(result);
      }
    }
    return results;
  }

  DenseMap<Value, Values> lanes;
  SmallVector<Operation *> replaced;
  SmallVector<BlockArgument> oldArguments;
};
} // namespace

static LogicalResult lowerVectors(func::FuncOp function) {
  for (Operation *op : collectAny<CopyOp, FillOp, Im2colOp>(function)) {
    if (!laneStorageOf(op->getOperand(0)))
      continue;
    if (!staysWhole(op)) {
      if (failed(expandIntoElements(op)))
        return failure();
    } else if (auto fill = dyn_cast<FillOp>(op)) {
      fill.getValueMutable().assign(ScalarBuilder(op).constant(repeatedScalar(fill)));
    } else {
      cast<CopyOp>(op).setFillAttr(repeatedScalar(cast<CopyOp>(op).getFillAttr()));
    }
  }
  if (failed(rescaleBuffers(function, laneStorageOf)))
    return failure();
  Scalarizer scalarizer;
  scalarizer.rewrite(function.front());
  scalarizer.eraseVectorOps();
  return success();
}

namespace {
struct LowerVectors : impl::TileLowerVectorsBase<LowerVectors> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (containsType(function, llvm::IsaPred<VectorType>) &&
          failed(keepingStatementsWhole(function, [&] { return lowerVectors(function); })))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
