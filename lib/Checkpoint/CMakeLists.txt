add_library(moec_checkpoint STATIC Checkpoint.cpp Json.cpp Safetensors.cpp)
target_include_directories(moec_checkpoint PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(moec_checkpoint PUBLIC moert_plan nlohmann_json::nlohmann_json)
