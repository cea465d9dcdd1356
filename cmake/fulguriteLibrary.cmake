# fulgurite_add_library(NAME [STATIC | SHARED] PROGRAMS file.fg...
#                       [BACKWARD] [JVP x...] [STATE x...] [AT_MOST size=n...] [THREADS n] [CPU name] [TARGET triple])
#
# Compiles the programs as part of the build, to a library target NAME. What links it can include NAME.h, whose
# path is the target's FULGURITE_HEADER property, and needs nothing of fulgurite. The options are those of
# `fulgurite compile`. In a cross build, TARGET follows from CMAKE_SYSTEM_PROCESSOR.
function(fulgurite_add_library name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "STATIC;SHARED;BACKWARD" "THREADS;CPU;TARGET"
                          "PROGRAMS;JVP;STATE;AT_MOST")
    if(NOT arg_PROGRAMS OR arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES OR (arg_STATIC AND arg_SHARED))
        message(FATAL_ERROR "usage: fulgurite_add_library(${name} [STATIC | SHARED] PROGRAMS file.fg... [BACKWARD] "
                            "[JVP x...] [STATE x...] [AT_MOST size=n...] [THREADS n] [CPU name] [TARGET triple])")
    endif()
    if(CMAKE_CROSSCOMPILING AND NOT arg_TARGET)
        set(arg_TARGET ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
    endif()

    set(options "")
    foreach(option JVP STATE AT_MOST THREADS CPU TARGET)
        if(DEFINED arg_${option})
            string(TOLOWER --${option} flag)
            string(REPLACE _ - flag ${flag})
            list(JOIN arg_${option} "," value)
            list(APPEND options ${flag} ${value})
        endif()
    endforeach()
    if(arg_BACKWARD)
        list(APPEND options --backward)
    endif()

    set(language CXX)
    if(CMAKE_C_COMPILER_LOADED)
        set(language C)
        set(compiler "\"${CMAKE_C_COMPILER}\" ${CMAKE_C_COMPILER_ARG1}")
        if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
            string(APPEND compiler " ${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET}")
        endif()
        if(CMAKE_SYSROOT)
            string(APPEND compiler " \"--sysroot=${CMAKE_SYSROOT}\"")
        endif()
        string(STRIP "${compiler}" compiler)
        list(APPEND options --cc ${compiler})
    endif()

    set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.fulgurite)
    set(generated ${folder}/${name}.o ${folder}/${name}.h)
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${generated}
                       COMMAND fulgurite::command compile ${arg_PROGRAMS} -o ${folder}/${name}.o ${options}
                       DEPENDS ${arg_PROGRAMS} fulgurite::command
                       WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
                       COMMENT "Compiling the tensor programs of ${name}"
                       VERBATIM)

    if(arg_SHARED)
        add_library(${name} SHARED ${generated})
    else()
        add_library(${name} STATIC ${generated})
    endif()
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE ${language} FULGURITE_HEADER ${folder}/${name}.h)
    target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${folder}>")
    target_link_libraries(${name} PRIVATE m -pthread)

    # Only the linker knows whether the programs call LAPACK.
    find_library(FULGURITE_LAPACK openblas DOC "What compiled tensor programs call for LAPACK")
    if(FULGURITE_LAPACK)
        target_link_libraries(${name} PRIVATE "-Wl,--push-state,--as-needed,${FULGURITE_LAPACK},--pop-state")
    endif()
    if(arg_SHARED)
        target_link_options(${name} PRIVATE LINKER:-z,now,-z,defs)
    endif()
endfunction()
