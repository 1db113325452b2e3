add_executable(iscsiblast iscsiblast.c)
target_compile_definitions(iscsiblast PRIVATE _GNU_SOURCE)

add_library(in_process STATIC in_process/rig.cpp in_process/srp_initiator.cpp in_process/stand_in.cpp
            in_process/workload.cpp)
target_link_libraries(in_process PUBLIC svc_cache svc_scsi svc_srp)
add_library(svc_allocation ALIAS in_process)  # For tests/unit/allocation.
add_executable(inprocess in_process/main.cpp)
target_link_libraries(inprocess PRIVATE in_process)
