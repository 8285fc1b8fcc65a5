# The libraries that only the camera engine links. Each has an option MAILFAB_NAME: ON, OFF, or AUTO (where it is
# found). Each gives a target mailfab_NAME, which is empty without the library, and a macro MAILFAB_HAS_NAME, 0 or 1.

if(PKG_CONFIG_FOUND)
  pkg_check_modules(FFMPEG IMPORTED_TARGET libavformat>=59 libavcodec>=59 libavdevice libavutil libswscale)
  pkg_check_modules(JANSSON IMPORTED_TARGET jansson>=2.11)
endif()
find_path(CSV_INCLUDE_DIR csv.h)
find_library(CSV_LIBRARY csv)
if(CSV_INCLUDE_DIR AND CSV_LIBRARY)
  set(CSV_FOUND 1)
  add_library(libcsv UNKNOWN IMPORTED)
  set_target_properties(libcsv PROPERTIES IMPORTED_LOCATION ${CSV_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${CSV_INCLUDE_DIR})
endif()

macro(mailfab_site_library name target what packages)
  set(MAILFAB_${name} AUTO CACHE STRING "Use ${what}: ON, OFF, or AUTO (where it is found)")
  string(TOLOWER mailfab_${name} interface)
  add_library(${interface} INTERFACE)
  set(MAILFAB_HAS_${name} 0)
  if(MAILFAB_${name} AND ${name}_FOUND)
    set(MAILFAB_HAS_${name} 1)
    target_link_libraries(${interface} INTERFACE ${target})
  elseif(MAILFAB_${name} STREQUAL AUTO)
    message(STATUS "Building without ${what}: apt-get install ${packages}")
  elseif(MAILFAB_${name})
    string(APPEND missing "\n  ${what} (or set MAILFAB_${name} to OFF): apt-get install ${packages}")
  endif()
  add_compile_definitions(MAILFAB_HAS_${name}=${MAILFAB_HAS_${name}})
endmacro()

mailfab_site_library(FFMPEG PkgConfig::FFMPEG "FFmpeg 5.1 or later, for video and pictures"
                     "libavformat-dev libavcodec-dev libavdevice-dev libswscale-dev")
mailfab_site_library(JANSSON PkgConfig::JANSSON "Jansson, for JSON" libjansson-dev)
mailfab_site_library(CSV libcsv "libcsv, for truth files" libcsv-dev)
