# libFuzzer targets, for the `fuzz` preset. scripts/fuzz builds and runs them.
function(fulgurite_fuzzer name)
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

fulgurite_fuzzer(onnx ${FULGURITE_LAYER_TARGETS})
fulgurite_fuzzer(parser ${FULGURITE_LAYER_TARGETS})
fulgurite_fuzzer(safetensors fulgurite_runtime)
