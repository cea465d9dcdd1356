# The notices of the projects that are linked into our binaries, for every package to carry. They come from
# the system's packages, so they are those of the very versions that are linked.
find_file(FULGURITE_LLVM_NOTICE NAMES llvm-19-dev/copyright llvm/LICENSE.TXT
          PATHS /usr/share/doc /usr/share/licenses DOC "LLVM's copyright and licence" REQUIRED)
find_file(FULGURITE_OPENBLAS_NOTICE NAMES libopenblas-dev/copyright openblas/LICENSE
          PATHS /usr/share/doc /usr/share/licenses DOC "OpenBLAS's copyright and licence" REQUIRED)
find_file(FULGURITE_ONNX_NOTICE NAMES libonnx-dev/copyright onnx/LICENSE
          PATHS /usr/share/doc /usr/share/licenses DOC "ONNX's copyright and licence" REQUIRED)
find_file(FULGURITE_PROTOBUF_C_NOTICE NAMES libprotobuf-c-dev/copyright protobuf-c/LICENSE
          PATHS /usr/share/doc /usr/share/licenses DOC "protobuf-c's copyright and licence" REQUIRED)

function(fulgurite_add_notice title path)
    file(READ ${path} text)
    set(notices "${notices}\n==== ${title} ====\n\n${text}" PARENT_SCOPE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endfunction()

set(FULGURITE_NOTICES ${PROJECT_BINARY_DIR}/THIRD-PARTY-NOTICES)
block()
    set(notices "Fulgurite's command, libraries and Python extension hold code of these projects, under these terms.\n")
    fulgurite_add_notice(LLVM ${FULGURITE_LLVM_NOTICE})
    fulgurite_add_notice(OpenBLAS ${FULGURITE_OPENBLAS_NOTICE})
    fulgurite_add_notice(ONNX ${FULGURITE_ONNX_NOTICE})
    fulgurite_add_notice(protobuf-c ${FULGURITE_PROTOBUF_C_NOTICE})
    if(SKBUILD) # scripts/build-wheel copies these libraries into the wheel; GCC's notice covers two
        foreach(package libjansson4 libxxhash0 libzstd1 libgfortran5)
            string(REPLACE libgfortran5 "libgfortran5 and libquadmath0" title ${package})
            if(EXISTS /usr/share/doc/${package}/copyright) # tests/project/wheel.sh refuses a wheel without it
                fulgurite_add_notice(${title} /usr/share/doc/${package}/copyright)
            endif()
        endforeach()
    endif()

    # Debian's notices cite the common licences by path, and a wheel may go where those paths do not exist.
    string(REGEX MATCHALL "/usr/share/common-licenses/[-A-Za-z0-9.]*[A-Za-z0-9]" cited "${notices}")
    list(REMOVE_DUPLICATES cited)
    foreach(path ${cited})
        fulgurite_add_notice(${path} ${path})
    endforeach()
    file(WRITE ${FULGURITE_NOTICES} "${notices}")
endblock()

# A compiled library that calls LAPACK holds this one.
configure_file(${FULGURITE_OPENBLAS_NOTICE} ${PROJECT_BINARY_DIR}/openblas-notice COPYONLY)
