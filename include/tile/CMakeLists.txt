foreach(layer Dialect Analysis Transforms Conversion Pipeline)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${layer})
endforeach()

set(LLVM_TARGET_DEFINITIONS Dialect/Base.td)
mlir_tablegen(Dialect/Dialect.h.inc -gen-dialect-decls -dialect=tile)
mlir_tablegen(Dialect/Dialect.cpp.inc -gen-dialect-defs -dialect=tile)
mlir_tablegen(Dialect/Enums.h.inc -gen-enum-decls)
mlir_tablegen(Dialect/Enums.cpp.inc -gen-enum-defs)
mlir_tablegen(Dialect/Attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=tile)
mlir_tablegen(Dialect/Attributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=tile)
mlir_tablegen(Dialect/Types.h.inc -gen-typedef-decls -typedefs-dialect=tile)
mlir_tablegen(Dialect/Types.cpp.inc -gen-typedef-defs -typedefs-dialect=tile)

set(LLVM_TARGET_DEFINITIONS Dialect/Interfaces.td)
mlir_tablegen(Dialect/Interfaces.h.inc -gen-op-interface-decls)
mlir_tablegen(Dialect/Interfaces.cpp.inc -gen-op-interface-defs)

set(LLVM_TARGET_DEFINITIONS Dialect/Ops.td)
mlir_tablegen(Dialect/Ops.h.inc -gen-op-decls)
mlir_tablegen(Dialect/Ops.cpp.inc -gen-op-defs)
mlir_tablegen(Dialect/_tile_ops_gen.py -gen-python-op-bindings -bind-dialect=tile)

set(LLVM_TARGET_DEFINITIONS Analysis/Passes.td)
mlir_tablegen(Analysis/Passes.h.inc -gen-pass-decls -name TileAnalysis)

set(LLVM_TARGET_DEFINITIONS Transforms/Passes.td)
mlir_tablegen(Transforms/Passes.h.inc -gen-pass-decls -name TileTransforms)

set(LLVM_TARGET_DEFINITIONS Conversion/Passes.td)
mlir_tablegen(Conversion/Passes.h.inc -gen-pass-decls -name TileConversion)

set(LLVM_TARGET_DEFINITIONS Pipeline/Passes.td)
mlir_tablegen(Pipeline/Passes.h.inc -gen-pass-decls -name TilePipeline)

add_public_tablegen_target(TileGenerated)
