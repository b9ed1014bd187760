#include "sb/Report/Blame.h"

using namespace sb;

static Span toSpan(const Frame &frame) {
  return {frame.file.str(), frame.line, frame.column, frame.endLine,
          frame.endColumn};
}

Blame::Blame(Operation *program) {
  program->walk([&](Operation *op) {
    if (!isa<BackwardOp, StepOp, OutputOp>(op))
      return;
    for (const Frame &frame : getFrames(op->getLoc()))
      if (!llvm::is_contained(trainingCalls, frame))
        trainingCalls.push_back(frame);
  });
}

const Frame *Blame::choose(ArrayRef<Frame> frames) const {
  const Frame *user = llvm::find_if_not(frames, std::mem_fn(&Frame::isLibrary));
  if (user != frames.end() && !llvm::is_contained(trainingCalls, *user))
    return user;
  const Frame *outside =
      llvm::find_if_not(frames, std::mem_fn(&Frame::isPyTorch));
  if (outside != frames.end())
    return outside;
  return frames.empty() ? nullptr : frames.begin();
}

Span Blame::locate(ArrayRef<Frame> frames) const {
  const Frame *frame = choose(frames);
  return frame ? toSpan(*frame) : Span();
}

bool Blame::isInUserCode(Location location) const {
  SmallVector<Frame> frames = getFrames(location);
  const Frame *frame = choose(frames);
  return frame && !frame->isLibrary();
}

std::vector<Related> Blame::getCallers(ArrayRef<Frame> frames) const {
  const Frame *blamed = choose(frames);
  std::vector<Related> callers;
  for (const Frame &frame : frames)
    if (&frame != blamed && !frame.isPyTorch())
      callers.push_back({toSpan(frame),
                         &frame < blamed ? "runs this" : "called from here",
                         /*caller=*/true});
  return callers;
}
