# Statistics and comparison of tensors.
sb_library(SbNumerics
  Difference.cpp
  Hash.cpp
  NpyFile.cpp
  NpyHeader.cpp
  Statistics.cpp
  TensorView.cpp
  LINKS MLIRSupport)

target_sources(sbopt PRIVATE ViewApi.cpp)
target_link_libraries(sbopt PRIVATE SbNumerics)
