# The optional libraries: those that only the camera engine links, and ZeroMQ. Each has an option MAILFAB_NAME:
# ON, OFF, or AUTO (where it is found). Each gives a target mailfab_NAME, which is empty without the library, and
# a macro MAILFAB_HAS_NAME, 0 or 1.

if(PKG_CONFIG_FOUND)
  pkg_check_modules(FFMPEG IMPORTED_TARGET libavformat>=59 libavcodec>=59 libavdevice libavutil libswscale)
  pkg_check_modules(JANSSON IMPORTED_TARGET jansson>=2.11)
  pkg_check_modules(ZEROMQ libzmq>=4.3.3 libsodium)
  pkg_check_modules(YAML IMPORTED_TARGET yaml-0.1)
  pkg_check_modules(MICROHTTPD IMPORTED_TARGET libmicrohttpd>=0.9.71)
endif()
find_path(CSV_INCLUDE_DIR csv.h)
find_library(CSV_LIBRARY csv)
if(CSV_INCLUDE_DIR AND CSV_LIBRARY)
  set(CSV_FOUND 1)
  add_library(libcsv UNKNOWN IMPORTED)
  set_target_properties(libcsv PROPERTIES IMPORTED_LOCATION ${CSV_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${CSV_INCLUDE_DIR})
endif()

# libmailfab opens ZeroMQ when it first needs it, so only the headers count.
add_library(zeromq_headers INTERFACE)
target_include_directories(zeromq_headers SYSTEM INTERFACE ${ZEROMQ_INCLUDE_DIRS})

# pip hides the output of a build that succeeds, so there a missing library is an error unless it is turned off.
set(site_library_default AUTO)
if(SKBUILD)
  set(site_library_default ON)
endif()

macro(mailfab_site_library name target what packages)
  set(MAILFAB_${name} ${site_library_default} CACHE STRING "Use ${what}: ON, OFF, or AUTO (where it is found)")
  string(TOLOWER mailfab_${name} interface)
  add_library(${interface} INTERFACE)
  set(MAILFAB_HAS_${name} 0)
  if(MAILFAB_${name} AND ${name}_FOUND)
    set(MAILFAB_HAS_${name} 1)
    target_link_libraries(${interface} INTERFACE ${target})
  elseif(MAILFAB_${name} STREQUAL AUTO)
    message(STATUS "Building without ${what}: apt-get install ${packages}")
  elseif(MAILFAB_${name})
    string(APPEND missing "\n  ${what}: apt-get install ${packages}")
    list(APPEND opt_outs -DMAILFAB_${name}=OFF)
  endif()
  add_compile_definitions(MAILFAB_HAS_${name}=${MAILFAB_HAS_${name}})
endmacro()

mailfab_site_library(FFMPEG PkgConfig::FFMPEG "FFmpeg 5.1 or later, for video and pictures"
                     "libavformat-dev libavcodec-dev libavdevice-dev libswscale-dev")
mailfab_site_library(JANSSON PkgConfig::JANSSON "Jansson, for JSON" libjansson-dev)
mailfab_site_library(CSV libcsv "libcsv, for truth files" libcsv-dev)
mailfab_site_library(YAML PkgConfig::YAML "LibYAML, for config files" libyaml-dev)
mailfab_site_library(MICROHTTPD PkgConfig::MICROHTTPD "libmicrohttpd, for the dashboard" libmicrohttpd-dev)
mailfab_site_library(ZEROMQ zeromq_headers "ZeroMQ, for ranks that join without MPI" "libzmq3-dev libsodium-dev")
if(opt_outs)
  list(JOIN opt_outs " " opt_outs)
  if(SKBUILD)
    set(opt_outs "CMAKE_ARGS=\"${opt_outs}\" pip install ...")
  endif()
  set(remedy "\nTo leave out what is optional:\n  ${opt_outs}")
endif()
