svc_library(srp svc_rdma)
