find_package(Boost REQUIRED CONFIG)
find_package(utf8proc REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)

add_library(moert_tokenizer STATIC AddedTokens.cpp Bpe.cpp ByteSpelling.cpp Decoder.cpp
                                   Normalizer.cpp Pattern.cpp PreTokenizer.cpp StreamDecoder.cpp
                                   Tiktoken.cpp Tokenizer.cpp)
target_include_directories(moert_tokenizer SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
target_link_libraries(moert_tokenizer PUBLIC moert_system
                      PRIVATE Boost::headers nlohmann_json::nlohmann_json utf8proc::utf8proc
                              ${PCRE2_LIBRARY})
