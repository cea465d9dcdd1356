# One program holds every Check suite; each source file registers its own (see support/test.h).
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.c support/*.c)
add_executable(fulgurite_tests ${sources})
target_include_directories(fulgurite_tests PRIVATE .)
target_link_libraries(fulgurite_tests PRIVATE ${FULGURITE_LAYER_TARGETS} PkgConfig::CHECK)
add_test(NAME suites COMMAND fulgurite_tests)
