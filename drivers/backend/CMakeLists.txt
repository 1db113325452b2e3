pkg_check_modules(backend_libraries REQUIRED IMPORTED_TARGET GLOBAL liburing libiscsi blkid)
find_library(sgutils_library sgutils2 REQUIRED)
svc_library(backend svc_core PkgConfig::backend_libraries ${sgutils_library})
