cmake_minimum_required(VERSION 3.25)

# Clang's precompiled headers cut the cost of a source file from half a minute to seconds.
# The build back end always sets CXX, so only CMAKE_CXX_COMPILER chooses another compiler.
if(NOT DEFINED CMAKE_CXX_COMPILER)
  find_program(TEGULA_CLANG NAMES clang++-22)
  if(TEGULA_CLANG)
    set(CMAKE_CXX_COMPILER ${TEGULA_CLANG})
  endif()
endif()

project(Tegula LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A precompiled header names its sources by absolute paths, so checkouts must not share one through
# CCACHE_BASEDIR.
find_program(TEGULA_CCACHE ccache)
if(TEGULA_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${TEGULA_CCACHE})
endif()

include(cmake/FindStaticMLIR.cmake)
include(cmake/OldGlibc.cmake)
include(cmake/ToolchainDigest.cmake)

include_directories(include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)
add_compile_options(-ffunction-sections -fdata-sections)
digest_of_toolchain(toolchain ${PROJECT_SOURCE_DIR}/include/tile/Upstream.h
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
add_compile_definitions(TEGULA_TOOLCHAIN=${toolchain})

add_subdirectory(include/tile)
add_subdirectory(lib)
add_subdirectory(lib/Bindings)
