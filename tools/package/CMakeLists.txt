# What `cmake --install` puts in place, and the Debian package that `cpack -G DEB` makes of it.
install(TARGETS svcnode svcctl)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE copyright DESTINATION share/doc/svcnode)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/svcnode)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/tools/monitoring DESTINATION share/svcnode)
install(FILES no-local-disks.conf DESTINATION share/svcnode)
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME svcnode.conf)
install(FILES scsi-disks.rules DESTINATION lib/udev/rules.d RENAME 60-svcnode.rules)
install(CODE "set(svcnode \"$<TARGET_FILE:svcnode>\")")
install(SCRIPT generate.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/permissions.cmake)
set(CPACK_PACKAGE_CONTACT "The svcnode maintainers <maintainers@svcnode.invalid>" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "SAN volume controller that runs in userspace")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "It pools the LUNs of the arrays behind it, and serves virtual disks to hosts
over SRP, iSER and iSCSI, through a write cache that a pair of nodes mirrors.
Vdisks can be thin, snapshotted, mirrored, migrated and replicated.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps cannot see what is loaded with dlopen: libfabric by us, and the providers by libibverbs.
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libfabric1 (>= 1.17), ibverbs-providers, systemd | systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS udev)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, etcd-server, rdma-core")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA CONFIGURE_DEPENDS debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
