# Finds MLIR 22 and makes its targets link LLVM statically.

find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "Tegula needs MLIR 22, which was not found.\n"
    "On Debian or Ubuntu, run tools/install-toolchain.sh, or:\n"
    "  apt-get install libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools clang-22 lld-22 "
    "libzstd-dev zlib1g-dev\n"
    "For another installation, set MLIR_DIR to its lib/cmake/mlir.")
endif()

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})

# Distributions make MLIR's archives depend on the shared LLVM, which a wheel cannot carry.
foreach(library IN LISTS MLIR_ALL_LIBS)
  if(TARGET ${library})
    get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
    if(dependencies)
      list(REMOVE_ITEM dependencies LLVM "$<LINK_ONLY:LLVM>")
      set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${dependencies}")
    endif()
  endif()
endforeach()

llvm_map_components_to_libnames(TEGULA_LLVM_LIBRARIES
  nvptxcodegen nvptxdesc nvptxinfo amdgpucodegen amdgpudesc amdgpuinfo amdgpuasmparser
  nativecodegen orcjit passes linker irreader frontendopenmp supportlsp)
