#include "tile/Codegen/Peepholes.h"

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Support/KnownBits.h"

namespace mlir::tile {

/// LLVM divides 64-bit numbers in 32 bits when it finds them small, unless they look like hashes.
/// It takes any XOR for one, even the flip of a sign with which we round down. A freeze hides that.
static void shortenDivisions(llvm::Module &module) {
  using namespace llvm::PatternMatch;
  auto sign = m_CombineOr(m_SExt(m_Value()), m_AShr(m_Value(), m_SpecificInt(63)));
  auto hash =
      m_CombineOr(m_Xor(m_Value(), m_Value()), m_Add(m_Xor(m_Value(), m_Value()), m_Value()));
  for (llvm::Function &function : module)
    for (llvm::Instruction &division : llvm::instructions(function))
      if (division.isIntDivRem() && division.getType()->isIntegerTy(64))
        for (llvm::Use &use : division.operands())
          if (match(use.get(), m_c_Xor(sign, m_Value())) &&
              !match(use.get(), m_c_Xor(sign, m_CombineOr(hash, m_Add(m_Value(), hash)))))
            use.set(llvm::IRBuilder<>(&division).CreateFreeze(use));
}

/// The emitter widens a bfloat16 with a shift or a mask, so LLVM does not see that rounding it
/// again gives the same. A tile that only passes through a float32 fragment can stay packed.
static void dropBfloatRoundTrips(llvm::Module &module) {
  using namespace llvm::PatternMatch;
  for (llvm::Function &function : module)
    for (llvm::Instruction &narrow : llvm::make_early_inc_range(llvm::instructions(function))) {
      llvm::Value *bits = nullptr, *word = nullptr;
      if (!narrow.getType()->isBFloatTy() || !match(&narrow, m_FPTrunc(m_BitCast(m_Value(bits)))) ||
          !bits->getType()->isIntegerTy(32))
        continue;
      llvm::IRBuilder<> b(&narrow);
      if (match(bits, m_And(m_Value(word), m_SpecificInt(0xffff0000))))
        word = b.CreateLShr(word, 16);
      else if (!match(bits, m_Shl(m_Value(word), m_SpecificInt(16))))
        continue;
      narrow.replaceAllUsesWith(
          b.CreateBitCast(b.CreateTrunc(word, b.getInt16Ty()), narrow.getType()));
      narrow.eraseFromParent();
    }
}

/// A mask compares each of a thread's columns, `first + offset`, with one limit. LLVM hoists those
/// sums out of the loop, where each holds a register. `offset < limit - first` needs none.
static void compareOffsets(llvm::BasicBlock &block) {
  using namespace llvm::PatternMatch;
  constexpr unsigned kSmallBits = 16, kFewest = 8;
  using Test = std::tuple<llvm::ICmpInst *, unsigned, llvm::ConstantInt *>;
  llvm::MapVector<std::pair<llvm::Value *, llvm::Value *>, SmallVector<Test>> masks;
  for (llvm::Instruction &each : block) {
    auto *test = dyn_cast<llvm::ICmpInst>(&each);
    for (unsigned side = 0; test && test->isSigned() && side < 2; ++side) {
      llvm::Value *first = nullptr, *limit = test->getOperand(1 - side);
      llvm::ConstantInt *offset = nullptr;
      auto *sum = dyn_cast<llvm::Instruction>(test->getOperand(side));
      if (sum && sum->getParent() != &block && sum->getType()->isIntegerTy(32) &&
          match(sum, m_AddLike(m_Value(first), llvm::PatternMatch::m_ConstantInt(offset))) &&
          offset->getValue().isIntN(kSmallBits) && !isa<llvm::Constant>(limit) &&
          llvm::computeKnownBits(first, block.getDataLayout()).countMaxActiveBits() <= kSmallBits) {
        masks[{first, limit}].emplace_back(test, side, offset);
        break;
      }
    }
  }
  for (auto &[operands, tests] : masks) {
    if (tests.size() < kFewest)
      continue;
    llvm::IRBuilder<> b(std::get<0>(tests.front()));
    // All negative limits compare alike, and the least would wrap.
    llvm::Value *limit = b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, operands.second,
                                                 llvm::ConstantInt::getSigned(b.getInt32Ty(), -1));
    llvm::Value *rest = b.CreateSub(limit, operands.first);
    for (auto [test, side, offset] : tests) {
      test->setOperand(side, offset);
      test->setOperand(1 - side, rest);
      test->setSameSign(false);
    }
  }
}

void applyPeepholes(llvm::Module &module) {
  for (llvm::Function &function : module)
    llvm::for_each(function, compareOffsets);
  shortenDivisions(module);
  dropBfloatRoundTrips(module);
}

} // namespace mlir::tile
