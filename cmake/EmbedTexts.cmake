# embed_texts(TARGET NAME FILE...) lets TARGET's sources include NAME, which holds
# `{"stem", "contents"},` for each text file.
function(embed_texts target name)
  set(entries "")
  foreach(file IN LISTS ARGN)
    cmake_path(GET file STEM LAST_ONLY stem)
    file(READ ${file} text)
    string(APPEND entries "{\"${stem}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  file(CONFIGURE OUTPUT ${folder}/${name} CONTENT "@entries@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
