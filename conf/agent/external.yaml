# Your ONNX, torch.export or TorchScript file, or your Python code.
_target_: hrleval.agents.external.External
checkpoint: null
policy: null
deterministic: true
