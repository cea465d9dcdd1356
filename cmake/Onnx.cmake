# fulgurite_onnx_messages: the C that protobuf-c generates from ONNX's own onnx.proto. It is linked statically, with
# protobuf-c, so that nothing of ours needs another shared library.
find_program(PROTOC_C protoc-c DOC "protobuf-c's compiler" REQUIRED)
find_file(ONNX_PROTO onnx/onnx.proto DOC "ONNX's description of its files" REQUIRED)
pkg_check_modules(PROTOBUF_C REQUIRED libprotobuf-c)
find_library(PROTOBUF_C_ARCHIVE libprotobuf-c.a HINTS ${PROTOBUF_C_LIBRARY_DIRS} REQUIRED)

set(onnx_folder ${PROJECT_BINARY_DIR}/onnx)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ONNX_PROTO})
block()
    # Debian 12 has ONNX 1.12. Of the fields that came later, these three change what a model computes.
    file(READ ${ONNX_PROTO} text)
    if(NOT text MATCHES "attribute_proto = 11")
        string(REPLACE "message FunctionProto {" "message FunctionProto { repeated AttributeProto attribute_proto = 11;"
               text "${text}")
    endif()
    if(NOT text MATCHES "overload = 8")
        string(REPLACE "message FunctionProto {" "message FunctionProto { optional string overload = 13;" text "${text}")
        string(REPLACE "message NodeProto {" "message NodeProto { optional string overload = 8;" text "${text}")
    endif()
    file(WRITE ${onnx_folder}/draft "${text}")
    file(COPY_FILE ${onnx_folder}/draft ${onnx_folder}/onnx.proto ONLY_IF_DIFFERENT)
endblock()

# Now, and not during the build: the linters need the header too.
if(${onnx_folder}/onnx.proto IS_NEWER_THAN ${onnx_folder}/onnx.pb-c.h)
    execute_process(COMMAND ${PROTOC_C} --c_out=. onnx.proto WORKING_DIRECTORY ${onnx_folder}
                    COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(fulgurite_onnx_messages INTERFACE)
target_include_directories(fulgurite_onnx_messages SYSTEM INTERFACE ${onnx_folder} ${PROTOBUF_C_INCLUDE_DIRS})
target_link_libraries(fulgurite_onnx_messages INTERFACE ${PROTOBUF_C_ARCHIVE})
set(FULGURITE_ONNX_SOURCE ${onnx_folder}/onnx.pb-c.c)
