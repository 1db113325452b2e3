find_package(fmt REQUIRED GLOBAL)
find_package(spdlog REQUIRED GLOBAL)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)
svc_library(core fmt::fmt spdlog::spdlog PkgConfig::isal Threads::Threads)
