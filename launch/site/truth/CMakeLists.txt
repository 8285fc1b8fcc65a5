mailfab_library(truth SOURCES truth.c truth_csv.c accuracy.c DEPENDS mailfab_csv mailfab)
