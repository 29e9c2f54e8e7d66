// Compute shaders in the SPIR-V dialect, whose headers take long to compile and so stay behind
// this.

#ifndef TILE_CONVERSION_SPIRV_SHADER_H
#define TILE_CONVERSION_SPIRV_SHADER_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// A shader has no pointers. All its memory is in arrays of unsigned words.
struct WordArray {
  enum class Kind : uint8_t { Uniform, Storage, Workgroup, Private };

  Kind kind = Kind::Storage;
  /// Only for those that the host binds.
  int64_t binding = 0;
  /// Zero for storage, whose length the host gives.
  int64_t bytes = 0;
  bool isWritten = false;
  /// Whether its elements are vectors of four words. A store to a part of one may write all of it.
  bool hasQuads = true;
  Value variable;
};

/// An empty `spirv.module` at the end of `module`.
Operation *createShaderModule(ModuleOp module);
/// Converts the arithmetic and the control flow that the shaders were written with.
LogicalResult finishShaderModule(Operation *shaders);
/// The `spirv.module` in `module`, serialized or as text.
FailureOr<std::string> writeShaders(ModuleOp module, bool asBinary);

/// Writes one entry point, at the builder's place.
class Shader {
public:
  Shader(Operation *shaders, ScalarBuilder &b, StringRef name, int64_t threads);

  Value threadIndex() const { return thread; }
  Value blockIndex(int64_t dim) const { return blocks[dim]; }
  void declare(WordArray &array);

  /// `index` counts vectors if the access is of a whole one, and otherwise words.
  SmallVector<Value> load(const WordArray &array, Value index, int64_t count);
  void store(const WordArray &array, Value index, ValueRange words);
  /// These two give the old word.
  Value update(const WordArray &array, Value index, LLVM::AtomicBinOp operation, Value operand);
  Value compareExchange(const WordArray &array, Value index, Value expected, Value desired);
  void barrier(bool ordersStorage);

private:
  Value pointerTo(const WordArray &array, ValueRange indices);
  Value pointerToWord(const WordArray &array, Value index);

  ScalarBuilder &b;
  Operation *function;
  Value thread;
  SmallVector<Value, 3> blocks;
  int64_t arrays = 0;
};

} // namespace mlir::tile

#endif // TILE_CONVERSION_SPIRV_SHADER_H
