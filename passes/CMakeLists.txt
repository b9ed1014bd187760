sb_library(SbPasses
  Checks/AllChecks.cpp
  Checks/Broadcasts.cpp
  Checks/Check.cpp
  Checks/CutWording.cpp
  Checks/DeadParams.cpp
  Checks/DoubleActivations.cpp
  Checks/LossInputs.cpp
  Facts/PrintFacts.cpp
  Registration.cpp
  Transforms/Transforms.cpp
  LINKS SbAnalysis SbReport MLIRPass)
