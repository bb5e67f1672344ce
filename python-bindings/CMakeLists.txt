find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

set(package ${PROJECT_BINARY_DIR}/python/moert)
nanobind_add_module(moert_python NB_SUPPRESS_WARNINGS Module.cpp)
target_link_libraries(moert_python PRIVATE moert_engine)
set_target_properties(moert_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                              INSTALL_RPATH $ORIGIN/../../lib)
foreach(file __init__.py _native.pyi py.typed)
  configure_file(moert/${file} ${package}/${file} COPYONLY)
endforeach()

install(TARGETS moert_python RUNTIME_DEPENDENCY_SET libraries DESTINATION python/moert)
install(DIRECTORY moert DESTINATION python)
