"""Putting a policy to use: as an ONNX or MLflow model, or on the rows of a table."""
