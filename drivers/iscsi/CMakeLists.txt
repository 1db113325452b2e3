find_package(OpenSSL REQUIRED GLOBAL)
svc_library(iscsi svc_core OpenSSL::Crypto)
