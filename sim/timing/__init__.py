"""The cycle-level model: a file for each unit of `hw.rtl` that can stall, of the same name.

The other units are pipelines, which appear here only as their `scheduler.latency`.
"""
