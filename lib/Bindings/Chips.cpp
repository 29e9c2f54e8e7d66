#include "Chips.h"

#include "tile/Target/MatrixInstruction.h"
#include "tile/Target/Occupancy.h"
#include "tile/Target/Tiles.h"

#include "llvm/ADT/Sequence.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::tile;

static const char *vendorName(Vendor vendor) {
  return std::array{"cpu", "nvidia", "amd", "spirv"}[static_cast<size_t>(vendor)];
}

static const char *engineName(MatrixEngine engine) {
  return std::array{"warp", "warpgroup", "tmem", "wave"}[static_cast<size_t>(engine)];
}

static nb::dict describe(const MatrixInstruction &instruction) {
  nb::dict row;
  row["engine"] = engineName(instruction.engine);
  row["operands"] = formatName(instruction.operands).str();
  row["sums"] = formatName(instruction.sums).str();
  row["shape"] = nb::make_tuple(instruction.m, instruction.n, instruction.k);
  row["widest"] = instruction.widest;
  row["is_scaled"] = instruction.isScaled;
  return row;
}

static nb::dict describe(const Chip &chip) {
  nb::list features, instructions;
  for (unsigned number : llvm::seq(kNumFeatures))
    if (auto feature = static_cast<Feature>(number); chip.has(feature))
      features.append(featureName(feature).str());
  for (const MatrixInstruction &instruction : MatrixInstruction::all())
    if (chip.has(instruction.feature))
      instructions.append(describe(instruction));
  nb::dict row;
  row["name"] = chip.name.str();
  row["vendor"] = vendorName(chip.vendor);
  row["version"] = chip.version;
  row["is_portable"] = chip.isPortable;
  row["is_default"] = chip.isDefault;
  row["features"] = features;
  row["instructions"] = instructions;
  row["processors"] = chip.processors;
  row["shared_bytes"] = chip.sharedBytes;
  row["shared_banks"] = chip.sharedBanks;
  row["tensor_memory_columns"] = chip.hasTensorMemory() ? kTmemColumns : 0;
  row["warp_size"] = chip.warpSize;
  return row;
}

void bindChips(nb::module_ &module) {
  module.def("chips", [] {
    nb::list rows;
    for (const Chip &chip : Chip::all())
      rows.append(describe(chip));
    return rows;
  });

  module.def("gemm_tile", [](const std::string &name, int64_t bytes, bool isFloat, bool isExact,
                             int64_t rows, int64_t columns, double workers) {
    const Chip *chip = Chip::named(name);
    if (!chip || bytes < 1)
      throw nb::value_error("a tile is for a chip, and for elements that have bytes");
    GemmTile tile = chooseGemmTile(*chip, {bytes, isFloat, isExact, rows, columns, workers});
    return nb::make_tuple(tile.m, tile.n, tile.k, tile.stages, tile.threads);
  });

  module.def("row_tile", [](int64_t width, int64_t bytes) {
    RowTile tile = chooseRowTile(width, bytes);
    return nb::make_tuple(tile.rows, tile.columns, tile.threads);
  });

  module.def("occupancy", [](const std::string &name, int64_t threads, int64_t registers,
                             int64_t sharedBytes, int64_t barriers, int64_t tmemColumns) {
    const Chip *chip = Chip::named(name);
    if (!chip || !chip->isGpu() || threads < 1)
      throw nb::value_error("occupancy is that of a block with threads, on a GPU");
    Occupancy occupancy =
        Occupancy::of(*chip, {threads, registers, sharedBytes, barriers, tmemColumns});
    return nb::make_tuple(occupancy.blocks, occupancy.describe(*chip));
  });
}
