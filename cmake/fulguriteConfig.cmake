# find_package(fulgurite) gives fulgurite::fulgurite, fulgurite::static, fulgurite::command and
# fulgurite_add_library.
include("${CMAKE_CURRENT_LIST_DIR}/fulguriteTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/fulguriteMpi.cmake" OPTIONAL) # fulgurite::mpi, if it was built
include("${CMAKE_CURRENT_LIST_DIR}/fulguriteLibrary.cmake")
