# A user's project. It fetches fulgurite from REPOSITORY, or else finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES C CXX)

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(fulgurite GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
    FetchContent_MakeAvailable(fulgurite)
else()
    find_package(fulgurite 0.1 REQUIRED)
endif()

add_executable(jit_shared jit.c)
target_link_libraries(jit_shared PRIVATE fulgurite::fulgurite)

add_executable(jit_static jit.c)
target_link_libraries(jit_static PRIVATE fulgurite::static)

fulgurite_add_library(solver PROGRAMS solve.fg STATE a)
add_executable(ahead_of_time ahead_of_time.cpp)
target_link_libraries(ahead_of_time PRIVATE solver)
