// Upstream's fusion has already merged elementwise ops into their consumers. This joins what it
// cannot: a product with its epilogue, reductions with the ops around them, and ops on memrefs.

#include "tile/Conversion/Linalg/Groups.h"

#include "tile/Conversion/Linalg/Views.h"

namespace mlir::tile {

/// More would gain little, and every one is checked against every other.
constexpr size_t kMostMembers = 24;

static SmallVector<Value> storageLoadedBy(linalg::GenericOp op) {
  return llvm::map_to_vector(collect<memref::LoadOp>(op),
                             [](memref::LoadOp load) { return storageOf(load.getMemRef()); });
}

SmallVector<Value> storageUsedBy(linalg::GenericOp op) {
  SmallVector<Value> used = storageLoadedBy(op);
  for (Value operand : op->getOperands())
    if (isa<MemRefType>(operand.getType()))
      used.push_back(storageOf(operand));
  return used;
}

static AffineMap ownLoops(const Form &form, MLIRContext *context) {
  SmallVector<AffineExpr> loops;
  for (auto [loop, extent] : llvm::enumerate(form.extents))
    loops.push_back(extent == 1 ? getAffineConstantExpr(0, context)
                                : getAffineDimExpr(loop, context));
  return AffineMap::get(loops.size(), 0, loops, context);
}

/// Finds the axis of each loop from the operands that the op shares with the members. The result
/// has a null for each loop that they say nothing about.
static SmallVector<AffineExpr> matchLoops(Member next, ArrayRef<Member> known) {
  SmallVector<AffineExpr> loops(next.form->extents.size());
  for (auto [loop, extent] : llvm::enumerate(next.form->extents))
    if (extent == 1)
      loops[loop] = getAffineConstantExpr(0, next.op.getContext());
  // What an op writes must match, so it goes before what the two only read.
  for (bool isWritten : {true, false})
    for (Member member : known)
      for (OpOperand &theirs : member.op->getOpOperands())
        for (OpOperand &own : next.op->getOpOperands()) {
          if (own.get() != theirs.get() ||
              isWritten != (member.op.isDpsInit(&theirs) || next.op.isDpsInit(&own)))
            continue;
          for (auto [index, axis] : llvm::zip(next.op.getMatchingIndexingMap(&own).getResults(),
                                              member.mapOf(&theirs).getResults()))
            if (auto loop = dyn_cast<AffineDimExpr>(index);
                loop && isa<AffineDimExpr>(axis) && !loops[loop.getPosition()])
              loops[loop.getPosition()] = axis;
        }
  return loops;
}

/// Whether it runs over all the axes, or over all that do not reduce, and reduces as the root does.
static bool fits(const Member &member, const Form &axes) {
  if (!member.loops.isProjectedPermutation(true))
    return false;
  llvm::SmallBitVector used(axes.extents.size()), reduced(axes.extents.size());
  for (auto [loop, expr] : llvm::enumerate(member.loops.getResults()))
    if (auto axis = dyn_cast<AffineDimExpr>(expr)) {
      used.set(axis.getPosition());
      reduced[axis.getPosition()] = member.form->reduces[loop];
    }
  for (auto [axis, extent] : llvm::enumerate(axes.extents))
    if (extent != 1 && !axes.reduces[axis] && !used[axis])
      return false;
  used &= axes.reduces;
  if (member.form->kind == Form::Reducing)
    return axes.kind == Form::Reducing && reduced == axes.reduces;
  return member.form->kind == Form::Elementwise &&
         (used.none() || (axes.kind == Form::Reducing && used == axes.reduces));
}

/// Whether each written buffer is reached in one way only, so that every block keeps to its part.
static bool keepsBlocksApart(ArrayRef<Member> members) {
  for (Member writer : members)
    for (OpOperand &output : writer.op.getDpsInitsMutable()) {
      Value storage = storageOf(output.get());
      AffineMap map = writer.mapOf(&output);
      if (!map.isProjectedPermutation(true))
        return false;
      for (Member other : members) {
        if (llvm::is_contained(storageLoadedBy(other.op), storage))
          return false;
        for (OpOperand &operand : other.op->getOpOperands())
          if (storageOf(operand.get()) == storage &&
              (operand.get() != output.get() || other.mapOf(&operand) != map))
            return false;
      }
    }
  return true;
}

static void sortByProgram(SmallVectorImpl<Member> &members) {
  llvm::sort(members, [](const Member &a, const Member &b) { return a.op->isBeforeInBlock(b.op); });
}

std::optional<Group> Group::of(ArrayRef<Member> ops) {
  const Member *first =
      llvm::find_if(ops, [](const Member &each) { return each.form->kind != Form::Elementwise; });
  if (first == ops.end())
    first = llvm::find_if(ops, [](const Member &each) { return !Hints::of(each.op).empty(); });
  Member root = first == ops.end() ? ops.front() : *first;
  MLIRContext *context = root.op.getContext();
  root.loops = ownLoops(*root.form, context);
  Group group{{root}, root};
  if (ops.size() == 1)
    return group;
  if (ops.size() > kMostMembers || root.form->kind == Form::Serial)
    return std::nullopt;
  auto left = llvm::filter_to_vector(ops, [&](const Member &each) { return each.op != root.op; });
  // A member's own tile sizes would be lost.
  if (llvm::any_of(left, [](const Member &each) { return !Hints::of(each.op).empty(); }))
    return std::nullopt;
  while (!left.empty()) {
    SmallVector<AffineExpr> loops;
    Member *next = llvm::find_if(left, [&](const Member &each) {
      loops = matchLoops(each, group.members);
      return !llvm::is_contained(loops, AffineExpr());
    });
    if (next == left.end())
      return std::nullopt;
    next->loops = AffineMap::get(root.loops.getNumDims(), 0, loops, context);
    if (!fits(*next, group.axes()))
      return std::nullopt;
    group.members.push_back(*next);
    left.erase(next);
  }
  sortByProgram(group.members);
  return keepsBlocksApart(group.members) ? std::optional(group) : std::nullopt;
}

namespace {
/// Takes the ops in order, and adds each to the latest group that it must follow, if it can.
class Grouper {
public:
  void add(Member next) {
    Use &use = uses[next.op];
    use.all = storageUsedBy(next.op);
    use.written = llvm::map_to_vector(next.op.getDpsInits(), storageOf);
    auto conflicts = [&](const Member &other) { return conflict(other, next); };
    auto latest = llvm::find_if(llvm::reverse(groups), [&](const Group &group) {
      return llvm::any_of(group.members, conflicts);
    });
    SmallVector<Member> needed = llvm::filter_to_vector(waiting, conflicts);
    bool followsEarly = llvm::any_of(early, conflicts);
    if (latest == groups.rend() && needed.empty() && !followsEarly &&
        next.form->kind == Form::Elementwise)
      return waiting.push_back(next);
    llvm::erase_if(waiting, conflicts);

    Group *home = nullptr;
    if (latest != groups.rend() && join(*latest, next))
      home = &*latest;
    else if (!groups.empty() && join(groups.back(), next))
      home = &groups.back();
    else
      home = &groups.emplace_back(alone(next));
    for (const Member &each : needed)
      if (!join(*home, each))
        early.push_back(each);
  }

  SmallVector<Group> finish() {
    SmallVector<Group> all = llvm::map_to_vector(early, alone);
    llvm::append_range(all, groups);
    for (const Member &each : waiting)
      if (all.empty() || !join(all.back(), each))
        all.push_back(alone(each));
    return all;
  }

private:
  struct Use {
    SmallVector<Value> all, written;
  };

  static Group alone(const Member &op) { return Group::of(op).value_or(Group()); }

  static bool join(Group &group, const Member &next) {
    SmallVector<Member> ops = group.members;
    ops.push_back(next);
    sortByProgram(ops);
    std::optional<Group> larger = Group::of(ops);
    if (larger)
      group = *larger;
    return larger.has_value();
  }

  bool conflict(const Member &a, const Member &b) const {
    auto overwrites = [](const Use &writer, const Use &other) {
      return std::ranges::find_first_of(writer.written, other.all) != writer.written.end();
    };
    const Use &first = uses.at(a.op), &second = uses.at(b.op);
    return overwrites(first, second) || overwrites(second, first);
  }

  DenseMap<Operation *, Use> uses;
  SmallVector<Group> groups;
  /// Elementwise ops that follow nothing, such as fills. Each waits for the first op that needs it,
  /// and becomes `early` if it cannot join that.
  SmallVector<Member> waiting, early;
};
} // namespace

SmallVector<Group> formGroups(ArrayRef<Member> ops) {
  Grouper grouper;
  for (const Member &op : ops)
    grouper.add(op);
  return grouper.finish();
}

} // namespace mlir::tile
