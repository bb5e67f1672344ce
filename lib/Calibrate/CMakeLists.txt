include(${PROJECT_SOURCE_DIR}/cmake/EmbedTexts.cmake)

add_library(
  moec_calibrate STATIC
  Ablation.cpp
  BatchPlan.cpp
  ExpertRows.cpp
  Grouped.cpp
  Histogram.cpp
  Journal.cpp
  Judge.cpp
  Passages.cpp
  Presets.cpp
  Probe.cpp
  Profile.cpp
  Quick.cpp
  Search.cpp
  Thorough.cpp
  Trial.cpp)
target_link_libraries(moec_calibrate PUBLIC moec_quantize PRIVATE moec_ir moert_engine)
embed_texts(moec_calibrate HeldOutText.inc ${CMAKE_CURRENT_SOURCE_DIR}/held-out.txt)
