"""The searches of `abs+`, and the evidence by which it tells a planted trigger from a natural one."""
