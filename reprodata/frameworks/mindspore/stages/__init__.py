"""The pipeline stages that MindSpore's samplers and operators translate to."""
