// Tells a call what to check and to allocate, in the attributes of the function's arguments.
// docs/mlir.md gives their form.

#include "tile/Conversion/Linalg/Steps.h"

#include "tile/Conversion/Linalg/Views.h"
#include "tile/Transforms/Normalize/Input.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::tile {

static StringAttr nameOfSize(BlockArgument tensor, int64_t dim) {
  auto function = cast<func::FuncOp>(tensor.getOwner()->getParentOp());
  auto names = function.getArgAttrOfType<ArrayAttr>(tensor.getArgNumber(), kSizeNamesAttr);
  auto given = names && dim < std::ssize(names) ? dyn_cast<StringAttr>(names[dim]) : nullptr;
  return given && !given.empty()
             ? given
             : StringAttr::get(tensor.getContext(),
                               nameOfArgument(tensor) + ".shape[" + Twine(dim) + "]");
}

/// Its name in a formula, or the empty string.
static StringRef formulaNameOf(Operation *op) {
  if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
    StringRef predicate = arith::stringifyCmpIPredicate(compare.getPredicate());
    return predicate.starts_with("u") ? "" : predicate.take_back(2);
  }
  bool isTruth = op->getNumResults() == 1 && op->getResult(0).getType().isInteger(1);
  return llvm::StringSwitch<StringRef>(op->getName().getStringRef())
      .Case("arith.addi", "add")
      .Case("arith.subi", "sub")
      .Case("arith.muli", "mul")
      .Cases({"arith.floordivsi", "arith.divui"}, "floordiv")
      .Case("arith.ceildivsi", "ceildiv")
      .Cases({"tile.mod", "arith.remui"}, "mod")
      .Case("arith.minsi", "min")
      .Case("arith.maxsi", "max")
      .Case("arith.select", "select")
      .Case("arith.andi", isTruth ? "min" : "")
      .Case("arith.ori", isTruth ? "max" : "")
      .Case("arith.xori", isTruth ? "ne" : "")
      .Default("");
}

/// Null if a call cannot compute the value. `budget` keeps a formula from growing without end.
static Attribute formulaOf(Value value, int64_t &budget) {
  Builder b(value.getContext());
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return b.getI64IntegerAttr(value.getType().isInteger(1) ? -*known : *known);
  Operation *op = value.getDefiningOp();
  if (!op)
    return b.getStringAttr(nameOfArgument(cast<BlockArgument>(value)));
  if (--budget < 0)
    return {};
  if (auto dim = dyn_cast<memref::DimOp>(op)) {
    auto tensor = dyn_cast<BlockArgument>(dim.getSource());
    return tensor && dim.getConstantIndex() ? nameOfSize(tensor, *dim.getConstantIndex()) : nullptr;
  }
  if (isa<arith::IndexCastOp, arith::ExtSIOp>(op))
    return formulaOf(op->getOperand(0), budget);
  StringRef name = formulaNameOf(op);
  SmallVector<Attribute> formula{b.getStringAttr(name)};
  for (Value operand : op->getOperands())
    if (name.empty() || !formula.emplace_back(formulaOf(operand, budget)))
      return {};
  return name.empty() ? nullptr : b.getArrayAttr(formula);
}

static FailureOr<Attribute> formulaOf(Value value, Operation *user) {
  int64_t budget = 256;
  if (Attribute formula = formulaOf(value, budget))
    return formula;
  return emitError(
      user->getLoc(),
      "a size or an assertion is computed before the launch, so it can use only the arguments and "
      "their sizes, in a short formula of integer arithmetic, signed comparisons and selects");
}

static void describe(func::FuncOp function, unsigned position, StringRef key, Attribute value) {
  NamedAttrList entries(function.getArgAttrOfType<DictionaryAttr>(position, kParameterAttr));
  entries.set(key, value);
  function.setArgAttr(position, kParameterAttr, entries.getDictionary(function.getContext()));
}

namespace {
/// Sizes of arguments that must be equal get one name. Any other demand becomes a condition.
class SizeRecorder {
public:
  explicit SizeRecorder(func::FuncOp function)
      : function(function), b(function.front().getTerminator()) {}

  LogicalResult run() {
    for (Operation &op : function.getOps()) {
      b.setLoc(op.getLoc());
      TypeSwitch<Operation *>(&op)
          .Case([&](linalg::GenericOp generic) { visit(generic); })
          .Case([&](memref::SubViewOp slice) { visit(slice); })
          .Case([&](cf::AssertOp check) {
            conditions.push_back({&op, check.getArg(), 1, 1, "fails: " + check.getMsg().str()});
          })
          .Case([&](memref::CastOp cast) {
            for (int64_t dim = 0; dim < shapedTypeOf(cast).getRank(); ++dim)
              requireEqual(&op, sizeOf(b, cast.getSource(), dim), sizeOf(b, cast, dim));
          })
          .Case<ViewOp, memref::ExpandShapeOp>(
              [&](auto view) { requireEqual(&op, countOf(op.getOperand(0)), countOf(view)); });
    }
    nameSizes();
    if (failed(writeConditions()))
      return failure();
    for (cf::AssertOp check : llvm::make_early_inc_range(function.getOps<cf::AssertOp>()))
      check.erase();
    return success();
  }

private:
  struct Condition {
    Operation *op;
    Value value;
    int64_t least, most;
    std::string problem;
  };
  static constexpr int64_t kLargest = llvm::maxIntN(32);

  Value countOf(Value view) {
    Value count = b.integer(b.getIndexType(), 1);
    for (int64_t dim = 0; dim < shapedTypeOf(view).getRank(); ++dim)
      count = b.mul(count, sizeOf(b, view, dim));
    return count;
  }

  static StringAttr nameOf(Value size) {
    auto dim = size.getDefiningOp<memref::DimOp>();
    int64_t budget = 1;
    return dim ? dyn_cast_if_present<StringAttr>(formulaOf(size, budget)) : nullptr;
  }

  void requireEqual(Operation *op, Value first, Value second) {
    if (StringAttr a = nameOf(first), c = nameOf(second); a && c)
      equal.unionSets(a, c);
    else
      conditions.push_back({op, b.sub(first, second), 0, 0, "has sizes that do not agree"});
  }

  void visit(linalg::GenericOp op) {
    SmallVector<Value> extents(op.getNumLoops());
    SmallVector<std::pair<AffineExpr, Value>> formulas;
    for (OpOperand &operand : op->getOpOperands())
      for (auto [dim, index] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
        Value size = sizeOf(b, operand.get(), static_cast<int64_t>(dim));
        if (!nameOf(size))
          conditions.push_back(
              {op, size, 0, kLargest, "has a size that is negative or not below 2^31"});
        auto loop = dyn_cast<AffineDimExpr>(index);
        if (!loop)
          formulas.emplace_back(index, size);
        else if (Value &extent = extents[loop.getPosition()]; extent)
          requireEqual(op, extent, size);
        else
          extent = size;
      }
    // As in upstream's verifier, the first and the last iteration stand for all.
    Value runs = b.integer(b.getIndexType(), 1);
    SmallVector<Value> first(extents.size(), b.zero(b.getIndexType()));
    for (Value &extent : extents) {
      runs = b.min(runs, extent);
      extent = b.add(extent, -1);
    }
    for (auto [index, size] : formulas)
      for (ValueRange point : {ValueRange(first), ValueRange(extents)})
        requireInside(op, runs, expandAffine(b, index, point, extents.size()), size,
                      "reaches outside an operand");
  }

  /// Unless `runs` is zero.
  void requireInside(Operation *op, Value runs, Value index, Value size, StringRef problem) {
    for (Value room : {index, b.sub(b.add(size, -1), index)})
      conditions.push_back({op, b.mul(runs, room), 0, kLargest, problem.str()});
  }

  void visit(memref::SubViewOp op) {
    auto valueOf = [&](OpFoldResult each) {
      return getValueOrCreateConstantIndexOp(b, op.getLoc(), each);
    };
    for (auto [dim, offset, size, stride] :
         llvm::enumerate(op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
      Value limit = sizeOf(b, op.getSource(), static_cast<int64_t>(dim));
      Value last = b.add(valueOf(offset), b.mul(b.add(valueOf(size), -1), valueOf(stride)));
      Value runs = b.min(b.integer(b.getIndexType(), 1), valueOf(size));
      for (Value index : {valueOf(offset), last})
        requireInside(op, runs, index, limit, "takes a slice out of bounds");
    }
  }

  void nameSizes() {
    SmallVector<std::pair<unsigned, ArrayAttr>> named;
    for (BlockArgument argument : function.getArguments()) {
      auto type = dyn_cast<MemRefType>(argument.getType());
      if (!type || type.hasStaticShape())
        continue;
      SmallVector<Attribute> names(type.getRank(), b.getStringAttr(""));
      for (int64_t dim = 0; dim < type.getRank(); ++dim)
        if (type.isDynamicDim(dim))
          names[dim] = equal.getOrInsertLeaderValue(nameOfSize(argument, dim));
      named.emplace_back(argument.getArgNumber(), b.getArrayAttr(names));
    }
    for (auto [position, names] : named)
      function.setArgAttr(position, kSizeNamesAttr, names);
  }

  LogicalResult writeConditions() {
    SmallVector<Attribute> list;
    DenseSet<std::pair<Attribute, int64_t>> seen;
    for (const auto &[op, value, least, most, problem] : conditions) {
      if (std::optional<int64_t> known = getConstantIntValue(value)) {
        if (value.getType().isInteger(1) ? *known == 0 : *known < least || *known > most)
          return emitError(op->getLoc()) << "this op " << problem;
        continue;
      }
      FailureOr<Attribute> formula = formulaOf(value, op);
      if (failed(formula))
        return failure();
      auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
      std::string which = place ? "the op in line " + std::to_string(place.getLine()) : "an op";
      if (seen.insert({*formula, most}).second)
        list.push_back(
            b.getArrayAttr({*formula, b.getI64IntegerAttr(least), b.getI64IntegerAttr(most),
                            b.getStringAttr(which + " " + problem)}));
    }
    if (!list.empty())
      describe(function, 0, "conditions", b.getArrayAttr(list));
    return success();
  }

  func::FuncOp function;
  ScalarBuilder b;
  llvm::EquivalenceClasses<StringAttr> equal;
  SmallVector<Condition> conditions;
};
} // namespace

LogicalResult recordSizes(func::FuncOp function) { return SizeRecorder(function).run(); }

static Value uncast(Value view) {
  while (auto cast = view.getDefiningOp<memref::CastOp>())
    view = cast.getSource();
  return view;
}

static bool isAllocation(Value buffer) {
  return isa_and_present<memref::AllocOp, memref::AllocaOp>(buffer.getDefiningOp());
}

static SmallVector<Value> dynamicSizesOf(ScalarBuilder &b, Value view) {
  SmallVector<Value> sizes;
  for (int64_t dim = 0; dim < shapedTypeOf(view).getRank(); ++dim)
    if (shapedTypeOf(view).isDynamicDim(dim))
      sizes.push_back(sizeOf(b, view, dim));
  return sizes;
}

void separateResults(func::FuncOp function) {
  Operation *exit = function.front().getTerminator();
  ScalarBuilder b(exit);
  DenseSet<Value> taken;
  for (OpOperand &result : exit->getOpOperands()) {
    Value view = uncast(result.get()), storage = storageOf(view);
    if (isUpstreamView(view) || !isAllocation(storage) || !taken.insert(storage).second) {
      auto type = MemRefType::get(shapedTypeOf(view).getShape(), getElementTypeOrSelf(view));
      Value own = memref::AllocOp::create(b, type, dynamicSizesOf(b, view));
      linalg::CopyOp::create(b, std::exchange(view, own), own);
    }
    result.set(view);
  }
}

/// Adds an argument of the shape of `view`, which takes the place of the allocation behind that.
static LogicalResult pass(func::FuncOp function, Value view, const Twine &name, StringRef role,
                          Attribute value) {
  Value storage = storageOf(view);
  ScalarBuilder b(function.front().getTerminator());
  auto type = MemRefType::get(shapedTypeOf(view).getShape(), getElementTypeOrSelf(view));
  SmallVector<Attribute> formulas, names(type.getRank(), b.getStringAttr(""));
  bool areNamed = true;
  for (int64_t dim = 0; dim < type.getRank(); ++dim) {
    if (!type.isDynamicDim(dim))
      continue;
    Value size = sizeOf(b, view, dim);
    FailureOr<Attribute> formula = formulaOf(size, storage.getDefiningOp());
    if (failed(formula))
      return failure();
    formulas.push_back(*formula);
    if (isa<StringAttr>(*formula))
      names[dim] = *formula;
    else
      areNamed = false;
  }
  unsigned position = function.getNumArguments();
  NamedAttrList attributes;
  attributes.set(kNameAttr, b.getStringAttr(name));
  if (type.hasStaticShape() && canPromiseAlignment(type))
    attributes.set(kAlignedAttr, b.getUnitAttr());
  else if (!type.hasStaticShape())
    attributes.set(kSizeNamesAttr, b.getArrayAttr(names));
  if (failed(function.insertArgument(position, type, attributes.getDictionary(b.getContext()),
                                     storage.getLoc())))
    return failure();
  describe(function, position, role, value);
  if (!areNamed)
    describe(function, position, "shape", b.getArrayAttr(formulas));
  Value replacement = function.getArgument(position);
  if (view != storage) {
    b.setInsertionPoint(storage.getDefiningOp());
    auto sizes = llvm::map_to_vector(dynamicSizesOf(b, storage),
                                     [&](Value size) { return b.resize(size, b.getI32Type()); });
    replacement = ViewOp::create(b, storage.getType(), replacement, sizes);
  }
  storage.replaceAllUsesWith(replacement);
  return success();
}

LogicalResult passAllocations(func::FuncOp function) {
  Operation *exit = function.front().getTerminator();
  Builder b(function.getContext());
  SmallVector<Value> results(exit->getOperands());
  exit->setOperands({});
  function.removeResAttrsAttr();
  function.setType(b.getFunctionType(function.getArgumentTypes(), {}));
  for (auto [number, result] : llvm::enumerate(results))
    if (failed(pass(function, result, results.size() == 1 ? "result" : "result" + Twine(number),
                    "returned", b.getI64IntegerAttr(static_cast<int64_t>(number)))))
      return failure();
  auto eraseUnused = [&] {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
      if (isOpTriviallyDead(&op))
        op.erase();
  };
  eraseUnused();
  for (auto [number, alloc] :
       llvm::enumerate(collectAny<memref::AllocOp, memref::AllocaOp>(function)))
    if (failed(pass(function, alloc->getResult(0), "scratch" + Twine(number), "scratch",
                    b.getStringAttr("undefined"))))
      return failure();
  eraseUnused();
  return success();
}

} // namespace mlir::tile
