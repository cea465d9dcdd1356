# The libraries that fulgurite is built on. All come from Debian; scripts/install-dependencies lists them.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(OPENBLAS REQUIRED openblas)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

# OpenBLAS is linked statically, so that it can be kept to one thread: see runtime/routines/one_thread.c.
find_library(OPENBLAS_ARCHIVE libopenblas.a HINTS ${OPENBLAS_LIBRARY_DIRS} REQUIRED)
add_library(fulgurite_openblas INTERFACE)
target_include_directories(fulgurite_openblas SYSTEM INTERFACE ${OPENBLAS_INCLUDE_DIRS})
target_link_libraries(fulgurite_openblas INTERFACE ${OPENBLAS_ARCHIVE} -l:libgfortran.so.5 Threads::Threads m)
target_link_options(fulgurite_openblas INTERFACE LINKER:--wrap=openblas_num_threads_env)

# LLVM is linked statically: a process then starts in a third of the time, with half the memory, and
# cannot clash with another LLVM loaded beside it.
function(fulgurite_is_llvm_19 result candidate)
    execute_process(COMMAND ${candidate} --version OUTPUT_VARIABLE version ERROR_QUIET)
    if(NOT version MATCHES "^19\\.")
        set(${result} FALSE PARENT_SCOPE)
    endif()
endfunction()
find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config VALIDATOR fulgurite_is_llvm_19
             DOC "The llvm-config of LLVM 19" REQUIRED)
function(llvm_config variable)
    execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
    separate_arguments(output UNIX_COMMAND "${output}")
    set(${variable} ${output} PARENT_SCOPE)
endfunction()
llvm_config(LLVM_INCLUDE_DIR --includedir)
llvm_config(LLVM_LIBRARIES --link-static --libfiles orcjit x86codegen aarch64codegen)

add_library(fulgurite_llvm INTERFACE)
target_include_directories(fulgurite_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIR})
target_link_libraries(fulgurite_llvm INTERFACE ${LLVM_LIBRARIES} stdc++ z zstd m)
