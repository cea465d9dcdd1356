# What `cmake --install` and CPack deliver. Nothing in it names the prefix, so an installation can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(staged ${PROJECT_BINARY_DIR}/package)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fulgurite)

install(TARGETS fulgurite fulgurite_static fulgurite_command EXPORT fulgurite
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        ARCHIVE COMPONENT development
        RUNTIME COMPONENT command
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/fulgurite TYPE INCLUDE COMPONENT development)
install(DIRECTORY docs/ TYPE DOC COMPONENT development)
foreach(component runtime development command) # each may be installed alone
    install(FILES ${FULGURITE_NOTICES} TYPE DOC COMPONENT ${component})
endforeach()

# find_package(fulgurite)
install(EXPORT fulgurite NAMESPACE fulgurite:: FILE fulguriteTargets.cmake DESTINATION ${cmake_folder}
        COMPONENT development)
write_basic_package_version_file(${staged}/fulguriteConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/fulguriteConfig.cmake cmake/fulguriteLibrary.cmake ${staged}/fulguriteConfigVersion.cmake
        DESTINATION ${cmake_folder} COMPONENT development)
if(TARGET fulgurite_mpi)
    install(TARGETS fulgurite_mpi EXPORT fulgurite_mpi LIBRARY COMPONENT mpi)
    install(EXPORT fulgurite_mpi NAMESPACE fulgurite:: FILE fulguriteMpi.cmake DESTINATION ${cmake_folder}
            COMPONENT mpi)
endif()

# pkg-config
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH to_commands ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_BINDIR})
string(REGEX REPLACE "/$" "" to_libraries ${to_libraries})
list(JOIN FULGURITE_STATIC_LINKS " " static_links)
configure_file(cmake/fulgurite.pc.in ${staged}/fulgurite.pc @ONLY)
install(FILES ${staged}/fulgurite.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)

# The man page
add_custom_command(OUTPUT ${staged}/fulgurite.1
                   COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:fulgurite_command> -DVERSION=${PROJECT_VERSION}
                           -DOUTPUT=${staged}/fulgurite.1 -P ${PROJECT_SOURCE_DIR}/cmake/ManPage.cmake
                   DEPENDS fulgurite_command cmake/ManPage.cmake cmake/fulgurite.1.in
                   COMMENT "Writing the man page"
                   VERBATIM)
add_custom_target(fulgurite_man_page ALL DEPENDS ${staged}/fulgurite.1)
install(FILES ${staged}/fulgurite.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT command)

# The Debian package. A parent project has its own idea of what `cpack` makes.
if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR DEB)
    foreach(component runtime development command) # not mpi, or all its users would have to install MPI
        list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ${PROJECT_NAME} ${component} /)
    endforeach()
    set(CPACK_STRIP_FILES ON)
    set(CPACK_PACKAGE_CONTACT "The fulgurite maintainers" CACHE STRING "The Debian package's maintainer")
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
        "Fulgurite traces a tensor program, differentiates it, and compiles forward, backward\n\
and optimizer into machine code for the CPU: in a running process, or as a library\nthat needs only libc.")
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
    set(CPACK_DEBIAN_PACKAGE_DEPENDS "gcc | c-compiler, binutils, libc6-dev") # `fulgurite compile` links with them
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libopenblas-dev)
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cmake, pkg-config, gcc-aarch64-linux-gnu")
    include(CPack)
endif()
