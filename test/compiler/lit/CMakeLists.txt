find_program(LIT lit REQUIRED)
find_program(FILECHECK FileCheck PATH_SUFFIXES libexec/llvm REQUIRED)
cmake_path(GET FILECHECK PARENT_PATH llvm_tools)

add_test(NAME lit COMMAND ${LIT} -sv ${CMAKE_CURRENT_SOURCE_DIR} -D build=${PROJECT_BINARY_DIR}
                          -D llvm_tools=${llvm_tools})
