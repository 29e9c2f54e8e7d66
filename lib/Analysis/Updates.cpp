#include "tile/Analysis/Updates.h"

#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Neighbours.h"

#include "mlir/Analysis/SliceAnalysis.h"

namespace mlir::tile {

std::optional<Combiner> combinerOf(OpOperand &operand) {
  Operation *op = operand.getOwner();
  unsigned position = operand.getOperandNumber();
  if (isa<arith::AddIOp, arith::AddFOp>(op) ||
      (isa<arith::SubIOp, arith::SubFOp>(op) && position == 0) ||
      (isa<math::FmaOp>(op) && position == 2))
    return Combiner::Add;
  return TypeSwitch<Operation *, std::optional<Combiner>>(op)
      .Case<arith::MulIOp, arith::MulFOp>([](auto) { return Combiner::Mul; })
      .Case<arith::MaxSIOp, arith::MaxNumFOp>([](auto) { return Combiner::Max; })
      .Case<arith::MinSIOp, arith::MinNumFOp>([](auto) { return Combiner::Min; })
      .Case([](arith::MaxUIOp) { return Combiner::UnsignedMax; })
      .Case([](arith::MinUIOp) { return Combiner::UnsignedMin; })
      .Case([](arith::MaximumFOp) { return Combiner::PropagatingMax; })
      .Case([](arith::MinimumFOp) { return Combiner::PropagatingMin; })
      .Case([](arith::AndIOp) { return Combiner::And; })
      .Case([](arith::OrIOp) { return Combiner::Or; })
      .Case([](arith::XOrIOp) { return Combiner::Xor; })
      .Default(std::nullopt);
}

namespace {
/// Follows the old value of an element forwards. A value *carries* it if it is
/// the old value combined, once, with things that do not depend on it.
class Carriers {
public:
  Carriers(ArrayRef<Value> olds, OpOperand &end) : end(end), values(olds.begin(), olds.end()) {}

  std::optional<Combiner> combiner() {
    // Following a use may add to the values.
    for (size_t next = 0; next < values.size();)
      for (OpOperand &use : values[next++].getUses())
        if (&use != &end && !follow(use))
          escapes.push_back(use.getOwner());
    auto carries = [&](Value value) { return values.contains(value); };
    bool isLinear = llvm::all_of(combinations, [&](Operation *op) {
      return llvm::count_if(op->getOperands(), carries) == 1;
    });
    return isLinear && carries(end.get()) && llvm::all_of(alternatives, carries) ? found
                                                                                 : std::nullopt;
  }

  /// The ops that use a carrier in some other way.
  SmallVector<Operation *> escapes;

private:
  bool follow(OpOperand &use) {
    Operation *op = use.getOwner();
    unsigned position = use.getOperandNumber();
    if (auto select = dyn_cast<arith::SelectOp>(op))
      return position > 0 && join({select}, {select.getTrueValue(), select.getFalseValue()});
    if (auto branch = isa<scf::YieldOp>(op) ? dyn_cast<scf::IfOp>(op->getParentOp()) : nullptr)
      return join({branch.getResult(position)}, {branch.thenYield().getOperand(position),
                                                 branch.elseYield().getOperand(position)});
    if (auto loop = dyn_cast<scf::ForOp>(isa<scf::YieldOp>(op) ? op->getParentOp() : op)) {
      unsigned skipped = op == loop ? loop.getNumControlOperands() : 0;
      unsigned slot = position - skipped;
      return position >= skipped && join({loop.getRegionIterArg(slot), loop.getResult(slot)},
                                         {loop.getInitArgs()[slot], loop.getYieldedValues()[slot]});
    }
    std::optional<Combiner> own = combinerOf(use);
    if (!own || found.value_or(*own) != *own)
      return false;
    found = own;
    combinations.push_back(op);
    values.insert(op->getResult(0));
    return true;
  }

  /// Where control flow merges, the old value must arrive on every path.
  bool join(ArrayRef<Value> results, ArrayRef<Value> sources) {
    values.insert_range(results);
    llvm::append_range(alternatives, sources);
    return true;
  }

  OpOperand &end;
  SetVector<Value> values;
  SmallVector<Value> alternatives;
  SmallVector<Operation *> combinations;
  std::optional<Combiner> found;
};
} // namespace

static bool storesElsewhere(Operation *op, StoreOp store) {
  return isa<StoreOp>(op) &&
         distanceAlongRow(elementAccessesIn(op).front(), elementAccessesIn(store).front())
                 .value_or(0) != 0;
}

/// The loads of the store's element since the last write that may reach it, if they are repeated
/// whenever the store is.
static SmallVector<LoadOp> loadsBefore(StoreOp store, ParallelOp loop) {
  SmallVector<LoadOp> loads;
  for (Operation *statement = store; statement != loop; statement = statement->getParentOp()) {
    for (Operation *op = statement->getPrevNode(); op; op = op->getPrevNode()) {
      if (Effects::of(op).mayWrite(store.getBuffer()) && !storesElsewhere(op, store))
        return loads;
      op->walk([&](LoadOp load) {
        if (load.getBuffer() == store.getBuffer() && !load.getMask() &&
            llvm::equal(load.getIndices(), store.getIndices()))
          loads.push_back(load);
      });
    }
    if (!isa<scf::IfOp>(statement->getParentOp()))
      break;
  }
  return loads;
}

std::optional<Update> Update::of(StoreOp store, ParallelOp loop) {
  Update update{store};
  update.loads = loadsBefore(store, loop);
  OpOperand *end = &store.getValueMutable();
  Operation *narrowing = end->get().getDefiningOp();
  if (isa_and_present<arith::TruncFOp, arith::TruncIOp>(narrowing) && narrowing->hasOneUse())
    end = &narrowing->getOpOperand(0);
  update.result = end->get();

  Type element = getElementTypeOrSelf(store.getBuffer());
  bool isUnsigned = element.isUnsignedInteger() || element.isInteger(1);
  for (LoadOp load : update.loads) {
    if (load.getType() == update.result.getType()) {
      update.olds.push_back(load);
      continue;
    }
    for (Operation *user : load->getUsers()) {
      bool widens = isa<arith::ExtFOp>(user) ||
                    (isUnsigned ? isa<arith::ExtUIOp>(user) : isa<arith::ExtSIOp>(user));
      if (!widens || user->getResult(0).getType() != update.result.getType())
        return std::nullopt;
      update.olds.push_back(user->getResult(0));
    }
  }
  Carriers carriers(update.olds, *end);
  std::optional<Combiner> combiner = carriers.combiner();
  SetVector<Operation *> observers;
  for (Operation *op : carriers.escapes)
    getForwardSlice(op, &observers);
  if (!combiner || observers.contains(store))
    return std::nullopt;
  update.isObserved = !carriers.escapes.empty();
  update.combiner = *combiner;
  return update;
}

} // namespace mlir::tile
