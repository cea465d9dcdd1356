cmake_minimum_required(VERSION 3.25)
project(fulgurite VERSION 0.2.0 LANGUAGES C CXX DESCRIPTION "A tracing compiler for tensor programs")

option(FULGURITE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FULGURITE_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(FULGURITE_INSTALL "Add the rules for installing" ${PROJECT_IS_TOP_LEVEL})
option(FULGURITE_PYTHON "Build the Python package's extension, as `pip install .` does" OFF)
option(FULGURITE_WERROR "Treat warnings as errors" OFF)
set(FULGURITE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Flags.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Onnx.cmake)
include(cmake/Notices.cmake)
include(cmake/Layers.cmake)
include(cmake/Embed.cmake)
include(cmake/fulguriteLibrary.cmake)

# Each layer sees itself and the layers above it in this list, and no others.
fulgurite_layer(runtime EXCLUDE "/runtime/distributed/mpi/" LINKS Threads::Threads PkgConfig::JANSSON PkgConfig::XXHASH
                fulgurite_openblas m)
# These pass vectors only to functions that are always inlined.
set_source_files_properties(runtime/routines/fourier_f32.c runtime/routines/fourier_f64.c
                            PROPERTIES COMPILE_OPTIONS -Wno-psabi)
fulgurite_layer(trace)
fulgurite_layer(passes)
fulgurite_layer(codegen LINKS fulgurite_llvm)
fulgurite_layer(frontend EXCLUDE "/frontend/(command|python)/" LINKS fulgurite_onnx_messages)
target_sources(fulgurite_frontend PRIVATE ${FULGURITE_ONNX_SOURCE})
# What each compiled library is built with.
fulgurite_embed_table(fulgurite_codegen carried
                      codegen/library/link.sh include/fulgurite/base.h
                      runtime/image.h runtime/schedule.h runtime/schedule.c runtime/pool.h runtime/pool.c
                      runtime/cores.h runtime/cores.c runtime/size_operations.h runtime/padding.h runtime/padding.c
                      runtime/standalone/standalone.h runtime/standalone/call.c
                      runtime/standalone/state.h runtime/standalone/load.c runtime/standalone/save.c
                      runtime/standalone/excerpt.h runtime/standalone/excerpt.c
                      runtime/routines/routines.h runtime/routines/sort.c runtime/routines/lapack.c
                      runtime/routines/openblas.h runtime/routines/openblas.c
                      include/fulgurite/array.h runtime/routines/extern.h runtime/routines/extern.c
                      runtime/routines/fourier.h runtime/routines/fourier.c
                      runtime/routines/fourier_vectors.h runtime/routines/fourier_lanes.h
                      runtime/routines/fourier_f32.c runtime/routines/fourier_f64.c)
fulgurite_embed(fulgurite_codegen ${PROJECT_BINARY_DIR}/openblas-notice)
fulgurite_embed(fulgurite_frontend frontend/inspect/page.css frontend/inspect/page.js)

add_library(fulgurite SHARED)
add_library(fulgurite::fulgurite ALIAS fulgurite)
target_link_libraries(fulgurite PRIVATE ${FULGURITE_LAYER_TARGETS})
target_include_directories(fulgurite PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_options(fulgurite PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
set_target_properties(fulgurite PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                           LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)

# The command holds the layers itself: with no library to load, it starts sooner.
file(GLOB command_sources CONFIGURE_DEPENDS frontend/command/*.c)
add_executable(fulgurite_command ${command_sources})
add_executable(fulgurite::command ALIAS fulgurite_command)
target_link_libraries(fulgurite_command PRIVATE ${FULGURITE_LAYER_TARGETS})
set_target_properties(fulgurite_command PROPERTIES OUTPUT_NAME fulgurite EXPORT_NAME command)

include(cmake/Static.cmake)
include(cmake/Mpi.cmake)

if(FULGURITE_INSTALL)
    include(cmake/Install.cmake)
elseif(NOT PROJECT_IS_TOP_LEVEL) # a parent project builds only what it uses
    set_target_properties(fulgurite fulgurite_static fulgurite_command PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(FULGURITE_PYTHON)
    add_subdirectory(frontend/python)
endif()

if(FULGURITE_EXAMPLES)
    add_subdirectory(examples)
endif()

if(FULGURITE_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
