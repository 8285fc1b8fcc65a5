mailfab_suite(vision_scenes BACKENDS cpu cuda SOURCES scenes.c rig.c DEPENDS mailfab_vision)
mailfab_suite(vision_api BACKENDS cpu cuda SOURCES api.c rig.c DEPENDS mailfab_vision)
mailfab_suite(vision_twin BACKENDS cpu cuda SOURCES twin.c rig.c DEPENDS mailfab_vision)
