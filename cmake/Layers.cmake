# fulgurite_layer(NAME [LINKS ...] [EXCLUDE regex]) builds the folder NAME as one library.
#
# Sources include each other as "layer/file.h". The project's root is on no include path: each layer
# gets a folder holding one link to itself, and inherits those of the layers declared before it. So
# including a higher layer's header does not compile.
function(fulgurite_layer name)
    cmake_parse_arguments(LAYER "" EXCLUDE LINKS ${ARGN})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name}/*.[ch])
    if(LAYER_EXCLUDE)
        list(FILTER sources EXCLUDE REGEX ${LAYER_EXCLUDE})
    endif()
    if(NOT sources)
        return()
    endif()

    set(view ${PROJECT_BINARY_DIR}/layers/${name})
    file(MAKE_DIRECTORY ${view})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${view}/${name} SYMBOLIC)

    add_library(fulgurite_${name} OBJECT ${sources})
    set_target_properties(fulgurite_${name} PROPERTIES LINKER_LANGUAGE C)
    target_include_directories(fulgurite_${name} PUBLIC ${view} ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(fulgurite_${name} PUBLIC ${FULGURITE_LAYER_TARGETS} ${LAYER_LINKS})
    set(FULGURITE_LAYER_TARGETS fulgurite_${name} ${FULGURITE_LAYER_TARGETS} PARENT_SCOPE)
endfunction()
