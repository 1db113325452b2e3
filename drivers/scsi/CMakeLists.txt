svc_library(scsi svc_core)
