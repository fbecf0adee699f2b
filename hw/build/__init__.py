"""Generates Verilog and the Vivado project, and counts or estimates resources."""
