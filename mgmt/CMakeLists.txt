find_package(nlohmann_json 3.11 REQUIRED)
pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET GLOBAL sqlite3)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET GLOBAL libsodium)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET GLOBAL libarchive)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET GLOBAL zlib)
pkg_check_modules(toml REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)

svc_library(mgmt svc_group svc_fabric svc_iscsi svc_srp svc_scsi svc_cache svc_vdisk svc_backend PkgConfig::sqlite)
file(GLOB parts CONFIGURE_DEPENDS cluster/*.cpp commands/*.cpp console/*.cpp health/*.cpp help/*.cpp metrics/*.cpp
     rescue/*.cpp rest/*.cpp)
target_sources(svc_mgmt PRIVATE ${parts})
target_link_libraries(svc_mgmt PRIVATE nlohmann_json::nlohmann_json PkgConfig::toml PkgConfig::httplib OpenSSL::SSL
                      PkgConfig::sodium PkgConfig::zlib PkgConfig::archive PkgConfig::prometheus)
include(web_files.cmake)
add_library(svc_cluster ALIAS svc_mgmt)  # For tests/unit/cluster.
target_compile_definitions(svc_mgmt PUBLIC SVC_VERSION="${PROJECT_VERSION}")
# No I/O passes through here, and -O2 would double the time that it takes to compile.
target_compile_options(svc_mgmt PRIVATE $<$<CONFIG:Release>:-O1>)

foreach(program svcnode svcctl)
  add_executable(${program} programs/${program}.cpp)
  target_link_libraries(${program} PRIVATE svc_mgmt)
endforeach()
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
target_link_libraries(svcnode PRIVATE PkgConfig::systemd)
