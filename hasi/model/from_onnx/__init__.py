"""The parts of the ONNX importer, which `hasi.model.from_onnx.importer` joins."""
