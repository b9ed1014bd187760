# Builds the pages that docs/kinds.md links to into a list of C++ strings, for `sb explain`.

set(index ${PROJECT_SOURCE_DIR}/docs/kinds.md)
file(READ ${index} text)
string(REGEX MATCHALL "kinds/[a-z0-9-]+\\.md" pages "${text}")
list(TRANSFORM pages PREPEND ${PROJECT_SOURCE_DIR}/docs/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${index} ${pages})

set(literals "")
foreach(page IN LISTS pages)
  file(READ ${page} text)
  string(APPEND literals "R\"page(${text})page\",\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/KindPages.inc CONTENT "@literals@" @ONLY)
