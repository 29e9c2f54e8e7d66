// The steps of layout inference, in the order in which they run.

#ifndef TILE_TRANSFORMS_LAYOUT_LAYOUTS_H
#define TILE_TRANSFORMS_LAYOUT_LAYOUTS_H

#include "tile/Analysis/Integers.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// Keeps gemms that ask for three TF32 products from the instructions that would make only one.
LogicalResult splitFloat32Gemms(KernelOp kernel, const Chip &chip);
/// Puts the accumulators of plain gemms in tensor memory where the chip can, and sends every copy
/// to or from there through a fragment with the layout that its instructions have.
LogicalResult anchorTensorMemory(KernelOp kernel, const Chip &chip);
/// Makes sure that only one range of threads uses each fragment.
LogicalResult confineFragmentsToRoles(KernelOp kernel);
/// Chooses each gemm's instruction and gives its fragments the layouts that it needs. A fragment
/// that cannot have that layout is copied to one that can.
LogicalResult anchorGemms(KernelOp kernel, const Chip &chip);

/// For a gemm without a matrix instruction: a layout of its sums that takes few loads of its
/// operands, if nothing else in the kernel asks for another.
std::optional<Layout> scalarGemmLayout(GemmOp gemm, const Chip &chip);

/// Makes the remark that names the matrix instruction of `gemm`.
void reportInstruction(GemmOp gemm, MmaAttr mma, StringRef notWgmma = "");

/// Shifts the loops over long rows that start anywhere, so that their runs are aligned. It takes
/// either those that use fragments or those that do not.
void peelEdges(KernelOp kernel, const Chip &chip, bool withFragments);

/// Gives a layout to every other fragment, and to every loop that touches a fragment.
void solveFragmentLayouts(KernelOp kernel, const Chip &chip);

/// Shrinks the partial results of reductions to one register for each of a thread's results.
void foldPartials(KernelOp kernel);

/// Changes the layout of a loop that stores a fragment in halves of sectors.
void fillSectors(KernelOp kernel, const Chip &chip);

/// Converts a fragment's layout, or sends it through shared memory, where its registers cannot
/// serve a use.
LogicalResult repairFragmentUses(KernelOp kernel, const Chip &chip);

/// Leaves each scan what registers and shuffles can do, and joins the rest in shared memory.
void splitScans(KernelOp kernel, const Chip &chip);

/// Swizzles a shared buffer if it is read across its rows, unless its author has laid it out.
void inferSharedLayout(AllocOp alloc, const Chip &chip);
void inferSharedLayouts(KernelOp kernel, const Chip &chip);

/// For a loop that touches no fragment.
Layout chooseLayout(ParallelOp loop, const Chip &chip, IntegerFacts &facts);

void setLayout(Value fragment, const Layout &layout);
void setLayout(ParallelOp loop, const Layout &layout);
SmallVector<ElementAccess> fragmentAccessesIn(Operation *op);

bool isWholeWarpgroups(ThreadRange threads);
/// A loop that uses registers is unrolled in full, which only so many iterations of a thread allow.
constexpr int64_t kMostUnrolledIterations = 2048;
bool isTooLongToUnroll(ParallelOp loop);
/// Whether registers can serve this access of a loop with the given layout.
bool isServedByRegisters(ParallelOp loop, const Layout &loopLayout, const ElementAccess &access);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_LAYOUT_LAYOUTS_H
