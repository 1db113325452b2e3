find_package(OpenSSL REQUIRED GLOBAL)
svc_library(iscsi svc_core svc_rdma OpenSSL::Crypto)
