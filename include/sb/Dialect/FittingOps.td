// The ops for fitting networks. Ops.td includes this file.
