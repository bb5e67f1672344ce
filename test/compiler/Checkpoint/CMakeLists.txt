add_unit_test(checkpoint_test SOURCES CheckpointTest.cpp GgufTest.cpp HardwareTest.cpp LayoutTest.cpp
              LIBRARIES moec_checkpoint moec_hardware)
target_compile_definitions(checkpoint_test PRIVATE HARDWARE_FOLDER="${PROJECT_SOURCE_DIR}/hardware")
