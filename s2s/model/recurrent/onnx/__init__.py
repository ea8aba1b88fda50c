"""The recurrent network as ONNX nodes. Importing these modules needs onnx."""
