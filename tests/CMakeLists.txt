find_package(Catch2 2 REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC svc_core)

add_library(test_main STATIC unit/main.cpp)
target_link_libraries(test_main PUBLIC Catch2::Catch2 test_support)
target_compile_definitions(test_main PUBLIC CATCH_CONFIG_FAST_COMPILE)

# Each folder under unit/ is one program, test_FOLDER, that tests the library svc_FOLDER.
add_custom_target(unit_tests)
file(GLOB suites CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
list(FILTER suites EXCLUDE REGEX "\\.")
foreach(suite ${suites})
  file(GLOB sources CONFIGURE_DEPENDS unit/${suite}/*.cpp)
  add_executable(test_${suite} ${sources})
  target_link_libraries(test_${suite} PRIVATE svc_${suite} test_main)
  # Optimizing Catch2's macros takes longer than running them.
  target_compile_options(test_${suite} PRIVATE -O0)
  add_test(NAME ${suite} COMMAND test_${suite})
  add_dependencies(unit_tests test_${suite})
endforeach()
target_compile_options(test_main PRIVATE -O0)

file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(program ${programs})
  cmake_path(GET program PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# These run over real vdisks.
target_link_libraries(test_cache PRIVATE svc_vdisk)
target_link_libraries(test_allocation PRIVATE svc_iscsi svc_vdisk svc_backend)
