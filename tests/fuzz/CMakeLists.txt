# Each LIBRARY[_WHAT]_fuzz.cpp is a libFuzzer program that tests the library svc_LIBRARY.
file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM fuzzer)
  string(REGEX REPLACE "_.*" "" library ${fuzzer})
  if(SVC_SANITIZE MATCHES "fuzzer-no-link")
    add_executable(${fuzzer} ${source})
    target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
  else()
    # Only so that clang-tidy and editors know how to compile it.
    add_library(${fuzzer} OBJECT EXCLUDE_FROM_ALL ${source})
  endif()
  target_link_libraries(${fuzzer} PRIVATE svc_${library} test_support)
endforeach()
