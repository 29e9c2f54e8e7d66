#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Layout/AccessCosts.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Layout/Pins.h"

namespace mlir::tile {

/// Gives `tile` the layout if it is a whole fragment that is free to take it. Its author's layout
/// gives way only in the order of its registers, or where the gemm cannot work on a copy.
static bool adopt(Value tile, const Layout &layout, const Chip &chip, bool canBeCopied = true) {
  if (!isa<FragmentType>(tile.getType()))
    return false;
  if (!layoutOf(tile)) {
    std::optional<Layout> pinned = canBeCopied ? pinnedLayoutOf(tile, chip) : std::nullopt;
    setLayout(tile, pinned && pinned->threads() != layout.threads() ? *pinned : layout);
  }
  return *layoutOf(tile) == layout;
}

/// Makes the gemm use a new fragment with `layout` in place of one of its operands.
static Value standIn(ScalarBuilder &b, OpOperand &operand, Type element, const Layout &layout) {
  Value original = operand.get();
  Value fragment = allocFragment(b, original, element, bareNameOf(original));
  setLayout(fragment, layout);
  operand.set(fragment);
  return fragment;
}

static void anchorOperand(GemmOp gemm, Operand which, const Chip &chip) {
  OpOperand &operand = which == Operand::A ? gemm.getAMutable() : gemm.getBMutable();
  Value original = operand.get();
  if (spaceOf(original) == Space::Shared && Window::of(original).isDense())
    return;
  Layout layout = operandLayout(gemm, gemm.getMmaAttr(), which);
  if (original != gemm.getC() && adopt(original, layout, chip))
    return;
  ScalarBuilder b(gemm);
  buildCopyLoop(b, original, standIn(b, operand, getElementTypeOrSelf(original), layout));
}

static void anchorMetadata(GemmOp gemm, const Chip &chip) {
  Value original = gemm.getMetadata();
  Layout layout = metadataLayout(gemm, gemm.getMmaAttr());
  if (adopt(original, layout, chip))
    return;
  ScalarBuilder b(gemm);
  buildCopyLoop(b, original, standIn(b, gemm.getMetadataMutable()[0], b.getI16Type(), layout));
}

static void anchorAccumulator(GemmOp gemm, const Chip &chip) {
  Value original = gemm.getC();
  Layout layout = accumulatorLayout(gemm, gemm.getMmaAttr());
  Type element = mmaAccumulatorType(gemm);
  if (adopt(original, layout, chip, !gemm.getIsAsync()) &&
      getElementTypeOrSelf(original) == element)
    return;
  ScalarBuilder b(gemm);
  Value accumulator = standIn(b, gemm.getCMutable(), element, layout);
  if (!overwrites(gemm, accumulator))
    buildCopyLoop(b, original, accumulator);
  b.setInsertionPointAfter(gemm);
  buildCopyLoop(b, accumulator, original);
}

std::optional<Layout> scalarGemmLayout(GemmOp gemm, const Chip &chip) {
  auto kernel = gemm->getParentOfType<KernelOp>();
  Value sums = gemm.getC();
  auto isScalar = [&](GemmOp each) { return !mmaRefusal(each, chip).empty(); };
  if (!isa<FragmentType>(sums.getType()) || layoutOf(sums) || pinnedLayoutOf(sums, chip) ||
      spaceOf(gemm.getA()) != Space::Shared || spaceOf(gemm.getB()) != Space::Shared ||
      gemm.getTransposeA() || gemm.getTransposeB() || containsOp(kernel, llvm::IsaPred<ReduceOp>) ||
      !llvm::all_of(collect<GemmOp>(kernel), isScalar))
    return std::nullopt;
  return outerProductLayout(gemm.getM(), gemm.getN(), threadsOf(gemm).size());
}

void reportInstruction(GemmOp gemm, MmaAttr mma, StringRef notWgmma) {
  StringRef instruction = "mma.sync", groups = "warps";
  int64_t groupsM = mma.getWarpsM();
  if (mma.getKind() == MmaKind::Wave) {
    instruction = "MFMA";
    groups = "waves";
  } else if (mma.getKind() == MmaKind::TensorMemory) {
    instruction = "tcgen05";
    groups = "";
  } else if (mma.getKind() == MmaKind::Warpgroup) {
    instruction = "wgmma";
    groups = "warpgroups";
    groupsM /= 4;
  }
  auto onlyIf = [](bool holds, int64_t value) {
    return holds ? std::optional(value) : std::nullopt;
  };
  bool isTf32 = mma.getKind() != MmaKind::Wave && precisionOf(gemm) == Precision::Tf32;
  bool isSplit = mma.getKind() != MmaKind::Wave && precisionOf(gemm) == Precision::Tf32x3;
  remarkAnalysis(gemm, "gemm",
                 "gemm {m}x{n}x{k}: {instruction}[ with {sparsity} sparsity][ in {precision}]"
                 "[ on {groups_m}x{groups_n} {groups}][ on {blocks} blocks]"
                 "[; not wgmma, as {not_wgmma}]",
                 {{"m", gemm.getM()},
                  {"n", gemm.getN()},
                  {"k", gemm.getK()},
                  {"instruction", instruction},
                  {"sparsity", gemm.getMetadata() ? "2:4" : ""},
                  {"precision", isTf32    ? "TF32"
                                : isSplit ? "3xTF32"
                                          : ""},
                  {"groups_m", onlyIf(!groups.empty(), groupsM)},
                  {"groups_n", onlyIf(!groups.empty(), mma.getWarpsN())},
                  {"groups", groups},
                  {"blocks", onlyIf(gemm.getPair(), 2)},
                  {"not_wgmma", instruction == "mma.sync" ? notWgmma : ""}});
}

/// A gemm that its author issues, or puts in tensor memory, has no other instruction to fall back
/// on.
static FailureOr<MmaChoice> choose(GemmOp gemm, const Chip &chip, bool wholeRows) {
  IntegerFacts facts;
  bool isTmem = gemm.isOnTensorMemory();
  std::string reason = isTmem ? tmemGemmRefusal(gemm, chip, facts) : mmaRefusal(gemm, chip);
  if (reason.empty() && isTmem && spaceOf(gemm.getA()) == Space::Fragment)
    reason = nameOf(gemm.getA()) + " is in registers";
  if (reason.empty() && isTmem)
    return MmaChoice{
        MmaAttr::get(gemm.getContext(), MmaKind::TensorMemory, 1, tmemPiecesAlongN(gemm))};
  if (reason.empty()) {
    MmaChoice choice = chooseMma(gemm, chip, facts, wholeRows);
    if (!gemm.getIsAsync() || choice.mma.getKind() == MmaKind::Warpgroup)
      return choice;
    reason = choice.reason;
  }
  return emitError(gemm.getLoc()) << "this gemm cannot use " << (isTmem ? "tcgen05" : "wgmma")
                                  << ", as " << reason
                                  << "; use T.gemm into a fragment to let the compiler choose";
}

LogicalResult anchorGemms(KernelOp kernel, const Chip &chip) {
  SmallVector<GemmOp> gemms = collect<GemmOp>(kernel);
  bool wholeRows =
      llvm::any_of(gemms, [](GemmOp gemm) { return spaceOf(gemm.getA()) == Space::Fragment; }) ||
      llvm::any_of(collect<ReduceOp>(kernel), [](ReduceOp reduce) { return reduce.getDim() == 1; });
  // An accumulator that is left in flight cannot be copied, so those choose their layouts first.
  std::stable_partition(gemms.begin(), gemms.end(), [](GemmOp gemm) { return gemm.getIsAsync(); });
  for (GemmOp gemm : gemms) {
    if (!gemm.getMmaAttr()) {
      FailureOr<MmaChoice> choice = choose(gemm, chip, wholeRows);
      if (failed(choice))
        return failure();
      gemm.setMmaAttr(choice->mma);
      reportInstruction(gemm, choice->mma, choice->reason);
    }
    if (!instructionFor(gemm, gemm.getMmaAttr().getKind()))
      return gemm.emitOpError("names an instruction that ") << chip.name << " does not have";
    if (gemm.isOnTensorMemory())
      continue;
    Value accumulator = gemm.getC();
    anchorOperand(gemm, Operand::A, chip);
    anchorOperand(gemm, Operand::B, chip);
    if (gemm.getMetadata())
      anchorMetadata(gemm, chip);
    anchorAccumulator(gemm, chip);
    if (gemm.getIsAsync() && gemm.getC() != accumulator)
      return emitError(gemm.getLoc())
             << "a gemm that is left in flight needs a whole float32 or int32 fragment that only "
                "its own threads use, with the layout of its other gemms, unlike "
             << nameOf(accumulator) << "; give it an accumulator of its own";
  }
  return success();
}

} // namespace mlir::tile
