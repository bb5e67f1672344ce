find_package(utf8proc REQUIRED)

add_unit_test(tokenizer_test SOURCES StreamDecoderTest.cpp TokenizerTest.cpp
              LIBRARIES moert_tokenizer nlohmann_json::nlohmann_json utf8proc::utf8proc)
