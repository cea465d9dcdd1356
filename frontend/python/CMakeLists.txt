# The wheel's two binaries: the extension and the command. pyproject.toml adds the Python sources.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# The extension holds the layers, with their LLVM and OpenBLAS, and exports none of it: PyTorch has its own.
file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(_native MODULE WITH_SOABI ${native_sources})
target_include_directories(_native SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_native PRIVATE ${FULGURITE_LAYER_TARGETS})
target_link_options(_native PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

if(SKBUILD)
    install(TARGETS _native LIBRARY DESTINATION fulgurite COMPONENT python)
    install(TARGETS fulgurite_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
    install(FILES ${FULGURITE_NOTICES} DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT python)
endif()
