# moec_mlir: MLIR itself, and the code that ODS generates for both dialects.

# MLIR's own CMake targets all link the 183 MB libLLVM.so, so this names the static archives.
find_program(MLIR_TABLEGEN mlir-tblgen REQUIRED)
find_path(MLIR_INCLUDE_DIR mlir/IR/OpBase.td REQUIRED)
foreach(name
        MLIROptLib MLIRPluginsLib MLIRDebug MLIRObservers MLIRIRDL MLIRDialect MLIRPass MLIRParser
        MLIRAsmParser MLIRBytecodeReader MLIRBytecodeWriter MLIRBytecodeOpInterface
        MLIRInferTypeOpInterface MLIRSideEffectInterfaces MLIRIR MLIRSupport LLVMSupport
        LLVMDemangle)
  find_library(${name}_ARCHIVE lib${name}.a REQUIRED)
  list(APPEND archives ${${name}_ARCHIVE})
endforeach()

set(definitions ${PROJECT_SOURCE_DIR}/include/moec/Dialect)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# generate(DIALECT PART GENERATOR) makes <DIALECT><PART>.h.inc and .cpp.inc.
macro(generate dialect part generator)
  set(stem ${generated}/${dialect}${part})
  set(tablegen ${MLIR_TABLEGEN} ${definitions}/${dialect}.td -I ${definitions}
               -I ${MLIR_INCLUDE_DIR} --write-if-changed)
  add_custom_command(
    OUTPUT ${stem}.h.inc ${stem}.cpp.inc
    COMMAND ${tablegen} -gen-${generator}-decls -o ${stem}.h.inc
    COMMAND ${tablegen} -gen-${generator}-defs -o ${stem}.cpp.inc
    DEPENDS ${definitions}/${dialect}.td ${definitions}/Attributes.td)
  list(APPEND headers ${stem}.h.inc)
endmacro()

foreach(dialect Moe Plan)
  generate(${dialect} Dialect dialect)
  generate(${dialect} Types typedef)
  generate(${dialect} Ops op)
endforeach()
generate(Moe Interfaces op-interface)

add_library(moec_mlir INTERFACE ${headers})
target_include_directories(moec_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIR} ${generated})
target_link_libraries(moec_mlir INTERFACE ${archives} ${CMAKE_DL_LIBS})
# The passes take milliseconds, and MLIR's templates take minutes to optimise further.
target_compile_options(moec_mlir INTERFACE -O1)
