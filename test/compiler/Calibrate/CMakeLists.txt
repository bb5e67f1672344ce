add_unit_test(calibrate_test SOURCES GroupedTest.cpp PassagesTest.cpp ProfileTest.cpp SearchTest.cpp
              LIBRARIES moec_calibrate)
