svc_library(group svc_cache svc_scsi)
