if(MAILFAB_HAS_YAML)
  set(sources document.c)
else()
  set(sources document_absent.c)
endif()
mailfab_library(config SOURCES config.c keys.c login.c source_list.c values.c ${sources}
                DEPENDS mailfab_option_table mailfab_path mailfab_video mailfab_yaml)
