# fulgurite_embed(TARGET FILE...) lets the target's sources hold each file as a string:
#
#     static const unsigned char style[] = {
#     #include "page.css.inc"
#     };
function(fulgurite_embed target)
    set(folder ${PROJECT_BINARY_DIR}/embedded)
    target_include_directories(${target} PRIVATE ${folder})
    foreach(path ${ARGN})
        file(READ ${path} digits HEX)
        string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
        cmake_path(GET path FILENAME name)
        file(CONFIGURE OUTPUT ${folder}/${name}.inc CONTENT "${bytes}0\n")
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    endforeach()
endfunction()
