# One program holds every Check suite; each source file registers its own (see support/test.h).
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.c support/*.c support/*.cpp)
add_executable(fulgurite_tests ${sources})
target_include_directories(fulgurite_tests PRIVATE .)
target_compile_definitions(fulgurite_tests PRIVATE FULGURITE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(fulgurite_tests PRIVATE ${FULGURITE_LAYER_TARGETS} PkgConfig::CHECK)
add_test(NAME suites COMMAND fulgurite_tests)
add_dependencies(fulgurite_tests fulgurite_command)
target_compile_definitions(fulgurite_tests PRIVATE FULGURITE_COMMAND="$<TARGET_FILE:fulgurite_command>")
target_compile_definitions(fulgurite_tests PRIVATE
    FULGURITE_ENCODE_ONNX="'${PROTOC_C}' --encode=onnx.ModelProto -I'${PROJECT_BINARY_DIR}/onnx' onnx.proto")

fulgurite_add_library(learner THREADS 1 PROGRAMS codegen/library/act.fg codegen/library/update.fg)
fulgurite_add_library(wide SHARED BACKWARD PROGRAMS codegen/library/wide.fg)
target_link_libraries(fulgurite_tests PRIVATE learner wide)

# The target op_files rewrites include/fulgurite/ops.h and docs/ops.md from the op table.
add_executable(write_op_files tools/write_op_files.c support/op_files.c)
target_include_directories(write_op_files PRIVATE .)
target_compile_definitions(write_op_files PRIVATE FULGURITE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(write_op_files PRIVATE ${FULGURITE_LAYER_TARGETS})
add_custom_target(op_files write_op_files)

if(FULGURITE_SANITIZE MATCHES fuzzer)
    add_subdirectory(fuzz)
endif()
target_compile_definitions(fulgurite_tests PRIVATE FULGURITE_C_COMPILER="${CMAKE_C_COMPILER}"
                                                   FULGURITE_CXX_COMPILER="${CMAKE_CXX_COMPILER}")
if(FULGURITE_EXAMPLES)
    add_dependencies(fulgurite_tests audio cartpole fashion_mnist fashion_cnn fashion_quantized gpt2 pinn
        minilm_fine_tune swing_up)
    target_compile_definitions(fulgurite_tests PRIVATE FULGURITE_EXAMPLES="${PROJECT_BINARY_DIR}/examples")
endif()

if(TARGET fulgurite_mpi AND FULGURITE_EXAMPLES AND MPIEXEC_EXECUTABLE)
    add_dependencies(fulgurite_tests fashion_mnist_mpi)
    target_compile_definitions(fulgurite_tests PRIVATE FULGURITE_MPIRUN="${MPIEXEC_EXECUTABLE}")
endif()

add_executable(cpp_header frontend/cpp_header.cpp)
target_link_libraries(cpp_header PRIVATE fulgurite)
add_test(NAME cpp_header COMMAND cpp_header)

# Tests of the project as a whole.
set(project_tests ${CMAKE_CURRENT_SOURCE_DIR}/project)
if(FULGURITE_SANITIZE)
    set(example_flags -fsanitize=${FULGURITE_SANITIZE})
endif()
add_test(NAME documentation
         COMMAND ${project_tests}/documentation.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
                 ${CMAKE_C_COMPILER} ${example_flags})
add_test(NAME compatibility
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compatibility/check.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
                 ${CMAKE_C_COMPILER} ${example_flags})
add_test(NAME exports
         COMMAND ${project_tests}/exports.sh ${PROJECT_SOURCE_DIR} $<TARGET_FILE:fulgurite>
                 ${CMAKE_C_COMPILER} ${CMAKE_CXX_COMPILER})
foreach(layer runtime trace passes codegen frontend)
    list(APPEND layers ${layer} "-I$<JOIN:$<TARGET_PROPERTY:fulgurite_${layer},INCLUDE_DIRECTORIES>,|-I>"
         "$<JOIN:$<TARGET_OBJECTS:fulgurite_${layer}>,|>")
endforeach()
add_test(NAME layering COMMAND ${project_tests}/layering.sh ${PROJECT_SOURCE_DIR} ${CMAKE_C_COMPILER} ${layers})
if(NOT FULGURITE_SANITIZE)
    add_test(NAME page COMMAND ${project_tests}/page.sh $<TARGET_FILE:fulgurite_command>)
    set_tests_properties(page PROPERTIES SKIP_RETURN_CODE 77)
endif()
if(FULGURITE_INSTALL AND PROJECT_IS_TOP_LEVEL AND NOT FULGURITE_SANITIZE)
    foreach(way fetch package)
        add_test(NAME install_${way}
                 COMMAND ${project_tests}/install.sh ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    endforeach()
endif()

# No test may touch the user's cache of compiled code. Keep this last.
get_directory_property(all_tests TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT FULGURITE_CACHE_MEGABYTES=0)
