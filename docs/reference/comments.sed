# The headers have plain comments. Doxygen reads them once they are marked as its own.
1s|^/\* |/** @file\n * |
/^#include/!s|<(mailfab/[a-z.]+)>|`<\1>`|g
s|^( *)/\* |\1/** |
s|([;,0-9a-zA-Z)}] +)/\* |\1/**< |
