file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(sim OBJECT ${sources})
target_link_libraries(sim PUBLIC svc_group svc_vdisk svc_backend test_support)
target_link_options(sim INTERFACE LINKER:--wrap=mmap,--wrap=madvise,--wrap=posix_fallocate,--wrap=fsync)
if(NOT SVC_SANITIZE)
  target_compile_options(sim PRIVATE -O1)
endif()

string(LENGTH "${SVC_SANITIZE}" sanitized)
set_property(SOURCE main.cpp seams.cpp PROPERTY COMPILE_DEFINITIONS SVC_SANITIZED=$<BOOL:${sanitized}>)

# A program that defines all that FILE does has no use for the library's object, if that holds nothing else.
function(make_replaceable file)
  cmake_path(GET file PARENT_PATH library)
  set_property(SOURCE ${CMAKE_SOURCE_DIR}/${file} DIRECTORY ${CMAKE_SOURCE_DIR}/${library}
               PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# See seams.cpp.
make_replaceable(core/assert.cpp)
make_replaceable(core/log.cpp)

add_executable(svcsim)
target_link_libraries(svcsim PRIVATE sim)

# plant(NAME FILE RIGHT WRONG): svcsim_NAME is svcsim with a copy of FILE in which RIGHT is replaced by WRONG.
function(plant name file right wrong)
  set(source ${CMAKE_SOURCE_DIR}/${file})
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/planted/${name}.cpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(REPLACE "${right}" "${wrong}" changed "${text}")
  if(changed STREQUAL text)
    set(changed "#error \"The text that this bug replaces is gone from ${file}; update tests/sim/CMakeLists.txt.\"\n")
  endif()
  file(WRITE ${copy}.new "${changed}")
  file(COPY_FILE ${copy}.new ${copy} ONLY_IF_DIFFERENT)
  make_replaceable(${file})
  add_executable(svcsim_${name} ${copy})
  target_link_libraries(svcsim_${name} PRIVATE sim)
endfunction()

plant(early_ack cache/outbox.cpp "io.progress.sequence = sent_;\n        unacked_.push_back(unsent_.pop_front());"
      "io.progress.sequence = 0; unacked_.push_back(unsent_.pop_front()); let_out();")
plant(stale_destage cache/write_back_runs.cpp "return enqueue(*kept);" "return mark_clean(*kept);")
plant(no_fence mgmt/group/membership.cpp "around_.environment.fence_partner();" "{}")
plant(lost_refund cache/mirror.cpp "link_.room().sched_signal_n(Link::max_data_bytes - count * page_bytes);" "")
plant(no_lease mgmt/group/membership_pairing.cpp "lease.set(grants_.held_until())" "lease.set(Lease::forever)")

plant(no_promise cache/space.cpp "return answer != Reserved::must_wait;" "return true;")
plant(old_pages vdisk/stack_chores.cpp "started && targets.contains(vdisk)" "false")
plant(stale_copy vdisk/mirror.cpp "if (!is_current(copy) || !copy.device->online()) continue;" "if (!copy.device->online()) continue;")
plant(deaf_move vdisk/relocator.cpp "access.begin < cursor_" "false")

plant(stale_chunk vdisk/session.cpp "watch.written.push_back(request.range);" "{}")
plant(hasty_round vdisk/intent_log.cpp "differs_.words()[i] |= before.words()[i] & touched_.words()[i];" "")
plant(torn_image vdisk/front.cpp "if (replica.is_rolling_back()) return io.complete(run_queue, Status::offline);" "")
