"""The Program: its records, its DRAM image, and the plan that each pass's Program is made from."""
