"""Programs that follow the first release's manual keep working."""

import inspect
import re
from dataclasses import fields
from pkgutil import resolve_name

import pytest

# Each job's leading arguments, and the attributes of its result.
JOBS = {
    "hasi.api.simulate.simulate(model, sparsity, image)": (
        "label detection baseline_cycles total_cycles overhead passes"
    ),
    "hasi.api.topology.simulate_topology(topology, sparsity)": "total_cycles passes",
    "hasi.api.inspect.inspect(model, hardware)": "macs parameters layers",
    "hasi.api.calibrate.calibrate(model, images, fpr)": "detectors ranges int8_agreement",
    "hasi.api.detect.detect(model, images)": "file prediction label verdict score noisy_passes",
    "hasi.api.attack.attack(model, images, settings, folder)": "attempts examples",
    "hasi.api.evaluate.evaluate(model, benign, adversarial)": "methods attacks missed_gates",
    "hasi.api.compile.compile_model(model, folder)": "plan profile labels",
    "hasi.api.verify.verify(model, sparsity, image)": "comparison",
    "hasi.api.verify.verify_topology(topology, sparsity)": "comparison",
    "hasi.api.verilog.verilog(hardware, folder)": "files estimate exceeded",
    "hasi.api.synth.synth(hardware)": "used budget exceeded",
    "hasi.api.sweep.sweep(model, grid, folder)": "designs",
    "hasi.api.scan.scan(model, images, method)": "verdict target_label findings doubts",
    "hasi.api.abstract.abstract(model, images, min_accuracy)": "graph parameters held_out_accuracy",
    "hasi.api.trojan.trojan(architecture, train, test, trigger)": "graph accuracy attack_success",
}
OTHERS = """
hasi.api.models.load_model hasi.api.sweep.make_grid hasi.attacks.settings.Attack hasi.errors.InputError
hasi.api.report.write_evaluation_report(result,model,path)
hasi.api.report.write_scan_report(result,model,path) hasi.api.report.write_simulation_report(result,path)
hasi.api.report.write_trace(result,path) hasi.data.dataset.from_pixels hasi.data.dataset.load_images
hasi.data.preprocess.PreprocessingFlags hasi.detect.profile.save_profile(profile,path)
hasi.model.onnx_export.save_onnx(graph,path) hasi.model.integer hasi.model.topology_csv.read_topology
hw.driver.DriverBackend(deployment,plan,transport) hw.driver.Transport hw.pynq_transport.PynqTransport
scheduler.bundle.load_bundle scheduler.hardware_file.load_hardware sim.cycles.time_program sim.run
"""


@pytest.mark.parametrize("shown", [*JOBS, *OTHERS.split()])
def test_a_name_takes_the_arguments_that_were_shown(shown):
    name, *arguments = re.findall(r"[\w.]+", shown)
    found = resolve_name(name)
    assert not arguments or list(inspect.signature(found).parameters)[: len(arguments)] == arguments


@pytest.mark.parametrize(("shown", "attributes"), JOBS.items())
def test_a_result_has_the_attributes_that_were_shown(shown, attributes):
    job = inspect.unwrap(resolve_name(shown.partition("(")[0]))
    result = job.__annotations__["return"]
    result = eval(result, job.__globals__) if isinstance(result, str) else result
    while hasattr(result, "__args__"):  # an iterator of verdicts, or of images that could not be read
        result = result.__args__[0]
    assert set(attributes.split()) <= {*dir(result), *(field.name for field in fields(result))}
