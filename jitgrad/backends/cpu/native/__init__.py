"""The native code around kernels. It is generated like them, so that users need no C compiler."""
