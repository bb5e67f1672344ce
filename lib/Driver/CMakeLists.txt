add_library(
  moec_driver STATIC
  Ablate.cpp
  Calibrate.cpp
  CheckpointSource.cpp
  Compile.cpp
  CompiledModel.cpp
  CompiledSource.cpp
  FrontierReport.cpp
  Hub.cpp
  Inspect.cpp
  OutputFolder.cpp
  Strategy.cpp
  Texts.cpp
  Widths.cpp)
target_compile_options(moec_driver PRIVATE -O1) # Nothing here is hot.
target_link_libraries(moec_driver PUBLIC moec_checkpoint
                      PRIVATE moec_calibrate moec_ir moert_device moert_tokenizer)
