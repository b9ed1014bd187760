# Prefers clang 22, lld and ccache where the user has not chosen otherwise. Runs before project().

# pip's build always sets CXX, to the compiler that built Python; that is no choice of the user's.
if(NOT CMAKE_CXX_COMPILER AND (NOT DEFINED ENV{CXX} OR (SKBUILD AND NOT "$ENV{CXX}" MATCHES clang)))
  find_program(SB_CLANGXX NAMES clang++-22 clang++)
  find_program(SB_CLANG NAMES clang-22 clang)
  if(SB_CLANGXX AND SB_CLANG)
    set(CMAKE_CXX_COMPILER ${SB_CLANGXX})
    set(CMAKE_C_COMPILER ${SB_CLANG})
  endif()
endif()

find_program(SB_LLD NAMES ld.lld-22 ld.lld)

find_program(SB_CCACHE ccache)
if(SB_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings ccache never hits on a file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${SB_CCACHE})
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
endif()
