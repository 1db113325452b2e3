svc_library(cache svc_core)
