# One library for each layer, from the bottom up. A layer links, and includes, only those below it.

# Makes Tile<layer> from the sources under lib/<layer>. The other arguments are what it links.
function(add_layer layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  add_library(Tile${layer} STATIC ${sources})
  target_link_libraries(Tile${layer} PUBLIC ${ARGN})
  # Most of a source's cost is the headers and templates that it shares with its neighbours.
  set_target_properties(Tile${layer} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
  target_compile_options(Tile${layer} PRIVATE -Wall -Wextra -Wno-unused-parameter
    -Wno-missing-field-initializers
    -Wno-deprecated-declarations # libstdc++ 12 warns about its own stable_sort
    )
endfunction()

# The same for a layer that works on IR. They all share one precompiled header.
function(add_ir_layer layer)
  add_layer(${layer} ${ARGN})
  add_dependencies(Tile${layer} TileGenerated)
  if(layer STREQUAL Dialect)
    target_precompile_headers(TileDialect PRIVATE ${PROJECT_SOURCE_DIR}/include/tile/Upstream.h)
  else()
    target_precompile_headers(Tile${layer} REUSE_FROM TileDialect)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    target_compile_options(Tile${layer} PRIVATE -fpch-instantiate-templates
      "SHELL:-Xclang -fno-pch-timestamp")
  endif()
endfunction()

add_layer(Layout ${TEGULA_LLVM_LIBRARIES})

add_layer(Target TileLayout)
add_dependencies(TileTarget TileGenerated)

add_ir_layer(Dialect TileTarget
  MLIRBufferizationDialect
  MLIRFuncDialect
  MLIRLinalgDialect
  MLIRMathDialect
  MLIRSCFDialect)

add_ir_layer(Analysis TileDialect)

add_ir_layer(Transforms TileAnalysis
  MLIRArithTransforms
  MLIRBufferizationTransforms
  MLIRLinalgTransforms
  MLIRSCFTransforms
  MLIRTransforms
  MLIRVectorDialect)

add_ir_layer(Conversion TileTransforms
  MLIRAffineDialect
  MLIRArithToLLVM
  MLIRArithToSPIRV
  MLIRControlFlowToLLVM
  MLIRLLVMIRTransforms
  MLIRMathToLLVM
  MLIRMathToSPIRV
  MLIRMathTransforms
  MLIRMemRefTransforms
  MLIRNVVMDialect
  MLIRROCDLDialect
  MLIRReconcileUnrealizedCasts
  MLIRSCFToControlFlow
  MLIRSCFToSPIRV
  MLIRSPIRVSerialization
  MLIRTensorTransforms
  MLIRUBToLLVM)

add_ir_layer(Pipeline TileConversion
  MLIRAffineToStandard
  MLIRArithValueBoundsOpInterfaceImpl
  MLIRBuiltinToLLVMIRTranslation
  MLIRFuncInlinerExtension
  MLIRLLVMToLLVMIRTranslation
  MLIRNVVMToLLVMIRTranslation
  MLIRROCDLToLLVMIRTranslation
  MLIRTensorInferTypeOpInterfaceImpl)

add_ir_layer(Codegen TilePipeline
  MLIRLspServerLib
  MLIROptLib
  MLIRTargetLLVMIRExport)
