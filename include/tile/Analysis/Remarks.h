// How a pass reports what it chose or declined.
//
//   remarkPassed(loop, "multi-buffered", "loop: {stages} stages of {buffers}[, not {wanted}]",
//                {{"stages", 3}, {"buffers", tiles}, {"wanted", std::nullopt}});
//
// Programs read the name and the fields, which are stable. People read the sentence, which may be
// reworded. A part of it in square brackets is left out if a field in that part has no value.
//
// Remarks go to MLIR's remark engine, where tile-opt's --remarks-filter and Python pick them up.
// A module with `explain` in its `tile.options` also prints them as diagnostics.
//
// tools/write_reference.py reads the calls to list them in docs/reference-remarks.md. So each name
// has one call, in which the name, the sentence and the keys are literals.

#ifndef TILE_ANALYSIS_REMARKS_H
#define TILE_ANALYSIS_REMARKS_H

#include "tile/Upstream.h"

#include <variant>

namespace mlir::tile {

/// A number, a text, a buffer or several buffers. An empty text or optional is no value.
struct RemarkField {
  RemarkField(StringRef key, std::optional<int64_t> number) : key(key) {
    if (number)
      value = *number;
  }
  RemarkField(StringRef key, StringRef text) : key(key) {
    if (!text.empty())
      value = text;
  }
  RemarkField(StringRef key, Value buffer) : key(key), value(buffer) {}
  RemarkField(StringRef key, ArrayRef<Value> buffers) : key(key), value(buffers) {}

  StringRef key;
  std::variant<std::monostate, int64_t, StringRef, Value, ArrayRef<Value>> value;
};

/// Why a pass leaves something alone: a stable word for programs, and a clause for people.
struct Obstacle {
  StringRef cause;
  std::string reason;
};

/// An optimisation was made.
void remarkPassed(Operation *op, StringRef name, StringRef sentence,
                  ArrayRef<RemarkField> fields = {});

/// An optimisation was declined, or something slow was needed.
void remarkMissed(Operation *op, StringRef name, StringRef sentence,
                  ArrayRef<RemarkField> fields = {});

/// A fact, or a choice that is made for every op of a kind.
void remarkAnalysis(Operation *op, StringRef name, StringRef sentence,
                    ArrayRef<RemarkField> fields = {});

/// A remark as programs get it.
struct RecordedRemark {
  Location location;
  /// An object with the `name`, `kind`, `message` and `fields`.
  std::string json;
};

/// Takes all the remarks that are made in a context during its lifetime.
class RemarkRecorder {
public:
  explicit RemarkRecorder(MLIRContext *context);
  RemarkRecorder(const RemarkRecorder &) = delete;
  RemarkRecorder &operator=(const RemarkRecorder &) = delete;
  ~RemarkRecorder();

  ArrayRef<RecordedRemark> remarks() const { return recorded; }

private:
  MLIRContext *context;
  std::vector<RecordedRemark> recorded;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_REMARKS_H
