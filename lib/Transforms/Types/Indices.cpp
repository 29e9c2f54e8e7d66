#include "tile/Transforms/Types/Indices.h"

#include "tile/Analysis/Integers.h"

namespace mlir::tile {

static void addTerms(IndexSum &sum, Value index, int64_t factor, int64_t &budget) {
  // The product of two such numbers cannot overflow.
  auto smallConstant = [](Value value) {
    std::optional<int64_t> known = getConstantIntValue(value);
    return known && llvm::isInt<24>(*known) ? known : std::nullopt;
  };
  Operation *op = --budget > 0 && llvm::isInt<32>(factor) ? index.getDefiningOp() : nullptr;
  if (std::optional<int64_t> known = op ? smallConstant(index) : std::nullopt) {
    sum.constant += *known * factor;
    return;
  }
  if (isa_and_present<arith::AddIOp, arith::SubIOp>(op)) {
    addTerms(sum, op->getOperand(0), factor, budget);
    return addTerms(sum, op->getOperand(1), isa<arith::AddIOp>(op) ? factor : -factor, budget);
  }
  if (isa_and_present<arith::MulIOp>(op))
    for (unsigned side : {1, 0})
      if (std::optional<int64_t> scale = smallConstant(op->getOperand(side)))
        return addTerms(sum, op->getOperand(1 - side), factor * *scale, budget);
  if (factor != 0)
    sum.terms.emplace_back(index, factor);
}

void IndexSum::add(Value index, int64_t factor) {
  // An expression that shares its parts has exponentially many terms.
  int64_t budget = 64;
  addTerms(*this, index, factor, budget);
}

bool IndexSum::isMultipleOf(int64_t divisor) const {
  IntegerFacts facts;
  return constant % divisor == 0 && llvm::all_of(terms, [&](std::pair<Value, int64_t> term) {
           return term.second % divisor * facts.multipleOf(term.first) % divisor == 0;
         });
}

Value IndexSum::build(ScalarBuilder &b) const {
  Value total;
  for (auto [value, factor] : terms) {
    Value term = b.mul(value, b.number(factor));
    total = total ? b.add(total, term) : term;
  }
  return total ? b.add(total, b.number(constant)) : b.number(constant);
}

std::pair<Value, Value> divideIndex(ScalarBuilder &b, const IndexSum &index, int64_t divisor) {
  IndexSum quotient, rest;
  quotient.constant = llvm::divideFloorSigned(index.constant, divisor);
  rest.constant = llvm::mod(index.constant, divisor);
  for (auto [value, factor] : index.terms)
    if (factor % divisor == 0)
      quotient.terms.emplace_back(value, factor / divisor);
    else
      rest.terms.emplace_back(value, factor);

  Value remainder = rest.build(b);
  Interval range = IntegerFacts().rangeOf(remainder);
  if (range.lo < 0 || range.hi >= divisor) {
    Value by = b.integer(remainder.getType(), divisor);
    quotient.terms.emplace_back(b.createOrFold<arith::FloorDivSIOp>(remainder, by), 1);
    remainder = b.createOrFold<ModOp>(remainder, by);
  }
  return {quotient.build(b), remainder};
}

Value multiplyIndex(ScalarBuilder &b, Value index, int64_t factor) {
  Interval range = IntegerFacts().rangeOf(index);
  int64_t most = llvm::maxIntN(bytesOf(index.getType()) * 8) / factor - 1;
  if (factor > 1 && (range.lo < -most || range.hi > most))
    // No buffer is so long that a clamped 64-bit index lies inside it.
    index = index.getType().isInteger(64) ? b.min(b.max(index, b.i64(-most)), b.i64(most))
                                          : b.resize(index, b.getI64Type());
  return b.mul(index, factor);
}

static SmallVector<size_t> longDimsOf(ArrayRef<int64_t> shape) {
  return llvm::filter_to_vector(llvm::seq(shape.size()), [&](size_t d) { return shape[d] > 1; });
}

SmallVector<Value> reshapeIndices(ScalarBuilder &b, ValueRange indices, ArrayRef<int64_t> from,
                                  ArrayRef<int64_t> to) {
  if (from == to)
    return indices;
  SmallVector<Value> result(to.size(), b.i32(0));
  SmallVector<size_t> fromDims = longDimsOf(from), toDims = longDimsOf(to);
  for (ArrayRef<size_t> given = fromDims, wanted = toDims; !given.empty();) {
    // The fewest leading dimensions of each side that hold the same elements.
    size_t ours = 1, theirs = 1;
    int64_t count = from[given.front()];
    for (int64_t other = to[wanted.front()]; count != other;)
      if (count < other)
        count *= from[given[ours++]];
      else
        other *= to[wanted[theirs++]];

    IndexSum position;
    for (size_t dim : given.take_front(ours))
      position.add(indices[dim], count /= from[dim]);
    for (size_t dim : llvm::reverse(wanted.slice(1, theirs - 1))) {
      auto [quotient, remainder] = divideIndex(b, position, to[dim]);
      result[dim] = remainder;
      position = IndexSum(quotient);
    }
    result[wanted.front()] = position.build(b);
    given = given.drop_front(ours);
    wanted = wanted.drop_front(theirs);
  }
  return result;
}

} // namespace mlir::tile
