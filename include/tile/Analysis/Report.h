// How the printing passes write their answers.

#ifndef TILE_ANALYSIS_REPORT_H
#define TILE_ANALYSIS_REPORT_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// The clauses of one remark, which is made at the end of the scope unless there are none.
class Report {
public:
  explicit Report(Operation *op) : op(op) {}
  Report(const Report &) = delete;
  Report &operator=(const Report &) = delete;
  ~Report() {
    if (!clauses.empty())
      emitRemark(op->getLoc()) << llvm::join(clauses, "; ");
  }

  void add(const Twine &clause) { clauses.push_back(clause.str()); }
  void addIf(bool condition, const Twine &clause) {
    if (condition)
      add(clause);
  }
  void addBuffers(StringRef verb, ArrayRef<Value> buffers) {
    addIf(!buffers.empty(), verb + " " + llvm::join(llvm::map_to_vector(buffers, nameOf), ", "));
  }

private:
  Operation *op;
  SmallVector<std::string> clauses;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_REPORT_H
