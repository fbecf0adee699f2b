"""The offline compiler: turns a quantised model into a plan and threshold tables, once."""
