add_unit_test(quantize_test SOURCES CalibrationBatchTest.cpp RoundingTest.cpp WeightsTest.cpp
              LIBRARIES moec_quantize)
