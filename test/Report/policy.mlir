// RUN: sb-opt --detect-dead-params -split-input-file -verify-diagnostics %s -o /dev/null

// expected-error @below {{in sb.policy: unknown kind 'dead-parm'; did you mean dead-param?}}
sb.program version 1 attributes {sb.policy = {ignore = ["dead-parm"]}} {}

// -----

// expected-error @below {{in sb.policy: expected array at tool.sb.select}}
sb.program version 1 attributes {sb.policy = {select = 3}} {}

// -----

// expected-error @below {{sb.policy must be a dictionary}}
sb.program version 1 attributes {sb.policy = "dead-param"} {}
