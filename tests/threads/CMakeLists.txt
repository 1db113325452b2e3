# Only `tools/build --threads test_threads` builds it. It does without Catch2 and most of the support library,
# which would take longer to compile than all the rest.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_threads EXCLUDE_FROM_ALL ${sources} ../support/scsi_command.cpp ../support/scsi_requests.cpp
               ../support/test_shard.cpp)
target_link_libraries(test_threads PRIVATE svc_cache svc_scsi)
