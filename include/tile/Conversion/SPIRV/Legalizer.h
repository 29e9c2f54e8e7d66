// Rewrites a thread's program as a shader. Each value becomes words, and each pointer an array and
// an offset into it.

#ifndef TILE_CONVERSION_SPIRV_LEGALIZER_H
#define TILE_CONVERSION_SPIRV_LEGALIZER_H

#include "tile/Conversion/SPIRV/Scalar.h"
#include "tile/Conversion/SPIRV/Shader.h"

#include <deque>

namespace mlir::tile {

/// The emitter calls functions of these names for what only a shader can do.
constexpr StringLiteral kThreadCall = "tegula.thread", kBlockCall = "tegula.block",
                        kBarrierCall = "tegula.barrier", kFailCall = "tegula.fail";

class Legalizer {
public:
  /// `launch` is the plan of the function, in which the expansions of Scalar.h have been made.
  Legalizer(Operation *shaders, LLVM::LLVMFuncOp function, const llvm::json::Object &launch);
  LogicalResult run();

private:
  /// A boolean or a float32 stays as it is, a 64-bit integer is two words, and all else is one word
  /// of zero-extended bits. A vector has its elements in turn, and a pointer its offset in bytes.
  using Words = SmallVector<Value, 2>;

  // Legalizer.cpp
  void receiveParameters();
  void findArrays();
  Words wordsOf(ValueRange originals);
  void bind(ValueRange originals, ValueRange given);
  /// Gives the words of the terminator's operands.
  Words rewrite(Block &block);
  void rewrite(Operation &op);
  Words rewriteFor(scf::ForOp loop);
  Words rewriteWhile(scf::WhileOp loop);
  Words rewriteCall(LLVM::CallOp call);
  Scalar opaqueZero() { return Scalar(b, header.back()) >> 31; }
  void reportFailure(Value code);
  void checkThatLoopsRan();

  // Words.cpp
  Words zeroOf(Type type);
  /// The bits of a value as they lie in memory, and back.
  Words toBits(Type type, ArrayRef<Value> values);
  Words fromBits(Type type, ArrayRef<Value> bits);
  /// The same float, of which a driver knows nothing. It may otherwise fuse and reorder at will.
  Value veiled(Value real);
  /// Gives no words for an op that it does not know.
  Words rewriteScalar(Operation *op);
  Words rewriteInteger(Operation *op);

  // Memory.cpp
  struct Place;
  Place placeOf(Value pointer, Type type);
  Words load(LLVM::LoadOp op);
  void store(LLVM::StoreOp op);
  Words rewriteAtomic(Operation *op);

  LLVM::LLVMFuncOp function;
  const llvm::json::Object &launch;
  ScalarBuilder b;
  Shader shader;
  std::deque<WordArray> arrays;
  WordArray parameters{WordArray::Kind::Uniform, 0}, status{WordArray::Kind::Storage, 1};
  /// The grid's origin, and the first of the codes by which this kernel reports a failure.
  SmallVector<Value> header;
  DenseMap<Value, WordArray *> arrayOf;
  DenseMap<Value, Words> words;
  bool hasFailed = false;
};

} // namespace mlir::tile

#endif // TILE_CONVERSION_SPIRV_LEGALIZER_H
