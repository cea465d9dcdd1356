# fulgurite::static. An archive has no list of exports, and the layers' own names (`format`, `fail`) would clash
# with a program's. So the layers are joined into one object, in which only the API stays global.

# Adds to `libraries` all that linking `item` takes, as files and flags that mean the same in any project.
function(fulgurite_flatten item)
    if(TARGET ${item})
        get_target_property(links ${item} INTERFACE_LINK_LIBRARIES)
        get_target_property(options ${item} INTERFACE_LINK_OPTIONS)
        get_target_property(file ${item} IMPORTED_LOCATION)
        foreach(each IN LISTS file links options)
            if(each AND NOT each IN_LIST FULGURITE_LAYER_TARGETS)
                fulgurite_flatten(${each})
            endif()
        endforeach()
    else()
        string(REGEX REPLACE "^LINKER:" "-Wl," item ${item})
        string(REGEX REPLACE "^([^-/].*)" "-l\\1" item ${item})
        list(REMOVE_ITEM libraries ${item}) # a library must follow all that use it
        list(APPEND libraries ${item})
    endif()
    set(libraries ${libraries} PARENT_SCOPE)
endfunction()

block(PROPAGATE FULGURITE_STATIC_LINKS)
    set(libraries "")
    set(objects "")
    foreach(layer ${FULGURITE_LAYER_TARGETS})
        fulgurite_flatten(${layer})
        list(APPEND objects $<TARGET_OBJECTS:${layer}>)
    endforeach()
    set(FULGURITE_STATIC_LINKS ${libraries} -pthread -Wl,--build-id) # the disk cache tells builds apart by that

    set(joined ${PROJECT_BINARY_DIR}/fulgurite.o)
    add_custom_command(OUTPUT ${joined}
                       COMMAND ${CMAKE_LINKER} -r ${objects} -o ${joined}.all
                       COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=fg_* --keep-global-symbol=__wrap_*
                               --keep-global-symbol=DW.ref.* # the linker shares these among all objects that unwind
                               ${joined}.all ${joined}
                       COMMAND ${CMAKE_COMMAND} -E rm ${joined}.all
                       DEPENDS ${FULGURITE_LAYER_TARGETS} ${objects}
                       COMMENT "Joining the layers into one object"
                       COMMAND_EXPAND_LISTS VERBATIM)
    add_library(fulgurite_static STATIC ${joined})
endblock()

add_library(fulgurite::static ALIAS fulgurite_static)
set_target_properties(fulgurite_static PROPERTIES OUTPUT_NAME fulgurite EXPORT_NAME static LINKER_LANGUAGE C)
target_include_directories(fulgurite_static INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(fulgurite_static INTERFACE ${FULGURITE_STATIC_LINKS})
