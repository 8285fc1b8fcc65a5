# The Debian package that `cpack` makes.

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The mailfab project")
set(CPACK_PACKAGE_DESCRIPTION
    "Cheap signals go to every GPU, and a heavy tensor only to the GPU that all
ranks agree on. This package has the libraries, their headers and the command.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

# dpkg-shlibdeps finds the linked libraries. It cannot see mpirun, or what is opened at run time.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
if(MAILFAB_HAS_ZEROMQ)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libzmq5 (>= 4.3.3)")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libopenmpi-dev)
if(MAILFAB_HAS_CUDA)
  string(APPEND CPACK_DEBIAN_PACKAGE_SUGGESTS ", libnccl2")
endif()
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON) # and with it, the call of ldconfig
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)
