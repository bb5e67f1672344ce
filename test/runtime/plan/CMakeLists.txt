add_unit_test(plan_file_tests SOURCES PlanTest.cpp LIBRARIES moert_plan)
