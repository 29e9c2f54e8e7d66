#ifndef TILE_DIALECT_DIALECT_H
#define TILE_DIALECT_DIALECT_H

#include "tile/Dialect/Interfaces.h"
#include "tile/Layout/Layout.h"
#include "tile/Upstream.h"

#include "tile/Dialect/Dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "tile/Dialect/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "tile/Dialect/Types.h.inc"

namespace mlir::tile {
struct ThreadRange {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  bool contains(ThreadRange other) const { return begin <= other.begin && other.end <= end; }
  auto operator<=>(const ThreadRange &) const = default;
};

/// The signless scalar type that holds an element of a buffer of type `shaped`.
Type getValueType(Type shaped);
/// Whether a buffer, or the buffer behind a slice, lies in tensor memory.
bool isInTensorMemory(Value tile);
} // namespace mlir::tile

#define GET_OP_CLASSES
#include "tile/Dialect/Ops.h.inc"

namespace mlir::tile {

constexpr StringLiteral kTargetAttr = "tile.target";
constexpr StringLiteral kOptionsAttr = "tile.options";
constexpr StringLiteral kNameAttr = "tile.name";
constexpr StringLiteral kAlignedAttr = "tile.aligned";
constexpr StringLiteral kAliasedAttr = "tile.aliased";
/// On a tensor argument: a name, or an empty string, for each size. Sizes of one name are equal.
constexpr StringLiteral kSizeNamesAttr = "tile.size_names";
/// On `scf.for`: hints to unroll it, in full or by a factor, and to merge its accesses.
constexpr StringLiteral kUnrollAttr = "tile.unroll", kVectorizeAttr = "tile.vectorize";
/// On an integer argument, or the op that gives an integer: its author expects it to be a multiple
/// of this. Nothing relies on that without testing it, so a pass may drop the attribute.
constexpr StringLiteral kAssumedMultipleAttr = "tile.assumed_multiple";
/// On a load or a store whose runs are probably contiguous and aligned, which each of them tests.
constexpr StringLiteral kPeeledAttr = "tile.peeled";
/// On `scf.for`: how many copies of its tiles the loop may use.
constexpr StringLiteral kStagesAttr = "tile.num_stages";
/// On `scf.for`: the author's own schedule, with an entry for each statement.
constexpr StringLiteral kStageListAttr = "tile.stage", kOrderListAttr = "tile.order";

/// The threads that run an op: those of its innermost role, or else the block's.
ThreadRange threadsOf(Operation *op);
/// Whether a channel joins several roles, and is not filled and taken by the same threads alone.
bool crossesRoles(ChannelOp channel);
/// Checks what `pair` and `barrier_rank` ask of the kernel and the chip around `op`.
LogicalResult verifyPair(Operation *op, StringRef what);
/// Checks that the operand is the result of a `tile.barriers`, and what `barrier_rank` asks of it.
LogicalResult verifyCredit(Operation *op, Value barriers, std::optional<uint64_t> rank);

/// The loop whose induction variable `value` is, or null. Upstream's `getForInductionVarOwner` also
/// answers for the values that a loop carries.
inline scf::ForOp loopCountedBy(Value value) {
  scf::ForOp loop = scf::getForInductionVarOwner(value);
  return loop && loop.getInductionVar() == value ? loop : scf::ForOp();
}

/// The ops of the given type in `root`, in the order of the text, safe to rewrite while iterating.
template <typename Op>
SmallVector<Op> collect(Operation *root) {
  SmallVector<Op> ops;
  root->walk<WalkOrder::PreOrder>([&](Op op) { ops.push_back(op); });
  return ops;
}

template <typename... Ops>
SmallVector<Operation *> collectAny(Operation *root) {
  SmallVector<Operation *> ops = collect<Operation *>(root);
  llvm::erase_if(ops, [](Operation *op) { return !isa<Ops...>(op); });
  return ops;
}

/// The same for the ops that pass a test.
inline SmallVector<Operation *> collectIf(Operation *root, function_ref<bool(Operation *)> test) {
  return llvm::filter_to_vector(collect<Operation *>(root), test);
}

/// Whether `root`, or an op inside it, passes the test.
inline bool containsOp(Operation *root, function_ref<bool(Operation *)> test) {
  auto visit = [&](Operation *op) {
    return test(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(visit).wasInterrupted();
}

/// Whether the module sets the switch `name` in `tile.options`.
bool hasOption(Operation *op, StringRef name);

/// The widest swizzle that a shared buffer of this shape can have, or zero.
unsigned widestSwizzle(ArrayRef<int64_t> shape, Type elementType);

/// Whether it is one of the 8-bit floats whose only NaN stands in place of minus zero.
inline bool isFnuz(Type type) { return isa<Float8E4M3FNUZType, Float8E5M2FNUZType>(type); }

/// Whether TMA can add elements of this type to global memory.
inline bool canAddInBulk(Type type) {
  return type.isF32() || type.isF16() || type.isBF16() || type.isInteger(32);
}

/// The storage size of a scalar or vector. A boolean takes a byte.
int64_t bytesOf(Type type);

void registerBufferizationModels(DialectRegistry &registry);

} // namespace mlir::tile

#endif // TILE_DIALECT_DIALECT_H
