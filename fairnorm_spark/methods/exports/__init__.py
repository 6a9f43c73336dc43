"""Export a model as a SQL expression, an ONNX graph, or test cases, for use without fairnorm."""
