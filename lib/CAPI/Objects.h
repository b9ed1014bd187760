// What the handles of the C API point at.

#ifndef SB_LIB_CAPI_OBJECTS_H
#define SB_LIB_CAPI_OBJECTS_H

#include "sb/CAPI/Api.h"
#include "sb/Dialect/CaptureFile.h"
#include "sb/Report/Report.h"

struct SbCapture {
  // No threads: the process is the user's, and may fork.
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  sb::Capture module;
  std::string error, bytes;
};

struct SbReport {
  sb::Report report;
  std::string text;
};

inline SbBytes wrap(const std::string &string) {
  return {string.data(), string.size()};
}

#endif
