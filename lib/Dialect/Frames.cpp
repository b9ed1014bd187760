#include "sb/Dialect/Frames.h"

using namespace mlir;
using namespace sb;

bool Frame::isInPackage() const {
  return file.contains("/site-packages/") || file.contains("/dist-packages/");
}

bool Frame::isLibrary() const {
  return isInPackage() || file.contains("/lib/python3") ||
         file.contains("/lib64/python3") || file.starts_with("<frozen ") ||
         isGraph();
}

bool Frame::isPyTorch() const {
  return file.contains("-packages/torch/") || isGraph();
}

SmallVector<Frame> sb::getFrames(Location location) {
  SmallVector<Frame> frames;
  SmallVector<std::pair<Location, StringRef>> pending = {{location, ""}};
  while (!pending.empty()) {
    auto [next, function] = pending.pop_back_val();
    if (auto call = dyn_cast<CallSiteLoc>(next))
      pending.append({{call.getCaller(), ""}, {call.getCallee(), function}});
    else if (auto named = dyn_cast<NameLoc>(next))
      pending.emplace_back(named.getChildLoc(), named.getName().getValue());
    else if (auto fused = dyn_cast<FusedLoc>(next);
             fused && !fused.getLocations().empty())
      pending.emplace_back(fused.getLocations().front(), function);
    else if (auto span = dyn_cast<FileLineColRange>(next))
      frames.push_back({function, span.getFilename().getValue(),
                        span.getStartLine(), span.getStartColumn(),
                        span.getEndLine(), span.getEndColumn()});
  }
  return frames;
}

Frame sb::getCallerFrame(Location location) {
  SmallVector<Frame> frames = getFrames(location);
  for (const Frame &frame : frames)
    if (!frame.isPyTorch())
      return frame;
  return frames.empty() ? Frame() : frames.front();
}
