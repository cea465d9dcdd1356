# Compiler and linker flags for everything that this project builds.
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
add_compile_options($<$<CONFIG:>:-O2>) # under a parent project that chose no build type
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # Static.cmake needs machine code

add_compile_definitions(_GNU_SOURCE FULGURITE_VERSION="${PROJECT_VERSION}")
# No contraction to FMA: the interpreter must round as its source reads.
add_compile_options(-Wall -Wextra -Wconversion -Wno-sign-conversion -Wno-unused-parameter
                    -Wno-missing-field-initializers -ffp-contract=off
                    -ffunction-sections -fdata-sections "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
add_compile_options($<$<COMPILE_LANG_AND_ID:C,Clang>:-Wno-enum-float-conversion>)
add_compile_options(-fexceptions) # for ON_EXIT in runtime/error.h
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
add_link_options(LINKER:--build-id) # the disk cache tells builds apart by it

# The static LLVM makes links slow with the default linker.
include(CheckLinkerFlag)
check_linker_flag(C -fuse-ld=lld FULGURITE_HAS_LLD)
if(FULGURITE_HAS_LLD)
    add_link_options(-fuse-ld=lld)
endif()

if(FULGURITE_WERROR)
    add_compile_options(-Werror)
endif()
if(FULGURITE_SANITIZE)
    add_compile_options(-g1 -O1 -fno-omit-frame-pointer -fsanitize=${FULGURITE_SANITIZE} -fno-sanitize-recover=all)
    if(FULGURITE_SANITIZE STREQUAL "thread")
        add_compile_options(-O0) # it runs few tests, so building is the cost
    endif()
    add_link_options(-fsanitize=${FULGURITE_SANITIZE})
endif()
