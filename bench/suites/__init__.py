"""Each module here is a suite: the workloads that it defines, in order."""
