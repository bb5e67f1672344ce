find_package(hwy REQUIRED)

add_unit_test(engine_test SOURCES DivergenceTest.cpp ModelTest.cpp SamplerTest.cpp SoftmaxTest.cpp
              LIBRARIES moert_engine hwy::hwy)
