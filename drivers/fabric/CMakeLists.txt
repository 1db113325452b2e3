find_package(OpenSSL REQUIRED GLOBAL)
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)
pkg_check_modules(libfabric REQUIRED libfabric>=1.17)
# Of libfabric, only the headers: see library.h.
svc_library(fabric svc_core OpenSSL::SSL OpenSSL::Crypto PkgConfig::rdmacm ${CMAKE_DL_LIBS})
target_include_directories(svc_fabric PUBLIC ${libfabric_INCLUDE_DIRS})
