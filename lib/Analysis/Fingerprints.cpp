#include "tile/Analysis/Fingerprints.h"

namespace mlir::tile {

/// Odd, so that no multiple of it passes for a known value.
static uint64_t symbolFor(llvm::hash_code hash) { return static_cast<uint64_t>(hash) | 1; }

Fingerprints::Fingerprints(ParallelOp loop, ValueRange inputs, const Divergence &divergence)
    : loop(loop), divergence(divergence), effects(Effects::of(loop)) {
  for (Value input : inputs) {
    positions[input] = nodes.size();
    nodes.push_back({input, Kind::Input, std::ssize(nodes)});
  }
}

Fingerprints::Node Fingerprints::classify(Value value) {
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return {value, Kind::Constant, *known};
  if (!loop.getBodyRegion().isAncestor(value.getParentRegion()))
    return {value, divergence.varies(value) ? Kind::Opaque : Kind::Invariant};
  Operation *op = value.getDefiningOp();
  if (!op)
    return {value, value.getParentBlock() == loop.getBody() ? Kind::Invariant : Kind::Opaque};
  auto load = dyn_cast<LoadOp>(op);
  bool isFunction = load ? !effects.mayWrite(load.getBuffer())
                         : isa<scf::IfOp>(op) || (op->getNumRegions() == 0 &&
                                                  isMemoryEffectFree(op) && !isThreadVarying(op));
  return {value, isFunction ? Kind::Computed : Kind::Opaque};
}

size_t Fingerprints::add(Value value) {
  // An unrolled chain can be too long to recurse along.
  SmallVector<Value> pending{value};
  while (!pending.empty()) {
    if (positions.contains(pending.back())) {
      pending.pop_back();
      continue;
    }
    size_t count = pending.size();
    Node node = classify(pending.back());
    for (Value operand : node.kind == Kind::Computed ? inputsOf(node.value) : SmallVector<Value>())
      if (auto found = positions.find(operand); found != positions.end())
        node.operands.push_back(found->second);
      else
        pending.push_back(operand);
    if (pending.size() == count) {
      positions[node.value] = nodes.size();
      nodes.push_back(std::move(node));
    }
  }
  return positions[value];
}

/// Sums and multiples keep offsets apart from symbols. Unsigned arithmetic lets them wrap.
static std::optional<Fingerprint> computeLinear(Operation *op, Fingerprint x, Fingerprint y) {
  auto sum = [&](uint64_t first, uint64_t second) {
    uint64_t offset =
        first * static_cast<uint64_t>(x.offset) + second * static_cast<uint64_t>(y.offset);
    return Fingerprint{
        first * x.symbolic + second * y.symbolic,
        llvm::SignExtend64(offset, op->getResult(0).getType().getIntOrFloatBitWidth())};
  };
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return sum(1, isa<arith::AddIOp>(op) ? 1 : -1);
  if (isa<arith::MulIOp>(op) && (x.isKnown() || y.isKnown()))
    return y.isKnown() ? sum(y.offset, 0) : sum(0, x.offset);
  return isa<arith::ExtSIOp>(op) ? std::optional(x) : std::nullopt;
}

Fingerprint Fingerprints::compute(const Node &node, const Evaluation &earlier) {
  Operation *op = node.value.getDefiningOp();
  auto operands = llvm::map_to_vector<4>(node.operands, [&](size_t at) { return earlier[at]; });
  if (isa<arith::SelectOp, scf::IfOp>(op) && operands[0].isKnown())
    return operands[operands[0].offset ? 1 : 2];
  bool isOpaque = llvm::any_of(operands, [](const Fingerprint &x) { return x.isOpaque; });
  auto isInteger = llvm::IsaPred<IntegerType>;
  if (isInteger(node.value.getType()) && llvm::all_of(op->getOperandTypes(), isInteger) &&
      (operands.size() == 1 || operands.size() == 2)) {
    Fingerprint x = operands.front(), y = operands.back();
    if (std::optional<Fingerprint> linear = computeLinear(op, x, y))
      return {linear->symbolic, linear->offset, isOpaque};
    // A false test on the indices makes a conjunction false, whatever its other side is.
    if (isa<arith::AndIOp>(op) && (x == Fingerprint() || y == Fingerprint()))
      return {};
    if (x.isKnown() && y.isKnown())
      if (std::optional<int64_t> result = foldIntegers(op, x.offset, y.offset))
        return {0, *result};
    // `(i + n) % 3` is the same for `i` and `i + 3`, whatever `n` is.
    if (isa<ModOp>(op) && y.isKnown() && y.offset > 0)
      operands.front().offset = llvm::mod(x.offset, y.offset);
  }
  llvm::hash_code hash =
      llvm::hash_combine(op->getName(), op->hashProperties(), node.value.getType());
  for (const Fingerprint &operand : operands)
    hash = llvm::hash_combine(hash, operand.symbolic, operand.offset);
  return {symbolFor(hash), 0, isOpaque};
}

Fingerprints::Evaluation Fingerprints::evaluate(ArrayRef<int64_t> inputs) {
  Evaluation values;
  ++evaluations;
  for (const Node &node : nodes) {
    switch (node.kind) {
    case Kind::Input:
      values.push_back({0, inputs[node.number]});
      break;
    case Kind::Constant:
      values.push_back({0, node.number});
      break;
    case Kind::Invariant:
      values.push_back({symbolFor(hash_value(node.value))});
      break;
    case Kind::Opaque:
      values.push_back({symbolFor(llvm::hash_combine(node.value, evaluations)), 0, true});
      break;
    case Kind::Computed:
      values.push_back(compute(node, values));
      break;
    }
  }
  return values;
}

bool Fingerprints::differs(size_t position, const Evaluation &first,
                           const Evaluation &second) const {
  SmallVector<bool> answers;
  for (auto [node, x, y] : llvm::zip(ArrayRef(nodes).take_front(position + 1), first, second)) {
    auto operandDiffers = [&](size_t at) { return answers[at]; };
    Operation *op = node.value.getDefiningOp();
    bool answer = x.differsFrom(y);
    if (node.kind != Kind::Computed || x.symbolic == y.symbolic) {
      // The offsets decide.
    } else if (isa<arith::SelectOp, scf::IfOp>(op)) {
      Fingerprint condition = first[node.operands[0]];
      answer = condition.isKnown() && condition == second[node.operands[0]]
                   ? answers[node.operands[condition.offset ? 1 : 2]]
                   : answers[node.operands[1]] && answers[node.operands[2]];
    } else if (isa<FloatType>(node.value.getType()) ||
               isa<LoadOp, arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::XOrIOp,
                   CastOpInterface>(op)) {
      // Division, masks and comparisons are left out, as they map different inputs to one result.
      answer = llvm::any_of(node.operands, operandDiffers);
    }
    answers.push_back(answer);
  }
  return answers.back();
}

} // namespace mlir::tile
