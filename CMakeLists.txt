cmake_minimum_required(VERSION 3.25)
project(svcnode VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
option(SVC_TESTS "Build the tests and benchmark programs" OFF)
set(SVC_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

# Parsing headers is most of a compile, so a target's sources are compiled in batches. Their private names must differ.
option(CMAKE_UNITY_BUILD "Compile sources in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16 CACHE STRING "Sources in a batch; 0 for all of a target")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# One wide load of two fields that were just stored waits for all earlier stores, cache misses included.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -fno-tree-slp-vectorize")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
# Designated initializers leave fields out on purpose.
add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers)
# In a batch, GCC takes every source for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage> -ffile-prefix-map=${CMAKE_SOURCE_DIR}/=)
if(SVC_SANITIZE)
  add_compile_options(-fsanitize=${SVC_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SVC_SANITIZE})
endif()
if(SVC_SANITIZE MATCHES fuzzer)
  # Tracing comparisons, UBSan's own among them, took half of the fuzzers' time.
  add_compile_options(-fno-sanitize-coverage=trace-cmp)
endif()
include_directories(${CMAKE_SOURCE_DIR})

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# svc_library(NAME DEPENDENCY...): every source in the calling folder, as the static library svc_NAME.
function(svc_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(svc_${name} STATIC ${sources})
  target_link_libraries(svc_${name} PUBLIC ${ARGN})
endfunction()

file(GLOB layers CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} core/CMakeLists.txt drivers/*/CMakeLists.txt
     cache/CMakeLists.txt vdisk/CMakeLists.txt mgmt/group/CMakeLists.txt mgmt/CMakeLists.txt)
foreach(layer ${layers})
  cmake_path(GET layer PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

add_subdirectory(tools/package)

if(SVC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
