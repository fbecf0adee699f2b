"""`hasi inspect`."""

from dataclasses import asdict

from hasi.cli import options
from hasi.cli.output import Output
from hasi.report.text import abbreviate


@options.takes_model
def inspect(
    model: options.ModelArgument,
    hardware: options.Hardware = "zcu104",
    profile: options.Profile = None,
    json: options.Json = None,
) -> None:
    """List a model's layers, shapes and MACs, and what the accelerator can run."""
    from scheduler.hardware_file import load_hardware

    output, design = Output(json, reads=(*model.files, hardware, profile)), load_hardware(hardware)
    from hasi.api import inspect as api  # after the quick checks, since it brings in PyTorch

    result = api.inspect(
        model.load_topology(profile=profile) if model.is_topology else model.load(), design, profile=profile
    )
    output.write_json(asdict(result))
    output.print_table(
        ["Layer", "Op", ">Output", ">MACs", "Runs on"],
        [
            [
                layer.name,
                layer.op,
                "x".join(map(str, layer.output_shape)),
                abbreviate(layer.macs) if layer.macs else "",
                "(fused)" if layer.note == api.FUSED else layer.placement,
            ]
            for layer in result.layers
        ],
    )
    on_host = [layer for layer in result.layers if layer.placement == "host" and layer.note != api.FUSED]
    source = f"input {'x'.join(map(str, result.input_shape))}" if result.input_shape else "a topology"
    facts = {
        "Model": f"{result.model}, {source}, on {result.hardware}",
        "Size": f"{result.parameters:,} parameters, {result.macs:,} MACs",
        "Host": ", ".join(f"{layer.name} ({layer.note or layer.op})" for layer in on_host) or "no layers",
    }
    if result.synthetic and result.input_shape:
        facts["Weights"] = "absent from the file, so synthetic ones stand in, for timing alone"
    if result.file_batch > 1:
        facts["Batch"] = f"the file fixes a batch of {result.file_batch}; these figures are for one image"
    if refusals := [layer.note for layer in result.layers if layer.placement == "unsupported"]:
        facts["Unsupported"] = "\n".join(dict.fromkeys(refusals))
    output.print_facts(**facts)
