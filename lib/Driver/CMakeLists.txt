add_library(moec_driver STATIC CheckpointSource.cpp Compile.cpp CompiledSource.cpp Hub.cpp
                               Inspect.cpp OutputFolder.cpp)
target_compile_options(moec_driver PRIVATE -O1) # Nothing here is hot.
target_link_libraries(moec_driver PUBLIC moec_checkpoint
                      PRIVATE moec_ir moec_quantize moert_device moert_tokenizer)
