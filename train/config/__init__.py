"""Settings dataclasses, config composition and model specifications."""
