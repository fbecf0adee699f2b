"""Connects the units."""

from typing import Any

from amaranth import Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from hw.register_map import Error
from hw.rtl import axi
from hw.rtl.arbiter import CLIENTS, Arbiter
from hw.rtl.array import ArrayControl
from hw.rtl.descriptors import Descriptors
from hw.rtl.drain import Drain
from hw.rtl.fetcher import Fetcher
from hw.rtl.generator import Generator
from hw.rtl.grid import Grid
from hw.rtl.input_buffer import InputBuffer
from hw.rtl.input_loader import InputLoader
from hw.rtl.output_buffer import OutputBuffer
from hw.rtl.reader import Reader
from hw.rtl.registers import Registers
from hw.rtl.residual import Residual
from hw.rtl.sequencer import Sequencer
from hw.rtl.store import StoreControl
from hw.rtl.store_lanes import StoreLanes
from hw.rtl.unpacker import Unpacker
from hw.rtl.weight_buffer import WeightBuffer
from hw.rtl.weight_loader import WeightLoader
from hw.rtl.writer import Writer
from scheduler.hardware import Hardware


class Core(wiring.Component):
    """The whole accelerator. `layer_done` is high in each layer's last cycle."""

    def __init__(self, hw: Hardware) -> None:
        self._hw = hw
        super().__init__(
            {
                "bus": In(axi.LITE),
                "read_ports": Out(axi.read_port(hw)).array(hw.ports),
                "write_ports": Out(axi.write_port(hw)).array(hw.ports),
                "irq": Out(1),
                "layer_done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw = Module(), self._hw
        m.submodules.registers = registers = Registers(hw)
        m.submodules.sequencer = sequencer = Sequencer(hw)
        m.submodules.arbiter = arbiter = Arbiter(hw)
        m.submodules.reader = reader = Reader(hw)
        datapath: dict[str, Any] = {
            "descriptors": (descriptors := Descriptors(hw)),
            "weight_loader": (weight_loader := WeightLoader(hw)),
            "unpacker": (unpacker := Unpacker(hw)),
            "generator": (generator := Generator(hw)),
            "weight_buffer": (weight_buffer := WeightBuffer(hw)),
            "input_loader": (input_loader := InputLoader(hw)),
            "input_buffer": (input_buffer := InputBuffer(hw)),
            "fetcher": (fetcher := Fetcher(hw)),
            "array": (array := ArrayControl(hw)),
            "grid": (grid := Grid(hw)),
            "drain": (drain := Drain(hw)),
            "output_buffer": (output_buffer := OutputBuffer(hw)),
            "residual": (residual := Residual(hw)),
            "store": (store := StoreControl(hw)),
            "store_lanes": (store_lanes := StoreLanes(hw)),
            "writer": (writer := Writer(hw)),
        }
        broadcasts = {
            "tiles": sequencer.tiles,
            "groups": descriptors.groups,
            "delivery": reader.delivery,
            "issue": array.issue,
        }
        for name, unit in datapath.items():
            m.submodules[name] = ResetInserter(~sequencer.running)(unit)
            if "layer" in unit.signature.members:
                m.d.comb += unit.layer.eq(sequencer.layer)
            for port, source in broadcasts.items():
                if getattr(unit, port, source) is not source:
                    connect(m, source, getattr(unit, port))

        connect(m, flipped(self.bus), registers.bus)
        for inner, outer in zip(
            [*reader.ports, *writer.ports], [*self.read_ports, *self.write_ports], strict=True
        ):
            connect(m, inner, flipped(outer))
        connect(m, reader.delivery, sequencer.delivery)
        for name in CLIENTS:
            connect(m, (datapath | {"sequencer": sequencer})[name].requests, getattr(arbiter, name))
        for source, sink in (
            (arbiter.granted, reader.requests),
            (weight_loader.beats, unpacker.beats),
            (unpacker.words, generator.words),
            (generator.steps, weight_buffer.steps),
            (input_loader.writes, input_buffer.writes),
            (fetcher.reads, input_buffer.reads),
            (input_buffer.entries, grid.entries),
            (fetcher.reductions, array.reductions),
            (fetcher.reductions, weight_buffer.reductions),
            (array.drains, drain.drains),
            (drain.writes, output_buffer.writes),
            (store.taps, store_lanes.taps),
            (residual.beats, store_lanes.residuals),
            (store_lanes.beats, writer.beats),
        ):
            connect(m, source, sink)
        m.d.comb += [
            # Data
            array.present.eq(weight_buffer.present),
            array.control.eq(weight_buffer.control),
            weight_buffer.take.eq(array.take),
            grid.step.eq(weight_buffer.step),
            grid.column.eq(array.drains.payload.column),
            drain.sums.eq(grid.sums),
            output_buffer.address.eq(store.taps.payload.address),
            store_lanes.word.eq(output_buffer.word),
            # Work that is ready
            fetcher.loaded.eq(input_loader.loaded),
            array.entry_staged.eq(input_buffer.entries.valid),
            store.drained.eq(drain.tile_drained),
            store.residual_arrived.eq(residual.arrived),
            arbiter.urgent.eq(input_loader.urgent),
            # Room that is free again
            arbiter.free.eq(reader.free),
            descriptors.drained.eq(drain.group_drained),
            unpacker.freed.eq(generator.freed),
            generator.step_freed.eq(array.issue.valid & array.issue.payload.frees),
            input_loader.fetched.eq(fetcher.fetched),
            array.stored.eq(store.stored),
            store.freed.eq(writer.freed),
            sequencer.retired.eq(writer.retired),
            # Starting and stopping
            sequencer.start.eq(registers.start),
            sequencer.size.eq(registers.size),
            sequencer.reads_idle.eq(reader.idle),
            sequencer.writes_idle.eq(writer.idle),
            reader.base.eq(registers.base),
            reader.halt.eq(sequencer.halt),
            writer.base.eq(registers.base),
            writer.halt.eq(sequencer.halt),
            writer.header.eq(sequencer.header),
            # Reporting
            registers.busy.eq(sequencer.busy),
            registers.done.eq(sequencer.done),
            registers.error.eq(sequencer.error),
            registers.layer_done.eq(sequencer.layer_done),
            registers.stepped.eq(array.issue.valid),
            registers.beat_read.eq(reader.beat_read),
            registers.beats_written.eq(writer.freed),
            self.irq.eq(registers.irq),
            self.layer_done.eq(sequencer.layer_done),
        ]
        for fault, error in (
            (registers.abort, Error.ABORTED),
            (writer.out_of_bounds, Error.OUT_OF_BOUNDS),
            (writer.failed, Error.WRITE_FAILED),
            (reader.failed, Error.READ_FAILED),
        ):
            with m.If(fault):
                m.d.comb += sequencer.fault.eq(error)
        return m
