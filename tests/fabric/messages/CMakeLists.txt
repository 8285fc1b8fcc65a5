mailfab_suite(message_calls BACKENDS cpu cuda RANKS 1 2 SOURCES message_calls.c DEPENDS mailfab_test_fabric)
