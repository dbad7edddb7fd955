"""Our path to OTLP. It imports nothing itself: start-up reads `targets` before it knows if the SDK is needed."""
