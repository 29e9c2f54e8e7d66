# An upgrade of MLIR or of the C library installs headers with their packages' old dates. Ninja then
# keeps the precompiled header, and Clang refuses it. A digest of those headers in every command
# line makes Ninja build again.

# Sets `result` to a digest of the compiler and of the files that `header` includes.
function(digest_of_toolchain result header)
  list(TRANSFORM ARGN PREPEND -I OUTPUT_VARIABLE search)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 ${search} -x c++ -M -MT "" ${header}
    OUTPUT_VARIABLE rule COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "^[^:]*:|\\\\\n" " " rule "${rule}")
  separate_arguments(files UNIX_COMMAND "${rule}")
  list(REMOVE_ITEM files ${header})
  set(facts)
  foreach(file ${CMAKE_CXX_COMPILER} ${files})
    file(TIMESTAMP ${file} time "%s" UTC)
    file(SIZE ${file} size)
    string(APPEND facts "${file} ${time} ${size}\n")
  endforeach()
  string(MD5 digest "${facts}")
  set(${result} ${digest} PARENT_SCOPE)
endfunction()
