file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(relay ${sources})
