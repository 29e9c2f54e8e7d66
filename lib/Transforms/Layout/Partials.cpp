// tile-lower-reductions gives each iteration of a loop its own element of a *partial* fragment, as
// it cannot know which iterations a thread will run. Once the loop has a layout, the iterations
// of one thread that are reduced to the same result can share a register. With 4 threads along j:
//
//   fill partial : 64x128                        fill partial : 64x4
//   parallel (i, j) in (64, 128):            =>  parallel (i, j) in (64, 128):
//     accumulate partial[i, j], x                  accumulate partial[i, j // 2 % 4], x
//   reduce partial into total dim 1              reduce partial into total dim 1
//
// That is done if:
//  1. the partial is only set to the identity, accumulated into and reduced, by one combiner;
//  2. one layout of it serves all the loops that accumulate; and
//  3. no loop that runs an iteration in several threads writes anything else, as it may then have
//     to run in only one of those threads.
// Any other accumulation becomes a load and a store of the iteration's own element.

#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

namespace {
struct Partial {
  AllocOp buffer;
  ParallelOp fill;
  SmallVector<AccumulateOp> updates;
  /// Each folds one dimension of the result of the one before.
  SmallVector<ReduceOp> reductions;
  std::optional<Layout> layout;

  static std::optional<Partial> of(Value buffer);
  void fold();
};
} // namespace

static bool isIdentity(Value value, Combiner combiner) {
  Block scratch;
  ScalarBuilder b(value.getLoc(), value.getContext());
  b.setInsertionPointToStart(&scratch);
  Attribute given, identity;
  return matchPattern(value, m_Constant(&given)) &&
         matchPattern(exactIdentity(b, combiner, value.getType()), m_Constant(&identity)) &&
         given == identity;
}

/// Whether the loop breaks rule 3.
static bool mayRunOnlyOnce(ParallelOp loop) {
  Effects effects = Effects::of(loop);
  for (AccumulateOp op : collect<AccumulateOp>(loop))
    effects.writes.remove(op.getBuffer());
  return loop.getLayoutAttr().getValue().numCopies() > 1 && !effects.writes.empty();
}

static bool serves(const Layout &layout, AccumulateOp op) {
  auto loop = op->getParentOfType<ParallelOp>();
  return loop.getLayout() && !mayRunOnlyOnce(loop) &&
         registersUsed(loop, loop.getLayoutAttr().getValue(), elementAccessesIn(op).front(),
                       layout);
}

/// The reduction that is the only use of what `reduce` gives.
static ReduceOp continuationOf(ReduceOp reduce) {
  Value result = reduce.getDest();
  if (!result.hasNUses(2))
    return {};
  for (Operation *user : result.getUsers())
    if (auto next = dyn_cast<ReduceOp>(user); next && next.getSource() == result &&
                                              next.getCombiner() == reduce.getCombiner() &&
                                              next->getBlock() == reduce->getBlock())
      return next;
  return {};
}

std::optional<Partial> Partial::of(Value buffer) {
  Partial partial{buffer.getDefiningOp<AllocOp>()};
  SmallVector<StoreOp> stores;
  for (Operation *user : buffer.getUsers()) {
    if (auto update = dyn_cast<AccumulateOp>(user))
      partial.updates.push_back(update);
    else if (auto store = dyn_cast<StoreOp>(user))
      stores.push_back(store);
    else if (auto reduce = dyn_cast<ReduceOp>(user); reduce && reduce.getSource() == buffer)
      partial.reductions.push_back(reduce);
    else
      return std::nullopt;
  }
  if (!layoutOf(buffer) || stores.size() != 1 || partial.reductions.size() != 1)
    return std::nullopt;
  Combiner combiner = partial.reductions.front().getCombiner();
  partial.fill = dyn_cast<ParallelOp>(stores.front()->getParentOp());
  auto onlyFills = [&](Operation &op) { return &op == stores.front() || isMemoryEffectFree(&op); };
  if (!partial.fill || !llvm::all_of(*partial.fill.getBody(), onlyFills) ||
      !isIdentity(stores.front().getValue(), combiner) ||
      llvm::any_of(partial.updates, [&](AccumulateOp op) { return op.getCombiner() != combiner; }))
    return std::nullopt;
  while (ReduceOp next = continuationOf(partial.reductions.back()))
    partial.reductions.push_back(next);

  // The solver may have given the partial the layout of the loop that fills it.
  AccumulateOp first = partial.updates.front();
  for (const std::optional<Layout> &layout :
       {std::optional(*layoutOf(buffer)),
        layoutWantedBy(first->getParentOfType<ParallelOp>(), elementAccessesIn(first).front())}) {
    partial.layout = layout;
    if (layout &&
        llvm::all_of(partial.updates, [&](AccumulateOp op) { return serves(*layout, op); }))
      return partial;
  }
  return std::nullopt;
}

void Partial::fold() {
  auto isReduced = [&](const Digit &digit) {
    return llvm::any_of(reductions,
                        [&](ReduceOp op) { return std::cmp_equal(op.getDim(), digit.dim); });
  };
  // One dimension of the folded partial numbers the threads along all the reduced dimensions.
  ReduceOp last = reductions.back();
  auto dim = static_cast<int64_t>(last.getDim());
  SmallVector<Link> counted;
  SmallVector<Digit> threads(layout->threads());
  int64_t count = 1;
  for (Digit &digit : llvm::make_filter_range(threads, isReduced)) {
    counted.push_back({digit, {dim, digit.radix, count}});
    count *= digit.radix;
    digit = counted.back().to;
  }
  Layout folded(llvm::filter_to_vector(layout->registers(), std::not_fn(isReduced)), threads);
  SmallVector<int64_t> shape(last.getDest().getType().getShape());
  shape[dim] = count;
  Type element = getElementTypeOrSelf(buffer.getType());
  buffer.getBuffer().setType(FragmentType::get(buffer.getContext(), shape, element, {}));
  setLayout(buffer, folded);
  remarkAnalysis(updates.front(), "partial-per-thread",
                 "reduction: each thread keeps {values} of {buffer}",
                 {{"values", folded.numRegisters()}, {"buffer", buffer.getBuffer()}});

  ScalarBuilder b(fill);
  Value identity = exactIdentity(b, last.getCombiner(), getValueType(buffer.getType()));
  setLayout(b.parallel(shape, [&](ValueRange at) { StoreOp::create(b, identity, buffer, at); }),
            folded);
  fill.erase();

  for (AccumulateOp update : updates) {
    b.setInsertionPoint(update);
    b.setLoc(update.getLoc());
    SmallVector<Value> indices(update.getIndices());
    for (ReduceOp reduce : reductions)
      indices[reduce.getDim()] = b.i32(0);
    for (auto [from, to] : counted) {
      Value digit = digitOf(b, update.getIndices()[from.dim], from);
      indices[dim] = b.add(indices[dim], b.mul(digit, to.weight));
    }
    update.getIndicesMutable().assign(indices);
  }

  last.getSourceMutable().assign(buffer);
  for (ReduceOp reduce : llvm::reverse(llvm::drop_end(reductions))) {
    Operation *result = reduce.getDest().getDefiningOp();
    reduce.erase();
    result->erase();
  }
}

void foldPartials(KernelOp kernel) {
  SetVector<Value> buffers;
  for (AccumulateOp op : collect<AccumulateOp>(kernel))
    buffers.insert(op.getBuffer());
  // An accumulation that becomes a store may break rule 3 for those beside it, hence the loop.
  auto expand = [](Value buffer) {
    if (Partial::of(buffer))
      return false;
    for (Operation *user : accessorsOf(buffer))
      if (auto op = dyn_cast<AccumulateOp>(user))
        expandAccumulate(op);
    return true;
  };
  while (buffers.remove_if(expand)) {
  }
  for (Value buffer : buffers)
    Partial::of(buffer)->fold();
}

} // namespace mlir::tile
