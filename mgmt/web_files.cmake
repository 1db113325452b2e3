# Writes the files of web/ into web_files.inc, as string literals for web_files.cpp.
set(web_type.html text/html)
set(web_type.css text/css)
set(web_type.js text/javascript)
set(web_type.svg image/svg+xml)
file(GLOB web_files CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${web_files})
set(web_entries "")
foreach(file ${web_files})
  cmake_path(GET file FILENAME name)
  cmake_path(GET file EXTENSION LAST_ONLY extension)
  file(READ ${file} body)
  string(APPEND web_entries "{\"/${name}\", {\"${web_type${extension}}; charset=utf-8\", R\"web(${body})web\"}},\n")
endforeach()
file(CONFIGURE OUTPUT web_files.inc CONTENT "@web_entries@" @ONLY)
# On its own, so that an edit of the page compiles nothing else.
set_source_files_properties(web_files.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
                            INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
