#include "tile/Target/MatrixInstruction.h"

namespace mlir::tile {

using enum Feature;
using enum MatrixEngine;
using enum NumberFormat;

// clang-format off
static constexpr MatrixInstruction kInstructions[] = {
  // feature        engine        operands  sums m    n   widest k transposes spelling, isScaled
  {MmaSync,         Warp,         F16,      F32, 16,  8,  8,   8},
  {MmaSync,         Warp,         S8,       S32, 8,   8,  8,   16},
  {MmaSync,         Warp,         U8,       S32, 8,   8,  8,   16},
  {MmaSyncDeep,     Warp,         TF32,     F32, 16,  8,  8,   8},
  {MmaSyncDeep,     Warp,         F16,      F32, 16,  8,  8,   16},
  {MmaSyncDeep,     Warp,         BF16,     F32, 16,  8,  8,   16},
  {MmaSyncDeep,     Warp,         S8,       S32, 16,  8,  8,   32},
  {MmaSyncDeep,     Warp,         U8,       S32, 16,  8,  8,   32},
  {MmaSyncF64,      Warp,         F64,      F64, 16,  8,  8,   8},
  {MmaSyncFp8,      Warp,         E4M3,     F32, 16,  8,  8,   32},
  {MmaSyncFp8,      Warp,         E5M2,     F32, 16,  8,  8,   32},

  {Wgmma,           Warpgroup,    TF32,     F32, 64,  8,  256, 8},
  {Wgmma,           Warpgroup,    F16,      F32, 64,  8,  256, 16, true},
  {Wgmma,           Warpgroup,    BF16,     F32, 64,  8,  256, 16, true},
  {Wgmma,           Warpgroup,    E4M3,     F32, 64,  8,  256, 32},
  {Wgmma,           Warpgroup,    E5M2,     F32, 64,  8,  256, 32},
  {Wgmma,           Warpgroup,    S8,       S32, 64,  16, 256, 32},
  {Wgmma,           Warpgroup,    U8,       S32, 64,  16, 256, 32},

  {Tcgen05,         TensorMemory, TF32,     F32, 128, 16, 256, 8,  false, "tf32"},
  {Tcgen05,         TensorMemory, F16,      F32, 128, 16, 256, 16, true,  "f16"},
  {Tcgen05,         TensorMemory, BF16,     F32, 128, 16, 256, 16, true,  "f16"},
  {Tcgen05,         TensorMemory, E4M3,     F32, 128, 16, 256, 32, true,  "f8f6f4"},
  {Tcgen05,         TensorMemory, E5M2,     F32, 128, 16, 256, 32, true,  "f8f6f4"},
  {Tcgen05Int8,     TensorMemory, S8,       S32, 128, 16, 256, 32, true,  "i8"},
  {Tcgen05Int8,     TensorMemory, U8,       S32, 128, 16, 256, 32, true,  "i8"},
  {Tcgen05,         TensorMemory, E4M3,     F32, 128, 16, 256, 32, true,
   "mxf8f6f4.block_scale.scale_vec::1X", true},
  {Tcgen05,         TensorMemory, E5M2,     F32, 128, 16, 256, 32, true,
   "mxf8f6f4.block_scale.scale_vec::1X", true},
  {Tcgen05,         TensorMemory, E2M1,     F32, 128, 16, 256, 64, false,
   "mxf4.block_scale.scale_vec::2X", true},

  {Mfma,            Wave,         F32,      F32, 16,  16, 16,  4,  false, "f32.16x16x4f32"},
  {Mfma,            Wave,         F16,      F32, 16,  16, 16,  16, false, "f32.16x16x16f16"},
  {Mfma,            Wave,         BF16,     F32, 16,  16, 16,  16, false, "f32.16x16x16bf16.1k"},
  {MfmaShallowInt8, Wave,         S8,       S32, 16,  16, 16,  16, false, "i32.16x16x16i8"},
  {MfmaInt8,        Wave,         S8,       S32, 16,  16, 16,  32, false, "i32.16x16x32.i8"},
  {MfmaDoubleDepth, Wave,         F16,      F32, 16,  16, 16,  32, false, "f32.16x16x32.f16"},
  {MfmaDoubleDepth, Wave,         BF16,     F32, 16,  16, 16,  32, false, "f32.16x16x32.bf16"},
  {MfmaDoubleDepth, Wave,         S8,       S32, 16,  16, 16,  64, false, "i32.16x16x64.i8"},
  {MfmaFnuz,        Wave,         E4M3Fnuz, F32, 16,  16, 16,  32, false, "f32.16x16x32.fp8.fp8"},
  {MfmaFnuz,        Wave,         E5M2Fnuz, F32, 16,  16, 16,  32, false, "f32.16x16x32.bf8.bf8"},
  {MfmaFp8,         Wave,         E4M3,     F32, 16,  16, 16,  32, false, "f32.16x16x32.fp8.fp8"},
  {MfmaFp8,         Wave,         E5M2,     F32, 16,  16, 16,  32, false, "f32.16x16x32.bf8.bf8"},
};
// clang-format on

static std::pair<StringRef, int64_t> nameAndBits(NumberFormat format) {
  switch (format) {
  case F64:
    return {"f64", 64};
  case F32:
    return {"f32", 32};
  case TF32:
    return {"tf32", 32};
  case F16:
    return {"f16", 16};
  case BF16:
    return {"bf16", 16};
  case E4M3:
    return {"e4m3", 8};
  case E5M2:
    return {"e5m2", 8};
  case E4M3Fnuz:
    return {"e4m3fnuz", 8};
  case E5M2Fnuz:
    return {"e5m2fnuz", 8};
  case E2M1:
    return {"e2m1", 4};
  case S32:
    return {"s32", 32};
  case S8:
    return {"s8", 8};
  case U8:
    return {"u8", 8};
  }
  llvm_unreachable("unknown format");
}

StringRef formatName(NumberFormat format) { return nameAndBits(format).first; }

int64_t storedBits(NumberFormat format) { return nameAndBits(format).second; }

ArrayRef<MatrixInstruction> MatrixInstruction::all() { return kInstructions; }

const MatrixInstruction *MatrixInstruction::find(const Chip &chip, MatrixEngine engine,
                                                 NumberFormat operands, bool isScaled) {
  const MatrixInstruction *deepest = nullptr;
  for (const MatrixInstruction &row : kInstructions)
    if (chip.has(row.feature) && row.engine == engine && row.operands == operands &&
        row.isScaled == isScaled && (!deepest || row.k > deepest->k))
      deepest = &row;
  return deepest;
}

} // namespace mlir::tile
