find_package(Eigen3 REQUIRED)

add_library(
  moec_checkpoint STATIC
  Checkpoint.cpp
  Encodings.cpp
  InputFile.cpp
  Json.cpp
  Safetensors.cpp
  Stored.cpp
  Tensor.cpp)
target_include_directories(moec_checkpoint PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(moec_checkpoint PUBLIC moert_plan nlohmann_json::nlohmann_json
                      PRIVATE Eigen3::Eigen)
