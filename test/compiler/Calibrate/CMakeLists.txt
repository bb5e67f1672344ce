add_unit_test(calibrate_test SOURCES BudgetTest.cpp YardstickTest.cpp PassagesTest.cpp ProfileTest.cpp SearchTest.cpp
              LIBRARIES moec_calibrate)
