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

if(TARGET fulgurite_mpi)
    add_executable(fashion_mnist_mpi fashion_mnist_mpi.c)
    target_link_libraries(fashion_mnist_mpi PRIVATE example_support fulgurite_mpi)
endif()

# This one sees only the library that is compiled from its programs.
fulgurite_add_library(controller THREADS 1 PROGRAMS cartpole/initialize.fg cartpole/act.fg cartpole/update.fg)
add_executable(cartpole cartpole/cartpole.c)
target_link_libraries(cartpole PRIVATE controller m)
