find_package(OpenSSL REQUIRED GLOBAL)
svc_library(vdisk svc_core OpenSSL::Crypto)
