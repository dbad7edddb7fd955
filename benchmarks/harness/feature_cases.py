"""All cases of `features.py`, by the names that it takes."""

from harness import feature_calls, feature_foreign, feature_frameworks, feature_functions, feature_mcp

CASES = {
    name: case
    for group in (feature_calls, feature_functions, feature_mcp, feature_frameworks, feature_foreign)
    for name, case in group.CASES.items()
}
