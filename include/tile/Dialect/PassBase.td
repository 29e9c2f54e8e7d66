#ifndef TILE_DIALECT_PASSBASE_TD
#define TILE_DIALECT_PASSBASE_TD

include "mlir/Pass/PassBase.td"

class Tile_Pass<string flag> : Pass<flag, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::tile::TileDialect"];
}

#endif // TILE_DIALECT_PASSBASE_TD
