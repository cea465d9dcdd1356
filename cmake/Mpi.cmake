# libfulgurite_mpi, which is built where MPI is installed. Nothing else links MPI, and it links nothing else.
set(FULGURITE_MPI AUTO CACHE STRING "Build libfulgurite_mpi: ON, OFF, or AUTO for wherever MPI is found")

# The command looks for it beside itself, and in its installation.
include(GNUInstallDirs)
file(RELATIVE_PATH from_commands ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(fulgurite_command PRIVATE FULGURITE_TO_LIBRARIES="${from_commands}"
                                                     FULGURITE_MPI_LIBRARY="libfulgurite_mpi.so.${PROJECT_VERSION_MAJOR}")

if(FULGURITE_MPI STREQUAL AUTO)
    find_package(MPI QUIET COMPONENTS C)
elseif(FULGURITE_MPI)
    find_package(MPI REQUIRED COMPONENTS C)
endif()
if(NOT FULGURITE_MPI OR NOT MPI_C_FOUND)
    return()
endif()

add_library(fulgurite_mpi SHARED runtime/distributed/mpi/transport.c)
add_library(fulgurite::mpi ALIAS fulgurite_mpi)
target_include_directories(fulgurite_mpi PRIVATE include ${PROJECT_BINARY_DIR}/layers/runtime)
target_link_libraries(fulgurite_mpi PRIVATE MPI::MPI_C)
target_link_options(fulgurite_mpi PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports_mpi.map")
set_target_properties(fulgurite_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                               EXPORT_NAME mpi)
if(NOT FULGURITE_INSTALL AND NOT PROJECT_IS_TOP_LEVEL)
    set_target_properties(fulgurite_mpi PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
