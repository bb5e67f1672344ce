add_unit_test(team_tests SOURCES TeamTest.cpp LIBRARIES moert_cpu)
