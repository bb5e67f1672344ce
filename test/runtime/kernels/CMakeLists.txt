add_unit_test(kernel_tests
  SOURCES AttentionCases.cpp Backend.cpp Case.cpp ConformanceTest.cpp PackedCases.cpp
          PlainCases.cpp RecurrentCases.cpp Reference.cpp RouteCases.cpp RowCases.cpp
          SplitCases.cpp Values.cpp WholeCases.cpp
  LIBRARIES moert_cpu moert_device)
# The tests name only the constants that a kernel reads.
target_compile_options(kernel_tests PRIVATE -Wno-missing-field-initializers)

install(TARGETS kernel_tests RUNTIME_DEPENDENCY_SET libraries)
