from dataclasses import replace

from scheduler.hardware import MUX_PATTERNS, Hardware


def test_the_digest_follows_the_circuit_and_not_the_memory_behind_it():
    hardware = Hardware()
    assert replace(hardware, name="x", clock_mhz=100, dram_latency_ns=3).digest == hardware.digest
    assert replace(hardware, mux=MUX_PATTERNS["depth4"]).digest != hardware.digest


def test_a_faster_clock_brings_no_bandwidth():
    slow, fast = (Hardware(clock_mhz=mhz) for mhz in (150, 300))
    assert (slow.dram_bytes_per_cycle, slow.dram_latency_cycles) == (84, 35)
    assert (fast.dram_bytes_per_cycle, fast.dram_latency_cycles) == (42, 69)
