pkg_check_modules(verbs REQUIRED IMPORTED_TARGET libibverbs librdmacm)
svc_library(rdma svc_core PkgConfig::verbs)
