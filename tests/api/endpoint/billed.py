"""What one call to the scripted server uses."""

from __future__ import annotations

MODEL = "gpt-4o-mini"
COST = 0.000024
TOKENS = {"input_tokens": 80, "output_tokens": 20, "total_tokens": 100}
