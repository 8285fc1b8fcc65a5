mailfab_suite(batch BACKENDS cpu cuda SOURCES stack.c DEPENDS mailfab_batch)
