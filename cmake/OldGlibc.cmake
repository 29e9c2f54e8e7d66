# Links a module against the older C library in TEGULA_SYSROOT, so that it runs on older systems.
#
# Only the link changes. Objects and archives name no version of glibc, so Debian's MLIR serves as
# it is, given the few functions in OldGlibc.c.

set(TEGULA_SYSROOT "" CACHE PATH "A root with the oldest glibc that the wheel must run on")

function(link_for_old_glibc module)
  if(NOT TEGULA_SYSROOT)
    return()
  endif()
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name
    OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  cmake_path(GET libgcc PARENT_PATH gcc_directory)
  find_library(TEGULA_STATIC_ZSTD libzstd.a REQUIRED)
  target_sources(${module} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/OldGlibc.c)
  # The second directory is for libgcc_s, which is the one library that the root lacks.
  target_link_options(${module} PRIVATE --sysroot=${TEGULA_SYSROOT} -L${TEGULA_SYSROOT}/usr/lib64
    -L/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE} --gcc-install-dir=${gcc_directory})
  # An old system's libstdc++ is too old as well, and manylinux does not promise zstd.
  target_link_options(${module} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL
    ${TEGULA_STATIC_ZSTD})
  target_link_libraries(${module} PRIVATE pthread dl)
endfunction()
