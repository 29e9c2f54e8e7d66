#include "tile/Codegen/PtxWorkarounds.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tile {

using llvm::ArrayRef;
using llvm::SmallVector;

/// NVPTX drops the test in `count < 64 ? x << count : 0`, as PTX clamps a count itself, but PTX
/// sees only the low half of a 64-bit one. A mask, which changes no defined shift, keeps the test.
static void maskWideShiftCounts(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &shift : llvm::instructions(function))
      if (shift.isLogicalShift() && shift.getType()->isIntegerTy(64) &&
          !llvm::isa<llvm::Constant>(shift.getOperand(1)))
        shift.setOperand(1, llvm::IRBuilder<>(&shift).CreateAnd(shift.getOperand(1), 63));
}

bool isWarpgroupGemm(const llvm::Instruction &instruction) {
  const auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  auto *assembly = call ? llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand()) : nullptr;
  return assembly && assembly->getAsmString().contains("wgmma.mma_async");
}

/// The registers from which inline `wgmma` instructions read A and its metadata. Descriptors are
/// wider, and accumulators are tied to outputs. Empty for any other instruction.
static SmallVector<llvm::Value *> wgmmaOperandWords(llvm::Instruction &instruction) {
  SmallVector<llvm::Value *> words;
  if (!isWarpgroupGemm(instruction))
    return words;
  auto *call = llvm::cast<llvm::CallInst>(&instruction);
  auto *assembly = llvm::cast<llvm::InlineAsm>(call->getCalledOperand());
  unsigned position = 0;
  for (const llvm::InlineAsm::ConstraintInfo &constraint : assembly->ParseConstraints()) {
    if (!constraint.hasArg())
      continue;
    if (constraint.Codes.front() == "r")
      words.push_back(call->getArgOperand(position));
    ++position;
  }
  return words;
}

static bool comesFromBeforeIteration(llvm::Value *word, const llvm::Loop &loop) {
  while (auto *cast = llvm::dyn_cast<llvm::BitCastInst>(word))
    word = cast->getOperand(0);
  if (auto *phi = llvm::dyn_cast<llvm::PHINode>(word); phi && phi->getParent() == loop.getHeader())
    return true;
  return loop.isLoopInvariant(word);
}

/// ptxas 13.0 may give a register away in the middle of a loop although the next iteration's
/// `wgmma` reads it, unless some other instruction reads it too. So stores do, which never run.
static void keepWgmmaOperandsLive(llvm::Function &function) {
  constexpr size_t kAtOnce = 4;
  std::optional<llvm::LoopInfo> loops;
  for (llvm::Instruction &wgmma : llvm::instructions(function)) {
    SmallVector<llvm::Value *> words = wgmmaOperandWords(wgmma);
    if (words.empty())
      continue;
    words.resize(llvm::alignTo(words.size(), kAtOnce), words.back());
    if (!loops)
      loops.emplace(llvm::DominatorTree(function));
    const llvm::Loop *loop = loops->getLoopFor(wgmma.getParent());
    SmallVector<llvm::Value *> kept;
    std::string stores;
    for (size_t first = 0; loop && first < words.size(); first += kAtOnce) {
      ArrayRef<llvm::Value *> operand = ArrayRef(words).slice(first, kAtOnce);
      if (llvm::none_of(operand, [&](auto *word) { return comesFromBeforeIteration(word, *loop); }))
        continue;
      size_t n = kept.size();
      stores +=
          llvm::formatv("st.volatile.shared.v4.b32 [processors], {{${0}, ${1}, ${2}, ${3}};\n", n,
                        n + 1, n + 2, n + 3);
      llvm::append_range(kept, operand);
    }
    if (kept.empty())
      continue;
    llvm::IRBuilder<> builder(&wgmma);
    SmallVector<llvm::Type *> types(kept.size(), builder.getInt32Ty());
    std::string text = "{\n.reg .pred always;\n.reg .b32 processors;\n"
                       "mov.u32 processors, %nsmid;\n"
                       "setp.ne.u32 always, processors, 0;\n"
                       "@always bra.uni skipped;\n" +
                       stores + "skipped:\n}";
    std::string constraints = llvm::join(SmallVector<llvm::StringRef>(kept.size(), "r"), ",");
    builder.CreateCall(
        llvm::InlineAsm::get(llvm::FunctionType::get(builder.getVoidTy(), types, false), text,
                             constraints, /*hasSideEffects=*/true),
        kept);
  }
}

/// ptxas 13.0 lets a conversion from fp8 read the upper half of a register in place, and converts
/// another number if that register later proves to be a constant. A detour prevents the first step.
static void copyFp8PairsFirst(llvm::Function &function) {
  for (llvm::Instruction &instruction : llvm::instructions(function)) {
    auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    auto *assembly = call ? llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand()) : nullptr;
    llvm::StringRef text = assembly ? assembly->getAsmString() : "";
    if (!text.starts_with("cvt.rn.f16x2.e") || !text.consume_back("x2 $0, $1;"))
      continue;
    std::string detour = "{\n.reg .b32 word;\n.reg .b16 pair;\n"
                         "cvt.u32.u16 word, $1;\ncvt.u16.u32 pair, word;\n" +
                         text.str() + "x2 $0, pair;\n}";
    call->setCalledOperand(llvm::InlineAsm::get(assembly->getFunctionType(), detour,
                                                assembly->getConstraintString(),
                                                assembly->hasSideEffects()));
  }
}

void avoidPtxMiscompiles(llvm::Module &module) {
  maskWideShiftCounts(module);
  for (llvm::Function &function : module) {
    keepWgmmaOperandsLive(function);
    copyFp8PairsFirst(function);
  }
}

} // namespace mlir::tile
