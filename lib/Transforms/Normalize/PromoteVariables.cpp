// Turns scalar local buffers into values. Upstream's mem2reg leaves a slot in memory as soon as a
// structured loop uses it, and ours are nearly all used in loops.

#include "tile/Analysis/Buffers.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPROMOTEVARIABLES
#include "tile/Transforms/Passes.h.inc"

namespace {
class Promoter {
public:
  explicit Promoter(Operation *root) {
    root->walk([&](AllocOp alloc) { consider(alloc); });
  }

  void rewrite(Operation *op) {
    if (auto found = carried.find(op); found != carried.end())
      return rewriteCarrier(op, found->second.getArrayRef());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        rewrite(block);
  }

  void eraseVariables() {
    for (Value variable : llvm::make_first_range(current))
      variable.getDefiningOp()->erase();
  }

private:
  void consider(AllocOp alloc) {
    if (spaceOf(alloc) != Space::Local || alloc.getBuffer().getType().getRank() != 0)
      return;
    SetVector<Operation *> carriers;
    for (Operation *user : alloc->getUsers()) {
      if (auto load = dyn_cast<LoadOp>(user); load && !load.getMask())
        continue;
      if (!isa<StoreOp>(user))
        return;
      for (Operation *op = user->getParentOp(); op != alloc->getParentOp();
           op = op->getParentOp()) {
        if (!isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op))
          return;
        carriers.insert(op);
      }
    }
    current[alloc] = Value();
    for (Operation *op : carriers)
      carried[op].insert(alloc);
  }

  Value valueOf(Value variable) {
    Value &value = current[variable];
    if (!value)
      value = ScalarBuilder(variable.getDefiningOp()).zero(getValueType(variable.getType()));
    return value;
  }

  SmallVector<Value> valuesOf(ArrayRef<Value> variables) {
    return llvm::map_to_vector(variables, [&](Value variable) { return valueOf(variable); });
  }

  void assign(ArrayRef<Value> variables, ValueRange values) {
    for (auto [variable, value] : llvm::zip_equal(variables, values))
      current[variable] = value;
  }

  void rewrite(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (auto load = dyn_cast<LoadOp>(op); load && current.contains(load.getBuffer())) {
        load.replaceAllUsesWith(valueOf(load.getBuffer()));
        op.erase();
      } else if (auto store = dyn_cast<StoreOp>(op); store && current.contains(store.getBuffer())) {
        current[store.getBuffer()] = store.getValue();
        op.erase();
      } else if (op.getNumRegions() != 0) {
        rewrite(&op);
      }
    }
  }

  /// Threads the variables through a loop or a branch that assigns to them.
  void rewriteCarrier(Operation *op, ArrayRef<Value> variables) {
    SmallVector<Value> before = valuesOf(variables);
    bool isBranch = isa<scf::IfOp>(op);
    OpBuilder builder(op);
    OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                         op->getAttrs());
    llvm::append_range(state.types, ValueRange(before).getTypes());
    if (!isBranch)
      state.addOperands(before);

    for (Region &old : op->getRegions()) {
      if (old.empty())
        scf::IfOp::ensureTerminator(old, builder, op->getLoc());
      Block &block = old.front();
      for (auto [variable, value] : llvm::zip(variables, before))
        current[variable] = isBranch ? value : block.addArgument(value.getType(), op->getLoc());
      rewrite(block);
      Operation *terminator = block.getTerminator();
      terminator->insertOperands(terminator->getNumOperands(), valuesOf(variables));
      state.addRegion()->takeBody(old);
    }

    ResultRange results = builder.create(state)->getResults();
    op->replaceAllUsesWith(results.drop_back(variables.size()));
    op->erase();
    assign(variables, results.take_back(variables.size()));
  }

  DenseMap<Value, Value> current;
  DenseMap<Operation *, SetVector<Value>> carried;
};

struct PromoteVariables : impl::TilePromoteVariablesBase<PromoteVariables> {
  void runOnOperation() override { promoteVariables(getOperation()); }
};
} // namespace

void promoteVariables(Operation *root) {
  Promoter promoter(root);
  promoter.rewrite(root);
  promoter.eraseVariables();
}

} // namespace mlir::tile
