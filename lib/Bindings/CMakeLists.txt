# One library holds LLVM, the compiler, and three Python modules: two of MLIR's, and our `_core`.
# Another, `_launcher`, repeats launches, runs CPU kernels on threads, and holds none of LLVM.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

function(find_python_package_directory result package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(list(u.find_spec('${package}').submodule_search_locations)[0])"
    OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${directory} PARENT_SCOPE)
endfunction()

find_python_package_directory(nanobind_package nanobind)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_package}/cmake)

set(upstream ${MLIR_CMAKE_DIR}/../../../src/python)
if(NOT EXISTS ${upstream}/MLIRPythonExtension.Core)
  find_python_package_directory(mlir_package mlir)
  set(upstream ${mlir_package}/src/python)
endif()

file(GLOB upstream_sources
  ${upstream}/MLIRPythonExtension.Core/*.cpp
  ${upstream}/MLIRPythonExtension.MLIRPythonSupport/*.cpp
  ${upstream}/MLIRPythonExtension.Dialects.Linalg.Nanobind/*.cpp)

nanobind_add_module(_mlir NB_DOMAIN tegula NOSTRIP
  Chips.cpp DialectClasses.cpp Layouts.cpp Module.cpp ${upstream_sources})
target_compile_definitions(_mlir PRIVATE
  MLIR_PYTHON_PACKAGE_PREFIX=tegula._mlir. MLIR_BINDINGS_PYTHON_DOMAIN=tegula)
target_include_directories(_mlir SYSTEM PRIVATE ${Python_INCLUDE_DIRS} ${NB_DIR}/include)
target_link_libraries(_mlir PRIVATE TileCodegen
  MLIRCAPIDebug MLIRCAPIFunc MLIRCAPIIR MLIRCAPIInterfaces MLIRCAPILinalg MLIRCAPITransforms)

# Hiding LLVM's symbols lets the module share a process with Triton or JAX.
target_link_options(_mlir PRIVATE LINKER:--gc-sections LINKER:--as-needed LINKER:--build-id
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# With a domain of its own, no exception crosses between two copies of the C++ runtime.
nanobind_add_module(_launcher NB_DOMAIN tegula_launcher NOMINSIZE
  CpuThreads.cpp Launcher.cpp Signature.cpp)
target_include_directories(_launcher SYSTEM PRIVATE ${Python_INCLUDE_DIRS} ${NB_DIR}/include)

find_program(TEGULA_LLD NAMES ld.lld HINTS ${LLVM_TOOLS_BINARY_DIR})
foreach(module _mlir _launcher)
  if(TEGULA_LLD AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    target_link_options(${module} PRIVATE --ld-path=${TEGULA_LLD} LINKER:--strip-debug)
  endif()
  link_for_old_glibc(${module})
endforeach()

set(package tegula/_mlir)
install(TARGETS _mlir _launcher LIBRARY DESTINATION ${package}/_mlir_libs)
foreach(group Core.Python Core.Python.Extras
    Dialects.builtin Dialects.builtin.ops_gen Dialects.func Dialects.func.ops_gen
    Dialects.arith Dialects.arith.ops_gen Dialects.math Dialects.math.ops_gen
    Dialects.scf Dialects.scf.ops_gen Dialects.memref Dialects.memref.ops_gen
    Dialects.tensor Dialects.tensor.ops_gen Dialects.linalg Dialects.linalg.ops_gen
    Dialects.complex Dialects.complex.ops_gen) # The linalg module imports the complex one.
  install(DIRECTORY ${upstream}/MLIRPythonSources.${group}/ DESTINATION ${package}
    FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE PATTERN _mlir EXCLUDE
    PATTERN ir.py EXCLUDE)
endforeach()
# Upstream's `ir.py` imports NumPy, which would be a third of the time to import Tegula.
file(READ ${upstream}/MLIRPythonSources.Core.Python/ir.py ir_source)
string(REPLACE "import numpy as np" "from tegula import _lazy_numpy as np" ir_source "${ir_source}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ir.py "${ir_source}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ir.py DESTINATION ${package})
install(FILES _mlirDialectsLinalg.py DESTINATION ${package}/_mlir_libs)
install(FILES ${PROJECT_BINARY_DIR}/include/tile/Dialect/_tile_ops_gen.py
  DESTINATION ${package}/dialects)

# AMD's math and printing go into the package, so that compiling for its chips needs no ROCm.
find_path(TEGULA_AMD_LIBRARIES ocml.bc PATH_SUFFIXES amdgcn/bitcode
  PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE} /opt/rocm)
if(TEGULA_AMD_LIBRARIES)
  install(FILES ${TEGULA_AMD_LIBRARIES}/ocml.bc ${TEGULA_AMD_LIBRARIES}/ockl.bc
    DESTINATION ${package}/_mlir_libs/amdgcn)
  install(FILES /usr/share/doc/rocm-device-libs/copyright OPTIONAL
    DESTINATION ${package}/_mlir_libs/amdgcn)
else()
  message(WARNING "Without rocm-device-libs, kernels for AMD's chips have no math and no printing.")
endif()
