svc_library(vdisk svc_core)
