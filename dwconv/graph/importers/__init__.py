"""Reading TFLite and ONNX files. Only these modules import the formats' packages."""
