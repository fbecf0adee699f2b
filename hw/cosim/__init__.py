"""Runs the RTL under Verilator, and compares it with the simulator."""
