"""How to mix source prompts for a new task: HGPrompt and its baselines, on tensors alone."""
