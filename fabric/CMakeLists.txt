add_subdirectory(vision)
