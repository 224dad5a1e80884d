"""From PyTorch to a model's checked ONNX files."""
