# Each example sees the public headers and the shared library, and nothing else of the project.
find_package(ZLIB REQUIRED)
find_library(LBFGS_LIBRARY lbfgs REQUIRED)

add_library(example_support STATIC support/example.c support/fashion.c)
target_link_libraries(example_support PUBLIC fulgurite m PRIVATE ZLIB::ZLIB)

foreach(name fashion_mnist fashion_cnn fashion_quantized gpt2 gpt2_lora pinn)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE example_support)
endforeach()
target_link_libraries(pinn PRIVATE ${LBFGS_LIBRARY})

# minilm/serve.c is not built here: it needs the library that this one writes.
add_executable(minilm_fine_tune minilm/fine_tune.c minilm/words.c)
target_link_libraries(minilm_fine_tune PRIVATE example_support)

if(TARGET fulgurite_mpi)
    add_executable(fashion_mnist_mpi fashion_mnist_mpi.c)
    target_link_libraries(fashion_mnist_mpi PRIVATE example_support fulgurite_mpi)
endif()

# These see only the library that is compiled from their programs.
fulgurite_add_library(controller THREADS 1 PROGRAMS cartpole/initialize.fg cartpole/act.fg cartpole/update.fg)
add_executable(cartpole cartpole/cartpole.c)
target_link_libraries(cartpole PRIVATE controller m)

fulgurite_add_library(pendulum THREADS 1 PROGRAMS swing_up/initialize.fg swing_up/learn.fg swing_up/steer.fg)
add_executable(swing_up swing_up/swing_up.c)
target_link_libraries(swing_up PRIVATE pendulum m)

fulgurite_add_library(amplifier THREADS 1 AT_MOST count=512 STATE weight_ih weight_hh bias_ih bias_hh head
                      PROGRAMS audio/amplifier.fg)
add_executable(audio audio/audio.c audio/by_hand.c)
target_link_libraries(audio PRIVATE amplifier m)
# The code to compare with is as fast as the compiler can make it. A sanitizer would slow it 70 times.
set_source_files_properties(audio/by_hand.c PROPERTIES COMPILE_OPTIONS
                            "-O3;-march=native;-ffast-math;-ffp-contract=fast;-fno-sanitize=all")
