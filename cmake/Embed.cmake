# Files that the compiler holds inside itself. Each is a string: its bytes, then a 0.
function(fulgurite_bytes_of path variable)
    file(READ ${path} digits HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
    set(${variable} "${bytes}0" PARENT_SCOPE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endfunction()

function(fulgurite_include_file target name contents)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${name}.inc CONTENT "${contents}\n")
    target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()

# fulgurite_embed(TARGET FILE...) gives each file by itself:
#
#     static const unsigned char style[] = {
#     #include "page.css.inc"
#     };
function(fulgurite_embed target)
    foreach(path ${ARGN})
        fulgurite_bytes_of(${path} bytes)
        cmake_path(GET path FILENAME name)
        fulgurite_include_file(${target} ${name} "${bytes}")
    endforeach()
endfunction()

# fulgurite_embed_table(TARGET NAME FILE...) gives NAME.inc, with a row of {path, contents} for each file.
function(fulgurite_embed_table target name)
    foreach(path ${ARGN})
        fulgurite_bytes_of(${path} bytes)
        string(APPEND rows "{\"${path}\", (const unsigned char[]){${bytes}}},\n")
    endforeach()
    fulgurite_include_file(${target} ${name} "${rows}")
endfunction()
